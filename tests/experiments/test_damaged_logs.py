"""Logs as crashes and editors leave them: each gives the clean result, or one line that calls it damaged."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import names, sets
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from made_up_runs import write_runs

from dqn_cli.runs.reader import read_columns
from dqn_cli.runs.tables import DamagedLogError

LOG = b"step,mean,std,episodes,seconds\n50,1000,0,1,30\n100,42.5,0,1,60\n"
HARMLESS = {
    "CRLF": LOG.replace(b"\n", b"\r\n"),
    "BOM": b"\xef\xbb\xbf" + LOG,
    "no last newline": LOG[:-1],
    "blank lines": b"\n" + LOG + b"\n\n",
    "semicolons and decimal commas": LOG.replace(b",", b";").replace(b".", b","),
    "quoted decimal commas": LOG.replace(b"42.5", b'"42,5"'),
    "tabs": LOG.replace(b",", b"\t"),
    "a title and capitals": b"Step sizes,,,,\n,,,,\n" + LOG.title(),
    "sorted, with notes": b'note,step,mean,std,episodes,seconds\n"a, b",100,42.5,0,1,60\n,50,1000,0,1,30\n',
    "quotes": LOG.replace(b"42.5", b'"42.5"'),
    "a cut row after the last": LOG + b"150,4",
    "NULs at the end": LOG + bytes(200_000),
}
DAMAGED = {
    "nan": LOG.replace(b"42.5", b"nan"),
    "inf": LOG.replace(b"1000", b"-inf"),
    "nan for a step": LOG.replace(b"50,", b"nan,"),
    "too large": LOG.replace(b"42.5", b"1e308"),
    "NULs over a line's end": LOG.replace(b"30\n", bytes(3)),
    "many NULs": LOG.replace(b"50,", bytes(200_000)),
    "a cut score": LOG[: LOG.index(b"2.5")],
    "a row over two": LOG.replace(b"30\n", b"30"),
    "points for thousands": LOG.replace(b",", b";").replace(b"1000", b"1.000").replace(b"42.5", b"42,5"),
    "commas for thousands": LOG.replace(b"1000", b'"1,000"'),
    "a step with thousands": LOG.replace(b"50,", b"1.050,"),
    "UTF-16": LOG.decode().encode("utf-16"),
    "empty": b"",
}


@pytest.mark.parametrize("kind", HARMLESS)
def test_a_harmless_change_gives_the_clean_result(dqn, kind):
    write_runs("a", [42.5])
    clean = dqn("compare", "a", "--json")
    Path("a/0/evaluations.csv").write_bytes(HARMLESS[kind])
    assert dqn("compare", "a", "--json") == clean


@pytest.mark.parametrize("kind", DAMAGED)
def test_a_damaged_log_is_named_in_one_line_and_costs_only_its_run(dqn, kind):
    write_runs("a", [42.5, 1, 3])
    Path("a/0/evaluations.csv").write_bytes(DAMAGED[kind])
    (line,) = dqn("compare", "a/0").refusal.splitlines()
    assert names(line, "evaluations.csv damaged")
    result = json.loads(dqn("compare", "a", "--json").out, parse_constant=pytest.fail)
    assert result["groups"][0]["mean"] == 2 and names(result["warnings"][0], "evaluations.csv damaged")


def test_a_run_without_evaluations_is_not_called_damaged(dqn):
    write_runs("a", [1], "eval.every=0")
    Path("a/0/evaluations.csv").write_bytes(LOG.splitlines(keepends=True)[0])
    refusal = dqn("compare", "a").refusal
    assert "unevaluated" in refusal and "damaged" not in refusal


def test_a_plot_leaves_out_a_run_whose_episodes_are_damaged(dqn):
    write_runs("a", [1, 2])
    Path("a/0/episodes.csv").write_text("step,return,length,seconds\n10,nan,1,6\n")
    outcome = dqn("compare", "a", "--plot", "a.svg")
    assert names(outcome.err, "episodes.csv line 2") and "(1 run)" in Path("a.svg").read_text("utf-8")
    assert names(dqn("compare", "a/0", "--plot", "a.svg").refusal, "episodes.csv damaged")


def test_a_sweep_names_a_finished_runs_damaged_log(dqn):
    write_runs("made", [42.5])
    Path("out/base").mkdir(parents=True)
    shutil.move("made/0", "out/base/seed-0")
    Path("out/base/seed-0/evaluations.csv").write_bytes(DAMAGED["nan"])
    (line,) = dqn("sweep", "--out", "out", "--seeds", "0", *sets("env=CartPole-v1", "steps=100")).refusal.splitlines()
    assert names(line, "evaluations.csv line 3")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(st.integers(0, len(LOG)), st.integers(0, len(LOG)), st.integers(0, 30))
def test_a_cut_or_zeroed_log_never_gives_a_wrong_number(end, start, zeros):
    Path("log.csv").write_bytes((LOG[:start] + bytes(zeros) + LOG[start + zeros :])[:end])
    try:
        rows = read_columns(Path("log.csv"), "step", "mean")
    except DamagedLogError:
        assert zeros or end < len("step,mean")
    else:
        assert rows == [(50, 1000), (100, 42.5)][: len(rows)]

"""Runs with no environment, which are shown and ranked by their verdict."""

import html
from pathlib import Path

import pytest
from helpers import QUICK, names, sets
from made_up_runs import pretend, write_runs

import dqn_cli
from dqn_cli.runs.record import Verdict

OFFLINE = ("env=<data>", "data={path: january.npz, use: offline}", "eval.every=0")


def verdict(estimate, covered=True, logged=-20.0, reach=1.0):
    gain = estimate - logged
    word = "unknown" if not covered or abs(gain) <= reach else "better" if gain > 0 else "worse"
    ends = (gain - reach, gain + reach)
    return Verdict(verdict=word, estimate=estimate, logged=logged, unit="per step", ci95=ends, covered=covered)


def write_offline(folder, verdicts, *overrides):
    for seed, each in enumerate(verdicts):
        write_runs(folder, [each], *OFFLINE, *overrides, first_seed=seed)


@pytest.fixture
def on_a_log():
    dqn_cli.record(lambda observation: int(observation[2] > 0), "january.npz", 3, env="CartPole-v1")
    return sets(*QUICK, "data.path=january.npz", "steps=8", "device=cpu")


@pytest.mark.parametrize(
    ("estimate", "covered", "gain"), [(-17.0, True, 3), (-25.0, True, -5), (90.0, False, 0), (-25.0, False, -6)]
)
def test_a_policy_that_the_log_does_not_cover_is_credited_with_no_gain(estimate, covered, gain):
    assert verdict(estimate, covered).gain == gain


def test_compare_ranks_by_the_gain_over_the_log_and_counts_the_verdicts(dqn):
    write_offline("a", [verdict(-17.0), verdict(-19.5)], "label=careful")
    write_offline("b", [verdict(90.0, covered=False), verdict(-24.0)], "label=bold")
    outcome = dqn("compare", "a", "b", "--json", "--table", "t.md", "--plot", "p.svg")
    assert [group["environments"]["january.npz"]["scores"] for group in outcome.json["groups"]] == [[3, 0.5], [0, -4]]
    assert outcome.json["verdicts"] == {
        "careful": {"better": 1, "unknown": 1, "worse": 0, "uncovered": 0},
        "bold": {"better": 0, "unknown": 1, "worse": 1, "uncovered": 1},
    }
    assert names(outcome.err, "cover 1") and "held-out" not in outcome.err
    assert "| 1 / 1 / 0 | 0 / 1 / 1 |" in Path("t.md").read_text("utf-8")
    assert ["bold", "0", "1", "1", "1"] in map(str.split, dqn("compare", "a", "b").out.splitlines())


def test_verdicts_from_different_data_are_not_passed_off_as_alike(dqn):
    write_offline("a", [verdict(-17.0), verdict(-17.0, logged=-30.0)])
    assert "held-out" in dqn("compare", "a").err


def test_a_verdict_with_no_estimate_is_counted_and_gives_no_score(dqn):
    write_offline("a", [verdict(0.0, covered=False).model_copy(update={"estimate": None, "ci95": None})])
    result = dqn("compare", "a", "--json").json
    assert (result["groups"], result["verdicts"]["january.npz"]["unknown"]) == ([], 1)


def test_list_and_report_show_the_verdict_and_no_estimate_that_cannot_be_trusted(dqn):
    doubtful = verdict(777.0, covered=False).model_copy(update={"reason": "No row has <b>price</b> over 9."})
    write_offline("runs", [verdict(-17.0), doubtful])
    listed = {Path(run["path"]).name: run for run in dqn("list", "--json").json["runs"]}
    assert (listed["0"]["log"], listed["0"]["verdict"]["estimate"], listed["0"]["score"]) == ("january.npz", -17, None)
    rows = dqn("list").out
    assert names(rows, "january.npz better +3") and "unknown" in rows and "797" not in rows
    assert names(dqn("report", "runs/0").out, "better -17 -20 3 2 4")
    assert dqn("report", "runs/1", "--json").json["verdict"]["covered"] is False
    page = Path("runs/1/report.html").read_text("utf-8")
    assert doubtful.reason in html.unescape(page) and "<b>" not in page and "777" not in page


def test_a_screen_needs_no_environment_and_is_finished_the_second_time(dqn, monkeypatch, on_a_log):
    started = pretend(monkeypatch, lambda config: verdict(-17.0 - 2 * (config.data.weight > 1) + config.seed))
    command = ("sweep", "--out", "out", "--seeds", "0-1", "--screen", "data.weight=0.5,2", *on_a_log)
    assert [dqn(*command).status, dqn(*command).status, len(started)] == [0, 0, 4]
    assert dqn("compare", "out", "--json").json["effects"][0]["effect"] == pytest.approx(-2)


def test_a_search_takes_the_best_covered_policy_over_a_wild_estimate(dqn, monkeypatch, on_a_log):
    by_weight = {0.0: verdict(90.0, covered=False), 0.5: verdict(-17.0), 2.0: verdict(-19.0)}
    started = pretend(monkeypatch, lambda config: by_weight[config.data.weight])
    Path("space.yaml").write_text("data.weight: [0, 0.5]")
    outcome = dqn("tune", "--out", "out", "--space", "space.yaml", "--trials", 4, *on_a_log, *sets("data.weight=2"))
    assert {config.data.weight for config in started} == set(by_weight)
    assert dqn_cli.load_config("out/best.yaml").data.weight == 0.5
    assert names(outcome.out, "fresh 3 better") and names(outcome.out, "given 1 unknown")

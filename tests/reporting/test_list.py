import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import names

from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.policy_file import read_policy
from dqn_cli.runs.tables import last_step

FIXTURES = Path(__file__).parents[1] / "fixtures"


def copy(run, path, age=0, **changes):
    shutil.copytree(run, path)
    record = Path(path, "run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | changes))
    for file in Path(path).iterdir():
        os.utime(file, (1e9 - age, 1e9 - age))


def test_runs_are_listed_newest_first_with_their_last_score(dqn, cartpole_run):
    copy(cartpole_run, "runs/old", age=50, result=None)
    copy(cartpole_run, "runs/sweep/base/seed-0", label="\x1b[2J{mine}")
    new, old = dqn("list", "--json").json["runs"]
    score = float(Path("runs/old/evaluations.csv").read_text().splitlines()[-1].split(",")[1])
    assert old == {
        "path": str(Path("runs/old")),
        "label": None,
        "env": "CartPole-v1",
        "log": None,
        "verdict": None,
        "status": "finished",
        "steps": 2000,
        "score": score,
        "score_step": 2000,
        "policy": "best.safetensors",
        "policy_step": read_policy(Path("runs/old/best.safetensors")).step,
        "modified": 1e9 - 50,
    }
    assert new["label"] == "\x1b[2J{mine}"
    header, first, _ = dqn("list", "runs").out.splitlines()
    assert header.split() == ["Run", "Label", "Environment", "Status", "Steps", "Policy", "Score", "Age"]
    assert first.split()[1:5] == [r"\x1b[2J{mine}", "CartPole-v1", "finished", "2,000"]


def test_a_run_is_running_only_while_its_process_holds_the_lock(dqn, cartpole_run):
    copy(cartpole_run, "runs/a", status="running", step=0)
    with RunDirectory(Path("runs/a")).locked():
        (run,) = dqn("list", "--json").json["runs"]
    assert run["status"] == "running" and run["steps"] > 1_500
    assert dqn("list", "--json").json["runs"][0]["status"] == "killed"


@pytest.mark.posix
def test_a_damaged_run_costs_only_itself_and_a_circle_of_links_ends(dqn, cartpole_run):
    copy(cartpole_run, "runs/good")
    copy(cartpole_run, "runs/newer", format_version=99)
    copy(cartpole_run, "runs/damaged", step="many")
    if os.name == "posix":
        Path("runs/again").symlink_to(".")
    outcome = dqn("list", "--json")
    assert [Path(run["path"]).name for run in outcome.json["runs"]] == ["good"]
    assert names(outcome.err, "newer 99") and names(outcome.err, "damaged run.json")


def test_nothing_to_list_is_no_error_but_a_wrong_folder_is(dqn):
    assert dqn("list", "--json").json == {"runs": []}
    assert names(dqn("list").err, "no run runs")
    assert names(dqn("list", "rnus").refusal, "rnus folder")


def test_stored_runs_are_listed_without_the_slow_imports():
    script = f"""
import sys
from dqn_cli.cli.listing import command
command(__import__("pathlib").Path({str(FIXTURES)!r}), as_json=True)
assert not {{"torch", "gymnasium", "tensorboard"}} & set(sys.modules)
"""
    listed = json.loads(subprocess.check_output([sys.executable, "-c", script]))["runs"]
    assert len(listed) == len(list(FIXTURES.rglob("run.json"))) > 0


def test_the_last_step_is_that_of_the_last_row_that_has_a_whole_one():
    path = Path("log.csv")
    path.write_bytes(b"step,mean\n" + b"".join(b"%d,9999.5\n" % n for n in range(5_000)) + b"nan,1\n7000")
    assert last_step(path) == 4_999
    path.write_bytes(b"step,mean\n3,4\n")
    assert last_step(path) == 3
    assert last_step(Path("none.csv")) == 0

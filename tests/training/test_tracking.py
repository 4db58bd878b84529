"""The real trackers: Weights & Biases offline, and MLflow on a local store. Neither may report to its makers."""

import json
import threading
from pathlib import Path

import pytest
from helpers import QUICK, curves, sets, spawn

from dqn_cli.training import tracking

TRAIN = ("train", "--env", "CartPole-v1", "--device", "cpu", "--run-dir", "run", *sets(*QUICK, "eval.episodes=2"))


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    settings = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    settings |= {f"WANDB_{name}_DIR": str(Path(name).absolute()) for name in ("CACHE", "CONFIG", "DATA")}
    settings |= {"MLFLOW_TRACKING_URI": f"sqlite:///{Path('mlflow.db').absolute().as_posix()}", "DO_NOT_TRACK": "true"}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


def wandb_records(path):
    from wandb.proto.wandb_internal_pb2 import Record

    # A header of 7 bytes, then blocks of 32 KiB that hold pieces of records, as in LevelDB's log.
    content, at, pieces = path.read_bytes(), 7, b""
    while at < len(content):
        at += -at % 32_768 if -at % 32_768 < 7 else 0
        length, kind = int.from_bytes(content[at + 4 : at + 6], "little"), content[at + 6]
        pieces, at = pieces + content[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


def items(entries):
    return {entry.key or entry.nested_key[0]: json.loads(entry.value_json) for entry in entries}


@pytest.mark.slow
def test_wandb_gets_the_config_every_scalar_and_the_score_and_a_resume_keeps_its_id():
    for steps in (200, 400):
        # Its service lives as long as the process that started it.
        process = spawn(*TRAIN, "--steps", steps, *sets("tracking=wandb"), "--json")
        output, errors = process.communicate()
        assert json.loads(output)["steps"] == steps and "Warning: wandb" not in errors, errors
    files = sorted(Path("run/wandb").glob("offline-run-*/*.wandb"))
    assert [file.stem for file in files] == [f"run-{Path('run/wandb-id.txt').read_text().strip()}"] * 2
    records = [record for file in files for record in wandb_records(file)]
    rows = [items(record.history.item) for record in records if record.HasField("history")]
    for tag, points in curves("run").items():
        assert [(row["step"], pytest.approx(row[tag])) for row in rows if tag in row] == points
    config = [items(record.config.update) for record in records if record.HasField("config")]
    assert [each["steps"] for each in config if "steps" in each] == [200, 400]
    summaries = [items(record.summary.update) for record in records if record.HasField("summary")]
    assert [each["final_score"] for each in summaries if "final_score" in each][-1] == curves("run")["eval/return"][-1][
        1
    ]


@pytest.mark.slow
def test_mlflow_gets_them_too_and_a_resume_continues_the_same_run(dqn):
    from mlflow import MlflowClient

    for steps in (200, 400):
        outcome = dqn(*TRAIN, "--steps", steps, *sets("tracking=mlflow"))
        assert outcome.status == 0 and "Warning: mlflow" not in outcome.err, outcome.err
    client = MlflowClient()
    [run] = client.search_runs([client.get_experiment_by_name("dqn").experiment_id])
    assert (run.info.status, run.data.params["env.id"], run.data.tags["steps"]) == ("FINISHED", "CartPole-v1", "400")
    assert run.data.metrics["final_score"] == curves("run")["eval/return"][-1][1]
    for tag, points in curves("run").items():
        history = sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, tag))
        assert [(step, pytest.approx(value)) for step, value in history] == sorted(points)


def test_a_tracker_that_fails_never_stops_training(dqn, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "no-such-scheme:store")
    outcome = dqn(*TRAIN, "--steps", 100, *sets("tracking=mlflow"), "--json")
    assert outcome.json["status"] == "finished" and outcome.err.count("Warning: mlflow failed") == 1


def test_a_tracker_that_hangs_is_not_waited_for(dqn, monkeypatch):
    released = threading.Event()
    monkeypatch.setitem(tracking.RECORDS, "wandb", lambda *_: released.wait())
    monkeypatch.setattr(tracking, "SECONDS_TO_FINISH", 0.1)
    outcome = dqn(*TRAIN, "--steps", 100, *sets("tracking=wandb"), "--json")
    released.set()
    for thread in threading.enumerate():
        if thread.name == "dqn-tracker":
            thread.join()
    assert outcome.json["status"] == "finished" and "is not waited for" in outcome.err


def test_a_tracker_that_is_not_installed_is_refused_with_the_command(dqn, monkeypatch):
    monkeypatch.setattr(tracking, "find_spec", lambda name: None)
    assert "needs the wandb extra" in dqn(*TRAIN, *sets("tracking=wandb")).refusal

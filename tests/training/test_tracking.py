"""The real trackers: Weights & Biases offline, and MLflow on a local store. Neither may report to its makers."""

import json
import os
import sys
import threading
from pathlib import Path
from unittest.mock import MagicMock

import pytest
from helpers import QUICK, curves, names, sets, spawn

from dqn_cli.runs.directory import RunDirectory
from dqn_cli.training import tracking
from dqn_cli.training.callbacks import Log, RunEnd, RunStart

PRIVATE = {"api_key": "abc123", "prices": "/home/user123/prices.csv"}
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
@pytest.mark.very_slow
def test_wandb_gets_the_config_every_scalar_and_the_score_and_a_resume_keeps_its_id():
    for steps in (200, 400):
        # Its service lives as long as the process that started it.
        process = spawn(*TRAIN, "--steps", steps, *sets("tracking=wandb", "label=token=abc123"), "--json")
        output, errors = process.communicate()
        assert json.loads(output)["steps"] == steps and "Warning: wandb" not in errors, errors
    files = sorted(Path("run/wandb").glob("offline-run-*/*.wandb"))
    assert [file.stem for file in files] == [f"run-{Path('run/wandb-id.txt').read_text().strip()}"] * 2
    records = [record for file in files for record in wandb_records(file)]
    assert not [record for record in records if "abc123" in str(record) or str(Path.cwd()) in str(record)]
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
@pytest.mark.very_slow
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


def logged_to_mlflow(start=None, between=lambda: None):
    """Drives the tracker as a run does, which is quicker than training."""
    tracker = tracking.Tracker("mlflow", RunDirectory(start or Path("run")))
    opened, open_record = threading.Event(), tracker._open
    tracker._open = lambda config: (open_record(config), opened.set())[0]
    tracker.on_start(RunStart(0, print, start or Path("run"), {"label": None, "env": {"kwargs": PRIVATE}}))
    # Or `between` would race the tracker's thread.
    assert opened.wait(120)
    between()
    tracker.on_log(Log(1, print, {"loss": 0.5}))
    tracker.on_end(RunEnd(1, print, "finished", 2.0))
    return ((start or Path("run")) / "mlflow-id.txt").read_text().strip()


@pytest.mark.slow
def test_mlflow_goes_on_from_another_folder_and_after_deletions_and_gets_nothing_private(monkeypatch, capsys):
    from mlflow import MlflowClient

    client, run = MlflowClient(), Path("run").absolute()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
    run.mkdir()
    first = logged_to_mlflow()
    assert "123" not in str(client.get_run(first).data.params)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert logged_to_mlflow(run) == first and not Path("mlflow.db").exists()
    assert len(client.get_metric_history(first, "loss")) == 2

    client.delete_experiment(client.get_run(first).info.experiment_id)
    second = client.get_run(logged_to_mlflow(run))
    assert (second.info.lifecycle_stage, second.data.metrics["final_score"]) == ("active", 2.0)

    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", wanted := client.create_experiment("mine"))
    third = client.get_run(logged_to_mlflow(run, lambda: client.delete_run(second.info.run_id)))
    assert (third.info.experiment_id, third.info.status) == (wanted, "FINISHED")
    assert "failed" not in capsys.readouterr().err


def test_wandb_with_no_login_asks_nothing_and_keeps_its_record_offline(dqn, monkeypatch):
    wandb = MagicMock(run=None)
    wandb.setup().settings.mode, wandb.login.return_value = "online", False
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    monkeypatch.setattr(tracking, "find_spec", lambda _: True)
    assert names(dqn(*TRAIN, "--steps", 8, *sets("tracking=wandb")).err, "`wandb sync`")
    assert (wandb.login.call_args.kwargs["prompt"], wandb.init.call_args.kwargs["mode"]) == (False, "offline")
    wandb.init().finish.assert_called_once()


def test_no_library_reports_to_its_makers_unless_the_user_asks(dqn, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "false")
    dqn("--version")
    variables = ("ORT_DISABLE_TELEMETRY", "WANDB_ERROR_REPORTING", "MLFLOW_DISABLE_TELEMETRY")
    assert list(map(os.environ.get, variables)) == ["1", "false", "false"]


def test_a_tracker_that_fails_never_stops_training(dqn, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "no-such-scheme:store")
    outcome = dqn(*TRAIN, "--steps", 100, *sets("tracking=mlflow"), "--json")
    assert outcome.json["status"] == "finished" and outcome.err.count("Warning: mlflow failed") == 1


def test_a_tracker_that_hangs_is_not_waited_for(dqn, monkeypatch):
    released = threading.Event()
    monkeypatch.setitem(tracking.TRACKED_RUNS, "wandb", lambda *_: released.wait())
    monkeypatch.setattr(tracking, "SECONDS_TO_FINISH", 0.1)
    outcome = dqn(*TRAIN, "--steps", 100, *sets("tracking=wandb"), "--json")
    released.set()
    for thread in threading.enumerate():
        if thread.name == "dqn-tracker":
            thread.join()
    assert outcome.json["status"] == "finished" and names(outcome.err, "Warning wandb TensorBoard")


def test_a_tracker_that_is_not_installed_is_refused_with_the_command(dqn, monkeypatch):
    monkeypatch.setattr(tracking, "find_spec", lambda name: None)
    assert names(dqn(*TRAIN, *sets("tracking=wandb")).refusal, "install dqn-cli[wandb]")

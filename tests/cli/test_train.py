import json
import math
import os
import shlex
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, marks_for, names, read_csv, sets, spawn
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dqn_cli import load_config
from dqn_cli.config.presets import preset_files
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.policy_file import read_policy

CARTPOLE = ("train", "--env", "CartPole-v1", "--device", "cpu", "--steps", 400, *sets(*QUICK))


def weights(run):
    return read_policy(Path(run) / "last.safetensors").weights


def same_weights(first, second):
    return all(np.array_equal(array, weights(second)[name]) for name, array in weights(first).items())


def test_the_run_directory_is_whole(cartpole_run):
    record = json.loads((cartpole_run / "run.json").read_text())
    assert (record["format_version"], record["status"], record["step"], record["updates"]) == (4, "finished", 2000, 975)
    assert (record["device"], record["precision"], record["threads"]) == ("cpu", "fp32", 1)
    config = load_config(cartpole_run / "config.yaml")
    assert (config.precision, config.threads) == ("auto", "auto")
    episodes, evaluations = (read_csv(cartpole_run / f"{name}.csv") for name in ("episodes", "evaluations"))
    assert list(episodes[0]) == ["step", "return", "length", "seconds"]
    assert all(row["return"] == row["length"] for row in episodes)
    assert list(evaluations[0]) == ["step", "mean", "std", "episodes", "seconds"]
    assert [row["step"] for row in evaluations] == [800, 1600, 2000]
    best = max(evaluations, key=lambda row: (row["mean"], row["step"]))
    assert read_policy(cartpole_run / "best.safetensors").step == best["step"]
    assert read_policy(cartpole_run / "last.safetensors").step == 2000


def test_tensorboard_has_every_curve(pong_run):
    board = EventAccumulator(str(pong_run / "tensorboard")).Reload()
    training = {f"train/{name}" for name in ("loss", "q_mean", "td_error", "grad_norm", "epsilon", "beta", "lr")}
    others = {"episode/return", "episode/length", "eval/return", "speed/steps_per_second"}
    others |= {f"diagnosis/{name}" for name in ("dead_units", "top_action", "lowest_reward", "highest_reward")}
    assert set(board.Tags()["scalars"]) == training | others
    assert [event.value for event in board.Scalars("episode/length")] == [40] * 4
    assert board.Scalars("train/beta")[-1].value == pytest.approx(0.1 + 0.3 * 200 / 160_000)


def test_the_pixel_mean_is_stored_with_the_policy(pong_run):
    assert np.median(weights(pong_run)["torso.encoders.0.mean"]) > 50


@pytest.mark.parametrize("seed", [0, 1])
def test_a_seed_gives_the_same_weights_with_evaluation_on_or_off_and_from_the_stored_config(dqn, seed):
    dqn(*CARTPOLE, "--seed", seed, "--run-dir", "on", *sets("eval={every: 100, episodes: 2, epsilon: 0.5}"))
    dqn(*CARTPOLE, "--seed", seed, "--run-dir", "off", *sets("eval.every=0"))
    dqn("train", "--config", "off/config.yaml", "--run-dir", "again")
    dqn("train", "--config", "off/config.yaml", "--run-dir", "other", "--seed", 1 - seed)
    assert same_weights("on", "off")
    assert same_weights("off", "again")
    assert not same_weights("off", "other")
    assert read_csv(Path("off/evaluations.csv")) == []


def test_pong_too_gives_the_same_weights_with_evaluation_on_or_off(dqn, pong_run):
    dqn("train", "--config", pong_run / "config.yaml", "--run-dir", "often", *sets("eval={starts: 0, every: 100}"))
    assert same_weights(pong_run, "often")


@pytest.mark.slow
@pytest.mark.parametrize("name", [pytest.param(name, marks=marks_for(name)) for name in preset_files()])
def test_every_preset_takes_updates(dqn, name):
    short = sets("env.num_envs=1", "learner={learning_starts: 0, batch_size: 4}", "replay.capacity=100", "eval.every=0")
    short += sets("backend=auto")
    learner = load_config(name).learner
    steps = learner.n_step + 4 + 3 * math.ceil(learner.update_every)
    assert dqn("train", "--config", name, "--steps", steps, *short, "--json").json["updates"] >= 2


@pytest.mark.slow
def test_cartpole_is_learnt(dqn):
    assert dqn("train", "--config", "cartpole", *sets("eval.stop_at=150"), "--json").json["status"] == "reached_target"
    assert dqn("eval", "--json").json["mean"] > 100


@pytest.mark.parametrize(("starts", "steps"), [(200, [200, 300, 400]), (9000, [400])])
def test_periodic_evaluations_can_start_late(dqn, starts, steps):
    dqn(*CARTPOLE, "--run-dir", "run", *sets(f"eval={{starts: {starts}, every: 100, episodes: 1}}"))
    assert [row["step"] for row in read_csv(Path("run/evaluations.csv"))] == steps


def test_a_lucky_evaluation_is_extended_and_does_not_end_the_run(dqn):
    lucky = (
        "train",
        "--env",
        "RandomLength-v0",
        "--steps",
        200,
        *sets(*QUICK, "eval={every: 20, episodes: 1, stop_at: 45}"),
    )
    assert dqn(*lucky, "--json").json["status"] == "finished"
    assert dqn(*lucky, *sets("eval.confirm_episodes=29"), "--run-dir", "run", "--json").json["status"] == "finished"
    assert {(row["episodes"], row["mean"] > 1) for row in read_csv(Path("run/evaluations.csv"))} == {
        (1, False),
        (30, True),
    }


@pytest.mark.parametrize(("reward", "stop_at", "steps"), [(1, 5, 100), (-1, -5, 300), (1, "null", 300)])
def test_a_run_with_a_target_is_evaluated_early_once_it_wins_in_training(dqn, monkeypatch, reward, stop_at, steps):
    monkeypatch.setattr("dqn_cli.training.timetable.WIN_RATE_STEPS", 50)
    env = f"env={{id: Counter-v0, kwargs: {{length: 5, reward: {reward}}}}}"
    evaluation = f"eval={{every: 1000, starts: 80, at_win_rate: 0.9, stop_at: {stop_at}}}"
    assert dqn("train", "--steps", 300, "--run-dir", "run", *sets(*QUICK, env, evaluation)).status == 0
    assert [row["step"] for row in read_csv(Path("run/evaluations.csv"))] == [steps]


def test_json_is_one_object_even_if_the_environment_prints(dqn):
    env = sets("env={id: toy_envs:Counter-v0, kwargs: {length: 5, chatty: true}}", "eval={every: 100, stop_at: 5}")
    result = json.loads(spawn("train", *sets(*QUICK), *env, "--json").communicate()[0])
    assert (result["status"], result["steps"], result["updates"]) == ("reached_target", 100, 25)
    assert (Path(result["run_dir"]).parent, result["resumed_from_step"]) == (Path("runs"), None)
    assert result["steps_per_second"] == pytest.approx(100 / result["seconds"], rel=0.1)
    assert dqn("eval", "--trust-code", "--json").json["mean"] == 5


def test_it_opens_with_the_plan_logs_plain_lines_and_ends_with_commands_that_work(dqn, monkeypatch):
    monkeypatch.setattr("dqn_cli.core.progress.SECONDS_BETWEEN_LINES", 0)
    outcome = dqn(*CARTPOLE, "--run-dir=-it's $HOME é")
    assert all(
        word in outcome.err for word in ("CartPole-v1", "mlp", "cpu", "MB needed", "step 400/400, training score")
    )
    assert "\r" not in outcome.err
    assert "at most" not in outcome.err
    assert "at most 00:" in dqn(*CARTPOLE, *sets("eval.stop_at=500")).err
    report, evaluate, play, board = (shlex.split(line) for line in outcome.out.splitlines()[-4:])
    assert dqn(*report[1:], "--json").json["steps"] == 400
    assert dqn(*evaluate[1:], "--json").json["step"] == 400
    assert dqn(*play[1:], "--fps", 1000).status == 0
    assert Path(board[-1]).is_dir()


@pytest.mark.posix
def test_a_terminal_gets_a_bar():
    import termios

    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    process = spawn(*CARTPOLE, stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(screen, 4096):
            shown += chunk
    process.communicate()
    assert all(part in shown.decode() for part in ("100%|", "400/400, training score", "steps/s", "left"))


def test_a_warm_up_longer_than_the_run_is_warned_about(dqn):
    outcome = dqn(*CARTPOLE, *sets("learner.learning_starts=500"), "--json")
    assert names(outcome.err, "learner.learning_starts 500 400")
    assert outcome.json["updates"] == 0


def test_a_soft_update_that_is_too_rare_is_warned_about(dqn):
    assert names(dqn(*CARTPOLE, *sets("learner.target_tau=0.005")).err, "learner.target_tau 0.005 learner.target_every")


def test_a_rate_set_below_the_presets_last_is_warned_about(dqn):
    assert names(dqn(*CARTPOLE, *sets("optimizer={lr: 1e-5, lr_end: 5e-5}")).err, "optimizer.lr_end 5e-05 1e-05")


def test_a_dry_run_prints_the_plan_and_writes_nothing(dqn):
    outcome = dqn(*CARTPOLE, "--dry-run")
    assert all(word in outcome.out for word in ("Memory", "Time", "about"))
    assert list(Path().iterdir()) == []


def test_a_folder_that_cannot_be_written_is_refused(dqn, monkeypatch):
    # Permissions do not bind root, which CI may be.
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    assert names(dqn(*CARTPOLE).refusal, "write --run-dir")


def test_init_from_takes_the_weights_and_their_pixel_mean(dqn, pong_run):
    frozen = ("train", "--config", pong_run / "config.yaml", "--seed", 7, *sets("optimizer.lr=0", "eval.every=0"))
    assert dqn(*frozen, "--init-from", pong_run, "--run-dir", "new", "--json").json["updates"] > 0
    assert same_weights(pong_run, "new")


def test_init_from_a_policy_that_does_not_fit_is_refused(dqn, pong_run, cartpole_run):
    assert names(dqn(*CARTPOLE, "--init-from", pong_run).refusal, "PongNoFrameskip-v4 CartPole-v1 fit")
    assert "network.hidden: [16]" in dqn(*CARTPOLE, *sets("network.hidden=[9]"), "--init-from", cartpole_run).refusal


@pytest.mark.parametrize(
    ("path", "message"),
    [("mine", "mine empty --run-dir"), ("mine/notes/run", "notes file --run-dir"), ("x" * 300, "too long")],
    ids=["full", "file", "long"],
)
def test_a_folder_in_use_is_left_alone(dqn, path, message):
    Path("mine").mkdir()
    Path("mine/notes").write_text("keep")
    assert names(dqn(*CARTPOLE, "--run-dir", path).refusal, message)
    assert [file.read_text() for file in Path("mine").iterdir()] == ["keep"]


@pytest.mark.parametrize(
    ("fault", "prioritized", "message"),
    [
        ("reward", False, "50 Faulty-v0 reward NaN"),
        ("observation", False, "50 Faulty-v0 observation NaN"),
        ("shape", False, "observation shape ()"),
        ("huge", False, "diverged"),
        ("huge", True, "diverged"),
    ],
)
def test_a_failed_run_says_why_and_keeps_its_last_good_checkpoint(dqn, fault, prioritized, message):
    env = f"env={{id: Faulty-v0, num_envs: 1, kwargs: {{fault: {fault}}}}}"
    settings = sets(
        *QUICK, env, f"replay.prioritized={prioritized}", "learner.loss=mse", "eval={every: 40, episodes: 1}"
    )
    outcome = dqn("train", "--steps", 400, "--run-dir", "run", *settings, *sets("checkpoint.every=40"), "--json")
    assert names(outcome.err, message)
    assert (outcome.status, json.loads(outcome.out)["status"]) == (1, "failed")
    assert json.loads(Path("run/run.json").read_text())["status"] == "failed"
    checkpoint, damaged = RunDirectory(Path("run")).checkpoints.newest_good()
    assert names(outcome.err, f"failed {json.loads(outcome.out)['steps']} checkpoint {checkpoint.step}")
    assert (checkpoint.step >= 40, damaged) == (True, {})
    assert all(np.isfinite(array).all() for array in (*weights("run").values(), *checkpoint.policy().weights.values()))


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["--help"], 0),
        (["train", "--help"], 0),
        (["config", "pong"], 0),
        (["train", "--config", "pong", "--set", "lr=1"], 2),
        (["train", "--env", "Breakot"], 2),
    ],
)
def test_help_and_config_errors_do_not_import_torch(arguments, status):
    process = spawn(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in process.communicate()[1].splitlines()}
    assert (process.returncode, "typer" in imported, "torch" in imported) == (status, True, False)


@pytest.mark.parametrize(
    ("env", "has_display", "watching"),
    [("CartPole-v1", True, ["--render"]), ("CartPole-v1", False, ["policy.mp4"]), ("Chain-v0", True, [])],
)
def test_it_hints_at_watching_only_in_a_way_that_works(dqn, monkeypatch, env, has_display, watching):
    monkeypatch.setattr("dqn_cli.cli.train_text.may_have_display", lambda: has_display)
    hints = dqn("train", "--env", env, "--steps", 8, *sets(*QUICK, "eval.every=0")).out.splitlines()
    assert [line.split()[-1] for line in hints if " play " in line] == watching

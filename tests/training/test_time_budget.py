"""Budgets in time, on a clock that only the environment's steps move, and budgets that change on a resume."""

import re
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from helpers import QUICK, config_of, curves, names, outcome_of, sets
from toy_envs import Counter

from dqn_cli.runs.config_file import read_config
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.training.deadline import Deadline
from dqn_cli.training.timing import Speed

STEP_SECONDS = 0.05


class Clock:
    now, stop_at, seconds_per_step = 0.0, None, STEP_SECONDS


class Ticking(Counter):
    def __init__(self):
        super().__init__(length=5)

    def step(self, action):
        Clock.now += Clock.seconds_per_step
        if Clock.stop_at is not None and Clock.now >= Clock.stop_at:
            Clock.stop_at = None
            signal.raise_signal(signal.SIGINT)
        observation, _, *rest = super().step(action)
        return observation, float(action), *rest


gymnasium.register("Ticking-v0", Ticking)
TRAIN = ("train", "--env", "Ticking-v0", *sets(*QUICK, "learner.update_every=8", "eval.episodes=3", "device=cpu"))


@pytest.fixture(autouse=True)
def _clock(monkeypatch):
    Clock.now, Clock.stop_at, Clock.seconds_per_step = 0.0, None, STEP_SECONDS
    monkeypatch.setattr(time, "perf_counter", lambda: Clock.now + time.monotonic() * 1e-6)


def assert_repeats(dqn, run):
    assert dqn("train", "--config", f"{run}/config.yaml", "--run-dir", "again").status == 0
    np.testing.assert_equal(outcome_of("again"), outcome_of(run))


def test_a_timed_run_ends_on_time_and_its_config_repeats_it(dqn):
    result = dqn(*TRAIN, "--time", "100s", "--run-dir", "run", "--json").json
    assert 85 < Clock.now < 115
    config = read_config(Path("run/config.yaml"))
    assert (config.time, config.steps, result["status"]) == (None, result["steps"], "finished")
    assert 0.7 * config.steps < config.optimizer.decay_steps <= config.steps
    assert_repeats(dqn, "run")


def test_it_ends_on_time_though_the_trial_misjudged_the_speed(dqn, monkeypatch):
    def slow_down(plan):
        Clock.seconds_per_step = 2 * STEP_SECONDS
        return {"Plan": ""}

    monkeypatch.setattr("dqn_cli.training.run.describe_plan", slow_down)
    assert dqn(*TRAIN, "--time", "100s", "--run-dir", "run").status == 0
    assert 85 < Clock.now < 115


def test_a_stopped_timed_run_resumes_exactly_under_the_same_command(dqn):
    Clock.stop_at = 40
    command = (*TRAIN, "--time", "100s", "--run-dir", "run")
    assert dqn(*command).status == 128 + signal.SIGINT
    steps = read_config(Path("run/config.yaml")).steps
    assert 0.65 < steps * STEP_SECONDS / 100 < 0.95
    assert dqn(*command).status == 0
    assert read_config(Path("run/config.yaml")).steps == steps
    assert RunDirectory(Path("run")).read_record().time_budget == 100
    assert names(dqn(*command).err, "nothing raise")
    assert_repeats(dqn, "run")


def test_more_time_on_a_resume_is_the_new_total(dqn):
    assert dqn(*TRAIN, "--steps", 400, "--run-dir", "run").status == 0
    expected = 400 * 80 / Clock.now
    assert dqn("train", "--resume", "run", "--time", "80s", "--json").json["steps"] == pytest.approx(expected, rel=0.05)
    assert names(dqn("train", "--resume", "run", "--time", "79s").err, "nothing raise")


def test_the_quick_steps_of_the_warm_up_do_not_raise_the_steps_that_a_stopped_run_heads_for():
    deadline = Deadline(config_of(), ends_at=101, trial_steps=10, trial_seconds=1)
    deadline.begin(warm_up=500)
    Clock.now = 1
    assert deadline.expected_steps(500) == pytest.approx(500 + 99 * 10, abs=30)


def test_a_budget_that_is_too_short_is_refused_with_one_that_would_do(dqn):
    enough = re.search(r"--time (\d+s)", dqn(*TRAIN, "--time", "2s", "--run-dir", "run").refusal)[1]
    assert not Path("run").exists()
    assert dqn(*TRAIN, "--time", enough, "--run-dir", "run", "--json").json["updates"] > 0


def test_the_steps_that_fit_are_those_of_the_network_that_the_budget_brings(dqn, monkeypatch):
    monkeypatch.setattr(
        "dqn_cli.training.deadline.time_loop", lambda config, *_, **__: Speed(0, 1e-3 * config.network.width)
    )
    plan = dqn("train", "--env", "ALE/Pong-v5", "--time", "2h", "--dry-run", "--json", *sets("eval.every=0")).json
    assert plan["steps"] == pytest.approx(0.9 * 7_200 / 2e-3, rel=0.01)


def test_a_dry_run_gives_the_steps_that_fit(dqn):
    plan = dqn(*TRAIN, "--time", "1000s", "--dry-run", "--json").json
    assert 0.7 < plan["steps"] * STEP_SECONDS / plan["estimated_seconds"] < 1


@pytest.mark.parametrize("is_of_format_2", [False, True])
def test_a_run_that_is_shortened_on_a_resume_still_brings_its_rate_down(dqn, is_of_format_2):
    Clock.stop_at = 10
    assert dqn(*TRAIN, "--steps", 100_000, "--run-dir", "run", *sets("exploration.decay_steps=5000")).status
    if is_of_format_2:
        Path("run/config.yaml").write_text(Path("run/config.yaml").read_text().partition("from_budget:")[0])
    Clock.stop_at = Clock.now + 30
    assert dqn("train", "--resume", "run", "--steps", 1_000).status == 128 + signal.SIGINT
    assert dqn("train", "--resume", "run").status == 0
    config = read_config(Path("run/config.yaml"))
    assert (config.optimizer.decay_steps, config.exploration.decay_steps) == (1_000, 5_000)
    assert curves("run")["train/lr"][-1] == (1_000, pytest.approx(config.optimizer.lr_end))

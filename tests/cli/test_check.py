"""`dqn check`, and the manual's walk from an environment file to an exported model."""

import re
import shlex
from pathlib import Path

import pytest
from helpers import sets

from dqn_cli.envs import checking

BROKEN = """
import gymnasium, numpy as np

class Base(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1), {}

class Outside(Base):
    def step(self, action):
        return np.full(1, 7.5), 1, False, False, {}

class Remembers(Base):
    steps = 0

    def step(self, action):
        self.steps += 1
        return np.zeros(1), self.steps / 1000, False, False, {}

class OldStep(Base):
    def step(self, action):
        return np.zeros(1), 0, False, {}

class OldReset(Base):
    def reset(self):
        return np.zeros(1)

class BareReset(Base):
    def reset(self, seed=None, options=None):
        return np.zeros(1)
"""


@pytest.fixture(autouse=True)
def _brief(_in_scratch_folder, monkeypatch):
    monkeypatch.setattr(checking, "MAX_STEPS", 300)
    Path("broken.py").write_text(BROKEN)


@pytest.mark.parametrize(
    "env", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1", "{id: Taxi-v4, action_mask: true}", "ALE/MsPacman-v5"]
)
def test_a_sound_environment_passes(dqn, env):
    outcome = dqn("check", *sets(f"env={env}"))
    assert (outcome.status, outcome.out.splitlines()[-1]) == (0, "It is fit to train on.")


def test_state_that_outlives_a_reset_is_no_fault(dqn):
    assert "fit to train on" in (
        printed := dqn("check", *sets("env={id: ./broken.py:Remembers, max_episode_steps: 9}")).out
    )
    assert "seed" not in printed


def test_it_prints_the_random_score_and_the_speed(dqn):
    printed = dqn("check", *sets("env={id: Counter-v0, max_episode_steps: 6}")).out
    assert "6.00 over 50 episode(s) of 6 steps" in printed
    assert "steps per second" in printed


@pytest.mark.parametrize(
    ("env", "status", "finding"),
    [
        ("./broken.py:Outside", 0, "with the value 7.5 is outside its space"),
        ("{id: Unseeded-v0, kwargs: {noisy: observation}}", 0, "ignores its seed"),
        ("Counter-v0", 0, "No episode ended in 300 steps. Counter-v0 has no time limit"),
        ("{id: Counter-v0, kwargs: {reward: -1e6}}", 0, "Rewards are huge (one was -1e+06)"),
        ("{id: Counter-v0, kwargs: {reward: 0}}", 0, "earned no reward"),
        ("{id: Chain-v0, log_info: [sucess]}", 0, "No episode reported info['sucess']"),
        (
            "{id: Faulty-v0, kwargs: {fault: observation}}",
            1,
            "After 49 steps: Faulty-v0 gave an observation with a NaN",
        ),
        ("{id: Faulty-v0, kwargs: {fault: reward}}", 1, "a reward that is NaN"),
        ("./broken.py:OldStep", 1, "old Gym API"),
        ("./broken.py:OldReset", 1, "old Gym API"),
        ("./broken.py:BareReset", 1, "old Gym API"),
    ],
)
def test_each_fault_is_reported_in_plain_words(dqn, env, status, finding):
    outcome = dqn("check", *sets(f"env={env}"))
    assert finding in outcome.out
    assert outcome.status == status


@pytest.mark.slow
def test_the_commands_of_the_walkthrough_work_and_the_agent_learns(dqn):
    page = (Path(__file__).parents[2] / "docs/your-environment.md").read_text(encoding="utf-8")
    for name, text in re.findall(r"`([\w.]+)`:\n\n```\w+\n(.*?)```", page, re.DOTALL):
        Path(name).write_text(text)
    commands = [shlex.split(line)[1:] for line in re.findall(r"^dqn .*", page, re.MULTILINE)]
    outcomes = {command[0]: dqn(*command) for command in commands}
    assert {name: outcome.status for name, outcome in outcomes.items()} == dict.fromkeys(
        ["check", "train", "eval", "export"], 0
    )
    assert "It is fit to train on." in outcomes["check"].out
    assert float(re.search(r"Mean of success +(\S+)", outcomes["eval"].out)[1]) > 0.9
    names = {}
    exec(Path("use.py").read_text(), names)
    assert names["action"].tolist() == [1]

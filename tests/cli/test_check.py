"""`dqn check`, and the manual's walk from an environment file to an exported model."""

import re
import shlex
from pathlib import Path

import pytest
from helpers import names, sets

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

class Forwarding(gymnasium.Wrapper):
    def reset(self, **options):
        return self.env.reset(**options)

def wrapped_old_reset():
    return Forwarding(OldReset())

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
    assert outcome.status == 0 and "Warning" not in outcome.out


def test_state_that_outlives_a_reset_is_no_fault(dqn):
    outcome = dqn("check", *sets("env={id: ./broken.py:Remembers, max_episode_steps: 9}"))
    assert outcome.status == 0 and "Warning" not in outcome.out and "seed" not in outcome.out


def test_it_prints_the_random_score_and_the_speed(dqn):
    printed = dqn("check", *sets("env={id: Counter-v0, max_episode_steps: 6}")).out
    assert names(printed, "6.00 50 6 steps")
    assert "steps per second" in printed


@pytest.mark.parametrize(
    ("env", "status", "finding"),
    [
        ("./broken.py:Outside", 0, "7.5 outside space"),
        ("{id: Unseeded-v0, kwargs: {noisy: observation}}", 0, "Unseeded-v0 reset(seed=seed)"),
        ("Counter-v0", 0, "300 Counter-v0 env.max_episode_steps"),
        ("{id: Counter-v0, kwargs: {reward: -1e6}}", 0, "-1e+06 env.clip_rewards"),
        ("{id: Counter-v0, kwargs: {reward: 0}}", 0, "no reward 300"),
        ("{id: Chain-v0, log_info: [sucess]}", 0, "info['sucess'] env.log_info"),
        (
            "{id: Faulty-v0, kwargs: {fault: observation}}",
            1,
            "49 Faulty-v0 observation NaN",
        ),
        ("{id: Faulty-v0, kwargs: {fault: reward}}", 1, "Faulty-v0 reward NaN"),
        ("./broken.py:OldStep", 1, "Gym API"),
        ("./broken.py:OldReset", 1, "Gym API"),
        ("./broken.py:wrapped_old_reset", 1, "Gym API"),
        ("./broken.py:BareReset", 1, "Gym API"),
    ],
)
def test_each_fault_is_reported_in_plain_words(dqn, env, status, finding):
    outcome = dqn("check", *sets(f"env={env}"))
    assert names(outcome.out, finding)
    assert (outcome.status, ("Warning", "Problem")[status] in outcome.out) == (status, True)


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
    variables = {}
    exec(Path("use.py").read_text(), variables)
    assert variables["action"].tolist() == [1]

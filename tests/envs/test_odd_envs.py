"""Environments that are unusual, or slightly wrong."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from helpers import QUICK, config_of, names, sets
from toy_envs import Counter

import dqn_cli
from dqn_cli.envs import checking
from dqn_cli.envs.making import make_env

SHORT = (*QUICK, "steps=16", "eval.episodes=2", "backend=eager")


class Picky(Counter):
    def __init__(self):
        super().__init__(length=3)
        self.action_space = Discrete(2, start=4, dtype=np.int16)

    def step(self, action):
        assert type(action) is type(self.action_space.sample())
        return super().step(action)


class Shaped(Counter):
    def __init__(self, config):
        super().__init__()
        self.shape = (1,) + config["shape"]


class Exclusive(Counter):
    open_copies = 0

    def __init__(self):
        if Exclusive.open_copies:
            raise ConnectionError("the line is busy")
        super().__init__(length=3)
        Exclusive.open_copies += 1

    def close(self):
        Exclusive.open_copies -= 1


class SeedOnly(Counter):
    def reset(self, seed=None):
        return super().reset(seed=seed)


class SilentReset(Counter):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)


class SilentStep(Counter):
    def step(self, action):
        super().step(action)


class OwnSlip(Counter):
    def step(self, action):
        _, _ = None


class Vanishing(Counter):
    def __init__(self, shape=(8, 8), dtype="uint8"):
        super().__init__(length=3)
        self.observation_space = Box(0, 255, tuple(shape), dtype)

    def observe(self):
        return None if self.count == 3 else np.zeros_like(self.observation_space.low)


class Vast(Counter):
    def __init__(self, role, space):
        super().__init__()
        spaces = {"one": Discrete(2**31), "many": MultiDiscrete([2**31] * 999), "flags": MultiBinary(2**31)}
        setattr(self, f"{role}_space", spaces[space])


for kind in (Picky, Shaped, Exclusive, SeedOnly, SilentReset, SilentStep, OwnSlip, Vanishing, Vast):
    gymnasium.register(f"{kind.__name__}-v0", kind)


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    monkeypatch.setattr(checking, "MAX_STEPS", 20)


def test_discrete_actions_arrive_as_their_space_samples_them_and_the_policy_still_gives_an_int(dqn):
    assert dqn("train", "--env", "Picky-v0", "--run-dir", "run", *sets(*SHORT)).status == 0
    policy = dqn_cli.load_policy("run")
    env = policy.make_env()
    action = policy.act(env.reset()[0])
    assert (type(action), env.step(action)[1]) == (int, 1)


def test_a_tuple_can_be_passed_and_a_failure_on_a_list_says_how(dqn):
    shape = json.dumps({"!tuple": [2, {"!tuple": [3]}, [4]]})
    env = make_env(config_of("env=Shaped-v0", f"env.kwargs.config.shape={shape}").env)
    assert env.unwrapped.shape == (1, 2, (3,), [4])
    assert "!tuple [" in dqn("check", "--env", "Shaped-v0", *sets("env.kwargs.config.shape=[2]")).refusal
    assert "!tuple" not in dqn("check", "--env", "Shaped-v0", *sets("env.kwargs.config.shape=2")).refusal
    assert (
        "!tuple [" in dqn("check", *sets("env={id: Chain-v0, wrappers: [{id: TimeLimit, kwargs: {a: [1]}}]}")).refusal
    )


@pytest.mark.parametrize("settings", [(), ("env.num_envs=1",)])
def test_an_environment_that_opens_once_is_told_the_keys_with_which_it_trains(dqn, settings):
    command = ("--env", "Exclusive-v0", *sets(*SHORT, *settings))
    checked, trained = dqn("check", *command), dqn("train", *command)
    assert (checked.status, trained.status, Exclusive.open_copies) == (1, 1, 0)
    advice = "--set env.num_envs=1 --set eval.every=0"
    assert all(words in text for words in ("the line is busy", advice) for text in (checked.out, trained.err))
    assert dqn("check", *command, *advice.split()).status == 0
    assert dqn("train", *command, *advice.split(), "--run-dir", "run").status == 0
    assert dqn("eval", "--checkpoint", "run", "--json").json["mean"] == 3


@pytest.mark.parametrize("more", ["", "max_episode_steps: 9, frame_skip: 2, wrappers: [FlattenObservation]"])
@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ("SeedOnly-v0", "SeedOnly.reset options"),
        ("SilentReset-v0", "reset SilentReset-v0 NoneType"),
        ("SilentStep-v0", "step SilentStep-v0 NoneType"),
    ],
)
def test_a_mistake_in_the_api_is_named_whichever_wrapper_meets_it(dqn, env, cause, more):
    outcome = dqn("check", *sets(f"env={{id: {env}, {more}}}"))
    assert (outcome.status, names(outcome.out, cause)) == (1, True)


@pytest.mark.parametrize("more", ["", "image_size: 6", "kwargs: {shape: [2], dtype: float32}"])
def test_none_for_the_last_observation_is_named(dqn, more):
    assert names(dqn("check", *sets(f"env={{id: Vanishing-v0, {more}}}")).out, "Vanishing-v0 observation None")


def test_a_mistake_inside_the_environment_keeps_its_traceback():
    with pytest.raises(TypeError, match="cannot unpack"):
        checking.check_env(config_of("env=OwnSlip-v0").env, evaluates=False)


@pytest.mark.parametrize(
    ("role", "space", "message"),
    [
        ("action", "one", "2,147,483,648 actions 1,000,000"),
        ("action", "many", "Vast-v0 1,000,000"),
        ("action", "flags", "Vast-v0 1,000,000"),
        ("observation", "one", "Vast-v0 observation one-hot"),
        ("observation", "many", "Vast-v0 observation one-hot"),
    ],
)
def test_a_space_that_is_far_too_large_is_refused_before_anything_is_built(dqn, role, space, message):
    assert names(dqn("train", *sets(f"env={{id: Vast-v0, kwargs: {{role: {role}, space: {space}}}}}")).refusal, message)

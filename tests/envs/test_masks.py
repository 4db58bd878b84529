"""Action masks, wherever an environment keeps them and however it lays them out."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from helpers import QUICK, names, sets
from hypothesis import given
from hypothesis import strategies as st

import dqn_cli
from dqn_cli.core.actions import DiscreteActions, flat_mask

SHORT = (*QUICK, "steps=64", "eval={episodes: 2, epsilon: 0.5}", "backend=eager")


class Doors(gymnasium.Env):
    """One of three doors is locked at each step, and trying it is an error."""

    action_space = Discrete(3)
    observation_space = Dict(clock=Box(0, 9, (1,)), action_mask=MultiBinary(3))

    def __init__(self, kept_in):
        self.kept_in = kept_in
        if kept_in != "observation":
            self.observation_space = Dict(clock=Box(0, 9, (1,)))
        if kept_in == "method":
            self.action_masks = lambda: self.open.tolist() if self.steps < 5 else 1 / 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show()

    def step(self, action):
        assert self.open[action]
        self.steps += 1
        observation, info = self.show()
        return observation, 1, self.steps == 5, False, info

    def show(self):
        self.open = np.arange(3) != self.np_random.integers(3)
        mask = {"action_mask": self.open.astype(np.int8)}
        observation = {"clock": np.float32([self.steps])} | (mask if self.kept_in == "observation" else {})
        return observation, mask if self.kept_in == "info" else {}


class Levers(gymnasium.Env):
    """Its mask is always `flags`, and it fails on any action but the `allowed` ones."""

    observation_space = Discrete(1)

    def __init__(self, sizes, flags, allowed=()):
        self.action_space, self.info, self.allowed = MultiDiscrete(sizes), {"action_mask": np.array(flags)}, allowed

    def reset(self, *, seed=None, options=None):
        return 0, self.info

    def step(self, action):
        assert action.tolist() in self.allowed
        return 0, 1, False, False, self.info


gymnasium.register("Doors-v0", Doors)
gymnasium.register("Levers-v0", Levers, max_episode_steps=5)


def levers(kwargs, layout="auto"):
    return f"env={{id: Levers-v0, action_mask: true, mask_layout: {layout}, kwargs: {{{kwargs}}}}}"


@pytest.mark.parametrize(
    ("kept_in", "keys"), [("method", "null"), ("observation", "null"), ("observation", "[clock]"), ("info", "[clock]")]
)
def test_a_mask_is_obeyed_wherever_it_is_kept(dqn, kept_in, keys):
    env = f"env={{id: Doors-v0, action_mask: true, observation_keys: {keys}, kwargs: {{kept_in: {kept_in}}}}}"
    assert dqn("train", "--run-dir", "run", *sets(*SHORT, env)).status == 0
    assert dqn("eval", "--checkpoint", "run", "--json").json["mean"] == 5
    env = dqn_cli.load_policy("run").make_env()
    np.testing.assert_array_equal(env.reset(seed=0)[1]["action_mask"], env.unwrapped.open)


@pytest.mark.parametrize(
    ("kwargs", "layout"),
    [
        ("sizes: [2, 3], flags: [0, 1, 1, 0, 1], allowed: [[1, 0], [1, 2]]", "auto"),
        ("sizes: [2, 2], flags: [0, 1, 1, 0], allowed: [[1, 0]]", "per_entry"),
        ("sizes: [2, 2], flags: [0, 1, 0, 1], allowed: [[0, 1], [1, 1]]", "combinations"),
    ],
)
def test_a_flat_mask_is_obeyed_in_either_layout(dqn, kwargs, layout):
    assert dqn("train", "--run-dir", "run", *sets(*SHORT, levers(kwargs, layout))).status == 0
    protocol = dqn("eval", "--checkpoint", "run", "--json").json["protocol"]
    assert (protocol.get("mask_layout") == "per_entry") == (layout == "per_entry")
    policy = dqn_cli.load_policy("run")
    env = policy.make_env()
    observation, info = env.reset()
    assert policy.act(observation, info["action_mask"]).tolist() in env.unwrapped.allowed


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (levers("sizes: [2, 2], flags: [0, 1, 1, 1]"), "--set env.mask_layout=per_entry"),
        (levers("sizes: [2, 3], flags: [1, 1, 1, 1]"), "4 6 combinations 5 per_entry"),
        (levers("sizes: [2, 3], flags: [1, 1, 1, 1, 1]", "combinations"), "env.mask_layout 5 6"),
        (levers("sizes: [2, 3], flags: [0, 0, 1, 1, 1]"), "mask no action"),
    ],
)
def test_a_mask_that_fits_both_layouts_or_neither_stops_the_run(dqn, env, message):
    outcome = dqn("train", *sets(*SHORT, env))
    assert (outcome.status, names(outcome.err, message)) == (1, True)


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=4).filter(any), min_size=2, max_size=4))
def test_masks_end_to_end_allow_just_the_actions_whose_every_entry_is_allowed(masks):
    sizes = tuple(map(len, masks))
    actions = DiscreteActions(("",) * int(np.prod(sizes)), sizes, (0,) * len(sizes), (len(sizes),))
    expected = [all(mask[value] for mask, value in zip(masks, action, strict=True)) for action in actions.table]
    assert flat_mask(actions, np.concatenate(masks), "per_entry").tolist() == expected
    assert flat_mask(actions, tuple(masks)).tolist() == expected

"""With nothing set, a mask is obeyed wherever and however it is offered."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import QUICK, finish, loop_of, q_values_of, sets

import dqn_cli
from dqn_cli.core.errors import RunError
from dqn_cli.envs.factory import make_envs

NUMBER = Box(-1, 1, (1,))
FORMS = {
    "flags": np.int8([1, 1, 0]),
    "booleans": [True, True, False],
    "chances": np.float64([0.5, 0.5, 0]),
    "infinite": np.float32([0, 0, -np.inf]),
    "huge": np.array([0, 0, -(10**9)]),
    "indices": [0, 1],
    "nothing_barred": np.float32([0, 0, 0]),
    "none_allowed": np.int8([0, 0, 0]),
    "mixed": np.float32([1, 0, -np.inf]),
    "nan": np.float32([1, 1, np.nan]),
}
PLACES = [
    *("info.action_mask", "info.action_masks", "info.legal_actions", "observation.action_mask", "observation.mask"),
    *("method.action_masks", "method.valid_action_mask", "array.action_mask"),
]


class Prizes(gymnasium.Env):
    """One step, whose three actions pay 1, 2 and 100."""

    action_space, observation_space = Discrete(3), NUMBER

    def __init__(self, place="info.action_mask", form="flags"):
        (self.holder, self.key), self.mask = place.split("."), FORMS[form]
        if self.holder == "observation":
            space = Box(-np.inf, 0, (3,)) if form == "infinite" else Box(0, 1, (3,), np.int8)
            self.observation_space = Dict({"obs": NUMBER, self.key: space})
        elif self.holder in ("method", "array"):
            setattr(self, self.key, (lambda: self.mask) if self.holder == "method" else self.mask)

    def reset(self, *, seed=None, options=None):
        return self.observe(), {self.key: self.mask} if self.holder == "info" else {}

    def step(self, action):
        late = self.holder == "late"
        return self.observe(), (1, 2, 100)[action], not late, False, {self.key: self.mask} if late else {}

    def observe(self):
        number = np.zeros(1, np.float32)
        return {"obs": number, self.key: self.mask} if self.holder == "observation" else number


class Fees(gymnasium.Env):
    """Each step costs 1, and time runs out after two, with no mask. The sign of the observation is the legal action."""

    action_space, observation_space = Discrete(2), NUMBER

    def __init__(self, signs):
        self.signs = signs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.report()

    def step(self, action):
        self.count += 1
        observation, info = self.report()
        return observation, -1, False, self.count == 2, {} if self.count == 2 else info

    def report(self):
        sign = self.np_random.choice(self.signs)
        return np.float32([sign * self.np_random.uniform(0.9, 1)]), {"action_mask": np.int8([sign < 0, sign > 0])}


def register(single):
    class Copies(SyncVectorEnv):
        def __init__(self, num_envs, mode="SameStep", **kwargs):
            super().__init__([lambda: single(**kwargs)] * num_envs, autoreset_mode=AutoresetMode(mode))

    gymnasium.register(f"{single.__name__}-v0", single)
    gymnasium.register(f"{single.__name__}Copies-v0", vector_entry_point=Copies)


register(Prizes)
register(Fees)


def rewards_of_random_play(env, **kwargs):
    config = dqn_cli.load_config({"env": {"id": env, "kwargs": kwargs}})
    rng, rewards = np.random.default_rng(0), set()
    with closing(make_envs(config.env, 4)) as envs:
        envs.reset([0, 1, 2, 3])
        for _ in range(10):
            envs.send(envs.spec.random_actions(envs.observations, rng))
            rewards |= set(envs.recv().rewards.tolist())
    return rewards


@pytest.mark.parametrize("env", ["Prizes-v0", "PrizesCopies-v0"])
@pytest.mark.parametrize(
    ("place", "form"),
    [
        *((place, "flags") for place in PLACES),
        *(("info.action_mask", form) for form in ("booleans", "chances", "infinite", "huge")),
        ("info.legal_actions", "indices"),
        ("observation.action_mask", "infinite"),
    ],
)
def test_a_barred_action_is_never_taken(env, place, form):
    assert rewards_of_random_play(env, place=place, form=form) == {1, 2}


@pytest.mark.parametrize("env", ["Prizes-v0", "PrizesCopies-v0"])
def test_an_additive_mask_of_zeros_bars_nothing(env):
    assert rewards_of_random_play(env, form="nothing_barred") == {1, 2, 100}


@pytest.mark.parametrize("env", ["Prizes-v0", "PrizesCopies-v0"])
@pytest.mark.parametrize(
    "kwargs", [{"form": "none_allowed"}, {"form": "mixed"}, {"form": "nan"}, {"place": "late.action_mask"}], ids=str
)
def test_a_mask_that_cannot_be_obeyed_stops_the_run(env, kwargs):
    with pytest.raises(RunError, match=r"action mask.*env\.action_mask: false"):
        rewards_of_random_play(env, **kwargs)


@pytest.mark.parametrize(
    ("env", "score"),
    [("Prizes-v0", 2), ("{id: Prizes-v0, kwargs: {form: infinite}}", 2), ("{id: Prizes-v0, action_mask: false}", 100)],
)
def test_the_score_is_the_best_legal_one_unless_masks_are_turned_off(dqn, env, score):
    settings = sets(*QUICK, f"env={env}", "steps=400", "eval.every=0", "optimizer.lr=0.02", "backend=eager")
    assert dqn("train", "--run-dir", "run", *settings).status == 0
    assert dqn("eval", "--checkpoint", "run", "--episodes", 2, "--json").json["mean"] == score


@pytest.mark.parametrize("place", ["info.action_mask", "method.action_masks"])
def test_a_policy_obeys_a_mask_that_only_its_evaluation_offers(dqn, place):
    settings = sets(*QUICK, "env={id: Prizes-v0, kwargs: {place: nowhere.nothing}}", "steps=4", "eval.every=0")
    assert dqn("train", *settings).status == 0
    scored = dqn("eval", "--epsilon", 1, "--episodes", 20, "--json", *sets(f"env.kwargs.place={place}"))
    assert set(scored.json["returns"]) == {1, 2}


@pytest.mark.parametrize(
    "env",
    [
        "id: FeesCopies-v0, kwargs: {signs: [-1]}",
        "id: FeesCopies-v0, kwargs: {signs: [-1, 1]}",
        "id: FeesCopies-v0, kwargs: {signs: [-1, 1], mode: NextStep}",
        "id: Fees-v0, kwargs: {signs: [-1, 1]}",
    ],
)
def test_a_time_limit_with_no_mask_leaves_the_q_values_true(env):
    rule = "learner={gamma: 0.9, n_step: 2, update_every: 1, target_every: 12, batch_size: 16, loss: mse}"
    settings = (f"env={{{env}, action_mask: true}}", rule, "optimizer={lr: 3e-2, lr_end: 0}", "steps=1200")
    with closing(loop_of(*QUICK, *settings)) as loop:
        finish(loop)
        q_values = q_values_of(loop.agent.learner.online, loop.agent.replay.sample(8, beta=0).observations)
    np.testing.assert_allclose(q_values.max(axis=1), -10, atol=0.3)

"""Logs whose arrays are all well-formed, and that would still teach the wrong thing."""

import re

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from helpers import sets
from logs import log_of, played, transitions_in, without

from dqn_cli.core.errors import InputError
from dqn_cli.core.outliers import without_outliers


class Quiz(gymnasium.Env):
    """It ends by itself after five steps. The last pays 1 if its action is the cue, or else all pay their action."""

    observation_space, action_space = Box(0, 5, (2,)), Discrete(2)

    def __init__(self, pays_last=True, has_clock=True):
        self.pays_last, self.has_clock = pays_last, has_clock

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = self.np_random.integers(2), 0
        return np.float32([self.cue, 0]), {}

    def step(self, action):
        self.steps += 1
        reward = self.steps == 5 and action == self.cue if self.pays_last else action
        return np.float32([self.cue, self.steps * self.has_clock]), float(reward), self.steps == 5, False, {}


class Tank(gymnasium.Env):
    """It shows the hour, a price that follows the hour, and a level that the actions move. Each step costs 1."""

    observation_space, action_space = Box(-1, 24, (3,)), Discrete(3)

    def __init__(self, hours=72):
        self.hours = hours

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour, self.level = 0, self.np_random.uniform(0, 10)
        return self.show(), {}

    def step(self, action):
        self.hour, self.level = self.hour + 1, np.clip(self.level + action - 1, 0, 10)
        return self.show(), -1.0, False, self.hour == self.hours, {}

    def show(self):
        price = 0.3 + 0.1 * np.sin(self.hour / 24 * 2 * np.pi) + self.np_random.normal(0, 0.02)
        return np.float32([self.hour % 24, price, self.level])


gymnasium.register("Quiz-v0", Quiz)
gymnasium.register("Tank-v0", Tank)
TANKS = without(played(Tank(), 12), "next_observations")
POLES = played("CartPole-v1", 40)
RNG = np.random.default_rng(0)


def endings_in(arrays, *overrides):
    np.savez("log.npz", **without(arrays, "next_observations"))
    batch = transitions_in("log.npz", "learner.n_step=1", *overrides)
    return int((batch.discounts == 0).sum()), batch.returns.sum()


@pytest.mark.parametrize("kwargs", [{}, {"pays_last": False}, {"pays_last": False, "has_clock": False}])
@pytest.mark.parametrize("name", ["terminals", "dones"])
def test_an_ending_on_the_step_of_the_time_limit_is_an_ending(kwargs, name):
    arrays = without(played(Quiz(**kwargs), 30), "timeouts")
    arrays[name] = arrays.pop("terminals")
    env = f"env={{id: Quiz-v0, max_episode_steps: 5, kwargs: {kwargs}}}"
    assert endings_in(arrays, env) == endings_in(arrays) == (30, arrays["rewards"].sum())


def test_with_both_flags_on_every_last_step_the_log_shows_which_is_meant():
    quiz = played(gymnasium.make("Quiz-v0", max_episode_steps=5, pays_last=False), 30)
    assert endings_in(quiz)[0] == 30
    assert endings_in(TANKS | {"terminals": TANKS["timeouts"]})[0] == 0


def test_dones_that_pile_up_at_one_length_are_a_time_limit():
    assert endings_in(without(TANKS, "terminals", "timeouts") | {"dones": TANKS["timeouts"]})[0] == 0


def test_a_log_that_would_lose_its_rewards_with_its_cut_off_steps_is_refused():
    arrays = played(Quiz(), 30)
    with pytest.raises(InputError, match="next_observations"):
        endings_in(arrays | {"terminals": arrays["timeouts"], "timeouts": arrays["terminals"]})


def in_order(arrays, order):
    return {name: array[order] for name, array in arrays.items()}


BY_TIME = np.arange(12 * 72).reshape(12, 72).T
SHUFFLED = in_order(POLES, RNG.permutation(len(POLES["rewards"])))
CUT_POLES = without(played(gymnasium.make("CartPole-v1", max_episode_steps=15), 40), "next_observations")
DISORDERED = {
    "12 rows before": in_order(TANKS, BY_TIME.ravel()),
    "same site": in_order(TANKS | {"site": np.arange(12 * 72) // 72}, RNG.permuted(BY_TIME, axis=1).ravel()),
    "outcome seems to hold": without(SHUFFLED, "next_observations") | {"outcome": SHUFFLED["next_observations"]},
    "stopped seems to mark": without(CUT_POLES, "timeouts") | {"stopped": CUT_POLES["timeouts"]},
}


@pytest.mark.parametrize("cause", DISORDERED)
def test_rows_that_do_not_follow_one_another_are_refused(cause):
    with pytest.raises(InputError, match=cause):
        log_of(DISORDERED[cause])


def test_shuffled_rows_are_refused_where_the_environment_shows_that_steps_are_related():
    with pytest.raises(InputError, match="does not follow the one before"):
        log_of(without(SHUFFLED, "next_observations"), "env=CartPole-v1")
    assert log_of(SHUFFLED, "env=CartPole-v1").steps == len(POLES["rewards"])


ROWS = np.arange(12 * 72)[:, None]
WALK = np.cumsum(RNG.normal(size=ROWS.shape), axis=0)
SOUND = {
    "in order": TANKS["observations"],
    "noisy": TANKS["observations"] + RNG.normal(0, 2, (len(ROWS), 3)),
    "independent": RNG.normal(size=(len(ROWS), 5)),
    "heavy tails": np.hstack([RNG.standard_cauchy((len(ROWS), 3)), RNG.lognormal(0, 4, ROWS.shape)]),
    "sparse": (RNG.random((len(ROWS), 6)) < 0.01) * np.float32([999, 9999, -9999, 1, 1, 1]),
    "oscillating": np.sin(ROWS * 0.86) + RNG.normal(0, 0.05, ROWS.shape),
    "seasonal": np.sin(ROWS % 24) * (3 + WALK / 20),
    "seen from either side": WALK * (-1) ** ROWS,
    "a price of 999 among others": np.where(ROWS % 50, RNG.uniform(0, 900, ROWS.shape), 999),
}


@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_log_is_not_refused(kind):
    others = {"hour": ROWS % 24, "day": ROWS // 24, "is_midnight": ROWS % 24 == 23, "copy": SOUND[kind]}
    assert log_of(TANKS | others | {"observations": SOUND[kind]}).steps == 12 * 71


@pytest.mark.parametrize(
    ("name", "value", "place"),
    [
        ("observations", -9999, "observations, column 1, row 7"),
        ("observations", 999.9, "observations, column 1, row 7"),
        ("observations", 9.96921e36, "observations, column 1, row 7"),
        ("rewards", -99999, "rewards, row 7"),
        ("actions", -999, "actions, row 7"),
    ],
)
def test_a_code_for_a_missing_value_is_named_with_its_column(name, value, place):
    arrays = TANKS | {"rewards": TANKS["observations"][:, 1]}
    array = arrays[name].copy()
    array.reshape(len(array), -1)[7::500, 1 if array.ndim > 1 else 0] = value
    with pytest.raises(InputError, match=re.escape(f"{place}, is {value}")):
        log_of(arrays | {name: array})


def test_a_few_far_values_do_not_decide_a_columns_scale_and_a_sparse_one_keeps_its_own():
    rows = RNG.normal(size=(2_000, 4)).astype(np.float32)
    rows[::10, 0], rows[[3, 5, 7, 9], 1] = -1234, RNG.uniform(1e4, 1e6, 4)
    rows[:, 2] = (np.arange(2_000) % 100 == 0) * 50
    rows[::20, 3] *= 1_000
    spread = without_outliers(rows).std(axis=0)
    assert spread.tolist() == pytest.approx([1, 1, *rows.std(axis=0)[2:]], rel=0.1)


@pytest.mark.parametrize(("hours", "shorter"), [(24, 24), (200, 72)])
def test_check_compares_scores_over_the_same_number_of_steps(dqn, monkeypatch, hours, shorter):
    monkeypatch.setattr("dqn_cli.envs.checking.MAX_STEPS", 400)
    np.savez("log.npz", **TANKS)
    printed = dqn("check", *sets(f"env={{id: Tank-v0, kwargs: {{hours: {hours}}}}}", "data.path=log.npz")).out
    assert re.findall(r"scores? +(?:mean )?(-\d+)", printed) == [str(-shorter)] * 2

"""The signs of returns in a game for two."""

import numpy as np
import pytest
from helpers import config_of
from hypothesis import given, settings
from hypothesis import strategies as st

from dqn_cli.envs.factory import make_envs
from dqn_cli.envs.scores import Scorekeeper
from dqn_cli.replay.buffer import Replay


def played(script, n_step, games=1, game="Scripted"):
    """For each move of the script: its return and its discount, with a gamma of a half. And the games' scores."""
    config = config_of(f"env=toy_games:{game}", "env.num_envs=1", f"learner.n_step={n_step}", "learner.gamma=0.5")
    env = config.env.model_copy(update={"kwargs": {"script": script} if game == "Scripted" else {}})
    envs, scorekeeper, scores = make_envs(env, 1), Scorekeeper(1, is_game=True), []
    replay = Replay(config, envs.spec, np.random.default_rng(0))
    replay.start(envs.reset([0]))
    for _ in range(games * len(script)):
        envs.send(actions := np.array([0]))
        replay.add(actions, step := envs.recv())
        scores += [episode.score for episode in scorekeeper.add(step)]
    batch = replay.sample(400, beta=1)
    rows = zip(batch.observations.ravel().tolist(), batch.returns.tolist(), batch.discounts.tolist(), strict=True)
    return [row[1:] for row in sorted(set(rows))], scores, replay


WIN_ON_THE_THIRD = [[0, False, None], [0, False, None], [1, False, "over"]]
SECOND_MOVES_AGAIN = [[1, False, None], [2, True, None], [4, False, None], [8, False, "over"]]


@pytest.mark.parametrize(
    ("script", "n_step", "expected", "score"),
    [
        (WIN_ON_THE_THIRD, 1, [(0, -0.5), (0, -0.5), (1, 0)], 1),
        (WIN_ON_THE_THIRD, 2, [(0, 0.25), (-0.5, 0), (1, 0)], 1),
        (WIN_ON_THE_THIRD, 3, [(0.25, 0), (-0.5, 0), (1, 0)], 1),
        # The first player wins by the other's move.
        ([[0, False, None], [-1, False, "over"]], 2, [(0.5, 0), (-1, 0)], 1),
        (SECOND_MOVES_AGAIN, 1, [(1, -0.5), (2, 0.5), (4, -0.5), (8, 0)], 3),
        (SECOND_MOVES_AGAIN, 3, [(1 - 1 - 1, 0.125), (2 + 2 - 2, 0), (4 - 4, 0), (8, 0)], 3),
        # A time limit leaves the value of the last position to count, for whoever is to move there.
        ([[1, False, None], [0, False, "cut"]], 3, [(1, 0.25), (0, -0.5)], 1),
        ([[1, False, None], [2, True, "cut"]], 3, [(0, -0.25), (2, 0.5)], -1),
    ],
)
def test_returns_are_the_movers_by_hand(script, n_step, expected, score):
    assert played(script, n_step, games=3)[:2] == (expected, [score] * 3)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(-3, 3), st.booleans()), min_size=1, max_size=7),
    st.sampled_from(["over", "cut"]),
    st.integers(1, 5),
)
def test_returns_equal_a_naive_negamax(moves, ending, n_step):
    def backed_up(place, steps, leaf):
        if place == len(moves) and ending == "over":
            return 0
        if place == len(moves) or not steps:
            return leaf
        reward, again = moves[place]
        later = backed_up(place + 1, steps - 1, leaf)
        return reward + 0.5 * (later if again else -later)

    script = [[*move, None] for move in moves[:-1]] + [[*moves[-1], ending]]
    found = [gain + discount * 16 for gain, discount in played(script, n_step, games=2)[0]]
    assert found == [backed_up(place, n_step, 16) for place in range(len(moves))]


def test_a_loss_that_is_booked_a_move_later_counts_once():
    assert played([None, None], 1, game="LossComesLater")[1] == [1]


def test_the_range_of_rewards_has_the_losers_too():
    assert played(WIN_ON_THE_THIRD, 1)[2].reward_range() == (-1, 1)

"""Every game and its variations, on ALE's single environment."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
from ale_py import AtariEnv
from gymnasium.wrappers import AtariPreprocessing
from helpers import QUICK, config_of, names, sets

from dqn_cli.core.errors import InputError
from dqn_cli.envs.factory import make_envs
from dqn_cli.envs.making import make_env


@pytest.mark.slow
@pytest.mark.very_slow
def test_every_one_player_game_can_be_played_and_watched():
    games = [name for name in gymnasium.registry if name.startswith("ALE/")]
    refused = []
    for game in games:
        try:
            env = make_env(config_of(f"env={game}", "env.noop_max=2").env, render=True)
        except InputError:
            refused.append(game)
            continue
        with closing(env):
            env.reset()
            assert env.step(env.action_space.n - 1)[0].shape == (84, 84), game
            assert env.render().ndim == 3, game
    assert len(games) > 100
    assert set(refused) <= {"ALE/Combat-v5", "ALE/Joust-v5", "ALE/MazeCraze-v5", "ALE/Warlords-v5"}


def test_a_game_whose_first_action_is_fire_starts_with_idle_frames():
    env = make_env(config_of("env={id: ALE/Backgammon-v5, kwargs: {obs_type: ram}}").env)
    ram, info = env.reset(seed=1)
    idle = AtariEnv("backgammon", obs_type="ram", frameskip=1, full_action_space=True)
    _, start = idle.reset(seed=1)
    rams = [idle.step(0)[0] for _ in range(info["episode_frame_number"] - start["episode_frame_number"])]
    np.testing.assert_array_equal(ram, rams[-1])


@pytest.mark.parametrize(("max_pool", "emulator_skip"), [(True, 1), (False, 4)])
def test_idle_starts_are_those_of_gymnasium_on_which_stored_runs_depend(max_pool, emulator_skip):
    ours = make_env(config_of(f"env={{id: ALE/Pong-v5, max_pool: {max_pool}}}").env)
    theirs = AtariPreprocessing(AtariEnv("pong", frameskip=emulator_skip), 30 // emulator_skip, 4 // emulator_skip)
    np.testing.assert_equal(ours.reset(seed=5), theirs.reset(seed=5))
    for action in [2, 3] * 15:
        np.testing.assert_equal(ours.step(action), theirs.step(action))


@pytest.mark.parametrize("kwargs", ["{mode: 12}", "{difficulty: 1}"])
def test_a_variation_changes_the_game(kwargs):
    def screens(kwargs):
        with closing(
            make_envs(config_of(f"env={{id: ALE/Breakout-v5, noop_max: 0, kwargs: {kwargs}}}").env, 1)
        ) as envs:
            envs.reset([0])
            return np.array([envs.send(np.array([1])) or envs.recv().observations for _ in range(60)])

    assert (screens(kwargs) != screens("{mode: 0}")).any()


def test_a_variation_is_in_the_protocol_and_is_not_set_against_human_scores(dqn):
    env = "env={id: ALE/Freeway-v5, num_envs: 1, max_episode_steps: 5, kwargs: {mode: 3, difficulty: 1}}"
    assert "'mode': 3" in dqn("train", "--steps", 4, *sets(*QUICK, env, "eval.every=0", "backend=eager")).err
    result = dqn("eval", "--episodes", 1, "--json").json
    assert (result["protocol"]["kwargs"], result["human_normalized"]) == ({"mode": 3, "difficulty": 1}, None)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("{id: ALE/Pong-v5, kwargs: {mode: 7}}", "env.kwargs.mode 7 0 1"),
        ("{id: ALE/Pong-v5, kwargs: {difficulty: -1}}", "one of: 0, 1, 2, 3."),
        ("{id: ALE/Pong-v5, kwargs: {mode: hard}}", "mode number"),
        ("ALE/MsPacman-ram-v5", "Use ALE/MsPacman-v5"),
        ("ALE/MsPacman-ram-v5", "--set env.kwargs.obs_type=ram"),
        ("Pong-ramNoFrameskip-v4", "--set env.kwargs.obs_type=ram"),
    ],
)
def test_what_a_game_does_not_offer_is_refused_with_what_it_does(dqn, env, message):
    assert names(dqn("check", *sets(f"env={env}")).refusal, message)

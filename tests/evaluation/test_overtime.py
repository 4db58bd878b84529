"""Episodes with no time limit: long ones are played out, and endless ones still get a score."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from helpers import config_of
from toy_envs import Counter

import dqn_cli
from dqn_cli.core.seeding import Stream
from dqn_cli.envs import factory
from dqn_cli.evaluation import overtime
from dqn_cli.evaluation.rollout import Seeds, play_episodes

KINDS = ["Counter-v0", "Counters-v0"]


class Counters(SyncVectorEnv):
    def __init__(self, num_envs, **kwargs):
        super().__init__([lambda: Counter(**kwargs)] * num_envs)


gymnasium.register("Counters-v0", vector_entry_point=Counters)


@pytest.fixture
def played(monkeypatch):
    """Plays five episodes, where 100 steps count as endless. Gives them, and the turns that the policy took."""
    monkeypatch.setattr(factory, "LONGEST_EPISODE", 100)
    monkeypatch.setattr(factory, "ENDLESS_SCORED_STEPS", 10)
    monkeypatch.setattr(overtime, "LONGEST_IN_TRAINING", 60)
    monkeypatch.setattr(overtime, "_found_in_training", set())

    def play(env, length, stream=Stream.FINAL_EVALUATION):
        rows = []

        def greedy(observations):
            rows.append(len(observations))
            return np.zeros(len(observations), int)

        config = config_of(f"env={{id: {env}, num_envs: 3, kwargs: {{length: {length}}}}}").env
        episodes = dict(play_episodes(greedy, config, range(5), 0, Seeds(0, stream)))
        return [(episodes[number].score, episodes[number].capped) for number in range(5)], len(rows)

    return play


def test_a_year_of_quarter_hours_is_scored_whole():
    result = dqn_cli.evaluate(lambda _: 0, 1, env={"id": "Counter-v0", "kwargs": {"length": 35_040}})
    assert (result.mean, result.capped, result.protocol["max_episode_steps"]) == (35_040, 0, None)


@pytest.mark.parametrize("env", KINDS)
@pytest.mark.parametrize("length", [10, 11, 100])
def test_episodes_that_end_count_whole(played, env, length):
    assert played(env, length)[0] == [(length, False)] * 5


@pytest.mark.parametrize("env", KINDS)
def test_one_episode_shows_that_all_are_endless_and_that_is_said(played, env, capsys):
    assert played(env, "null") == ([(10, True)] * 5, 100 + 10)
    assert capsys.readouterr().err.count("env.max_episode_steps") == 1


@pytest.mark.parametrize("env", KINDS)
def test_only_the_first_evaluation_of_a_run_has_to_find_that_out(played, env):
    assert played(env, "null", Stream.TRAINING_EVALUATION) == ([(10, True)] * 5, 60 + 10)
    assert played(env, "null", Stream.TRAINING_EVALUATION) == ([(10, True)] * 5, 10 + 10)
    assert played(env, 50, Stream.TRAINING_EVALUATION)[0] == [(50, False)] * 5

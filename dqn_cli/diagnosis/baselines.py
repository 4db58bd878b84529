"""Finds out what random play scores, and what counts as good."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

from dqn_cli.config.atari import STANDARD_PREPROCESSING
from dqn_cli.config.schema import Config, EnvConfig
from dqn_cli.core.experience import Episode
from dqn_cli.core.seeding import Stream
from dqn_cli.envs.factory import for_scoring
from dqn_cli.envs.ids import find_registration, is_vector, rom_name
from dqn_cli.evaluation.rollout import Seeds, play_episodes
from dqn_cli.evaluation.statistics import is_scored_as_published, random_and_human_scores
from dqn_cli.runs.levels import Levels, Score

MIN_EPISODES, ENOUGH_EPISODES, MAX_EPISODES = 5, 30, 200
# Random play takes the first share of the budget's steps, and up to the second to reach enough episodes.
USUAL_SHARE, MAX_SHARE = 0.01, 0.05


def measure_levels(config: Config, cancelled: Callable[[], bool] = lambda: False) -> Levels | None:
    """None if it was cancelled. It plays only where there is no published score of random play."""
    if config.env.self_play:
        # Against itself, with sides alternating.
        return Levels(random=Score(mean=0))
    env = for_scoring(config.env)
    if _is_standard_game(env) and (published := random_and_human_scores(rom_name(env.id))):
        return Levels(random=Score(mean=published[0]), human=published[1])
    random = _play_at_random(config, cancelled)
    return Levels(random=random, solved=_reward_threshold(env)) if random else None


def _is_standard_game(env: EnvConfig) -> bool:
    is_whole = (env.max_episode_steps or 0) >= STANDARD_PREPROCESSING["max_episode_steps"]
    return is_whole and is_scored_as_published(env)


def _reward_threshold(env: EnvConfig) -> float | None:
    """Gymnasium's, which holds only for the environment as it is registered."""
    registration = find_registration(env.id)
    is_as_registered = not (env.kwargs or env.wrappers) and env.max_episode_steps == registration.max_episode_steps
    return registration.reward_threshold if is_as_registered else None


def _play_at_random(config: Config, cancelled: Callable[[], bool]) -> Score | None:
    copies = config.env.num_envs if is_vector(config.env) else min(config.env.num_envs, config.env.workers or 1)
    # No evaluation is of step 0, or has these seeds.
    env, seeds = config.env.model_copy(update={"num_envs": copies}), Seeds(config.seed, Stream.TRAINING_EVALUATION)
    returns, steps = [], 0
    with closing(play_episodes(None, env, range(MAX_EPISODES), 1.0, seeds, cancelled)) as episodes:
        for episode in _as_they_began(episodes):
            returns.append(episode.score)
            steps += episode.length
            share = USUAL_SHARE if len(returns) >= ENOUGH_EPISODES else MAX_SHARE
            if steps >= share * config.steps and len(returns) >= min(MIN_EPISODES, config.eval.episodes):
                break
    return None if cancelled() else Score.of(returns)


def _as_they_began(episodes: Iterable[tuple[int, Episode]]) -> Iterator[Episode]:
    """In this order, stopping early favours no short episode."""
    ended, following = {}, 0
    for number, episode in episodes:
        ended[number] = episode
        while following in ended:
            yield ended.pop(following)
            following += 1

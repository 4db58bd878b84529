"""A log's rewards beside those of random play, over the same number of steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.experience import Array, Episode
from dqn_cli.core.logs import Log
from dqn_cli.data.episodes import positions_in_episodes
from dqn_cli.data.trial import play_at_random
from dqn_cli.envs.factory import step_limit


@dataclass(frozen=True)
class Comparison:
    logged_per_step: float
    random_per_step: float
    horizon: int | None = None
    """If the log's episodes and the environment's have other limits: the shorter, over which the scores are taken."""
    logged_score: float = 0.0
    random_score: float = 0.0


def compare_with_random(log: Log, env: EnvConfig, played: Sequence[Episode]) -> Comparison | None:
    """`played` are episodes of random play. It plays as many steps again if they have to be cut."""
    if not played:
        return None
    lengths = np.array([episode.length for episode in played])
    steps, random_score = int(lengths.sum()), fmean(episode.score for episode in played)
    per_step = log.mean_reward, random_score * len(played) / steps
    if not log.scores:
        return Comparison(*per_step)
    own = _limit(lengths, np.array([episode.capped for episode in played])) or step_limit(env)
    logged = _limit(log.episode_lengths, ~log.episode_terminals)
    if own and log.episode_lengths.max() > own:
        return Comparison(*per_step, own, _logged_score(log, own), random_score)
    if logged and lengths.max() > logged:
        # The last may be cut short.
        episodes = play_at_random(env, steps + 1)[:-1]
        if episodes:
            random_score = fmean(episode.rewards[:logged].sum() for episode in episodes)
            return Comparison(*per_step, logged, fmean(log.scores), random_score)
    return Comparison(*per_step)


def _limit(lengths: Array, are_cut: Array) -> int | None:
    """The longest episode's length, if a time limit ended it or all are as long."""
    longest = lengths == lengths.max()
    return int(lengths.max()) if are_cut[longest].any() or (len(lengths) > 1 and longest.all()) else None


def _logged_score(log: Log, horizon: int) -> float:
    """The mean over the episodes of what their first steps paid."""
    blocks = []
    for pieces in log.pieces():
        is_last, is_end = np.zeros((2, len(pieces.rewards) + 1), np.bool_)
        stops = np.cumsum(pieces.lengths)
        is_last[stops[~pieces.continues]] = is_end[stops[~np.isnan(pieces.scores)]] = True
        blocks.append((pieces.rewards, is_last[1:], is_end[1:]))
    rewards, is_last, is_end = map(np.concatenate, zip(*blocks, strict=True))
    is_last[-1] = True
    positions = positions_in_episodes(is_last)
    sums = np.add.reduceat(rewards * (positions < horizon), np.flatnonzero(positions == 0))
    counts = is_end[is_last] | (positions[is_last] >= horizon - 1)
    return float(sums[counts].mean()) if counts.any() else log.mean_reward * horizon

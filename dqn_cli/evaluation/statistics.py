"""Summing up a set of episode scores."""

import csv
import math
import statistics
from collections.abc import Sequence
from pathlib import Path

from dqn_cli.core.experience import Episode

_REFERENCE_SCORES = Path(__file__).with_name("atari_human_random.csv")


def spread(scores: Sequence[float]) -> float:
    """The sample standard deviation; 0 for a single score."""
    return statistics.stdev(scores) if len(scores) > 1 else 0.0


def mean_info(episodes: Sequence[Episode]) -> dict[str, float]:
    """Each key's mean over the episodes that reported it."""
    keys = dict.fromkeys(key for episode in episodes for key in episode.info)
    return {key: statistics.fmean(episode.info[key] for episode in episodes if key in episode.info) for key in keys}


def interval_95(scores: Sequence[float]) -> tuple[float, float]:
    """Student's t interval for the mean. A single score has none, and stands for both ends."""
    return interval_around(statistics.fmean(scores), spread(scores), len(scores))


def interval_around(mean: float, std: float, count: int) -> tuple[float, float]:
    half_width = t_critical_95(count - 1) * std / math.sqrt(count) if count > 1 else 0
    return mean - half_width, mean + half_width


def t_critical_95(degrees: int) -> float:
    """The t with P(|T| < t) = 0.95."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 0.975))


def human_normalized(rom: str, score: float) -> float | None:
    """0 is random play and 1 is the human tester. None for a game outside the standard 57."""
    scores = random_and_human_scores(rom)
    return (score - scores[0]) / (scores[1] - scores[0]) if scores else None


def random_and_human_scores(rom: str) -> tuple[float, float] | None:
    lines = _REFERENCE_SCORES.read_text(encoding="utf-8").splitlines()
    for row in csv.DictReader(line for line in lines if not line.startswith("#")):
        if row["game"] == rom:
            return float(row["random"]), float(row["human"])
    return None

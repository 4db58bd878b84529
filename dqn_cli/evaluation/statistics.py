"""Summing up a set of episode scores."""

import csv
import statistics
from collections.abc import Sequence
from pathlib import Path

from dqn_cli.config.atari import is_atari, variation
from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.experience import Episode

_REFERENCE_SCORES = Path(__file__).with_name("atari_human_random.csv")
# Gymnasium's wrappers that change only what the agent sees.
OBSERVATION_WRAPPERS = (
    *("DelayObservation", "DtypeObservation", "FlattenObservation", "FrameStackObservation", "GrayscaleObservation"),
    *("RescaleObservation", "ReshapeObservation", "ResizeObservation", "TimeAwareObservation"),
)


def mean_info(episodes: Sequence[Episode]) -> dict[str, float]:
    """Each key's mean over the episodes that reported it."""
    keys = dict.fromkeys(key for episode in episodes for key in episode.info)
    return {key: statistics.fmean(episode.info[key] for episode in episodes if key in episode.info) for key in keys}


def is_scored_as_published(env: EnvConfig) -> bool:
    """Whether it is an Atari game whose score is the game's own, in the mode that the human and random scores are of.

    A wrapper may change the rewards or end the game early, and only a few are known not to.
    """
    keeps_score = all(wrapper.id in OBSERVATION_WRAPPERS for wrapper in env.wrappers)
    return is_atari(env.id) and keeps_score and not any(variation(env.for_evaluation()).values())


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

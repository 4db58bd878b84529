"""One independent random stream for each use, all derived from the user's seed."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """The values feed the generators: changing one changes every seeded result."""

    TRAINING_ENVS = 0
    TRAINING_EVALUATION = 1
    FINAL_EVALUATION = 2
    NETWORK = 3
    EXPLORATION = 4
    REPLAY = 5
    LEARNER = 6
    EXTRA_LOSS_WEIGHTS = 7
    EXTRA_LOSSES = 8
    RULE_WEIGHTS = 9
    SAMPLER_WEIGHTS = 10
    DEMONSTRATIONS = 11
    RECORDING = 12
    GLOBAL_GENERATORS = 13


def generator(seed: int, stream: Stream, *index: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(stream), *index)))


def env_seed(rng: np.random.Generator, stream: int) -> int:
    """A seed below 2**31, as ALE needs. Its low bits are the stream, so evaluations have seeds of their own."""
    return int(rng.integers(2**28)) * 8 + stream % 8


def later_env_seed(first_seed: int, index: int) -> int:
    """Another seed for the environment that began with `first_seed`, from the same stream."""
    return env_seed(np.random.default_rng([first_seed, index]), stream=first_seed % 8)

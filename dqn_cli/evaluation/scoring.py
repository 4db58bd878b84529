"""What `dqn eval` measures."""

import statistics
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from dqn_cli.backends.choice import BACKENDS, choose_compute
from dqn_cli.backends.compute import restoring_torch_threads
from dqn_cli.config.atari import is_atari, variation
from dqn_cli.core.seeding import Stream
from dqn_cli.envs.factory import protocol
from dqn_cli.envs.ids import rom_name
from dqn_cli.evaluation.loading import OpenPolicy
from dqn_cli.evaluation.rollout import Seeds, play_episodes
from dqn_cli.evaluation.statistics import human_normalized, interval_95, mean_info, spread


@dataclass(frozen=True)
class Evaluation:
    """Its fields are those of `dqn eval --json`."""

    checkpoint: str
    env: str
    step: int
    returns: tuple[float, ...]
    lengths: tuple[int, ...]
    mean: float
    std: float
    ci95: tuple[float, float]
    capped: int
    human_normalized: float | None
    protocol: dict[str, Any]
    info: dict[str, float | None]
    """For each key of `env.log_info`: its mean over the episodes that reported it."""


def score_policy(
    policy: OpenPolicy, count: int, seed: int, epsilon: float | None, on_episode: Callable[[], object] = lambda: None
) -> Evaluation:
    env = policy.config.env
    epsilon = policy.config.eval.epsilon if epsilon is None else epsilon
    by_number = {}
    seeds = Seeds(seed, Stream.FINAL_EVALUATION)
    # Environments take turns with the network here, and idle threads would spin on their cores.
    compute = choose_compute(policy.config.model_copy(update={"threads": 1, "precision": "fp32"}), policy.network.spec)
    with restoring_torch_threads(), closing(BACKENDS[compute.backend](policy.network, compute)) as backend:
        for number, episode in play_episodes(backend.greedy, env, range(count), epsilon, seeds):
            by_number[number] = episode
            on_episode()
    episodes = [by_number[number] for number in range(count)]
    scores = tuple(episode.score for episode in episodes)
    mean = statistics.fmean(scores)
    # The human scores are for each game's default mode and difficulty.
    is_standard_game = is_atari(env.id) and not any(variation(env).values())
    return Evaluation(
        checkpoint=str(policy.path),
        env=env.id,
        step=policy.step,
        returns=scores,
        lengths=tuple(episode.length for episode in episodes),
        mean=mean,
        std=spread(scores),
        ci95=interval_95(scores),
        capped=sum(episode.capped for episode in episodes),
        human_normalized=human_normalized(rom_name(env.id), mean) if is_standard_game else None,
        protocol=protocol(env) | {"epsilon": epsilon, "seed": seed},
        info=dict.fromkeys(env.log_info) | mean_info(episodes),
    )

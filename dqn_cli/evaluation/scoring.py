"""What `dqn eval` measures."""

import statistics
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from dqn_cli.agent.exploration import Greedy
from dqn_cli.backends.choice import BACKENDS, choose_compute
from dqn_cli.backends.compute import restoring_torch_threads
from dqn_cli.config.atari import is_atari, variation
from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.seeding import Stream
from dqn_cli.envs.factory import probe_spec, protocol
from dqn_cli.envs.ids import rom_name
from dqn_cli.evaluation.function_player import FunctionPlayer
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


def score_policy(policy: OpenPolicy, count: int, seed: int, epsilon: float | None) -> Evaluation:
    epsilon = policy.config.eval.epsilon if epsilon is None else epsilon
    # Environments take turns with the network here, and idle threads would spin on their cores.
    compute = choose_compute(policy.config.model_copy(update={"threads": 1, "precision": "fp32"}), policy.network.spec)
    with restoring_torch_threads(), closing(BACKENDS[compute.backend](policy.network, compute)) as backend:
        return _score(backend.greedy, policy.config.env, count, seed, epsilon, str(policy.path), policy.step)


def score_function(function: Callable[..., Any], env: EnvConfig, count: int, seed: int, epsilon: float) -> Evaluation:
    """It meets the same starts as a policy would, one episode after another, so it may keep a state."""
    player = FunctionPlayer(function, probe_spec(env.for_evaluation()))
    return _score(player.act, env.model_copy(update={"num_envs": 1}), count, seed, epsilon, player.name, step=0)


def _score(greedy: Greedy, env: EnvConfig, count: int, seed: int, epsilon: float, name: str, step: int) -> Evaluation:
    by_number = dict(play_episodes(greedy, env, range(count), epsilon, Seeds(seed, Stream.FINAL_EVALUATION)))
    episodes = [by_number[number] for number in range(count)]
    scores = tuple(episode.score for episode in episodes)
    mean = statistics.fmean(scores)
    # The human scores are for each game's default mode and difficulty.
    is_standard_game = is_atari(env.id) and not any(variation(env).values())
    return Evaluation(
        checkpoint=name,
        env=env.id,
        step=step,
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

"""What `dqn eval` measures."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from dqn_cli.agent.exploration import Greedy
from dqn_cli.backends.choice import BACKENDS, choose_compute
from dqn_cli.backends.compute import restoring_torch_threads
from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.redaction import redact
from dqn_cli.core.seeding import Stream
from dqn_cli.envs.factory import probe_spec, protocol
from dqn_cli.envs.ids import rom_name
from dqn_cli.evaluation.function_player import FunctionPlayer
from dqn_cli.evaluation.intervals import score_interval
from dqn_cli.evaluation.loading import OpenPolicy
from dqn_cli.evaluation.rollout import Seeds, play_episodes
from dqn_cli.evaluation.statistics import human_normalized, is_scored_as_published, mean_info, random_and_human_scores
from dqn_cli.networks.network import QNetwork
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.levels import Score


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
    ci95: tuple[float, float] | None
    no_interval: str | None
    """Why `ci95` is None."""
    capped: int
    human_normalized: float | None
    protocol: dict[str, Any]
    info: dict[str, float | None]
    """For each key of `env.log_info`: its mean over the episodes that reported it."""


@dataclass(frozen=True)
class Player:
    """A stored policy or a plain function, with where it plays."""

    greedy: Greedy | QNetwork
    env: EnvConfig
    epsilon: float
    name: str
    step: int = 0
    random: Score | None = None
    """What its run found random play to score there."""


@contextmanager
def policy_player(policy: OpenPolicy, epsilon: float | None) -> Iterator[Player]:
    epsilon = policy.config.eval.epsilon if epsilon is None else epsilon
    # Environments take turns with the network here, and idle threads would spin on their cores.
    compute = choose_compute(policy.config.model_copy(update={"threads": 1, "precision": "fp32"}), policy.network.spec)
    with restoring_torch_threads(), closing(BACKENDS[compute.backend](policy.network, compute)) as backend:
        yield Player(backend.policy, policy.config.env, epsilon, policy.name, policy.step, _random_of_run(policy))


def _random_of_run(policy: OpenPolicy) -> Score | None:
    """A policy lies in its run's directory, or two folders down in one of its checkpoints."""
    for folder in policy.path.absolute().parents[:3]:
        if (record := RunDirectory(folder).read_record()) and record.levels:
            is_same = redact((record.env, record.protocol)) == redact(
                (policy.config.env.id, protocol(policy.config.env))
            )
            return record.levels.random if is_same else None
    return None


def function_player(function: Callable[..., Any], env: EnvConfig, epsilon: float) -> Player:
    """It meets the same starts as a policy would, one episode after another, so it may keep a state."""
    player = FunctionPlayer(function, probe_spec(env.for_evaluation()))
    return Player(player.act, env.model_copy(update={"num_envs": 1, "workers": 0}), epsilon, player.name)


def score_policy(policy: OpenPolicy, count: int, seed: int, epsilon: float | None) -> Evaluation:
    with policy_player(policy, epsilon) as player:
        return score(player, count, seed)


def score(player: Player, count: int, seed: int) -> Evaluation:
    greedy, env, epsilon = player.greedy, player.env, player.epsilon
    by_number = dict(play_episodes(greedy, env, range(count), epsilon, Seeds(seed, Stream.FINAL_EVALUATION)))
    episodes = [by_number[number] for number in range(count)]
    scores = tuple(episode.score for episode in episodes)
    summary, game = Score.of(scores), rom_name(env.id) if is_scored_as_published(env) else None
    published = random_and_human_scores(game) if game else None
    interval = score_interval(summary, player.random or (Score(mean=published[0]) if published else None))
    return Evaluation(
        checkpoint=player.name,
        env=redact(env.id),
        step=player.step,
        returns=scores,
        lengths=tuple(episode.length for episode in episodes),
        mean=summary.mean,
        std=summary.std,
        ci95=interval.ends,
        no_interval=interval.why_none,
        capped=sum(episode.capped for episode in episodes),
        human_normalized=human_normalized(game, summary.mean) if game else None,
        protocol=redact(protocol(env)) | {"epsilon": epsilon, "seed": seed},
        info=dict.fromkeys(env.log_info) | mean_info(episodes),
    )

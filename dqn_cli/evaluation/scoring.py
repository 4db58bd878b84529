"""What `dqn eval` measures."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from dqn_cli.agent.exploration import Greedy
from dqn_cli.backends.choice import BACKENDS, choose_compute
from dqn_cli.backends.compute import restoring_torch_threads
from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.experience import Episode
from dqn_cli.core.notebook import ShownAsTable
from dqn_cli.core.redaction import redact
from dqn_cli.core.seeding import Stream
from dqn_cli.envs.factory import protocol
from dqn_cli.envs.ids import rom_name
from dqn_cli.evaluation.function_player import OpenFunction
from dqn_cli.evaluation.games.results import MatchResult
from dqn_cli.evaluation.intervals import score_interval
from dqn_cli.evaluation.loading import OpenPolicy
from dqn_cli.evaluation.opening import Opened
from dqn_cli.evaluation.rollout import Seeds, play_episodes
from dqn_cli.evaluation.statistics import human_normalized, is_scored_as_published, mean_info, random_and_human_scores
from dqn_cli.networks.network import QNetwork
from dqn_cli.runs.levels import Score

# Half an hour of an Atari game, which is what the published scores allow.
PUBLISHED_FRAMES = 108_000


@dataclass(frozen=True)
class Comparison:
    """Another policy's play on the same episodes."""

    checkpoint: str
    returns: tuple[float, ...]
    mean: float
    difference: float
    """The mean by which the evaluated policy leads this one."""
    ci95: tuple[float, float] | None
    no_interval: str | None


@dataclass(frozen=True)
class Evaluation(ShownAsTable):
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
    against: Comparison | MatchResult | None = None


@dataclass(frozen=True)
class Player:
    """A stored policy or a plain function, with where it plays."""

    greedy: Greedy | QNetwork | None
    """None for random play, whose `epsilon` is 1."""
    env: EnvConfig
    epsilon: float
    name: str
    step: int = 0
    random: Score | None = None
    """What its run found random play to score there."""


@contextmanager
def player_of(policy: Opened, epsilon: float | None) -> Iterator[Player]:
    if isinstance(policy, OpenFunction):
        # It meets the same starts as a policy would, but one episode after another, so it may keep a state.
        env = policy.config.env.model_copy(update={"num_envs": 1, "workers": 0})
        yield Player(policy.greedy, env, epsilon or 0.0, policy.name)
        return
    epsilon = policy.config.eval.epsilon if epsilon is None else epsilon
    # Environments take turns with the network here, and idle threads would spin on their cores.
    settings = {"threads": 1, "precision": "fp32"}
    if policy.network.memory:
        # A recurrent network plays by itself, so kernels would be compiled for nothing.
        settings["backend"] = "eager"
    compute = choose_compute(policy.config.model_copy(update=settings), policy.network.spec)
    with restoring_torch_threads(), closing(BACKENDS[compute.backend](policy.network, compute)) as backend:
        yield Player(backend.policy, policy.config.env, epsilon, policy.name, policy.step, _random_of_run(policy))


def _random_of_run(policy: OpenPolicy) -> Score | None:
    record, env = policy.run_record(), policy.config.env
    if record and record.levels and redact((record.env, record.protocol)) == redact((env.id, protocol(env))):
        return record.levels.random
    return None


def play(player: Player, count: int, seed: int) -> list[Episode]:
    seeds = Seeds(seed, Stream.FINAL_EVALUATION)
    by_number = dict(play_episodes(player.greedy, player.env, range(count), player.epsilon, seeds))
    return [by_number[number] for number in range(count)]


def score(player: Player, count: int, seed: int) -> Evaluation:
    return evaluation_of(player, play(player, count, seed), seed)


def evaluation_of(player: Player, episodes: list[Episode], seed: int) -> Evaluation:
    env, epsilon = player.env, player.epsilon
    scores = tuple(episode.score for episode in episodes)
    is_published = is_scored_as_published(env) and not any(_is_cut_short(episode, env) for episode in episodes)
    summary, game = Score.of(scores), rom_name(env.id) if is_published else None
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


def _is_cut_short(episode: Episode, env: EnvConfig) -> bool:
    return episode.capped and (env.max_episode_steps or PUBLISHED_FRAMES) * (env.frame_skip or 1) < PUBLISHED_FRAMES

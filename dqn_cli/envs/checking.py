"""What `dqn check` does: random play, watched for whatever would spoil training."""

import statistics
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from typing import Any, TypeVar

import numpy as np
from gymnasium.spaces import Box, MultiBinary, Space

from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.errors import DqnError
from dqn_cli.core.experience import Array, Episode, Step
from dqn_cli.core.global_generators import seeded_globals
from dqn_cli.envs.base import Envs
from dqn_cli.envs.factory import make_one, no_time_limit, step_limit
from dqn_cli.envs.gym import GymEnvs
from dqn_cli.envs.ids import is_vector
from dqn_cli.envs.making import make_env
from dqn_cli.envs.preprocessing import Env, StepResult, Wrapper
from dqn_cli.envs.scores import Scorekeeper
from dqn_cli.envs.spaces import leaves
from dqn_cli.envs.vector import VectorEnvs, require_autoreset_mode

Result = TypeVar("Result", bound=tuple[Any, ...])

MAX_STEPS = 5_000
MAX_SECONDS = 8
REPEATED_STEPS = 200
MAX_VECTOR_COPIES = 8
# LunarLander's ±100 trains well. Far beyond it, the network cannot reach the values in any usual budget.
HUGE_REWARD = 500


@dataclass
class Report:
    spaces: str
    copies: int = 1
    steps: int = 0
    steps_per_second: float = 0.0
    episodes: list[Episode] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Training would stop at these."""
    warnings: list[str] = field(default_factory=list)

    @property
    def random_score(self) -> float | None:
        return statistics.fmean(episode.score for episode in self.episodes) if self.episodes else None


def check_env(config: EnvConfig, evaluates: bool) -> Report:
    watch, is_single = _SpaceWatch(), not is_vector(config)
    copies = 1 if is_single else min(config.num_envs, MAX_VECTOR_COPIES)
    envs = _watched(config, copies, watch)
    report, opening = Report(envs.spec.describe(), copies), None
    with closing(envs):
        try:
            rewards, opening = _play(envs, config, report)
            report.warnings += _episode_warnings(config, report, rewards)
        except DqnError as error:
            report.problems.append(f"After {report.steps:,} steps: {error}")
        # Whether training would have two copies open in one process.
        if (is_single and config.num_envs > max(config.workers, 1)) or (evaluates and not config.workers):
            with _noting_problems(report):
                make_one(config).close()
    with _noting_problems(report):
        require_autoreset_mode(config)
    if opening and not report.problems:
        with _noting_problems(report), closing(_watched(config, copies, watch)) as fresh:
            report.warnings[:0] = _seed_warnings(fresh, config, opening)
    for part in envs.spec.parts:
        if part.kind == "vector" and len(part.shape) > 3:
            report.warnings.append(
                f"{part.name} has {len(part.shape)} axes, so it is flattened. If it is a stack of images, give single "
                "frames and set env.frame_stack."
            )
    if watch.outside:
        report.warnings.insert(0, f"{watch.outside} is outside its space. Correct the space or the values.")
    return report


@seeded_globals(0)
def _watched(config: EnvConfig, copies: int, watch: "_SpaceWatch") -> Envs:
    if is_vector(config):
        return VectorEnvs(config, copies, watch.look)
    return GymEnvs([_Watched(make_env(config), watch)], config)


@contextmanager
def _noting_problems(report: Report) -> Iterator[None]:
    try:
        yield
    except DqnError as error:
        report.problems.append(str(error))


def _play(envs: Envs, config: EnvConfig, report: Report) -> tuple[list[float], list[tuple[Array, Step]]]:
    """Returns every reward, and the first steps with their actions."""
    rng, scorekeeper = np.random.default_rng(0), Scorekeeper(report.copies, config.log_info, envs.spec.is_game)
    rewards: list[float] = []
    opening: list[tuple[Array, Step]] = []
    envs.reset([0])
    started = time.perf_counter()
    while report.steps < MAX_STEPS and time.perf_counter() - started < MAX_SECONDS:
        actions = envs.spec.random_actions(envs.observations, rng)
        envs.send(actions)
        step = envs.recv()
        report.steps += 1
        report.steps_per_second = report.copies * report.steps / (time.perf_counter() - started)
        report.episodes += scorekeeper.add(step)
        rewards += step.rewards.tolist()
        if len(opening) < REPEATED_STEPS and time.perf_counter() - started < MAX_SECONDS / 4:
            opening.append((actions, step))
    return rewards, opening


def _seed_warnings(envs: Envs, config: EnvConfig, opening: list[tuple[Array, Step]]) -> list[str]:
    """A fresh environment has to repeat the first one's steps, as it must in a resume."""
    envs.reset([0])
    for actions, before in opening:
        if envs.spec.is_masked and not envs.spec.allows(envs.observations, actions).all():
            break
        envs.send(actions)
        now = envs.recv()
        if not all(np.array_equal(getattr(now, key), getattr(before, key)) for key in ("observations", "rewards")):
            break
    else:
        return []
    return [
        f"{config.id} ignores its seed: the same seed and actions gave other results, so a resume cannot be exact. "
        "Call super().reset(seed=seed), and draw all randomness from self.np_random, in wrappers too."
    ]


def _episode_warnings(config: EnvConfig, report: Report, rewards: list[float]) -> list[str]:
    warnings = []
    if step_limit(config) is None and not report.episodes:
        warnings.append(f"No episode ended in {report.steps:,} steps. {no_time_limit(config)}")
    if (largest := max(rewards, key=abs)) and abs(largest) > HUGE_REWARD and not config.clip_rewards:
        warnings.append(f"Rewards are huge (one was {largest:,.6g}). Scale them to about ±1, or set env.clip_rewards.")
    if not any(rewards):
        warnings.append(f"Random play earned no reward in {report.steps:,} steps, so learning may never start.")
    reported = {key for episode in report.episodes for key in episode.info}
    for key in (key for key in config.log_info if report.episodes and key not in reported):
        warnings.append(f"No episode reported info[{key!r}]. Check its spelling in env.log_info.")
    return warnings


class _SpaceWatch:
    """Notes the first observation that lies outside its bounds. Wrong shapes and NaNs are found as in training."""

    def __init__(self) -> None:
        self.outside: str | None = None

    def look(self, observation: Any, observation_space: Space[Any], batch_shape: tuple[int, ...] = ()) -> None:
        for path, space in () if self.outside else leaves(observation_space):
            try:
                value = np.asarray(reduce(getitem, path, observation), float)
            except (LookupError, TypeError, ValueError):
                continue
            if not isinstance(space, Box | MultiBinary) or value.shape != (*batch_shape, *space.shape):
                continue
            nearest = value.clip(space.low, space.high) if isinstance(space, Box) else value.clip(0, 1)
            # The slack lets a float64 sit on a float32 bound.
            if (strays := np.abs(value - nearest) > 1e-6 * np.abs(nearest)).any():
                where = "".join(f"[{key!r}]" for key in path)
                self.outside = f"An observation{where} with the value {value[strays].flat[0]:.6g}"


class _Watched(Wrapper):
    def __init__(self, env: Env, watch: _SpaceWatch) -> None:
        super().__init__(env)
        self._watch = watch

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return self._shown(self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> StepResult:
        return self._shown(self.env.step(action))

    def _shown(self, result: Result) -> Result:
        if isinstance(result, tuple) and result:
            self._watch.look(result[0], self.observation_space)
        return result

"""Any Gymnasium environment, behind the `Envs` interface."""

import math
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from numpy.typing import NDArray

from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.actions import ContinuousActions
from dqn_cli.core.errors import RunError
from dqn_cli.core.experience import Array, State, Step
from dqn_cli.core.global_generators import GlobalStates, preserving_globals
from dqn_cli.envs.action_log import ActionLog
from dqn_cli.envs.earlier_episodes import MAX_REPLAY_SECONDS, EarlierEpisodes
from dqn_cli.envs.faults import reset_env, step_env
from dqn_cli.envs.games.turns import PASSES, Turns
from dqn_cli.envs.mask_reader import MaskReader
from dqn_cli.envs.masks import KEY, late_mask, mask_in
from dqn_cli.envs.preprocessing import Env
from dqn_cli.envs.spaces import spec_of

_NOTHING = nullcontext()


class _Outcome(NamedTuple):
    reward: float
    terminated: bool
    truncated: bool
    life_lost: bool
    info: dict[str, Any]


class GymEnvs:
    """Steps its environments in turn, in this process.

    Gymnasium's own vector env and frame stack keep references to observations, which goes wrong silently when an
    environment changes one array in place. Here each frame is copied as it arrives.
    """

    def __init__(self, envs: Sequence[Env], config: EnvConfig) -> None:
        self._envs = envs
        self._config = config
        self.spec = spec_of(envs[0], config)
        self.observations: Array = np.zeros((len(envs), *self.spec.observation_shape), self.spec.frame_dtype)
        self._logs: list[ActionLog] = []
        self._is_built_in = _is_built_in(envs[0])
        self._globals = [] if self._is_built_in else [GlobalStates() for _ in envs]
        self._earlier: list[EarlierEpisodes] = []
        self._actions: list[Any] = []
        self._lives = [0] * len(envs)
        self._masks = MaskReader(self.spec, config)
        self._action_space = envs[0].action_space
        self._watches_for_mask = config.action_mask is None and not isinstance(self.spec.actions, ContinuousActions)

    def reset(self, seeds: Sequence[int]) -> Array:
        self._logs = [ActionLog(seed) for seed in seeds]
        self._forget_earlier_episodes()
        with self._preserving_globals():
            self.observations = np.stack([self._begin(index, seed) for index, seed in enumerate(seeds)])
        return self.observations

    def send(self, actions: Array) -> None:
        self._actions = actions.tolist()

    def recv(self) -> Step:
        with self._preserving_globals():
            return self._step_all()

    def _step_all(self) -> Step:
        next_observations, outcomes = self.observations.copy(), []
        for index, action in enumerate(self._actions):
            outcomes.append(self._step(index, action, next_observations[index]))
            self._logs[index].add(action, outcomes[-1].reward)
        rewards = np.array([outcome.reward for outcome in outcomes])
        terminated, truncated, life_lost = np.array([outcome[1:4] for outcome in outcomes], np.bool_).T
        keys = self._config.log_info
        infos = np.array([[self._number(key, o.info) for key in keys] for o in outcomes]) if keys else None
        lacks_mask = self._masks.allow_all_where_unknown(next_observations) if self.spec.is_masked else None
        self.observations = next_observations.copy()
        self._restart(terminated | truncated)
        outcome = rewards, terminated, truncated, life_lost, infos
        passes = np.array([each.info[PASSES] for each in outcomes]) if self.spec.is_game else None
        return Step(next_observations, self.observations, *outcome, lacks_mask=lacks_mask, passes=passes)

    def state_dict(self) -> State:
        logs = [log.state_dict() for log in self._logs]
        for log, earlier in zip(logs, self._earlier, strict=False):
            log["earlier"] = earlier.state_dict()
        return {"logs": logs, "observations": self.observations}

    def load_state_dict(self, state: State) -> NDArray[np.bool_]:
        self._logs = [ActionLog.from_state(log) for log in state["logs"]]
        self._forget_earlier_episodes()
        self.observations = state["observations"].copy()
        with self._preserving_globals():
            for index, (log, earlier) in enumerate(zip(state["logs"], self._earlier, strict=False)):
                if "earlier" in log:
                    earlier.load_state_dict(log["earlier"])
                for ago, actions in earlier.to_replay(time.monotonic() + MAX_REPLAY_SECONDS / len(self._envs)):
                    self._replay(index, self._logs[index].earlier_seed(ago), actions)
            strayed = np.array([not self._replays_to_present(index) for index in range(len(self._envs))])
            self._restart(strayed)
        return strayed

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _forget_earlier_episodes(self) -> None:
        blank, copies = self.spec.actions.blank(1)[0], 0 if self._is_built_in else len(self._envs)
        self._earlier = [EarlierEpisodes(blank, self._config.num_envs) for _ in range(copies)]

    def _replays_to_present(self, index: int) -> bool:
        log = self._logs[index]
        observation, total_reward = self._replay(index, log.seed, log.actions)
        return total_reward == log.total_reward and np.array_equal(observation, self.observations[index])

    def _replay(self, index: int, seed: int, actions: list[Any]) -> tuple[Array, float | None]:
        """Where that led, and what it paid: None if the episode ended, or could not go on."""
        observation, total_reward = self._begin(index, seed), 0.0
        for action in actions:
            # An environment that has strayed may not survive an action that it now forbids.
            if self.spec.is_masked and not self.spec.allows(observation[None], np.array([action])).all():
                return observation, None
            outcome = self._step(index, action, observation)
            total_reward += outcome.reward
            if outcome.terminated or outcome.truncated:
                return observation, None
        return observation, total_reward

    def _restart(self, chosen: NDArray[np.bool_]) -> None:
        # Every episode has a seed of its own, so a resume need not replay the whole run.
        for index in chosen.nonzero()[0].tolist():
            if self._earlier:
                self._earlier[index].add(self._logs[index].actions, self._logs[index].restarts)
            self._logs[index] = self._logs[index].successor()
            self.observations[index] = self._begin(index, self._logs[index].seed)

    def _begin(self, index: int, seed: int) -> Array:
        observation = np.zeros(self.spec.observation_shape, self.spec.frame_dtype)
        if self._globals:
            self._globals[index].seed(seed)
        with self._own_globals(index):
            frame, info = reset_env(self._envs[index], seed, self._config.id)
        self._lives[index] = info.get("lives", 0)
        self._push(frame, info, observation, has_ended=False)
        return observation

    def _preserving_globals(self) -> AbstractContextManager[None]:
        return preserving_globals() if self._globals else _NOTHING

    def _own_globals(self, index: int) -> AbstractContextManager[None]:
        return self._globals[index] if self._globals else _NOTHING

    def _step(self, index: int, action: Any, observation: Array) -> _Outcome:
        """Steps one environment, and pushes its new frame onto `observation`."""
        env_action = self.spec.actions.decode(action)
        with self._own_globals(index):
            frame, reward, terminated, truncated, info = step_env(self._envs[index], env_action, self._config.id)
        self._push(frame, info, observation, terminated or truncated)
        if not math.isfinite(reward):
            raise RunError(f"{self._config.id} gave a reward that is NaN or infinite.")
        life_lost = False
        if self._config.terminal_on_life_loss:
            life_lost, self._lives[index] = info["lives"] < self._lives[index], info["lives"]
        return _Outcome(reward, terminated, truncated, life_lost and not (terminated or truncated), info)

    def _push(self, frame: Any, info: dict[str, Any], observation: Array, has_ended: bool) -> None:
        arrays = []
        try:
            for part in self.spec.observed_parts:
                arrays.append(part.pick(frame))
                part.check(arrays[-1])
        except ValueError as error:
            remark = " An episode's last step needs a real observation too." * has_ended
            raise RunError(f"{self._config.id} gave an observation {error}.{remark}") from None
        if self.spec.is_masked:
            arrays.append(self._masks.read(info.get(KEY), has_ended))
        elif self._watches_for_mask and info and not has_ended and mask_in(None, info, self._action_space) is not None:
            raise late_mask(self._config.id)
        observation[:-1] = observation[1:]
        observation[-1] = self.spec.join(arrays)

    def _number(self, key: str, info: dict[str, Any]) -> float:
        try:
            number = math.nan if info.get(key) is None else float(np.asarray(info[key]).item())
        except (TypeError, ValueError):
            raise RunError(
                f"{self._config.id} gave an info[{key!r}] that is not a number. Remove it from env.log_info."
            ) from None
        return number if math.isfinite(number) else math.nan


def _is_built_in(env: Env) -> bool:
    """The libraries' own keep nothing over a seeded reset, and draw from no global generator."""
    if isinstance(env, Turns):
        return env.is_built_in
    is_known = type(env).__module__.partition(".")[0] in ("gymnasium", "ale_py", "dqn_cli")
    return is_known and (not isinstance(env, gymnasium.Wrapper) or _is_built_in(env.env))

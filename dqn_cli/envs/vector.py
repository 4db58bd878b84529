"""A Gymnasium `VectorEnv`, behind the `Envs` interface. It is never looped over, so a thousand copies cost little."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.actions import ContinuousActions
from dqn_cli.core.errors import InputError, RunError
from dqn_cli.core.experience import Array, State, Step
from dqn_cli.core.global_generators import GlobalStates, preserving_globals, seeded_globals
from dqn_cli.core.seeding import later_env_seed
from dqn_cli.envs.action_log import ActionLog
from dqn_cli.envs.ids import is_vector
from dqn_cli.envs.making import make_vector
from dqn_cli.envs.mask_reader import MaskReader
from dqn_cli.envs.masks import find_mask, late_mask, mask_attribute, mask_in
from dqn_cli.envs.spaces import spec_of

# Its copies are seeded together, so a resume has to replay the whole run. Beyond these, that would take too long, and
# the log too much room in each checkpoint.
MAX_LOGGED_CALLS, MAX_LOGGED_NUMBERS = 50_000, 2_000_000

Watch = Callable[[Any, gymnasium.Space[Any], tuple[int, ...]], None]
"""Is shown each batch of observations as the environment gave it, with one copy's space and the batch's shape."""


class VectorEnvs:
    observations: Array

    def __init__(self, config: EnvConfig, count: int, watch: Watch = lambda *_: None) -> None:
        self._config, self._count, self._watch = config, count, watch
        with ExitStack() as stack:
            self._env = stack.enter_context(closing(make_vector(config, count)))
            self._resets_next_step = _autoreset_mode(self._env.metadata, config.id) == AutoresetMode.NEXT_STEP
            self._states_its_mode = "autoreset_mode" in self._env.metadata
            single: gymnasium.Env[Any, Any] = gymnasium.Env()
            single.observation_space = self._env.single_observation_space
            single.action_space = self._env.single_action_space
            self.spec = spec_of(single, config)
            stack.pop_all()
        self._idle = np.zeros(count, np.bool_)
        self._actions = self.spec.actions.blank(count)
        self._log: ActionLog | None = None
        self._successor_seed = 0
        self._globals = GlobalStates()
        self._masks = MaskReader(self.spec, config)
        self._mask_attribute: str | None = None
        self._watches_for_mask = config.action_mask is None and not isinstance(self.spec.actions, ContinuousActions)

    def offers_mask(self) -> bool:
        """A faulty environment is reported where it is played."""
        with suppress(Exception):
            observations, info = self._env.reset(seed=0)
            return find_mask(self._env, mask_attribute(self._env), observations, info) is not None
        return False

    def reset(self, seeds: Sequence[int]) -> Array:
        """Only the first seed is used."""
        self._log, self._successor_seed = ActionLog(seeds[0]), later_env_seed(seeds[0], 1)
        self._idle = np.zeros(self._count, np.bool_)
        self._globals.seed(seeds[0])
        with preserving_globals(), self._globals:
            observations, info = self._results(self._env.reset(seed=seeds[0]), "reset", 2)
        self._mask_attribute = mask_attribute(self._env) if self.spec.is_masked else None
        self.observations = np.zeros((self._count, *self.spec.observation_shape), self.spec.frame_dtype)
        self.observations[:, -1] = self._frames(observations, info, has_ended=self._idle)
        return self.observations

    def send(self, actions: Array) -> None:
        self._actions = actions

    def recv(self) -> Step:
        with preserving_globals(), self._globals:
            results = self._env.step(self.spec.actions.decode_rows(self._actions))
        observations, *outcome, info = self._results(results, "step", 5)
        rewards, terminated, truncated = self._outcome(outcome)
        ended, idle = terminated | truncated, self._idle
        frames = self._frames(observations, info, has_ended=ended & self._resets_next_step)
        next_observations = np.concatenate([self.observations[:, 1:], frames[:, None]], axis=1)
        infos = self._infos(info)
        if self._resets_next_step:
            if "final_obs" in info or ended[idle].any() or (rewards[idle].any() and not self._states_its_mode):
                raise RunError(
                    f"{self._config.id} seems to reset in the step that ends an episode, but its metadata does not say "
                    'so. Set metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}.'
                )
            next_observations[idle, :-1] = rewards[idle] = 0
            self.observations, self._idle = next_observations, ended
        else:
            self.observations = next_observations.copy()
            self.observations[ended, :-1] = 0
            if ended.any():
                next_observations[ended, -1] = self._final_frames(info, ended)
                if infos is not None and isinstance(info.get("final_info"), Mapping):
                    infos[ended] = np.asarray(self._infos(info["final_info"]))[ended]
        lacks_mask = self._masks.allow_all_where_unknown(next_observations) if self.spec.is_masked else None
        self._add_to_log(float(rewards.sum()))
        outcomes = rewards, terminated, truncated, np.zeros(self._count, np.bool_), infos
        return Step(
            next_observations, self.observations, *outcomes, idle if self._resets_next_step else None, lacks_mask
        )

    def state_dict(self) -> State:
        logs = [self._log.state_dict()] if self._log else []
        own = {"idle": self._idle, "successor_seed": self._successor_seed}
        return {"logs": logs, "observations": self.observations, **own}

    def load_state_dict(self, state: State) -> NDArray[np.bool_]:
        is_restored = bool(state["logs"]) and self._replays(state)
        if not is_restored:
            self.reset([state["successor_seed"]])
        return np.full(self._count, not is_restored)

    def close(self) -> None:
        self._env.close()

    def _replays(self, state: State) -> bool:
        [log] = state["logs"]
        self.reset([log["first_seed"]])
        for actions in log["actions"]:
            # An environment that has strayed may not survive an action that it now forbids.
            if self.spec.is_masked and not self.spec.allows(self.observations, actions).all():
                return False
            self.send(actions)
            self.recv()
        is_same = np.array_equal(self.observations, state["observations"]) and np.array_equal(self._idle, state["idle"])
        return is_same and self._log is not None and self._log.total_reward == log["total_reward"]

    def _add_to_log(self, reward: float) -> None:
        if self._log:
            self._log.add(self._actions, reward)
            if len(self._log.actions) > min(MAX_LOGGED_CALLS, MAX_LOGGED_NUMBERS // self._actions.size):
                self._log = None

    def _results(self, results: Any, method: str, count: int) -> tuple[Any, ...]:
        if not (isinstance(results, tuple) and len(results) == count and isinstance(results[-1], Mapping)):
            wanted = "observations, info" if count == 2 else "observations, rewards, terminated, truncated, info"
            raise InputError(
                f"The {method} of {self._config.id} must end with `return {wanted}`, where info is a dict."
            )
        return results

    def _outcome(self, arrays: Sequence[Any]) -> tuple[Array, Array, Array]:
        try:
            rewards, terminated, truncated = (np.array(each, float).reshape(self._count) for each in arrays)
        except (TypeError, ValueError):
            raise RunError(
                f"{self._config.id} must give rewards, terminated and truncated as arrays with a value for each copy."
            ) from None
        if not np.isfinite(rewards).all():
            raise RunError(f"{self._config.id} gave a reward that is NaN or infinite.")
        return rewards, terminated != 0, truncated != 0

    def _frames(self, observations: Any, info: Mapping[str, Any], has_ended: NDArray[np.bool_]) -> Array:
        self._watch(observations, self._env.single_observation_space, (self._count,))
        arrays = self._parts(observations, self._count)
        if self.spec.is_masked:
            given = find_mask(self._env, self._mask_attribute, observations, info)
            arrays.append(self._masks.read_rows(given, has_ended))
        elif self._watches_for_mask and not has_ended.any() and self._mask_in(None, info) is not None:
            raise late_mask(self._config.id)
        return self.spec.join_rows(arrays)

    def _final_frames(self, info: Mapping[str, Any], ended: NDArray[np.bool_]) -> Array:
        """Gymnasium gives an observation for each copy that has ended. A simulator may give one whole batch."""
        finals, rows = info.get("final_obs"), np.flatnonzero(ended)
        if finals is None:
            raise RunError(
                f'{self._config.id} resets in the step that ends an episode, and gave no info["final_obs"]. '
                "Without the last observation, a time limit would be learnt as a real end."
            )
        is_one_by_one = isinstance(finals, list) or (isinstance(finals, np.ndarray) and finals.dtype == object)
        if is_one_by_one:
            singles = [self._parts(finals[row], count=None) for row in rows]
            arrays = [np.stack(part) for part in zip(*singles, strict=True)]
        else:
            arrays = self._parts(finals, self._count, rows)
        if self.spec.is_masked:
            given = self._mask_in(finals, info.get("final_info"))
            if given is None and is_one_by_one:
                given = np.fromiter((self._mask_in(final, None) for final in finals), object)
            masks = self._masks.read_rows(given, has_ended=np.ones(self._count, np.bool_))
            arrays.append(masks[rows])
        return self.spec.join_rows(arrays)

    def _parts(self, observations: Any, count: int | None, rows: Array | None = None) -> list[Array]:
        """Of a batch of `count`, or of one observation. Only the given rows need hold real values."""
        arrays = []
        try:
            for part in self.spec.observed_parts:
                values = part.pick(observations)
                if count is not None:
                    kept = count if rows is None or values.shape[:1] != (count,) else len(values := values[rows])
                    part = replace(part, shape=(kept, *part.shape), sizes=part.sizes * kept, starts=part.starts * kept)
                part.check(values)
                arrays.append(values)
        except ValueError as error:
            raise RunError(f"{self._config.id} gave an observation {error}.") from None
        return arrays

    def _mask_in(self, observations: Any, info: Any) -> Any:
        return mask_in(observations, info, self._env.single_action_space)

    def _infos(self, info: Mapping[str, Any]) -> Array | None:
        """Under `_key`, Gymnasium marks the copies that have reported `key`."""
        if not self._config.log_info:
            return None
        columns = np.full((self._count, len(self._config.log_info)), np.nan)
        for column, key in zip(columns.T, self._config.log_info, strict=True):
            try:
                column[:] = np.where(info.get(f"_{key}", True), np.asarray(info.get(key), float), np.nan)
            except (TypeError, ValueError):
                raise RunError(
                    f"{self._config.id} gave an info[{key!r}] that is not a number for each copy. "
                    "Remove it from env.log_info."
                ) from None
        return np.where(np.isfinite(columns), columns, np.nan)


@seeded_globals(0)
def require_autoreset_mode(config: EnvConfig) -> None:
    """For a new run. Playing cannot always tell the modes apart, and the wrong one gives false transitions."""
    if not is_vector(config):
        return
    with closing(make_vector(config, 1)) as vector:
        if "autoreset_mode" not in vector.metadata:
            raise InputError(
                f'{config.id} does not say when a copy resets. Set metadata = {{"autoreset_mode": '
                "gymnasium.vector.AutoresetMode.NEXT_STEP} if that is in the step after its episode ends, or SAME_STEP "
                "if it resets at once."
            )


def _autoreset_mode(metadata: Mapping[str, Any], env_id: str) -> AutoresetMode:
    """Where it is not stated, as older runs allowed, it is Gymnasium's default."""
    mode = metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    for known in (AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP):
        if mode in (known, known.value):
            return known
    raise InputError(
        f"{env_id} has the autoreset mode {mode}. Make it reset each copy by itself, as AutoresetMode.NEXT_STEP or "
        "AutoresetMode.SAME_STEP."
    )

"""The policy that `load_policy` returns."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakSet

import gymnasium
import numpy as np
import torch
from gymnasium.utils.env_checker import data_equivalence

from dqn_cli.agent.memory import Memory
from dqn_cli.core.actions import ContinuousActions, flat_mask
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.spec import Part
from dqn_cli.envs.factory import for_scoring
from dqn_cli.envs.making import make_env, reload_if_changed
from dqn_cli.envs.masks import KEY as MASK_KEY
from dqn_cli.envs.masks import mask_in
from dqn_cli.envs.preprocessing import StackFrames, StepResult, Wrapper
from dqn_cli.evaluation.loading import OpenPolicy
from dqn_cli.networks.values import QuadraticValues
from dqn_cli.runs.private_settings import require_private


class _LatestMask(Wrapper):
    latest: Any = None
    mask: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.latest, info = self.env.reset(seed=seed, options=options)
        self.mask = info.get(MASK_KEY)
        return self.latest, info

    def step(self, action: Any) -> StepResult:
        result = self.env.step(action)
        self.latest, self.mask = result[0], None if result[2] or result[3] else result[4].get(MASK_KEY)
        return result


class Policy:
    """A trained agent. It is deterministic. An observation is one, unbatched, as `make_env()` gives it.

    With `network.memory` it remembers what `act` has seen, so call `reset` whenever an episode begins.
    """

    def __init__(self, opened: OpenPolicy, check_env_code: Callable[[], object]) -> None:
        self._config = opened.config
        self._path = opened.path
        self._network = opened.network
        self._spec = opened.network.spec
        self._check_env_code = check_env_code
        self._memory: Memory | None = None
        self._obeys_masks = self._spec.is_masked or bool(self._config.env.action_mask)
        self._offers: WeakSet[_LatestMask] = WeakSet()

    def reset(self, rows: Any = None) -> None:
        """Forgets the episode so far. For `act_batch`, `rows` has a flag for each: whether a new episode is next."""
        if rows is None or self._memory is None:
            self._memory = None
        elif np.shape(rows) != (len(self._memory.states),):
            raise InputError(f"reset needs a flag for each of the batch's {len(self._memory.states)} rows, or none.")
        else:
            self._memory.forget(np.asarray(rows, np.bool_))

    def act(self, observation: Any, mask: Any = None) -> Any:
        """The best action, as the environment takes it, of those that a mask like `info["action_mask"]` allows.

        A policy that learnt with masks needs one, unless it is in the observation or `make_env()` has just given it.
        """
        return self._act([observation], [mask])[0]

    def act_batch(self, observations: Any, masks: Any = None) -> Array:
        """An action for each, in one pass. It takes a list of observations, or a vector environment's batch."""
        try:
            rows = observations if isinstance(observations, list) else self._rows(observations)
        except (TypeError, ValueError) as error:
            raise InputError(f"The policy got a batch {error}. Give a list of observations.") from None
        if masks is None and self._obeys_masks:
            masks = mask_in(observations, None)
        if not rows or (masks is not None and len(masks) != len(rows)):
            raise InputError("act_batch needs one observation or more, and as many masks if it gets any.")
        return np.array(self._act(rows, [None] * len(rows) if masks is None else masks))

    def q_values(self, observation: Any, action: Any = None) -> Any:
        """An array with each discrete action's Q-value. For continuous actions, a float: that of the given `action`.

        Above 4,096 combinations, the array has each entry's values end to end. It leaves the memory as it is.
        """
        states = self._memory_of(1).states if self._config.network.memory else None
        values, actions = self._network.values(self._encoded([observation]), states), self._spec.actions
        if not isinstance(actions, ContinuousActions):
            if action is not None:
                raise InputError(
                    "With discrete actions, q_values takes only the observation, and gives every action's."
                )
            return values.q_values()[0].numpy()
        if action is None or np.size(action) != actions.count:
            raise InputError(
                f"With continuous actions, call q_values(observation, action), with a shape of {actions.shape}."
            )
        taken = np.asarray(action, np.float32).reshape(1, -1)
        if self._config.network.bins:
            taken = taken.clip(actions.low, actions.high).astype(np.float32)
        return values.returns_of(torch.tensor(taken)).mean().item()

    def make_env(self) -> gymnasium.Env[Any, Any]:
        """The environment that `dqn eval` would use, with the preprocessing that the policy was trained on."""
        self._check_env_code()
        require_private(self._config.model_dump(mode="json", include={"env"}), self._path)
        reload_if_changed(self._config.env)
        config = for_scoring(self._config.env)
        env = StackFrames(make_env(config), config.frame_stack) if config.frame_stack > 1 else make_env(config)
        if self._obeys_masks:
            self._offers.add(env := _LatestMask(env))
        return env

    def _mask_offered_with(self, observation: Any) -> Any:
        """None for an episode's final observation, which no action follows."""
        # Python has one object for each small whole number, so several environments may have given this very one.
        masks = [env.mask for env in self._offers if env.latest is observation]
        if masks and all(map(partial(data_equivalence, masks[0]), masks[1:])):
            return masks[0]
        if (mask := mask_in(observation, None)) is None:
            raise InputError(
                "This policy needs an action mask, or it may choose an action that is not allowed. Pass one, as in "
                'act(observation, info["action_mask"]) or act_batch(observations, masks). A mask of ones allows all.'
            )
        return mask

    def _act(self, observations: Sequence[Any], masks: Sequence[Any]) -> list[Any]:
        encoded = self._encoded(observations)
        if self._obeys_masks:
            pairs = zip(observations, masks, strict=True)
            masks = [self._mask_offered_with(observation) if mask is None else mask for observation, mask in pairs]
        allowed = self._allowed(masks)
        values = (
            self._memory_of(len(encoded)).advance(encoded) if self._network.memory else self._network.values(encoded)
        )
        if allowed is not None and not isinstance(values, QuadraticValues):
            values = replace(values, mask=torch.tensor(allowed))
        return list(map(self._spec.actions.decode, values.greedy().numpy()))

    def _allowed(self, masks: Sequence[Any]) -> Array | None:
        if all(mask is None for mask in masks):
            return None
        if isinstance(self._spec.actions, ContinuousActions):
            raise InputError("A mask is for discrete actions, and this policy's are continuous. Leave it out.")
        try:
            return np.array([flat_mask(self._spec.actions, mask, self._config.env.mask_layout) for mask in masks])
        except ValueError as error:
            raise InputError(f"The policy got an action mask {error}.") from None

    def _memory_of(self, rows: int) -> Memory:
        self._memory = self._memory or Memory(self._network, rows)
        if len(self._memory.states) != rows:
            raise InputError(
                f"The policy remembers {len(self._memory.states)} episode(s), and got {rows} observation(s). "
                "Call policy.reset() first."
            )
        return self._memory

    def _rows(self, batch: Any) -> list[Any]:
        arrays = [part.pick(batch) for part in self._spec.observed_parts]
        if any(array.ndim == 0 or len(array) != len(arrays[0]) for array in arrays):
            raise ValueError("whose arrays have no first axis of one length")
        return [self._spec.nested(row) for row in zip(*arrays, strict=True)]

    def _encoded(self, observations: Sequence[Any]) -> Array:
        try:
            rows = [[self._stack(part, observation) for part in self._spec.parts] for observation in observations]
        except ValueError as error:
            raise InputError(f"The policy got an observation {error}. Give one, as policy.make_env() does.") from None
        frames = [[self._spec.join(arrays) for arrays in zip(*stacks, strict=True)] for stacks in rows]
        return np.array(frames, self._spec.frame_dtype)

    def _stack(self, part: Part, observation: Any) -> Array:
        depth = self._spec.frame_stack
        if part.kind == "mask":
            return np.ones((depth, *part.shape), np.uint8)
        values = part.pick(observation)
        if depth > 1 and values.shape != (depth, *part.shape):
            raise ValueError(f"of shape {values.shape}, but takes stacks of {(depth, *part.shape)}")
        stack = values if depth > 1 else values[None]
        # Only the newest: older frames may be padding, which need not lie in the space.
        part.check(stack[-1])
        return stack

"""The action mask of a state at which a time limit ended the episode, where the environment gave none.

The return goes on from that state's best allowed action. A barred action is never taken, so its Q-value is never
learnt, and counting it as allowed would spoil every value that leads there.
"""

from dataclasses import replace

import numpy as np

from dqn_cli.core.experience import Array, State, Step
from dqn_cli.core.spec import EnvSpec

MAX_FRAMES, MAX_BYTES = 4_096, 500_000


class FinalMasks:
    """Such a state takes the mask of the most similar among the states that were last acted on."""

    def __init__(self, spec: EnvSpec, num_envs: int) -> None:
        self._spec = spec
        size = max(min(MAX_FRAMES, MAX_BYTES // spec.frame_bytes), num_envs)
        self._frames = np.zeros((size, spec.frame_bytes), np.uint8)
        self._seen = 0
        # A vector environment that resets in the next step shows such a state once more.
        self._lacked_mask = np.zeros(num_envs, np.bool_)

    def remember(self, observations: Array) -> None:
        observations = observations[~self._lacked_mask]
        self._frames[(self._seen + np.arange(len(observations))) % len(self._frames)] = observations[:, -1]
        self._seen += len(observations)

    def fill_in(self, step: Step) -> Step:
        assert step.lacks_mask is not None, "the environment is masked"
        self._lacked_mask = step.lacks_mask & (step.idle is not None)
        if not (rows := step.lacks_mask & ~step.terminated).any():
            return step
        known, observations = self._frames[: self._seen], step.next_observations.copy()
        masks = self._spec.masks(known[:, None])
        nearest = 0 if (masks == masks[0]).all() else self._nearest(known, observations[rows, -1])
        self._spec.masks(observations)[rows] = masks[nearest]
        return replace(step, next_observations=observations)

    def _nearest(self, known: Array, wanted: Array) -> Array:
        """With each number of an observation in units of its standard deviation."""
        parts = self._spec.split(np.concatenate([known, wanted]))[:-1]
        points = np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1, dtype=np.float64)
        points = (points - points.mean(axis=0)) / np.maximum(points.std(axis=0), 1e-12)
        candidates, queries = points[: len(known)], points[len(known) :]
        return np.asarray((np.square(candidates).sum(axis=1) - 2 * queries @ candidates.T).argmin(axis=1))

    def state_dict(self) -> State:
        return {"frames": self._frames, "seen": self._seen, "lacked_mask": self._lacked_mask}

    def load_state_dict(self, state: State) -> None:
        self._frames[:], self._seen, self._lacked_mask = state["frames"], state["seen"], state["lacked_mask"]

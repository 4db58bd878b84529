"""Keeps the range of the observations that training meets. It has no effect on what is learnt."""

from collections.abc import Callable
from dataclasses import asdict

import numpy as np

from dqn_cli.core.experience import Array, State
from dqn_cli.core.ranges import Range, Ranges, bounded_entries, fitting, union
from dqn_cli.core.spec import EnvSpec, Part

# Frames wait in a list until there are so many, since a NumPy call costs more than a row does.
BLOCK_ROWS, BLOCK_BYTES, IMAGE_BLOCK_BYTES = 2_048, 2**24, 2**21
# At each end of a feature, one value in so many may be a glitch. From an environment, only so many values are kept.
ROWS_PER_GLITCH, KEPT_EXTREMES = 200, 128
# So many values are no glitch beside a feature that is otherwise constant, such as a flag that is seldom set.
MIN_RARE_VALUES = 3
MAX_SAMPLED_ROWS, MAX_SAMPLED_BYTES = 1_000_000, 50_000_000


class RangeTracker:
    """Its result and its state depend only on the frames that it was given, and not on when it was asked."""

    def __init__(self, spec: EnvSpec, kept: int = KEPT_EXTREMES) -> None:
        self._spec = spec
        self._parts = {
            part.name: _Categories(part) if part.kind == "categories" else _Extremes(part, kept)
            for part in spec.observed_parts
        }
        self._included: Ranges = {}
        self._block_rows = min(BLOCK_ROWS, (IMAGE_BLOCK_BYTES if spec.images else BLOCK_BYTES) // spec.frame_bytes)
        self._waiting: list[Array] = []

    def observe(self, observations: Array) -> None:
        self._waiting.append(observations[:, -1].copy())
        if len(self._waiting) * len(observations) >= self._block_rows:
            self._add_waiting()

    def include(self, ranges: Ranges) -> None:
        """Adds those of a log, or of the policy that the run started from."""
        self._included = union([self._included, ranges])

    def include_replay(self, sample: Callable[[int], Array]) -> None:
        """`sample` gives up to so many of its observations."""
        stack_bytes = self._spec.frame_bytes * self._spec.frame_stack
        observations = sample(min(MAX_SAMPLED_ROWS, MAX_SAMPLED_BYTES // stack_bytes + 1))
        if len(observations):
            self.include(ranges_of(observations, self._spec))

    def ranges(self) -> Ranges:
        self._add_waiting()
        return union([self._included, {name: found for name, part in self._parts.items() if (found := part.range())}])

    def _add_waiting(self) -> None:
        if self._waiting:
            frames, self._waiting = np.concatenate(self._waiting), []
            for part, rows in zip(self._parts.values(), self._spec.split(frames), strict=False):
                part.add(rows.reshape(len(rows), -1))

    def state_dict(self) -> State:
        self._add_waiting()
        included = {
            name: {key: list(row) for key, row in asdict(each).items()} for name, each in self._included.items()
        }
        return {"parts": [part.state_dict() for part in self._parts.values()], "included": included}

    def load_state_dict(self, state: State) -> None:
        for part, stored in zip(self._parts.values(), state["parts"], strict=True):
            part.load_state_dict(stored)
        self._included = {
            name: Range(**{key: tuple(row) for key, row in each.items()}) for name, each in state["included"].items()
        }
        if fitting(self._included, self._spec) != self._included:
            raise ValueError("a range is not of these observations")


def ranges_of(observations: Array, spec: EnvSpec) -> Ranges:
    tracker = RangeTracker(spec, kept=len(observations) // ROWS_PER_GLITCH + 2)
    tracker.observe(observations)
    return tracker.ranges()


class _Extremes:
    """The lowest and the highest few values of each entry."""

    def __init__(self, part: Part, kept: int) -> None:
        self._is_image = part.kind == "image"
        self._count = 0
        # For each end and entry, the outermost value first. The upper end's are negated, so both ends are lower ones.
        self._ends = np.full((2, bounded_entries(part), kept), np.inf, np.float32)

    def add(self, rows: Array) -> None:
        if self._is_image:
            rows = np.concatenate([rows.min(axis=1), rows.max(axis=1)])[:, None]
        self._count += len(rows)
        # Adding 0 leaves no negative zero, whose place in a sort is open.
        values, kept = np.sort(rows.T.astype(np.float32, order="C")), self._ends.shape[2]
        outermost = np.stack([values[:, :kept], -values[:, ::-1][:, :kept]]) + 0
        self._ends = np.sort(np.concatenate([self._ends, outermost], axis=2))[..., :kept].copy()

    def range(self) -> Range | None:
        """From the bulk of the values outwards, up to the first gap that is wider than all that lies within it."""
        if not self._count:
            return None
        glitches = min(round(self._count / ROWS_PER_GLITCH), self._ends.shape[2] - 1)
        ends = self._ends[..., : glitches + 1].astype(np.float64)
        inner, other_end = ends[..., 1:], -ends[::-1, :, -1:]
        gaps, widths = inner - ends[..., :-1], other_end - inner
        values_beyond = np.arange(1, glitches + 1)
        is_cut = (gaps > widths) & ((widths[..., -1:] > 0) | (values_beyond < MIN_RARE_VALUES))
        places = (is_cut * values_beyond).max(axis=2, initial=0, keepdims=True)
        low, negated_high = np.take_along_axis(ends, places, axis=2)[..., 0]
        return Range(tuple(low.tolist()), tuple((0 - negated_high).tolist()))

    def state_dict(self) -> State:
        return {"count": self._count, "ends": self._ends}

    def load_state_dict(self, state: State) -> None:
        self._count, self._ends = state["count"], state["ends"]


class _Categories:
    def __init__(self, part: Part) -> None:
        self._starts, self._sizes = np.array(part.starts), np.array(part.sizes)
        self._seen = np.zeros(sum(part.sizes), np.bool_)

    def add(self, rows: Array) -> None:
        values = rows - self._starts
        # A replay also holds the zeros that pad a stack, which need not lie in the space.
        is_value = (values >= 0) & (values < self._sizes)
        self._seen[(values + self._sizes.cumsum() - self._sizes)[is_value]] = True

    def range(self) -> Range | None:
        return Range(seen=tuple(np.flatnonzero(self._seen).tolist())) if self._seen.any() else None

    def state_dict(self) -> State:
        return {"seen": self._seen}

    def load_state_dict(self, state: State) -> None:
        self._seen[:] = state["seen"]

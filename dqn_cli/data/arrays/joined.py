"""Several files of arrays as one log. No episode goes on from one file into the next."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space

from dqn_cli.core.errors import InputError
from dqn_cli.core.logs import Pieces
from dqn_cli.core.spec import EnvSpec
from dqn_cli.data.arrays.source import ArrayLog, open_arrays
from dqn_cli.data.source import Reading, Source


class JoinedLog(Source):
    """A file is open only while it is read, since a pattern may match more than a process can hold open."""

    def __init__(self, name: str, paths: Sequence[str]) -> None:
        self.name, self._paths = name, paths
        facts = [(log.steps, log.has_masks, log.has_next_masks) for log in self._logs()]
        steps, masks, next_masks = zip(*facts, strict=True)
        if any(masks) and not all(masks):
            raise InputError(
                f"{paths[masks.index(True)]} has masks, and {paths[masks.index(False)]} has none. Give them to all."
            )
        self.steps, self.has_masks, self.has_next_masks = sum(steps), all(masks), all(next_masks)

    def spaces(self, frame_stack: int) -> tuple[Space[Any], Space[Any]]:
        first, *others = [log.spaces(frame_stack) for log in self._logs()]
        for path, spaces in zip(self._paths[1:], others, strict=True):
            observations, actions = map(_union, first, spaces)
            if observations is None or actions is None:
                what = "observations" if observations is None else "actions"
                raise InputError(f"{path} has other {what} than {self._paths[0]}, in shape or in kind. Leave one out.")
            first = observations, actions
        return first

    def unused(self, spec: EnvSpec) -> list[str]:
        return list(dict.fromkeys(name for log in self._logs() for name in log.unused(spec)))

    def check(self, reading: Reading) -> list[str]:
        return [warning for log in self._logs() for warning in log.check(reading)]

    def pieces(self, reading: Reading) -> Iterator[Pieces]:
        for log in self._logs():
            yield from log.pieces(reading)

    def _logs(self) -> Iterator[ArrayLog]:
        for path in self._paths:
            with open_arrays(path) as log:
                yield log


def _union(one: Space[Any], other: Space[Any]) -> Space[Any] | None:
    """Each file suggests only the values that it has."""
    if type(one) is not type(other) or one.shape != other.shape or one.dtype != other.dtype:
        return None
    if isinstance(one, Box) and isinstance(other, Box):
        return Box(np.minimum(one.low, other.low), np.maximum(one.high, other.high), dtype=one.dtype.type)
    if isinstance(one, Discrete) and isinstance(other, Discrete):
        first = min(one.start, other.start)
        return Discrete(max(one.start + one.n, other.start + other.n) - first, start=first)
    if isinstance(one, MultiDiscrete) and isinstance(other, MultiDiscrete):
        starts = np.minimum(one.start, other.start)
        return MultiDiscrete(np.maximum(one.start + one.nvec, other.start + other.nvec) - starts, start=starts)
    return one if one == other else None

"""What a format of logs has to offer, and what it is told."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from gymnasium.spaces import Space

from dqn_cli.core.logs import Grouping, Pieces
from dqn_cli.core.spec import EnvSpec
from dqn_cli.data.rows import MAX_BLOCK_ROWS, MAX_BLOCK_VALUES
from dqn_cli.data.trial import Trial

# A small log has short pieces, so that some can be held out.
MIN_PIECES = 20
HOLD_OUT_ONE_IN = 10


@dataclass(frozen=True)
class Reading:
    """All that decides how a log is read."""

    spec: EnvSpec
    mask_layout: str
    clips_rewards: bool
    holds_to_actions: bool
    """Whether the loss keeps down the values of actions that the log does not have."""
    as_format_2: bool
    trial: Trial = field(compare=False)

    @property
    def block_rows(self) -> int:
        """How many rows are in memory at once, unless one piece has more."""
        return min(self._most_rows, MAX_BLOCK_ROWS)

    def piece_steps(self, steps: int) -> int:
        """The most that a piece of a log with this many has. A stored run's hash of its log depends on it."""
        return max(min(self._most_rows, steps // MIN_PIECES), 1)

    @property
    def _most_rows(self) -> int:
        return max(MAX_BLOCK_VALUES // math.prod(self.spec.observation_shape), 1)


class Source(Protocol):
    name: str
    steps: int
    """At most. It is known without reading them."""
    has_masks: bool
    has_next_masks: bool
    step_seconds: float | None = None
    is_in_memory: bool = False
    """Whether it can still be read once it is closed."""

    def spaces(self, frame_stack: int) -> tuple[Space[Any], Space[Any]]: ...

    def named(self, spec: EnvSpec, trial: Trial | None) -> EnvSpec:
        """With the log's names for features and actions. With a `trial`, the spec is that environment's."""
        return spec

    def grouping(self, reading: Reading) -> Grouping | None:
        """None if it knows no more than its pieces tell."""
        return None

    def unused(self, spec: EnvSpec) -> list[str]: ...

    def check(self, reading: Reading) -> list[str]:
        """Refuses what `pieces` would read without a fault, but not as it is meant. Returns warnings."""

    def pieces(self, reading: Reading) -> Iterator[Pieces]: ...

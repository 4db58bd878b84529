"""The records of logged steps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from dqn_cli.core.experience import Array


@dataclass(frozen=True)
class Trajectory:
    """One whole episode."""

    frames: Array
    """One for each step, and one more for where the last led."""
    actions: Array
    rewards: Array
    terminal: bool


@dataclass(frozen=True)
class Pieces:
    """A piece is a run of logged steps that follow one another in one episode. These are several, end to end, so that
    a log of short episodes costs no Python call for each.
    """

    frames: Array
    """For each piece in turn: one for each step, and one more for where the last led."""
    actions: Array
    rewards: Array
    lengths: Array
    """The steps of each piece. This and the arrays below have a row for each piece."""
    terminals: Array
    continues: Array
    """Whether the next piece starts from this one's last frame."""
    scores: Array
    """A whole episode's score is on its last piece. The others have NaN."""
    episode_lengths: Array
    """Of the episodes that have scores."""

    def select(self, chosen: Array) -> "Pieces":
        """The pieces whose flag is set."""
        of_steps, of_frames = chosen.repeat(self.lengths), chosen.repeat(self.lengths + 1)
        per_piece = self.lengths, self.terminals, self.continues, self.scores, self.episode_lengths
        steps = self.frames[of_frames], self.actions[of_steps], self.rewards[of_steps]
        return Pieces(*steps, *(array[chosen] for array in per_piece))

    @staticmethod
    def joined(parts: Sequence["Pieces"]) -> "Pieces":
        return Pieces(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Pieces)))


@dataclass(frozen=True)
class Grouping:
    """The independent parts of a log. Each array has a row for each piece, in the order in which they are read."""

    groups: Array
    """The number of the piece's site or episode, from 0. A group's pieces lie together, in the order of time."""
    held_out: Array
    """Whether a run with no environment keeps the piece out of training."""
    names: tuple[str, ...] = ()
    """Of the groups, if they are the values of a table's column."""


@dataclass(frozen=True)
class Log:
    """Logged steps that have all been checked."""

    pieces: Callable[[], Iterator[Pieces]]
    """Reads them again."""
    digest: str
    """The SHA-256 of the steps, however they were saved."""
    steps: int
    slots: int
    """The steps, and a final frame for each piece."""
    scores: tuple[float, ...]
    """Of the whole episodes."""
    episode_lengths: Array
    episode_terminals: Array
    """Whether each whole episode ended for good, and not by a time limit."""
    action_counts: tuple[int, ...]
    mean_reward: float
    reward_scale: float
    """The root mean square of the rewards that are learnt from, or 1 if all are 0."""
    packed_frame_bytes: int
    unused: tuple[str, ...]
    """The arrays that were not read."""
    warnings: tuple[str, ...]
    grouping: Grouping
    gaps: int
    """The places where rows are missing within a group."""
    ever_ends: bool
    """Whether any step is terminal."""
    step_seconds: float | None
    """From one row to the next, if a table's time column has dates."""

    def select(self, chosen: Array) -> Iterator[Pieces]:
        """Reads the pieces whose flag is set, such as `grouping.held_out`. None continues into one that is left out."""
        is_next_chosen, start = np.append(chosen[1:], False), 0
        for pieces in self.pieces():
            block = slice(start, start := start + len(pieces.lengths))
            if chosen[block].any():
                yield replace(pieces, continues=pieces.continues & is_next_chosen[block]).select(chosen[block])

"""Putting a log into a replay, which has a ring of slots for each environment."""

import numpy as np

from dqn_cli.core.experience import Array
from dqn_cli.core.logs import Pieces
from dqn_cli.replay.buffer import LoggedSlots, Replay


def capacity_for_log(slots: int, num_envs: int, frame_stack: int) -> int:
    """A replay of this capacity, or more, keeps every step of a log with this many `slots`.

    Beside its share of the log, a ring needs a stack for the episode that it takes over from the ring before, a stack
    for the agent's first frame, and a slot that may be too little for a step.
    """
    return num_envs * (_share(slots, num_envs) + 2 * frame_stack + 1)


def _share(slots: int, num_envs: int) -> int:
    return -(-slots // num_envs)


class Filler:
    """Fills the rings in turn, with equal shares. An episode is divided between two only if the first is full.

    A replay that is too small keeps the log's last steps.
    """

    def __init__(self, replay: Replay, slots: int) -> None:
        self._replay = replay
        self._share = _share(slots, replay.num_envs)
        self._ring = self._used = 0

    def add(self, pieces: Pieces, follows: Array) -> None:
        """Where `follows` is true, a piece continues the episode of the one that was added before it."""
        has_steps = pieces.lengths > 0
        if not has_steps.any():
            return
        slots = _as_slots(pieces if has_steps.all() else pieces.select(has_steps), follows[has_steps])
        starts, done, count = np.flatnonzero(slots.starts), 0, len(slots.starts)
        while done < count:
            # The frame that an episode is continued from is in the ring already.
            self._used -= not slots.starts[done]
            room = self._replay.logged_slots_per_ring - self._used
            if room < 2 or (slots.starts[done] and self._used >= self._share):
                self._next_ring(carries_episode=not slots.starts[done])
                room = max(self._replay.logged_slots_per_ring - self._used, 2)
            later = starts[np.searchsorted(starts, done + max(self._share - self._used, 1)) :]
            stop = min(done + room, later[0] if len(later) else count)
            stop -= int(slots.starts[stop - 1])
            self._replay.add_logged(self._ring, LoggedSlots(*(array[done:stop] for array in slots)))
            self._used += stop - done
            done = stop if stop == count or slots.starts[stop] else stop - 1

    def _next_ring(self, carries_episode: bool) -> None:
        previous, self._ring, self._used = self._ring, (self._ring + 1) % self._replay.num_envs, 0
        if carries_episode:
            self._used = self._replay.copy_last_stack(previous, self._ring) - 1


def _as_slots(pieces: Pieces, follows: Array) -> LoggedSlots:
    """A frame that ends one piece and starts the next takes one slot."""
    lasts = np.cumsum(pieces.lengths + 1) - 1
    acted, is_kept = np.ones((2, len(pieces.frames)), np.bool_)
    starts, terminals = np.zeros((2, len(acted)), np.bool_)
    acted[lasts] = False
    starts[lasts - pieces.lengths] = ~follows
    terminals[lasts - 1] = pieces.terminals
    is_kept[lasts[:-1]] = ~follows[1:]
    actions = np.zeros((len(acted), *pieces.actions.shape[1:]), pieces.actions.dtype)
    rewards = np.zeros(len(acted))
    actions[acted], rewards[acted] = pieces.actions, pieces.rewards
    return LoggedSlots(*(array[is_kept] for array in (pieces.frames, actions, rewards, starts, terminals)))

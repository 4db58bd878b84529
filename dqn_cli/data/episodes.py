"""What every format asks about the episodes in its rows."""

import numpy as np

from dqn_cli.core.experience import Array

# Fewer episodes than this may have one length by chance.
MIN_ALIKE = 3


def positions_in_episodes(last: Array) -> Array:
    """Each row's number in its episode."""
    numbers = np.arange(len(last))
    return np.asarray(numbers - np.maximum.accumulate(np.where(np.append(True, last[:-1]), numbers, 0)))


def hold_most_of_the_reward(rows: Array, rewards: Array) -> bool:
    """Whether these rows pay what no other does, and most of what tells one step from another."""
    if rows.all() or not rows.any():
        return False
    theirs, others = rewards[rows], rewards[~rows]
    unusual = int(((theirs < others.min()) | (theirs > others.max())).sum())
    squares = np.square(rewards - np.median(others))
    is_a_rule = unusual >= MIN_ALIKE and (unusual > len(theirs) / 5 or others.min() == others.max())
    return is_a_rule and bool(squares[rows].sum() > squares[~rows].sum())

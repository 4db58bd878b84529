"""Opponents for PettingZoo's Connect Four that look a few plies ahead, and choose among equal moves at random.

    dqn eval --against scripts/connect_four_search.py:four_plies --episodes 200

They value only wins and losses, and prefer a quick win and a late loss.
"""

import random
from typing import Any

import numba
import numpy as np

ROWS, COLUMNS = 6, 7
# A position has a bit for each cell, column by column from the bottom, and an empty one above each column.
HEIGHT = ROWS + 1
_BITS = 1 << (np.arange(COLUMNS) * HEIGHT + np.arange(ROWS)[::-1, None])


def four_plies(observation: dict[str, Any]) -> int:
    return random.choice(best_columns(observation, 4))


def six_plies(observation: dict[str, Any]) -> int:
    return random.choice(best_columns(observation, 6))


def best_columns(observation: dict[str, Any], plies: int) -> list[int]:
    """The move itself is the first ply."""
    own, other = (int((observation["observation"][:, :, plane] * _BITS).sum()) for plane in (0, 1))
    columns = np.flatnonzero(observation["action_mask"]).tolist()
    values = [_value_of_move(own, other, column, plies) for column in columns]
    return [column for column, value in zip(columns, values, strict=True) if value == max(values)]


@numba.njit("int64(int64, int64, int64, int64)")  # type: ignore[untyped-decorator]
def _value_of_move(own: int, other: int, column: int, plies: int) -> int:
    own |= ((own | other) + (1 << column * HEIGHT)) & ((1 << ROWS) - 1) << column * HEIGHT
    for direction in (1, HEIGHT - 1, HEIGHT, HEIGHT + 1):
        pairs = own & own >> direction
        if pairs & pairs >> 2 * direction:
            return plies
    best_reply = -plies
    for reply in range(COLUMNS if plies > 1 else 0):
        if not (own | other) >> (reply * HEIGHT + ROWS - 1) & 1:
            best_reply = max(best_reply, _value_of_move(other, own, reply, plies - 1))
    return 0 if best_reply == -plies else -best_reply

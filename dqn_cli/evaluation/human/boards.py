"""A game's observation as a board that a person can read."""

from typing import Any

import numpy as np

from dqn_cli.core.experience import Array
from dqn_cli.envs.games.boards import planes_of
from dqn_cli.envs.games.turns import Turns

MAX_SIDE, MAX_PLANES = 26, 3


def board_of(game: Turns, player: Any) -> Array | None:
    """As this player sees it: 0 for an empty cell, and a code for each kind of piece. None if it is no such board."""
    planes = planes_of(game, player)
    if planes is None or len(planes) > MAX_PLANES or max(planes.shape) > MAX_SIDE or (planes % 1).any():
        return None
    if len(planes) == 1:
        return np.asarray(planes[0], int)
    # A plane that is full says something else, such as whose turn it is.
    pieces = [code * plane for code, plane in enumerate(planes, 1) if not plane.all()]
    return np.asarray(np.max([0 * planes[0], *pieces], axis=0), int) if np.isin(planes, (0, 1)).all() else None


def board_text(board: Array, moves: Array | None, allowed: list[int]) -> str:
    """A move's number is in its cell or, if it has several, under its column."""
    symbols = {0: ".", 1: "X", 2: "O", -1: "O"} if np.abs(board).max() <= 2 else {0: "."}
    cells = [[symbols.get(code, str(code)) for code in row] for row in board.tolist()]
    if moves is not None and moves.max() + 1 == moves.size:
        for row, column in np.argwhere(np.isin(moves, allowed)):
            cells[row][column] = str(moves[row, column])
    elif moves is not None and (moves == moves[0]).all():
        cells.append([str(move) for move in moves[0]])
    width = max(len(cell) for row in cells for cell in row) + 1
    return "\n".join("".join(cell.rjust(width) for cell in row) for row in cells)

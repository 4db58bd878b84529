"""The ways in which a game's moves can be places on its board."""

from typing import Literal

import numpy as np

from dqn_cli.core.experience import Array

MovePlaces = Literal["cells", "cells_by_column", "columns", "rows"]


def move_maps(sides: tuple[int, ...], moves: int) -> dict[MovePlaces, Array]:
    """For each way that gives this many moves, or all but a pass: the move that each cell belongs to."""
    rows, columns = np.indices(sides)
    maps: dict[MovePlaces, Array] = {
        "cells": rows * sides[1] + columns,
        "cells_by_column": columns * sides[0] + rows,
        "columns": columns,
        "rows": rows,
    }
    return {way: cells for way, cells in maps.items() if moves - cells.max() in (1, 2)}

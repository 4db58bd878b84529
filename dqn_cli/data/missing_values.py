"""The numbers, such as -9999, that databases and instruments write where they have no value."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.outliers import FAR
from dqn_cli.data.rows import Rows

_NINES = [10.0**digits - gap for digits in range(3, 10) for gap in (1, 0.1, 0.01)]
_LIMITS = [2.0**bits - gap for bits in (15, 16, 31, 32, 63) for gap in (0, 1)]
_CODES = np.array(_NINES + _LIMITS, np.float32)
# NetCDF's fill value and the largest float32 are above this.
_HUGE = 1e20


class MissingValue(NamedTuple):
    row: int
    column: int
    value: float
    problem: str
    """It goes on from the value, in a message."""


def refuse_missing_values(blocks: Iterable[Rows]) -> None:
    seen: list[tuple[str, int, Array]] = []

    def values_of(rows: Rows) -> Array:
        numbers = np.arange(len(rows.values)) if rows.numbers is None else rows.numbers
        seen.append((rows.name, rows.values[:1].size, numbers))
        return rows.values

    if found := find_missing_value(map(values_of, blocks)):
        name, width, _ = seen[0]
        column, row = f", column {found.column}" * (width > 1), np.concatenate([each[2] for each in seen])[found.row]
        raise InputError(f"{name}{column}, row {row}, is {found.value:.7g}, {found.problem}")


def find_missing_value(blocks: Iterable[Array]) -> MissingValue | None:
    """Such a number counts as a code only if it is far outside the range of all else in its column."""
    low, high, start = np.array(np.inf), np.array(-np.inf), 0
    suspects: dict[tuple[int, float], int] = {}
    for block in filter(len, blocks):
        values = block.reshape(len(block), -1).astype(np.float32)
        is_code = _is_code(values)
        low = np.minimum(low, values.min(axis=0, where=~is_code, initial=np.inf))
        high = np.maximum(high, values.max(axis=0, where=~is_code, initial=-np.inf))
        for column in np.flatnonzero(is_code.any(axis=0)).tolist():
            places = np.flatnonzero(is_code[:, column])
            for row in places[[values[places, column].argmin(), values[places, column].argmax()]].tolist():
                suspects.setdefault((column, float(values[row, column])), start + row)
        start += len(block)
    for (column, value), row in suspects.items():
        least, most = float(low[column]), float(high[column])
        if least < most and max(least - value, value - most) > FAR / 3 * (most - least):
            problem = (
                f"which looks like a code for a missing value: the others there are from {least:.4g} to {most:.4g}. "
                "Fill in those values, or drop their episodes. If it is real, replace it by one nearer the others."
            )
            return MissingValue(row, column, value, problem)
    return None


def _is_code(values: Array) -> Array:
    sizes = np.abs(values)
    is_code = sizes >= _CODES.min()
    is_code[is_code] = np.isin(sizes[is_code], _CODES) | (sizes[is_code] >= _HUGE)
    return np.asarray(is_code)

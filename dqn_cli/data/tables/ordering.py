"""Puts a table's rows in order, by site and then by time, and finds where a row does not lead to the next.

The step is the median time between a site's rows. A row that comes half a step late or early cuts the sequence, which
is not an ending. A table with many early rows, or with a stretch at another step, is refused.
"""

import re
from dataclasses import dataclass

import numpy as np

from dqn_cli.config.schema import Columns
from dqn_cli.core.experience import Array
from dqn_cli.core.messages import figure
from dqn_cli.data.rows import listed
from dqn_cli.data.tables.files import folded
from dqn_cli.data.tables.loading import Cells, Labels
from dqn_cli.data.tables.times import as_date

# In steps. Months, days on which the clocks change and a logger's jitter all stay within it.
TOLERANCE = 0.5
# More rows than this that come too soon, or so many in a row that are off the step, are not a few lost or stray ones.
MAX_EARLY_SHARE, MAX_OFF_STEP_RUN = 0.02, 20
HOUR = 3_600


@dataclass(frozen=True)
class Order:
    rows: Array
    """The place in the files of each row, once they are in order. The arrays below are in that order."""
    groups: Array
    leads_on: Array
    """Whether the next row is the same group's, one step later."""
    group_names: tuple[str, ...]
    step: float | None
    warnings: tuple[str, ...] = ()


def put_in_order(cells: Cells, columns: Columns) -> Order:
    groups, names = _groups(cells)
    keys = (groups,) if cells.times is None else (cells.times, groups)
    rows = np.lexsort(keys).astype(np.uint32)
    groups = groups[rows]
    is_same = groups[1:] == groups[:-1]
    if cells.times is None:
        # Nothing says that one file goes on where another stopped.
        is_same &= np.diff(cells.places.file_numbers(rows)) == 0
    if cells.times is None or not is_same.any():
        return Order(rows, groups, np.append(is_same, False), names, step=None)
    assert columns.time, "the times are a column's"
    intervals = np.diff(cells.times[rows])
    if (is_twice := is_same & (intervals == 0)).any():
        _refuse_twice(cells, columns, *rows[is_twice.argmax() :][:2].tolist())
    step = float(np.quantile(intervals[is_same], 0.5, method="lower"))
    is_early, is_late = is_same & (intervals <= (1 - TOLERANCE) * step), is_same & (intervals >= (1 + TOLERANCE) * step)
    if (row := _first_irregular(is_early, is_late)) is not None:
        usual, found = (_duration(each, cells.has_dates) for each in (step, intervals[row]))
        cells.places.refuse(
            int(rows[row + 1]),
            columns.time,
            f"{found} after the row before it, where the usual step is {usual}, and many rows are off that step. "
            "Resample the table to one step, name the column of sites as data.columns.episode, or number the rows and "
            "use that as data.columns.time.",
        )
    is_an_hour_late = is_late & (intervals == step + HOUR) & cells.has_dates
    warnings = _clock_changes(cells, columns.time, rows[1:][is_an_hour_late], len(names) or 1)
    return Order(rows, groups, np.append(is_same & ~is_early & ~is_late, False), names, step, warnings)


def _groups(cells: Cells) -> tuple[Array, tuple[str, ...]]:
    """With no episode column, files that cover the same time are taken to be of different sites."""
    if cells.episodes:
        return _numbered(cells.episodes, is_timed=cells.times is not None)
    files = cells.places.file_numbers(np.arange(len(cells.rewards))).astype(np.int32)
    if cells.times is None:
        return files, ()
    starts = np.append(0, cells.places.stops[:-1])
    firsts, lasts = np.minimum.reduceat(cells.times, starts), np.maximum.reduceat(cells.times, starts)
    overlap = (np.sort(firsts)[1:] <= np.sort(lasts)[:-1]).any()
    if overlap and not _has_copies(cells, cells.times):
        return files, tuple(file.path for file in cells.places.files)
    return np.zeros_like(files), ()


def _has_copies(cells: Cells, times: Array) -> bool:
    """Whether most rows that share a time are the same row, as where two exports of one site overlap."""
    order = np.argsort(times, kind="stable")
    pairs = np.flatnonzero(np.diff(times[order]) == 0)[:1_000]
    are_equal = (cells.observations[order[pairs]] == cells.observations[order[pairs + 1]]).all(axis=1)
    return bool(are_equal.sum() > 0.9 * len(pairs))


def _numbered(episodes: Labels, is_timed: bool) -> tuple[Array, tuple[str, ...]]:
    """In an order that depends neither on that of the rows nor on how a whole number is spelt.

    `A` and `a`, or `07` and `7`, are one site only where a mistake in that would show, by two rows of one time.
    """
    texts = [text.strip() for text in episodes.texts]
    ranks = list(map(_rank, texts))
    keys = [(*rank, "" if is_timed else text) for rank, text in zip(ranks, texts, strict=True)]
    names = dict(zip(keys, texts, strict=True))
    numbers = {key: number for number, key in enumerate(sorted(names))}
    return np.array([numbers[key] for key in keys], np.int32)[episodes.codes], tuple(names[key] for key in numbers)


def _rank(text: str) -> tuple[int, str]:
    """Whole numbers come by their size, after any other names."""
    whole = re.fullmatch(r"0*([0-9]+)([.,]0{1,2})?", text)
    return (len(whole[1]), whole[1]) if whole else (0, folded(text))


def _refuse_twice(cells: Cells, columns: Columns, first: int, second: int) -> None:
    assert columns.time, "two rows have one time"
    is_copy = (cells.observations[first] == cells.observations[second]).all()
    same = f", for the same {listed([columns.episode])}" if columns.episode else ""
    causes = ["If the rows are of several sites, name that column as data.columns.episode."] * (not columns.episode)
    causes += ["If the clocks were put back, write the times in UTC or with their offset."] * cells.has_dates
    fix = "The rows are alike, so remove one." if is_copy else " ".join([*causes, "Each time may have only one row."])
    cells.places.refuse(second, columns.time, f"as it is in {cells.places.of(first)}{same}. {fix}")


def _first_irregular(is_early: Array, is_late: Array) -> int | None:
    if is_early.sum() > max(MAX_EARLY_SHARE * len(is_early), 2):
        return int(is_early.argmax())
    edges = np.flatnonzero(np.diff(is_early | is_late, prepend=False, append=False))
    is_long = edges[1::2] - edges[::2] >= MAX_OFF_STEP_RUN
    return int(edges[::2][is_long.argmax()]) if is_long.any() else None


def _clock_changes(cells: Cells, column: str, late_rows: Array, groups: int) -> tuple[str, ...]:
    """Clocks go forward in the small hours of a Sunday in spring. `late_rows` came just an hour later than was due."""
    assert cells.times is not None, "rows were late"
    moments, firsts, counts = np.unique(cells.times[late_rows], return_index=True, return_counts=True)
    for moment, first in zip(moments[counts > groups / 2], firsts[counts > groups / 2], strict=True):
        date = as_date(moment)
        if date.isoweekday() == 7 and date.month in (3, 4, 9, 10) and 1 <= date.hour <= 4:
            return (
                f"{cells.places.of(int(late_rows[first]))}, column {listed([column])}, skips an hour, as if the clocks "
                "had been put forward. That is read as a gap. Times in UTC or with their offset would have none.",
            )
    return ()


def _duration(interval: float, is_seconds: bool) -> str:
    return describe_seconds(interval) if is_seconds else figure(interval)


def describe_seconds(seconds: float) -> str:
    units = (("day", 24 * HOUR), ("hour", HOUR), ("minute", 60))
    unit, size = next((each for each in units if seconds >= each[1]), ("second", 1))
    return f"{seconds / size:.3g} {unit}{'s' * (f'{seconds / size:.3g}' != '1')}"

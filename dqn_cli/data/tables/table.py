"""A table's rows, checked and in order. It knows nothing of a run, so one reading serves them all."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NoReturn

import numpy as np

from dqn_cli.config.schema import Columns
from dqn_cli.core.actions import MAX_COMBINATIONS
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.data.missing_values import find_missing_value
from dqn_cli.data.rows import listed
from dqn_cli.data.tables.files import folded
from dqn_cli.data.tables.loading import Cells, Labels, Places, load
from dqn_cli.data.tables.ordering import Order, put_in_order

# A word is a slip of the pen if it is this like another, which is this many times as common.
MIN_LIKENESS, MIN_RARITY, MAX_SLIPS = 0.75, 50, 3


@dataclass(frozen=True)
class Table:
    columns: Columns
    places: Places
    order: Order
    observations: Array
    actions: Array
    """The numbers in the column, or else each word's place in `words`."""
    words: tuple[str, ...]
    """In alphabetical order, so that neither the rows' order nor the words' frequencies decide their numbers."""
    rewards: Array
    terminals: Array
    has_dates: bool

    def refuse(self, wrong: Array, column: str, problem: str) -> None:
        """Names the first row in the files whose flag is set."""
        if wrong.any():
            self.places.refuse(int(self.order.rows[wrong].min()), column, problem)


def read_table(paths: Sequence[str], columns: Columns) -> Table:
    """A run asks for its spaces, checks its steps and fills its replay, and the files are read once for all three."""
    statuses = map(os.stat, paths)
    return _read(
        tuple(paths),
        columns,
        tuple((each.st_ino, each.st_size, each.st_ctime_ns, each.st_mtime_ns) for each in statuses),
    )


@lru_cache(maxsize=1)
def _read(paths: tuple[str, ...], columns: Columns, _stamp: object) -> Table:
    _refuse_shared_columns(columns)
    cells = load(paths, columns)
    _refuse_totals(cells, columns)
    _refuse_missing_values(cells, columns)
    actions, words = (
        _words(cells, cells.actions, columns.action) if isinstance(cells.actions, Labels) else (cells.actions, ())
    )
    order = put_in_order(cells, columns)
    terminals = np.zeros(len(actions), np.bool_) if cells.terminals is None else cells.terminals
    # In place and a column at a time, to spare the memory of a second copy.
    for column in (*cells.observations.T, actions, cells.rewards, terminals):
        column[:] = column[order.rows]
    return Table(
        columns, cells.places, order, cells.observations, actions, words, cells.rewards, terminals, cells.has_dates
    )


def _refuse_shared_columns(columns: Columns) -> None:
    """The time or the site may be an observation too. What a step did or earned is not known before it."""
    observed = list(map(folded, columns.observations))
    for name in columns.observations:
        if columns.observations.count(name) > 1:
            raise InputError(f"data.columns.observations has {listed([name])} twice. Remove one.")
    for key, outcome in (("action", columns.action), ("reward", columns.reward), ("terminal", columns.terminal)):
        if outcome and folded(outcome) in observed:
            raise InputError(
                f"data.columns has {listed([outcome])} as the {key} and as an observation, but the {key} is not known "
                "until the policy has chosen. Remove it from the observations."
            )


def refuse_other_order(learnt: Sequence[str], listed_now: Sequence[str]) -> None:
    """A network takes its features by position. A column may have been renamed, but not moved."""
    before, now = list(map(folded, learnt)), list(map(folded, listed_now))
    for name, old, new in zip(listed_now, before, now, strict=False):
        if new != old and new in before:
            raise InputError(
                f"data.columns.observations has {listed([name])} in another place than the policy has. List them in "
                f"its order: {listed(learnt)}."
            )


def _refuse_totals(cells: Cells, columns: Columns) -> None:
    """A row of totals whose label is in a column that is not read has nothing else wrong with it."""
    for start, last in zip(np.append(0, cells.places.stops[:-1]), cells.places.stops - 1, strict=True):
        values = [*cells.observations[start : last + 1].T, cells.rewards[start : last + 1]]
        sums, lasts = np.array([(each[:-1].sum(dtype=np.float64), each[-1]) for each in values]).T
        is_total = np.asarray(np.isclose(lasts, sums, rtol=1e-4, atol=0.005))
        if last - start >= 10 and is_total[-1] and (is_total & (np.abs(sums) > 1))[:-1].mean() >= 0.5:
            cells.places.refuse(int(last), columns.reward, "the sum of the rows above it. Remove that row of totals.")


def _refuse_missing_values(cells: Cells, columns: Columns) -> None:
    # At an ending, such a reward is more likely a penalty.
    rewards = cells.rewards if cells.terminals is None else np.where(cells.terminals, 0, cells.rewards)
    named = [*zip(columns.observations, cells.observations.T, strict=True), (columns.reward, rewards)]
    for name, values in named + ([] if isinstance(cells.actions, Labels) else [(columns.action, cells.actions)]):
        if found := find_missing_value([values]):
            cells.places.refuse(found.row, name, found.problem)


def word_key(word: str) -> str:
    return folded(word).removesuffix(".")


def _words(cells: Cells, labels: Labels, column: str) -> tuple[Array, tuple[str, ...]]:
    """Spellings that differ only in case or spaces are one word, which is named by the commonest."""
    counts, keys = np.bincount(labels.codes, minlength=len(labels.texts)), list(map(word_key, labels.texts))
    names = {keys[index]: labels.texts[index].strip() for index in np.argsort(counts, kind="stable")}
    if len(names) > MAX_COMBINATIONS:
        raise InputError(
            f"The column {listed([column])} of {cells.places.files[0].path} has {len(names):,} different words, and "
            f"dqn takes up to {MAX_COMBINATIONS:,} actions. Is it the right data.columns.action?"
        )
    numbers = {key: number for number, key in enumerate(sorted(names))}
    actions = np.array([numbers[key] for key in keys], np.int32)[labels.codes]
    totals = dict(zip(numbers, np.bincount(actions).tolist(), strict=True))
    for key in (key for key, total in totals.items() if total <= MAX_SLIPS):
        for other in (other for other, total in totals.items() if total >= MIN_RARITY * totals[key]):
            if _is_slip(key, other):
                _refuse_slip(cells, int((actions == numbers[key]).argmax()), column, names[other])
    return actions, tuple(names[key] for key in numbers)


def _is_slip(word: str, other: str) -> bool:
    """`level 1` is none for `level 2`, nor `discharge` for `charge`."""
    has_same_digits = list(filter(str.isdigit, word)) == list(filter(str.isdigit, other))
    is_as_long = abs(len(word) - len(other)) <= 1
    return has_same_digits and is_as_long and SequenceMatcher(None, word, other).ratio() >= MIN_LIKENESS


def _refuse_slip(cells: Cells, row: int, column: str, meant: str) -> NoReturn:
    problem = f"which hardly any other row has. Did you mean {listed([meant])}? Mend it, or remove the row."
    cells.places.refuse(row, column, problem)

"""From a table's files to an array for each column, in the files' order. A wrong cell is named by column and row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from dqn_cli.config.schema import Columns
from dqn_cli.core import hardware
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.data.rows import listed
from dqn_cli.data.tables import numbers, times
from dqn_cli.data.tables.files import TableFile, database, folded, open_file, reading

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Database

# For each row while it is read and sorted, beside its observations.
BYTES_PER_ROW = 100
_MISSING = {"", "na", "n/a", "nan", "null", "-", "?"}


@dataclass(frozen=True)
class Labels:
    """A column of text."""

    texts: list[str]
    codes: Array
    """The place of each row's text in `texts`, or -1."""


@dataclass(frozen=True)
class Places:
    """Where each row is written, for messages."""

    files: tuple[TableFile, ...]
    stops: Array
    """The number of rows up to the end of each file."""
    records: Array

    def file_numbers(self, rows: Array | int) -> Array:
        return np.asarray(np.searchsorted(self.stops, rows, side="right"))

    def of(self, row: int) -> str:
        file = self.files[int(self.file_numbers(row))]
        return f"{file.path}, row {file.row_number(int(self.records[row]))}"

    def cell(self, row: int, column: str) -> str:
        """It reads the file again."""
        file = self.files[int(self.file_numbers(row))]
        query = f"SELECT c{file.position(column)}::VARCHAR FROM {file.query} WHERE record = {self.records[row]} LIMIT 1"
        with database() as connection, reading(file.path):
            return str(connection.execute(query, file.parameters).fetchall()[0][0] or "").strip()

    def refuse(self, row: int, column: str, problem: str) -> NoReturn:
        """`problem` goes on from the cell's text. An empty cell is its own problem."""
        where, cell = f"{self.of(row)}, column {listed([column])}", self.cell(row, column)
        if not cell:
            raise InputError(f"{where}, is empty. Fill it in, or remove the row.")
        raise InputError(f"{where}, is `{listed([cell])}`, {problem}")


@dataclass
class Cells:
    """The rows of all the files. Those of the optional columns are None where `data.columns` has none."""

    places: Places
    observations: Array
    actions: Array | Labels
    rewards: Array
    terminals: Array | None
    episodes: Labels | None
    times: Array | None
    has_dates: bool


def names_in(columns: Columns) -> list[str]:
    others = (columns.action, columns.reward, columns.episode, columns.time, columns.terminal)
    return [*columns.observations, *filter(None, others)]


def load(paths: Sequence[str], columns: Columns) -> Cells:
    with database() as connection:
        files = [open_file(connection, path, names_in(columns)) for path in paths]
        kinds = {
            columns.time is not None and times.has_dates(file, file.position(columns.time)): file for file in files
        }
        if len(kinds) > 1:
            raise InputError(
                f"The column {listed([str(columns.time)])} has dates in {kinds[True].path} and numbers in "
                f"{kinds[False].path}. Write the times in one way."
            )
        has_dates = True in kinds
        counts: list[int] = []
        for file in files:
            query = _converting_query(file, columns, has_dates)
            with reading(file.path):
                action = "INSERT INTO rows" if counts else "CREATE TABLE rows AS"
                counts.append(connection.execute(f"{action} {query}", file.parameters).fetchall()[0][0])
        _require_memory(paths[0], sum(counts), columns)
        with reading(paths[0]):
            return _Fetcher(connection, files, counts).cells(columns, has_dates)


def _require_memory(path: str, rows: int, columns: Columns) -> None:
    needed, available = rows * (BYTES_PER_ROW + 8 * len(columns.observations)), hardware.available_memory_bytes()
    if needed > available:
        raise InputError(
            f"Not enough memory for the {rows:,} rows of {path}: {needed / 1e9:,.1f} GB needed, "
            f"{available / 1e9:,.1f} GB available. Use a part of it."
        )


def _converting_query(file: TableFile, columns: Columns, has_dates: bool) -> str:
    """The rows that are not empty, with a column for each role. What cannot be converted is NULL."""
    numeric = [*columns.observations, columns.reward]
    mark = numbers.decimal_mark(cell for name in numeric for cell in file.cells(file.position(name)))

    def number(name: str, words: dict[str, int] = numbers.FLAG_WORDS) -> str:
        return numbers.number_sql(file, file.position(name), mark, words)

    def text(name: str) -> str:
        return f"c{file.position(name)}::VARCHAR"

    selected = {f"x{index}": f"TRY_CAST({number(name)} AS FLOAT)" for index, name in enumerate(columns.observations)}
    selected |= {"record": "record", "reward": number(columns.reward), "shape": _shape_sql(file, numeric)}
    if _has_words(file, file.position(columns.action)):
        selected |= {"action": "NULL::DOUBLE", "word": text(columns.action)}
    else:
        selected |= {"action": number(columns.action, numbers.TRUTH_VALUES), "word": "NULL::VARCHAR"}
    if columns.terminal:
        selected["terminal"] = f"TRY_CAST({number(columns.terminal)} AS FLOAT)"
    if columns.episode:
        selected["episode"] = text(columns.episode)
    if columns.time:
        time, date = (
            times.date_sql(file, file.position(columns.time)) if has_dates else (number(columns.time, {}), "NULL")
        )
        selected |= {"time": f"({time})::DOUBLE", "date": f"({date})::VARCHAR"}
    first = file.position(columns.reward)
    has_text = " OR ".join(f"trim(c{each}::VARCHAR) <> ''" for each in (first, *range(len(file.header))))
    listing = ", ".join(f'{sql} AS "{name}"' for name, sql in selected.items())
    return f"SELECT {listing} FROM {file.query} WHERE CASE WHEN {has_text} THEN true END"


def _has_words(file: TableFile, position: int) -> bool:
    cells = [cell for cell in file.cells(position) if folded(cell) not in _MISSING]
    return sum(numbers.is_number(cell) or cell.lower() in numbers.TRUTH_VALUES for cell in cells) < len(cells) / 2


_SHAPE_FAULTS = (
    "has more cells than the header. If a cell holds the separator, put it in quotes.",
    "has fewer cells than the header. Complete the row, or remove it.",
    "opens a quote that takes in the rows below. Close the quote, or remove it.",
)


def _shape_sql(file: TableFile, numeric: Sequence[str]) -> str:
    """0 for a sound row, or else its fault's number in `_SHAPE_FAULTS`, from 1."""
    if not file.separator:
        return "0::TINYINT"
    width, last_named = len(file.header), max(index for index, name in enumerate(file.header) if name)
    holds_rows = " OR ".join(
        f"(contains(c{each}, chr(10)) AND len(split(c{each}, '{file.separator}')) >= {width})"
        for each in sorted(set(range(width)) - set(map(file.position, numeric)))
    )
    has_extra = f"trim(c{width}) <> ''"
    return f"""(CASE WHEN {holds_rows or "false"} THEN 3 WHEN {has_extra} THEN 1
        WHEN c{last_named} IS NULL THEN 2 ELSE 0 END)::TINYINT"""


class _Fetcher:
    """Takes the converted columns out of DuckDB one at a time, so that no two copies of the table are in memory."""

    def __init__(self, connection: "Database", files: Sequence[TableFile], counts: Sequence[int]) -> None:
        self._connection = connection
        self._places = Places(tuple(files), np.cumsum(counts), self._fetch("record::UINTEGER"))

    def cells(self, columns: Columns, has_dates: bool) -> Cells:
        if (shapes := self._fetch("shape")).any():
            row = int((shapes > 0).argmax())
            raise InputError(f"{self._places.of(row)}, {_SHAPE_FAULTS[shapes[row] - 1]}")
        moments = None
        if columns.time:
            moments = self._dates(columns.time) if has_dates else self._numbers("time", columns.time)
        observations = np.empty((len(shapes), len(columns.observations)), np.float32)
        for index, name in enumerate(columns.observations):
            observations[:, index] = self._numbers(f"x{index}", name)
        return Cells(
            self._places,
            observations,
            self._actions(columns.action),
            self._numbers("reward", columns.reward),
            terminals=self._flags(columns.terminal) if columns.terminal else None,
            episodes=self._present("episode", columns.episode, {""}) if columns.episode else None,
            times=moments,
            has_dates=has_dates,
        )

    def _fetch(self, expression: str) -> Array:
        return np.asarray(self._connection.execute(f"SELECT {expression} AS v FROM rows").fetchnumpy()["v"])

    def _numbers(self, field: str, name: str) -> Array:
        values = self._fetch(f"coalesce(\"{field}\", 'NaN')")
        if (is_wrong := ~(np.abs(values) <= np.finfo(np.float32).max)).any():
            row = int(is_wrong.argmax())
            if numbers.is_ambiguous(self._places.cell(row, name)):
                problem = "which could have decimals or thousands. Save the numbers with no separator for thousands."
            else:
                problem = (
                    "which is not a finite number, or is not written as the others are. Mend it, or remove the row."
                )
            self._places.refuse(row, name, problem)
        return values

    def _flags(self, name: str) -> Array:
        values = self._fetch("coalesce(terminal, 'NaN')")
        if (is_wrong := (values != 0) & (values != 1)).any():
            self._places.refuse(int(is_wrong.argmax()), name, "which is not 0, 1, true, false, yes or no. Mend it.")
        return np.asarray(values == 1)

    def _labels(self, field: str) -> Labels:
        distinct = f'SELECT DISTINCT "{field}" FROM rows WHERE "{field}" IS NOT NULL ORDER BY 1'
        if not (texts := [text for (text,) in self._connection.execute(distinct).fetchall()]):
            return Labels([], np.full(len(self._places.records), -1, np.int32))
        self._connection.execute(f"CREATE TYPE {field}s AS ENUM ({distinct})")
        return Labels(texts, self._fetch(f'coalesce(enum_code("{field}"::{field}s)::INTEGER, -1)'))

    def _present(self, field: str, name: str, missing: set[str]) -> Labels:
        labels = self._labels(field)
        is_absent = np.array([folded(text) in missing or text.startswith("#N/A") for text in labels.texts] + [True])
        if (is_wrong := is_absent[labels.codes]).any():
            self._places.refuse(
                int(is_wrong.argmax()), name, "which marks a missing value. Fill it in, or remove the row."
            )
        return labels

    def _actions(self, name: str) -> Array | Labels:
        kinds = {_has_words(file, file.position(name)): file.path for file in self._places.files}
        if len(kinds) > 1:
            raise InputError(
                f"The column {listed([name])} has words in {kinds[True]} and numbers in {kinds[False]}. Write the "
                "actions in one way."
            )
        return self._present("word", name, _MISSING) if True in kinds else self._numbers("action", name)

    def _dates(self, name: str) -> Array:
        seconds, dates = self._fetch("coalesce(time, 'NaN')"), self._labels("date")
        if dates.texts:
            readings = times.readings_of(self._connection, dates.texts)
            possible = list(times.possible_readings(readings).values())
            if len(possible) > 1 and (differs := possible[0] != possible[-1]).any():
                row = int(np.append(differs, False)[dates.codes].argmax())
                either = (f"{times.as_date(each[dates.codes[row]]):%Y-%m-%d}" for each in (possible[0], possible[-1]))
                self._places.refuse(
                    row,
                    name,
                    f"which could be {' or '.join(either)}, and no other row shows which. Write dates in that form.",
                )
            days = possible[0] if possible else min(readings.values(), key=lambda each: np.isnan(each).sum())
            seconds += np.append(days, 0)[dates.codes]
        if (is_wrong := ~np.isfinite(seconds)).any():
            problem = (
                "which is not a date, or is not written as the others are. Write it as 2026-01-31 14:00, or remove it."
            )
            self._places.refuse(int(is_wrong.argmax()), name, problem)
        return seconds

"""A run's CSV files. They hold whole rows, also after another program has saved them."""

import csv
import io
import math
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from dqn_cli.core.errors import InputError
from dqn_cli.core.files import unused_name, write_atomically
from dqn_cli.core.messages import say
from dqn_cli.runs import upgrade

INFO_PREFIX = "info/"
"""Of the columns whose cells may be empty. It also keeps a spreadsheet from taking a key for a formula."""

# Far above any score, and low enough that no sum or square of scores overflows.
MAX_MAGNITUDE = 1e100
# More than any two rows.
TAIL_BYTES = 4_000
# The line that names the column `step`. The mark beside that name separates the file's cells.
_HEADER = re.compile(r' *"?step"? *([,;\t])|.*([,;\t]) *"?step"? *(?:\2|\s*$)', re.IGNORECASE)
# A step of 1.000 or 1,000 shows that thousands are marked, so the row's other numbers are ambiguous.
_THOUSANDS = re.compile(r"\d+\.\d{3}")
_DECIMAL = re.compile(r"\d,\d")
# Where commas part the cells, "1,234" alone could mark thousands too.
_QUOTED_DECIMAL = re.compile(r'"-?\d+,(\d\d?|\d{4,})"')


class DamagedLogError(InputError):
    def __init__(self, path: Path, damage: str) -> None:
        super().__init__(f"{path} is damaged: {damage}. Mend it, or restore it from a copy.")


@dataclass(frozen=True)
class Contents:
    columns: list[str]
    rows: list[dict[str, str]]
    """In the order of their steps. Each cell that was asked for is a number, or nothing in an `info/` column."""
    damaged_lines: list[int]


def read_table(path: Path, *wanted: str) -> Contents:
    """The step and these columns, or else all. A last line that is still being written is left out, and is no damage.

    It reads the file as a spreadsheet saves it too: with semicolons or tabs, decimal commas, or a title on top.
    """
    try:
        text = upgrade.latest_table(path).read_bytes().decode("utf-8-sig", errors="replace")
    except FileNotFoundError:
        text = ""
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if not text.strip():
        return Contents([], [], [])
    lines = io.StringIO(text, newline="").readlines()
    top, header = next(((top, found) for top, line in enumerate(lines) if (found := _HEADER.match(line))), (0, None))
    if not header or "\0" in lines[top]:
        raise DamagedLogError(path, "no line names the column step, or it is not saved as UTF-8")
    separator, rest = header[1] or header[2], iter(lines[top:])
    columns = [name if name.startswith(INFO_PREFIX) else name.strip().lower() for name in _cells(rest, separator)]
    body = list(rest)
    while columns and not columns[-1]:
        columns.pop()
    if missing := [name for name in ("step", *wanted) if columns.count(name) != max(wanted.count(name), 1)]:
        raise DamagedLogError(path, f"its header should name the column {missing[0]} once")
    places = {name: columns.index(name) for name in ("step", *(wanted or columns))}
    decimal_mark = "," if (_QUOTED_DECIMAL if separator == "," else _DECIMAL).search("".join(body)) else "."
    if decimal_mark == "," and re.search(r"\d\.\d", "".join(body)):
        raise DamagedLogError(path, "its numbers have both commas and points, so one of them marks thousands")
    rows, damaged = [], []
    # Line by line, or a stray quote would swallow the rows after it.
    for number, line in enumerate(body, len(lines) - len(body) + 1):
        cells = _cells([line], separator) + [""] * len(columns)
        row = {name: cells[place].strip().replace(decimal_mark, ".") for name, place in places.items()}
        # NULs are what a crash leaves in place of text, and may have swallowed the end of a line.
        is_whole = "\0" not in line and not any(cells[len(columns) :]) and _has_last_cell(columns, cells)
        if is_whole and all(map(_is_sound, row.keys(), row.values())) and not _THOUSANDS.fullmatch(row["step"]):
            rows.append(row)
        elif line.strip(' "\r\n' + separator) and line.endswith(("\r", "\n")):
            damaged.append(number)
    return Contents(columns, sorted(rows, key=lambda row: float(row["step"])), damaged)


def last_step(path: Path) -> int:
    """From the end of a file that its run is writing. It is only for showing progress, so it is 0 if in doubt."""
    try:
        with path.open("rb") as file:
            file.seek(max(file.seek(0, io.SEEK_END) - TAIL_BYTES, 0))
            return max(map(int, re.findall(rb"\n(\d{1,15}),", file.read())), default=0)
    except OSError:
        return 0


class Table:
    """It keeps its rows in memory too, and writes them all to a fresh file if another program has changed its own.

    The file stays open. On Windows a spreadsheet can then only read it, where it would otherwise lock the run out.
    """

    def __init__(self, place: os.PathLike[str], columns: Sequence[str], last_step: int | None) -> None:
        """Takes over the file's rows up to `last_step`; with None, no row. It writes nothing yet."""
        self._place = place
        self._file: BinaryIO = io.BytesIO()
        self._written_as: tuple[int, ...] | None = None
        self._content = bytearray(_line(columns))
        found = Contents([], [], []) if last_step is None else read_table(self._path, *columns)
        if others := [name for name in found.columns if name not in columns]:
            raise InputError(
                f"{self._path} has a column {others[0]!r}, which the run would drop. Remove it, or move the file "
                "away to go on without its rows."
            )
        self._damaged_lines = found.damaged_lines
        for row in found.rows:
            if float(row["step"]) <= (last_step or 0):
                self._content += _line(row[column] for column in columns)

    @property
    def _path(self) -> Path:
        return Path(self._place)

    def open(self) -> None:
        source = upgrade.latest_table(self._path)
        if self._damaged_lines:
            copy = unused_name(self._path.with_name(f"damaged-{self._path.name}"))
            write_atomically(copy, source.read_bytes())
            count, first = len(self._damaged_lines), self._damaged_lines[0]
            say(
                f"{self._path} is damaged: {count:,} line(s) from line {first:,} on are left out. {copy.name} has them."
            )
        self._rewrite()
        if source.name != self._path.name:
            source.unlink()

    def add(self, rows: Iterable[Sequence[str | float]]) -> None:
        lines = b"".join(map(_line, rows))
        self._content += lines
        # While the folder is being moved or deleted, the rows wait in memory for the next call.
        with suppress(FileNotFoundError):
            if self._is_as_written():
                self._file.write(lines)
                self._file.flush()
                self._written_as = _identity(os.fstat(self._file.fileno()))
            else:
                self._rewrite()

    def sync(self) -> None:
        if self._is_as_written():
            os.fsync(self._file.fileno())
        else:
            self._rewrite()

    def close(self) -> None:
        # Only what a failed write left behind can be unflushed, and that failure has been raised.
        with suppress(OSError):
            self._file.close()

    def _is_as_written(self) -> bool:
        try:
            return _identity(self._path.lstat()) == self._written_as
        except FileNotFoundError:
            return False

    def _rewrite(self) -> None:
        self.close()
        self._written_as, path = None, self._path
        write_atomically(path, self._content)
        self._file = path.open("r+b")
        self._file.seek(0, io.SEEK_END)
        self._written_as = _identity(os.fstat(self._file.fileno()))


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_nlink, status.st_size, status.st_mtime_ns


def _cells(lines: Iterable[str], separator: str) -> list[str]:
    try:
        return next(csv.reader(lines, delimiter=separator), [])
    except csv.Error:
        return []


def _has_last_cell(columns: list[str], cells: list[str]) -> bool:
    """A row that was cut off lacks its `seconds`, which only `info/` columns follow."""
    return "seconds" not in columns or bool(cells[columns.index("seconds")])


def _is_sound(column: str, cell: str) -> bool:
    try:
        return abs(float(cell)) < (math.inf if column.startswith(INFO_PREFIX) else MAX_MAGNITUDE)
    except ValueError:
        return not cell and column.startswith(INFO_PREFIX)


def _line(cells: Iterable[str | float]) -> bytes:
    line = io.StringIO()
    # With its own line ending, csv quotes a cell that holds either half of it.
    csv.writer(line).writerow(cells)
    return f"{line.getvalue()[:-2]}\n".encode()

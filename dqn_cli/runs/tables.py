"""A run's CSV files. They hold whole rows, and stay the run's own, whatever other programs do to them."""

import csv
import io
import math
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dqn_cli.core.errors import InputError
from dqn_cli.core.files import sync, unused_name, write_atomically
from dqn_cli.core.messages import say

INFO_PREFIX = "info/"
"""Of the columns whose cells may be empty. It also keeps a spreadsheet from taking a key for a formula."""

# More than any two rows.
TAIL_BYTES = 4_000

Row = dict[str, str]


@dataclass(frozen=True)
class Contents:
    columns: list[str]
    rows: list[Row]
    """Each has a finite number in every column, or nothing in an `info/` one."""
    damaged_lines: list[int]


def read_table(path: Path) -> Contents:
    """Takes any line endings and a BOM. A last line that is still being written is left out, and is no damage."""
    source = _latest_copy(path)
    text = source.read_bytes().decode("utf-8-sig", errors="replace") if source.exists() else ""
    lines = io.StringIO(text, newline="")
    columns, rows, damaged = _cells(lines), [], []
    # Line by line, or a stray quote would swallow the rows after it.
    for number, line in enumerate(lines, 2):
        cells = _cells([line])
        row = dict(zip(columns, cells + [""] * len(columns), strict=False))
        if not any(cells[len(columns) :]) and all(map(_is_sound, row.keys(), row.values())):
            rows.append(row)
        elif line.strip(" ,\r\n") and line.endswith(("\r", "\n")):
            damaged.append(number)
    return Contents(columns, rows, damaged)


def last_row(path: Path) -> dict[str, float]:
    """The numbers of the last sound row, from the file's two ends alone. Empty if there is none."""
    try:
        with _latest_copy(path).open("rb") as file:
            header = file.readline(TAIL_BYTES)
            file.seek(start := max(len(header), file.seek(0, io.SEEK_END) - TAIL_BYTES))
            # The first line may be cut off, and the last still being written.
            lines = file.read().decode(errors="replace").split("\n")[start > len(header) : -1]
    except OSError:
        return {}
    columns = _cells([header.decode("utf-8-sig", errors="replace")])
    for cells in (_cells([line]) for line in reversed(lines)):
        if len(cells) == len(columns) and all(map(_is_sound, columns, cells)):
            return {column: float(cell) for column, cell in zip(columns, cells, strict=True) if cell}
    return {}


class Table:
    """It keeps its rows in memory too, and writes them all to a fresh file if the one that it left has changed."""

    def __init__(self, file: os.PathLike[str], columns: Sequence[str], last_step: int | None) -> None:
        """Takes over the file's rows up to `last_step`; with None, no row. It writes nothing yet."""
        self._file, path = file, Path(file)
        self._written_name = path.name
        self._left_as: tuple[int, ...] | None = None
        self._content = bytearray(_line(columns))
        self._damaged_lines: list[int] = []
        if last_step is None:
            return
        found = read_table(path)
        if (found.columns or found.rows or found.damaged_lines) and sorted(found.columns) != sorted(columns):
            raise InputError(
                f"{_latest_copy(path)} is damaged: its first line should be {','.join(columns)}. "
                "Save it as UTF-8 CSV with those columns, or move it away to go on without its rows."
            )
        self._damaged_lines = found.damaged_lines
        for row in sorted(found.rows, key=lambda row: float(row["step"])):
            if float(row["step"]) <= last_step:
                self._content += _line(row[column] for column in columns)

    @property
    def _path(self) -> Path:
        return Path(self._file)

    @property
    def _written_to(self) -> Path:
        return self._path.with_name(self._written_name)

    def open(self) -> None:
        if self._damaged_lines:
            copy = unused_name(self._path.with_name(f"damaged-{self._path.name}"))
            write_atomically(copy, _latest_copy(self._path).read_bytes())
            count, first = len(self._damaged_lines), self._damaged_lines[0]
            say(
                f"{self._path} is damaged: {count:,} line(s) from line {first:,} on are left out. {copy.name} has them."
            )
        self._rewrite()

    def add(self, rows: Iterable[Sequence[str | float]]) -> None:
        lines = b"".join(map(_line, rows))
        self._content += lines
        if self._is_as_left():
            # Opened each time, since on Windows an open file cannot be replaced, by an editor or by us.
            with suppress(PermissionError, FileNotFoundError):
                with self._written_to.open("ab") as file:
                    file.write(lines)
                self._left_as = _identity(self._written_to)
                return
        # While the folder is being moved or deleted, the rows wait in memory for the next call.
        with suppress(FileNotFoundError):
            self._rewrite()

    def sync(self) -> None:
        if self._written_to == self._path and self._is_as_left():
            with suppress(PermissionError):
                return sync(self._path)
        return self._rewrite()

    def _is_as_left(self) -> bool:
        try:
            return _identity(self._written_to) == self._left_as
        except FileNotFoundError:
            return False

    def _rewrite(self) -> None:
        """By way of the spare file, where the rows stay for as long as a program such as Excel holds the real one."""
        spare = _spare_for(self._path)
        write_atomically(spare, self._content)
        try:
            self._written_name = spare.replace(self._path).name
        except PermissionError:
            if self._written_name != spare.name:
                say(f"Another program holds {self._path}. Until it lets go, all the rows are in {spare.name}.")
            self._written_name = spare.name
        self._left_as = _identity(self._written_to)


def _spare_for(path: Path) -> Path:
    return path.with_suffix(".new.csv")


def _latest_copy(path: Path) -> Path:
    return spare if (spare := _spare_for(path)).exists() else path


def _identity(path: Path) -> tuple[int, ...]:
    status = path.lstat()
    return status.st_ino, status.st_nlink, status.st_size, status.st_mtime_ns


def _cells(lines: Iterable[str]) -> list[str]:
    try:
        return next(csv.reader(lines), [])
    except csv.Error:
        return []


def _is_sound(column: str, cell: str) -> bool:
    try:
        return math.isfinite(float(cell))
    except ValueError:
        return not cell and column.startswith(INFO_PREFIX)


def _line(cells: Iterable[str | float]) -> bytes:
    line = io.StringIO()
    # With its own line ending, csv quotes a cell that holds either half of it.
    csv.writer(line).writerow(cells)
    return f"{line.getvalue()[:-2]}\n".encode()

"""One CSV or Parquet file: its header, its first rows, and its rows as a query.

A query knows a column only by its position, as `c0`, `c1` and so on, and is given the path as a parameter. So nothing
that a user wrote is ever part of one.
"""

import csv
import glob
import gzip
import re
import tempfile
import unicodedata
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from dqn_cli.config.messages import did_you_mean
from dqn_cli.core.errors import InputError
from dqn_cli.data.rows import listed

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Database

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz")
PARQUET_SUFFIXES = (".parquet", ".pq")
SEPARATORS = ",;\t|"
SAMPLE_ROWS, MAX_ROWS_ABOVE_HEADER = 5_000, 100


@dataclass(frozen=True)
class TableFile:
    path: str
    header: tuple[str, ...]
    types: tuple[str, ...]
    """DuckDB's. In a CSV file all are VARCHAR."""
    sample: tuple[tuple[str, ...], ...]
    """The first rows that are not empty, as text."""
    separator: str | None = None
    """None for Parquet."""
    first_record: int = 0
    """Of the data. Records count from 0, and an empty line is none."""

    @property
    def query(self) -> str:
        """The rows below the header, each with its `record`. A CSV file has one more column, for a cell too many."""
        names = [f"c{index}" for index in range(len(self.header) + bool(self.separator))]
        rows = f"read_parquet($path, hive_partitioning = false) AS file({', '.join(names)})"
        if self.separator:
            # Only a cell that a short row lacks is NULL. Padding needs a scan in order.
            rows = f"""read_csv($path, auto_detect = false, header = false, delim = '{self.separator}', quote = '"',
                escape = '"', strict_mode = false, null_padding = true, parallel = false, nullstr = chr(1),
                hive_partitioning = false, columns = {dict.fromkeys(names, "VARCHAR")})"""
        return f"(SELECT row_number() OVER () - 1 AS record, * FROM {rows} OFFSET {self.first_record})"

    @property
    def parameters(self) -> dict[str, object]:
        # DuckDB would take the brackets in a name for a pattern.
        return {"path": glob.escape(str(Path(self.path).absolute()))}

    def cells(self, position: int) -> list[str]:
        """Of the sample."""
        return [row[position] for row in self.sample]

    def position(self, name: str) -> int:
        exact = [index for index, each in enumerate(self.header) if each == name]
        found = exact or [index for index, each in enumerate(self.header) if folded(each) == folded(name)]
        if len(found) > 1:
            raise InputError(f"{self.path} has {len(found)} columns called {listed([name])}. Rename all but one.")
        if not found:
            raise InputError(
                f"{self.path} has no column {listed([name])}.{did_you_mean(name, self.header)} Its columns: "
                f"{listed(filter(None, self.header))}."
            )
        return found[0]

    def row_number(self, record: int) -> int:
        """As a spreadsheet shows it, with the header and empty rows counted. Parquet's rows count from 1."""
        if not self.separator:
            return record + 1
        with closing(_records(self.path, self.separator)) as records:
            return next(islice(records, record, None), (record + 1, []))[0]


def is_table(name: str) -> bool:
    return name.lower().endswith(TEXT_SUFFIXES + PARQUET_SUFFIXES)


def folded(text: str) -> str:
    """Equal for texts that differ only in case, in spaces, or in how Unicode spells their letters."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@contextmanager
def database() -> Iterator["Database"]:
    """It fetches no extension, and what does not fit in a little memory goes to a temporary folder."""
    import duckdb

    settings = {"autoinstall_known_extensions": "false", "autoload_known_extensions": "false", "threads": "1"}
    with (
        tempfile.TemporaryDirectory(prefix="dqn-table-") as folder,
        duckdb.connect(config={**settings, "memory_limit": "512MB", "temp_directory": folder}) as connection,
    ):
        connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        try:
            yield connection
        except RuntimeError as error:
            # DuckDB raises this in place of whatever a signal's handler raised during a query.
            if str(error) == "Query interrupted":
                raise KeyboardInterrupt from None
            raise


@contextmanager
def reading(path: str) -> Iterator[None]:
    import duckdb

    try:
        yield
    except (duckdb.Error, OSError, EOFError, UnicodeError) as error:
        if isinstance(error, UnicodeError) or "invalid unicode" in str(error).lower():
            raise InputError(f"{path} is not text in UTF-8. In a spreadsheet, save it as CSV UTF-8.") from None
        raise InputError(f"Cannot read {path}: {str(error).splitlines()[0][:300].rstrip('.')}.") from None


def open_file(connection: "Database", path: str, wanted: Sequence[str] = ()) -> TableFile:
    """`wanted` are the names that the header should have."""
    with reading(path):
        is_parquet = path.lower().endswith(PARQUET_SUFFIXES)
        file = _open_parquet(connection, path) if is_parquet else _open_text(path, wanted)
    if not file.sample:
        raise InputError(f"{path} has no rows below a header, so there is nothing to learn from.")
    return file


def _open_parquet(connection: "Database", path: str) -> TableFile:
    rows, parameters = "read_parquet($path, hive_partitioning = false)", TableFile(path, (), (), ()).parameters
    described = connection.execute(f"DESCRIBE FROM {rows}", parameters).fetchall()
    query = f"SELECT coalesce(COLUMNS(*)::VARCHAR, '') FROM {rows} LIMIT {SAMPLE_ROWS}"
    sample = connection.execute(query, parameters).fetchall()
    return TableFile(path, tuple(row[0] for row in described), tuple(row[1] for row in described), tuple(sample))


def _open_text(path: str, wanted: Sequence[str]) -> TableFile:
    """The header is the row, under any separator, that has the most of the wanted names, or else of any names.

    DuckDB's own guess takes decimal commas for separators, and a title that a spreadsheet has padded for the header.
    """
    names, candidates = set(map(folded, wanted)), []
    for separator in SEPARATORS:
        with closing(_records(path, separator)) as records:
            for record, (_, row) in enumerate(islice(records, MAX_ROWS_ABOVE_HEADER)):
                cells = {cell for cell in map(folded, row) if re.search(r"[^\W\d_]", cell)}
                candidates.append(((len(cells & names), len(cells), -record), separator, record, row))
    if not candidates:
        return TableFile(path, (), (), ())
    _, separator, record, header = max(candidates, key=lambda candidate: candidate[0])
    with closing(_records(path, separator)) as records:
        rows = ([cell.strip() for cell in row] for _, row in islice(records, record + 1, None))
        sample = [(*row, *[""] * len(header))[: len(header)] for row in islice(filter(any, rows), SAMPLE_ROWS)]
    types = ("VARCHAR",) * len(header)
    return TableFile(path, tuple(cell.strip() for cell in header), types, tuple(sample), separator, record + 1)


def _records(path: str, separator: str) -> Generator[tuple[int, list[str]], None, None]:
    """Each with its row's number, which DuckDB does not tell."""
    opener = gzip.open if path.lower().endswith(".gz") else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        number = 0
        try:
            for number, row in enumerate(csv.reader(file, delimiter=separator, skipinitialspace=True), 1):
                if row:
                    yield number, row
        except csv.Error:
            raise InputError(
                f"{path}, row {number + 1}, has a cell that is far too long. If a quote is left open there, close it."
            ) from None

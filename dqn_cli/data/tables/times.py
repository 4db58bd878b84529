"""A time column, which holds numbers or dates. A date's order of day and month is never guessed."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import numpy as np

from dqn_cli.core.experience import Array
from dqn_cli.data.tables.files import TableFile
from dqn_cli.data.tables.numbers import is_number

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Database

ISO = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d(:?\d\d)?)?)?"
_CLOCK = r"[ T,]+(\d{1,2}:\d\d.*)"
# Such as 2026013123, which as a number would jump at each midnight.
_DIGITS = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d\d){0,3}"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY = rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{2,4}}|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}"
_DATE = re.compile(f"({_DAY})({_CLOCK})?", re.IGNORECASE)

_ANY_ORDER = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%y", "%d.%m.%Y"),
    *(f"%d{space}{month}{space}{year}" for space in " -" for month in ("%b", "%B") for year in ("%y", "%Y")),
    *(f"{month} %d{comma} %Y" for month in ("%b", "%B") for comma in (",", "")),
]
_ORDERS = {
    "day first": ["%d/%m/%y", "%d/%m/%Y", "%d-%m-%y", "%d-%m-%Y"],
    "month first": ["%m/%d/%y", "%m/%d/%Y", "%m-%d-%y", "%m-%d-%Y"],
    "year first": ["%y/%m/%d", "%y-%m-%d"],
}
_FIRST_YEAR = 1_000


def has_dates(file: TableFile, position: int) -> bool:
    """Whether a time column has dates, as opposed to numbers."""
    cells = file.cells(position)
    return _is_all_digits(cells) or sum(map(is_number, cells)) <= sum(map(bool, cells)) / 2


def looks_like_dates(cells: Sequence[str]) -> bool:
    return sum(bool(_DATE.fullmatch(cell)) for cell in cells) > len(cells) / 2


def date_sql(file: TableFile, position: int) -> tuple[str, str]:
    """Seconds, and the text of a date whose seconds must be added to them. That is NULL where they are complete."""
    cell, text = f"c{position}", f"trim(c{position}::VARCHAR)"
    if file.types[position].startswith(("TIMESTAMP", "DATE")):
        return f"epoch({cell})", "NULL"
    if _is_all_digits(file.cells(position)):
        return f"epoch(try_strptime(rpad({text}, 14, '0'), '%Y%m%d%H%M%S'))", "NULL"
    is_iso, clock = f"regexp_full_match({text}, '{ISO}')", f"regexp_extract({text}, '{_CLOCK}', 1)"
    seconds = f"""CASE WHEN {is_iso} THEN epoch(TRY_CAST({text} AS TIMESTAMPTZ))
        WHEN NOT contains({text}, ':') THEN 0
        WHEN ends_with(upper({text}), 'M')
            THEN epoch(try_strptime(replace({clock}, ' ', ''), ['%I:%M%p', '%I:%M:%S%p'])::TIME)
        WHEN regexp_full_match({clock}, '[\\d:.]+ ?(Z|UTC|GMT|[-+][\\d:]+)?')
            THEN epoch(TRY_CAST('1970-01-01 ' || regexp_replace({clock}, ' ([-+Z])', '\\1') AS TIMESTAMPTZ)) END"""
    return seconds, f"CASE WHEN NOT {is_iso} THEN regexp_replace({text}, '{_CLOCK}', '') END"


def readings_of(connection: "Database", dates: Sequence[str]) -> dict[str, Array]:
    """The seconds at which these dates begin, in each order of day, month and year. NaN where that gives no date."""
    readings = {}
    for order, formats in _ORDERS.items():
        # A format with a year of four digits would also take one of two, as a year of the first century.
        tried = ", ".join(
            f"CASE WHEN year(try_strptime(date, '{each}')) >= {_FIRST_YEAR} THEN try_strptime(date, '{each}') END"
            for each in (*_ANY_ORDER, *formats)
        )
        query = f"SELECT coalesce(epoch(coalesce({tried})), 'NaN') AS seconds FROM unnest($dates) AS dates(date)"
        readings[order] = connection.execute(query, {"dates": list(dates)}).fetchnumpy()["seconds"]
    return {order: np.asarray(seconds) for order, seconds in readings.items()}


def possible_readings(readings: dict[str, Array]) -> dict[str, Array]:
    """Those that make a date of every text. A year in front is so rare that it must also span the shortest time."""
    whole = {order: seconds for order, seconds in readings.items() if not np.isnan(seconds).any()}
    others = [np.ptp(seconds) for order, seconds in whole.items() if order != "year first"]
    if "year first" in whole and others and np.ptp(whole["year first"]) >= min(others):
        del whole["year first"]
    return whole


def as_date(seconds: float) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(seconds=seconds)


def _is_all_digits(cells: Sequence[str]) -> bool:
    return all(re.fullmatch(_DIGITS, cell) for cell in cells)

"""A table as people save it is the clean table, or is refused with its column and row."""

import gzip
import signal
import threading
from datetime import UTC, datetime, timedelta, timezone
from functools import partial
from pathlib import Path

import duckdb
import pytest
from helpers import names
from sheets import FLOW, GAIN, HEADER, LEVEL, SITE, TIME, VALVE, changed, read, tanks, with_cell, write

from dqn_cli.core.errors import InputError
from dqn_cli.data.tables.files import database

ROWS = tanks()


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return read(write(ROWS, str(tmp_path_factory.mktemp("clean") / "log.csv")))


def commas(rows):
    for column in (LEVEL, GAIN):
        rows = changed(rows, column, lambda number: str(number).replace(".", ","))
    return rows


def dates(form):
    return lambda: write(changed(ROWS, TIME, lambda time: time.strftime(form)))


def parquet(path="log.parquet", rows=ROWS):
    duckdb.execute(f"COPY (FROM '{write(rows, 'source.csv')}') TO '{path}'")
    return path


def zipped():
    Path("log.csv.gz").write_bytes(gzip.compress(Path(write(ROWS)).read_bytes()))
    return "log.csv.gz"


def spaced():
    lines = (", ".join(f'"{cell}"' for cell in row) for row in [HEADER, *ROWS])
    Path("log.csv").write_text("\n".join(["A title", "  ", *lines]), encoding="utf-8")
    return "log.csv"


def halves():
    """The second has other columns, in another order, and another spelling."""
    late = [[*row[::-1], "x"] for row in commas(changed(ROWS[20:], TIME, lambda time: f"{time:%d.%m.%Y %H:%M}"))]
    return [write(late, "b.csv", [*HEADER[::-1], "note"], delimiter=";"), parquet("a.parquet", ROWS[:20])]


def pattern():
    write(ROWS[:31], "[new] logs/1.csv"), write(ROWS[31:], "[new] logs/2.csv")
    return "[new] logs/*.csv"


ALIKE = {
    "reversed": lambda: write(ROWS[::-1]),
    "semicolons and decimal commas": lambda: write(commas(ROWS), delimiter=";", encoding="utf-8-sig"),
    "quoted decimal commas": lambda: write(commas(ROWS)),
    "spaces before quotes": spaced,
    "tabs": lambda: write(ROWS, "log.TSV", delimiter="\t"),
    "thousands": lambda: write(changed(ROWS, FLOW, "{:,}".format)),
    "points for thousands": lambda: write(
        changed(commas(ROWS), FLOW, lambda n: f"{n:,}".replace(",", ".")), delimiter=";"
    ),
    "spaces for thousands": lambda: write(changed(ROWS, FLOW, lambda n: f"{n:,.1f}".replace(",", "\u202f"))),
    "minus signs": lambda: write(changed(ROWS, GAIN, lambda gain: str(gain).replace("-", "\u2212"))),
    "a padded title": lambda: write([["Tanks, January", *[""] * 5], [""] * 6, HEADER, *ROWS], header=None),
    "a bare title": lambda: write([["Tanks"], [], HEADER, *ROWS], header=None),
    "empty rows": lambda: write([*ROWS[:5], [], [""] * 6, ["  "], *ROWS[5:], [""] * 6]),
    "the header's case": lambda: write(ROWS, header=[f" {name.upper()}" for name in HEADER]),
    "a word's case": lambda: write(with_cell(ROWS, 3, VALVE, f" {ROWS[3][VALVE].title()}")),
    "a site's case": lambda: write(with_cell(ROWS, 4, SITE, "North ")),
    "day first": dates("%d/%m/%Y %H:%M"),
    "month first": dates("%m/%d/%y %I:%M %p"),
    "a month's name": dates("%d-%b-%y %H:%M:%S"),
    "digits only": dates("%Y%m%d%H"),
    "seconds since 1970": lambda: write(changed(ROWS, TIME, lambda time: time.replace(tzinfo=UTC).timestamp())),
    "a spreadsheet's days": lambda: write(
        changed(ROWS, TIME, lambda t: round((t - datetime(1899, 12, 30)) / timedelta(1), 5))
    ),
    "clocks that are put back": lambda: write(
        changed(ROWS, TIME, lambda t: t.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=1 + (t.day == 12)))))
    ),
    "parquet": parquet,
    "gzip": zipped,
    "two unlike files": halves,
    "a pattern": pattern,
    "a name with brackets and a quote": lambda: write(ROWS, "gain=7/it's [1].csv"),
}


@pytest.mark.parametrize("spelling", ALIKE)
def test_it_is_the_clean_table(clean, spelling):
    found = read(ALIKE[spelling]())
    assert (found.log.digest, found.spec.actions.names) == (clean.log.digest, ("open", "shut"))
    assert (found.log.steps, found.log.gaps, found.log.warnings) == (58, 0, ())


def cell(row, column, text, rows=ROWS):
    return lambda: write(with_cell(rows, row, column, text))


def totals():
    sums = [round(sum(row[column] for row in ROWS), 2) for column in (LEVEL, FLOW, GAIN)]
    return write([*ROWS, [ROWS[-1][TIME] + timedelta(hours=1), "south", *sums[:2], "open", sums[2]]])


def two_steps():
    slow = [[datetime(2026, 2, 1) + timedelta(hours=4 * number), *row[1:]] for number, row in enumerate(ROWS[::2])]
    return write([*ROWS, *slow])


# The header is row 1, so ROWS[n] is row n + 2.
REFUSED = {
    "log.csv 9 level empty": cell(7, LEVEL, ""),
    "9 gain n/a": cell(7, GAIN, "n/a"),
    "9 flow inf": cell(7, FLOW, "inf"),
    "9 level 1e40": cell(7, LEVEL, "1e40"),
    "9 level -9999 missing": cell(7, LEVEL, -9999),
    "9 level 1,234 thousands": cell(7, LEVEL, "1,234"),
    "9 level 1,5": cell(7, LEVEL, "1,5"),
    "9 valve NULL": cell(7, VALVE, "NULL"),
    "9 site empty": cell(7, SITE, " "),
    "9 time soon": cell(7, TIME, "soon"),
    "9 valve shutt shut?": cell(7, VALVE, "shutt", tanks(80)),
    "12 level x": lambda: write([["Tanks"], [], HEADER, [], *with_cell(ROWS, 7, LEVEL, "x")], header=None),
    "5502 flow high": lambda: cell(5500, FLOW, "high", tanks(2800))(),
    "log.parquet 8 level empty": lambda: parquet(rows=with_cell(ROWS, 7, LEVEL, "")),
    "2 level 1.250 thousands": lambda: write(
        changed(changed(ROWS, GAIN, round), LEVEL, lambda _: "1.250"), delimiter=";"
    ),
    "2 time 2026-01-02 2026-02-01": lambda: write(
        changed(tanks(start=datetime(2026, 2, 1)), TIME, lambda time: f"{time:%d/%m/%Y %H:%M}")
    ),
    "6 time 4 clocks": cell(4, TIME, ROWS[2][TIME]),
    "62 time 2 alike": lambda: write([*ROWS, ROWS[0]]),
    "62 time Total": lambda: write([*ROWS, ["Total", "", "", "", "", 12]]),
    "62 gain totals": totals,
    "62 time step": two_steps,
    "9 more cells": lambda: write([*ROWS[:7], [*ROWS[7][:3], 5, *ROWS[7][3:]], *ROWS[8:]]),
    "9 fewer cells": lambda: write([*ROWS[:7], ROWS[7][:-1], *ROWS[8:]]),
    "9 quote": lambda: write(with_cell(ROWS, 7, SITE, '"south'), quotechar="'"),
    "row 9 quote": lambda: write(with_cell(tanks(2000), 7, SITE, '"south'), quotechar="'"),
    "b.csv flow flows?": lambda: [
        write(ROWS[:20], "a.csv"),
        write(ROWS[20:], "b.csv", [*HEADER[:3], "flows", *HEADER[4:]]),
    ],
    "valve words a.csv numbers b.csv": lambda: [
        write(ROWS[:20], "a.csv"),
        write(changed(ROWS[20:], VALVE, len), "b.csv"),
    ],
    "2 columns level": lambda: write([[*row, 1] for row in ROWS], header=[*HEADER, "level"]),
    "log.csv UTF-8": lambda: write(ROWS, encoding="utf-16"),
    "log.csv no rows": lambda: write([]),
    "log.parquet Cannot": lambda: write(ROWS, "log.parquet"),
    "log.xlsx CSV": lambda: write(ROWS, "log.xlsx"),
    "a.csv table b.npz": lambda: [write(ROWS, "a.csv"), write(ROWS, "b.npz")],
    "none*.csv neither": lambda: "none*.csv",
}


@pytest.mark.parametrize("causes", REFUSED)
def test_it_is_refused_with_its_place(causes):
    with pytest.raises(InputError) as refusal:
        read(REFUSED[causes]())
    assert names(str(refusal.value), causes), refusal.value


def test_a_sites_number_is_the_same_however_it_is_spelt():
    rows = tanks(sites=(7, 12))
    respelt = [*changed(rows[:20], SITE, float), *changed(rows[20:], SITE, "{:03}".format)]
    assert read(write(respelt, "b.csv")).log.digest == read(write(rows, "a.csv")).log.digest


def test_names_stay_text():
    header = ["time", "site", 'a"; DROP TABLE rows; --', "$path", "valve", "it's"]
    rows = changed(ROWS, VALVE, lambda word: f"'{word}'); --")
    found = read(write(rows, header=header), observations=header[2:4], reward="it's")
    assert found.spec.parts[0].names == tuple(header[2:4])
    assert found.spec.actions.names == ("'open'); --", "'shut'); --")


def test_clocks_that_are_put_forward_are_named():
    rows = tanks(start=datetime(2026, 3, 28, 12))
    log = read(write(changed(rows, TIME, lambda t: t + timedelta(hours=t >= datetime(2026, 3, 29, 2))))).log
    assert log.gaps == 2
    assert names(log.warnings[0], "row 30 time clocks")


def test_ctrl_c_during_a_query_is_a_keyboard_interrupt(request):
    # A shell's background job begins with the signal ignored.
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )

    def query():
        with database() as connection:
            threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
            connection.execute("SELECT sum(hash(i)) FROM range(1e10::BIGINT) AS numbers(i)").fetchall()

    with pytest.raises(KeyboardInterrupt):
        query()

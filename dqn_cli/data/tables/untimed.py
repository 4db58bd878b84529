"""With no time column, a table's rows are taken to be in order. This looks for evidence that they are not."""

import re
from itertools import pairwise

import numpy as np

from dqn_cli.core.errors import InputError
from dqn_cli.data import sequence
from dqn_cli.data.rows import listed
from dqn_cli.data.tables.loading import names_in
from dqn_cli.data.tables.table import Table
from dqn_cli.data.tables.times import ISO, looks_like_dates

MAX_BACKWARD_SHARE = 0.25


def check_untimed(table: Table, name: str) -> list[str]:
    """Returns warnings."""
    file, columns = table.places.files[0], table.columns
    used = set(map(file.position, names_in(columns)))
    others = {listed([each]): file.cells(place) for place, each in enumerate(file.header) if place not in used}
    sites = file.cells(file.position(columns.episode)) if columns.episode else [""] * len(file.sample)
    warnings = []
    for column, cells in others.items():
        if looks_like_dates(cells):
            if _go_backwards(cells, sites):
                raise InputError(f"The rows of {name} are not in the order of {column}. Name it as data.columns.time.")
            warnings.append(f"{name} has dates in {column}. As data.columns.time, they would show order and gaps.")
    rows = slice(len(file.sample))
    breaks, count = (table.terminals | ~table.order.leads_on)[rows], len(table.words) or None
    if (sample := sequence.sample_of(table.observations[rows], table.actions[rows], count, breaks)) is None:
        return warnings
    # Sorting by episode has moved the rows away from the other columns' cells.
    labels = {} if columns.episode else {column: np.array(cells) for column, cells in others.items()}
    if found := sequence.better_order(sample, labels, needs_most=False):
        raise InputError(
            f"In {name} a row does not follow the one before, but {found}, as if several sites took turns. Name the "
            "column of sites as data.columns.episode."
        )
    if sequence.are_unrelated(sample):
        warnings.append(f"No row of {name} helps to predict the next. If they are shuffled, set data.columns.time.")
    return warnings


def _go_backwards(dates: list[str], sites: list[str]) -> bool:
    """Only ISO's dates can be compared as they are written."""
    if not all(re.fullmatch(ISO, date) for date in dates):
        return False
    by_site = sorted(zip(sites, dates, strict=True), key=lambda row: row[0])
    are_back = [later < earlier for earlier, later in pairwise(by_site)]
    return sum(are_back) > MAX_BACKWARD_SHARE * len(are_back)

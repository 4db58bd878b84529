"""Numbers as people write them: with a decimal point or comma, and perhaps with their thousands set apart."""

import re
from collections import Counter
from collections.abc import Iterable

from dqn_cli.data.tables.files import TableFile

_OTHER_MARK = {".": ",", ",": "."}
# Spaces and apostrophes, which set thousands apart and never decimals.
_SPACERS = " \u00a0\u202f\u2019'"
_MINUS = "\u2212"
TRUTH_VALUES = {"true": 1, "false": 0}
FLAG_WORDS = TRUTH_VALUES | {"yes": 1, "no": 0, "on": 1, "off": 0}


def _pattern(mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}([{_OTHER_MARK[mark]}{_SPACERS}]\d{{3}})+"
    return rf"[-+{_MINUS}]?(({grouped}|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"


def _ambiguous(marks: str) -> str:
    """Such as 1,234, which is about one or about a thousand."""
    return rf"[-+{_MINUS}]?[1-9]\d{{0,2}}[{marks}]\d{{3}}"


_NUMBERS = {mark: re.compile(_pattern(mark), re.ASCII) for mark in _OTHER_MARK}
_AMBIGUOUS = re.compile(_ambiguous(".,"), re.ASCII)


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBERS.values())


def is_ambiguous(cell: str) -> bool:
    return bool(_AMBIGUOUS.fullmatch(cell))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The one that most of these prove, by being a number with it and not with the other."""
    fitting = ([mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(cell)] for cell in set(cells))
    proofs = Counter(marks[0] for marks in fitting if len(marks) == 1)
    return max(sorted(proofs, reverse=True), key=proofs.__getitem__, default=None)


def number_sql(file: TableFile, position: int, mark_of_file: str | None, words: dict[str, int]) -> str:
    """A DOUBLE, which is NULL for a cell that is no number or could be either of two.

    `mark_of_file` is the decimal mark that the other columns prove. It counts where this one proves none.
    """
    cell = f"c{position}"
    if file.types[position] != "VARCHAR":
        return f"TRY_CAST({cell} AS DOUBLE)"
    cells = file.cells(position)
    proven = decimal_mark(cells)
    mark = proven or mark_of_file or "."
    other, text = _OTHER_MARK[mark], f"trim({cell})"
    plain = f"TRY_CAST({cell} AS DOUBLE)"
    if mark == ",":
        plain = f"CASE WHEN NOT contains({cell}, '.') THEN TRY_CAST(replace({cell}, ',', '.') AS DOUBLE) END"
    # 1,234 is a thousand only among whole numbers, in a file that has shown its decimal mark.
    is_whole = bool(proven or mark_of_file) and not any(mark in each for each in cells)
    is_grouped = f"regexp_full_match({text}, {_literal(_pattern(mark))})"
    is_grouped += "" if is_whole else f" AND NOT regexp_full_match({text}, '{_ambiguous(other)}')"
    digits = f"translate({text}, {_literal(mark + _MINUS + other + _SPACERS)}, '.-')"
    named = " ".join(f"WHEN '{word}' THEN {value}" for word, value in words.items())
    value = f"coalesce({plain}, CASE WHEN {is_grouped} THEN TRY_CAST({digits} AS DOUBLE) END"
    value += f", CASE lower({text}) {named} END)" if words else ")"
    if not (proven or mark_of_file) and file.separator == ";":
        # Semicolons suggest that points set thousands apart, but they do not settle it.
        return f"CASE WHEN NOT regexp_full_match({text}, '{_ambiguous('.')}') THEN {value} END"
    return value


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"

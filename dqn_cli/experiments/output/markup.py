"""Writing a table as plain text, CSV, Markdown or LaTeX, so that any name in it stays text."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dqn_cli.core.messages import printable

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # In braces they start no argument of the `\\` before them, and no ligature.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "\N{MINUS SIGN}": "$-$",
    "→": r"$\to$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "ε": r"$\varepsilon$",
    "λ": r"$\lambda$",
    "Λ": r"$\Lambda$",
    "\N{MICRO SIGN}": r"$\mu$",
    "\xa0": "~",
}
# What LaTeX typesets from UTF-8 in every font encoding, beside ASCII.
_LATIN = re.compile("[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿĆćČčĚěĞğŁłŃńŐőŒœŘřŚśŞşŠšŰűŹ-ž–—°²³·\u2018\u2019\u201c\u201d]")
_GREEK = re.compile(
    "GREEK (?:SMALL LETTER (?!OMICRON)([A-Z]+)|CAPITAL LETTER (GAMMA|DELTA|THETA|XI|PI|SIGMA|PHI|PSI|OMEGA))"
)


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""
    """A spread or an interval, which follows the text and is never bold."""
    is_bold: bool = False


@dataclass(frozen=True)
class Table:
    header: list[str]
    sections: list[tuple[str, list[list[Cell]]]]
    """Each has a title, which may be empty, and rows."""
    notes: list[str]


def as_csv(rows: Iterable[Sequence[str | float]]) -> str:
    def inert(text: str) -> str:
        # A spreadsheet would run such a name as a formula.
        return "'" * text.lstrip().startswith(("=", "+", "-", "@")) + printable(text)

    file = io.StringIO()
    cells = ([inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(file, lineterminator="\n").writerows(cells)
    return file.getvalue()


def as_markdown(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    def written(cell: Cell) -> str:
        return f"{'**' * cell.is_bold}{_markdown(cell.text)}{'**' * cell.is_bold} {cell.detail}".strip()

    others = len(table.header) - 1
    lines = [line(map(_markdown, table.header)), "|:--|" + "--:|" * others]
    for title, rows in table.sections:
        lines += [line([f"*{_markdown(title)}*", *[""] * others])] * bool(title)
        lines += [line(map(written, row)) for row in rows]
    return "\n\n".join(["\n".join(lines), *map(_markdown, table.notes)]) + "\n"


def as_latex(table: Table) -> str:
    """A tabular to `\\input`. The notes come as comments, for its caption."""

    def line(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    def written(cell: Cell) -> str:
        text, detail = (re.sub(r"^-(?=\d)|(?<=[ }])-(?=\d)", "$-$", _latex(each)) for each in (cell.text, cell.detail))
        return (rf"\textbf{{{text}}}" if cell.is_bold else text) + rf" {{\scriptsize {detail}}}" * bool(detail)

    columns = len(table.header)
    lines = [r"% Needs \usepackage{booktabs}.", *(f"% {_latex(note)}" for note in table.notes)]
    lines += [rf"\begin{{tabular}}{{l{'r' * (columns - 1)}}}", r"\toprule", line(map(_latex, table.header))]
    for title, rows in table.sections:
        lines += [r"\midrule", *[line([rf"\multicolumn{{{columns}}}{{l}}{{\emph{{{_latex(title)}}}}}"])] * bool(title)]
        lines += [line(map(written, row)) for row in rows]
    # Booktabs would take a `(` that opens the next row for an argument of its rule.
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""]).replace("\n(", "\n{(}")


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", printable(text)).replace("&", "&amp;").replace("<", "&lt;")


def _latex(text: str) -> str:
    def escaped(character: str) -> str:
        if character in _LATEX or _LATIN.match(character):
            return _LATEX.get(character, character)
        if greek := _GREEK.fullmatch(unicodedata.name(character, "")):
            return f"$\\{greek[1].lower() if greek[1] else greek[2].capitalize()}$"
        # pdfLaTeX has no glyph for it, and would stop.
        return f"(U+{ord(character):04X})"

    return re.sub("-(?=-)", "-{}", "".join(map(escaped, unicodedata.normalize("NFC", printable(text)))))

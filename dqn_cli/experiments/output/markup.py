"""Writing a table as plain text, CSV, Markdown or LaTeX, so that any name in it stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dqn_cli.core.messages import printable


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
        # The rule or the `\\` before a row would take its first `[`, `(` or `*` for an argument.
        return re.sub(r"^(?=\s*[\[(*])", "{}", " & ".join(cells)) + r" \\"

    def written(cell: Cell) -> str:
        text, detail = (re.sub(r"(?<![^ \[])-(?=\d)", "$-$", _latex(each)) for each in (cell.text, cell.detail))
        return (rf"\textbf{{{text}}}" if cell.is_bold else text) + rf" {{\scriptsize {detail}}}" * bool(detail)

    columns = len(table.header)
    lines = [r"% Needs \usepackage{booktabs}.", r"% Names beyond ASCII may need \usepackage[T2A,T1]{fontenc}."]
    lines += [f"% {_latex(note)}" for note in table.notes]
    lines += [rf"\begin{{tabular}}{{l{'r' * (columns - 1)}}}", r"\toprule", line(map(_latex, table.header))]
    for title, rows in table.sections:
        lines += [r"\midrule", *[line([rf"\multicolumn{{{columns}}}{{l}}{{\emph{{{_latex(title)}}}}}"])] * bool(title)]
        lines += [line(map(written, row)) for row in rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", printable(text)).replace("&", "&amp;").replace("<", "&lt;")


def _latex(text: str) -> str:
    from pylatexenc.latexencode import unicode_to_latex

    # pdfLaTeX would stop at a character that it has no glyph for.
    escaped = unicode_to_latex(printable(text), unknown_char_policy="unihex", unknown_char_warning=False)
    # Two hyphens would become one dash, and so would a bar.
    return re.sub("-(?=-)", "-{}", escaped).replace("|", r"\textbar{}")

"""Fitting text to a terminal, which would otherwise break a word wherever its line ends."""

import os
import re
import sys
import textwrap
from typing import TextIO

# A list's dash, or the label of a table's row. Further lines begin below what follows it.
_LEAD = re.compile(r" *- |\S+(?: \S+)*  +| *")
# It runs to the end of its line.
_COMMAND = re.compile(
    r"(?:^ +|(?<=: ))(?=(?:& )?(?:\S*|['\"][^'\"]*)\b(?:dqn|hf|tensorboard|python[\d.]*)(?:\.\w+)?['\"]? )"
)
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+ *""")


def in_notebook() -> bool:
    """IPython in a terminal has no kernel."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def width_of(stream: TextIO | None) -> int | None:
    """None for a file or a pipe, where lines stay whole so that they can be searched."""
    try:
        return os.get_terminal_size(stream.fileno()).columns or None if stream else None
    except (OSError, ValueError):
        return None


def fitted(text: str, width: int | None) -> str:
    if width is None:
        return text
    return "\n".join(line if len(line) <= width else _fitted_line(line, width) for line in text.split("\n"))


def _fitted_line(line: str, width: int) -> str:
    if command := _COMMAND.search(line):
        before = fitted(line[: command.start()].rstrip(), width)
        return f"{before}\n" * bool(before) + _padded(f"  {line[command.end() :]}", width)
    lead = _LEAD.match(line)
    indent = lead.end() if lead and lead.end() < width // 3 else 2
    # A long path needs the whole width more than it needs its column.
    if any(width - indent < len(word) <= width for word in line.split()):
        indent = 0
    return textwrap.fill(line, width, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False)


def _padded(command: str, width: int) -> str:
    """Spaces push a word to the next row. A line break would cut the command in two when it is pasted."""
    text = "  "
    for word in _SHELL_WORD.findall(command):
        room = width - len(text) % width
        text += " " * room * (room < len(word.rstrip()) <= width) + word
    return text

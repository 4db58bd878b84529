"""Words for the user. Messages go to standard error, which leaves standard output to results."""

import re
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tqdm import tqdm

from dqn_cli.core.redaction import redact

# Control characters, line separators, the marks that reorder text, and what is no character at all.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class Bar(tqdm):  # type: ignore[type-arg]
    # Otherwise tqdm starts a thread that outlives the run.
    monitor_interval = 0


# tqdm's own lock is shared with forks, and one that is killed while it writes would block all the others for good.
Bar.set_lock(threading.RLock())


def printable(text: str) -> str:
    """The text as one line that a terminal shows and does not obey: ESC becomes the four characters `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(message: str) -> None:
    # A terminal that has gone away must not take the run with it.
    with suppress(OSError):
        Bar.write(_printable_lines(message), file=sys.stderr)


def show(result: str) -> None:
    """Prints a result. Use it in place of `print` for any text that may hold a name or a path."""
    print(_printable_lines(result), flush=True)


def table(rows: dict[str, str]) -> str:
    width = max(len(printable(label)) for label in rows)
    return "\n".join(f"{printable(label):{width}}  {_printable_lines(text)}" for label, text in rows.items())


def columns(rows: Sequence[Sequence[str]], left_aligned: int = 1) -> str:
    shown = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    sides = ["<" if index < left_aligned else ">" for index in range(len(widths))]
    return "\n".join("  ".join(map("{:{}{}}".format, row, sides, widths)).rstrip() for row in shown)


def figure(value: float) -> str:
    """About four figures, with no exponent for any score."""
    return f"{value:,.0f}" if 1_000 <= abs(value) < 1e15 else f"{value:z.4g}"


def describe_protocol(protocol: dict[str, Any]) -> str:
    words = {True: "on", False: "off"}
    settings = {
        key: value for key, value in redact(protocol).items() if value != {} and (key, value) != ("frame_stack", 1)
    }
    return ", ".join(f"{key} {words[value] if isinstance(value, bool) else value}" for key, value in settings.items())


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))

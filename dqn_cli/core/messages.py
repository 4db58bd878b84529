"""Words for the user. Messages go to standard error, which leaves standard output to results."""

import re
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tqdm import tqdm

from dqn_cli.core.redaction import redact
from dqn_cli.core.terminal import fitted, in_notebook, width_of

# Control characters, line separators, the marks that reorder text, and what is no character at all.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class Bar(tqdm):  # type: ignore[type-arg]
    # Otherwise tqdm starts a thread that outlives the run.
    monitor_interval = 0
    droppable: tuple[str, ...] = ()
    """What to leave out of the line, in this order, while it is too long for the terminal: regular expressions."""
    _dropped = 0

    def __str__(self) -> str:
        """The bar's own width depends only on the terminal's, where tqdm would give it what the text leaves over."""
        values = self.format_dict
        width = values["ncols"] or 80
        layout = (values["bar_format"] or "{l_bar}{bar}{r_bar}").replace(
            "{bar}", f"{{bar:{max(width // 8, width - 100, 1)}}}"
        )
        line = self.format_meter(**{**values, "ncols": None, "bar_format": layout})
        # What has been left out stays out, or the line would flicker.
        for index, pattern in enumerate(self.droppable):
            if index < self._dropped or len(line) > width:
                line, self._dropped = re.sub(pattern, "", line), max(self._dropped, index + 1)
        return line if len(line) <= width else line[: width + 1].rpartition(" ")[0].rstrip(",")


# tqdm's own lock is shared with forks, and one that is killed while it writes would block all the others for good.
Bar.set_lock(threading.RLock())


def printable(text: str) -> str:
    """The text as one line that a terminal shows and does not obey: ESC becomes the four characters `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(message: str) -> None:
    # A notebook shows standard error in red, as if something had failed.
    stream = sys.stdout if in_notebook() else sys.stderr
    # A terminal that has gone away must not take the run with it.
    with suppress(OSError):
        Bar.write(fitted(_printable_lines(message), width_of(stream)), file=stream)


def show(result: str) -> None:
    """Prints a result. Use it in place of `print` for any text that may hold a name or a path."""
    print(fitted(_printable_lines(result), width_of(sys.stdout)), flush=True)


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

"""Words for the user. Messages go to standard error, which leaves standard output to results."""

import sys
from contextlib import suppress
from typing import Any

from tqdm import tqdm


def say(message: str) -> None:
    # A terminal that has gone away must not take the run with it.
    with suppress(OSError):
        tqdm.write(message, file=sys.stderr)


def table(rows: dict[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(f"{label:{width}}  {text}" for label, text in rows.items())


def describe_protocol(protocol: dict[str, Any]) -> str:
    words = {True: "on", False: "off"}
    settings = {key: value for key, value in protocol.items() if value != {} and (key, value) != ("frame_stack", 1)}
    return ", ".join(f"{key} {words[value] if isinstance(value, bool) else value}" for key, value in settings.items())

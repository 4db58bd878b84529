"""Messages for the user. They go to standard error, which leaves standard output to results."""

import sys
from contextlib import suppress

from tqdm import tqdm


def say(message: str) -> None:
    # A terminal that has gone away must not take the run with it.
    with suppress(OSError):
        tqdm.write(message, file=sys.stderr)

"""Keeps standard output for results, whatever environments print, and survives its reader going away."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout


def results_only() -> AbstractContextManager[object]:
    """Sends what an environment prints from Python to standard error."""
    return redirect_stdout(sys.stderr)


@contextmanager
def guarded_streams() -> Iterator[None]:
    """For the whole of the process."""
    original = sys.__stdout__
    if original and sys.stderr and sys.stdout is original:
        # Native libraries write straight to descriptor 1, so results get a descriptor of their own.
        sys.stdout = os.fdopen(os.dup(1), "w", encoding=original.encoding, errors="backslashreplace")
        os.dup2(2, 1)
    try:
        yield
    finally:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:
                # After a hang-up, Python's own last flush would fail too, and turn the exit status into 120.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())

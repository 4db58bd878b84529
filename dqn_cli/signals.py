"""Turning a stop signal into a flag, so that work ends at a point where it can be saved."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1") if hasattr(signal, name)]


class StopRequest:
    def __init__(self) -> None:
        self.signal: int | None = None

    def is_made(self) -> bool:
        return self.signal is not None

    @property
    def exit_status(self) -> int:
        return 0 if self.signal is None else 128 + self.signal

    def handle(self, number: int, frame: FrameType | None) -> None:
        if self.signal == number == signal.SIGINT:
            os._exit(self.exit_status)
        self.signal = number


@contextmanager
def deferred_signals() -> Iterator[StopRequest]:
    """A second Ctrl-C leaves at once. Signals that were being ignored, as under nohup, stay ignored."""
    request = StopRequest()
    can_handle = threading.current_thread() is threading.main_thread()
    numbers = [number for number in STOP_SIGNALS if can_handle and signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, request.handle) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

"""Turning a stop signal into a flag, so that work ends at a point where it can be saved."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

_STOP_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1")


class StopRequest:
    def __init__(self) -> None:
        self.signal: int | None = None
        self._is_deferring = False

    def defer(self) -> None:
        """From now on there is something to save. Until now, a signal has ended the process at once."""
        self._is_deferring = True

    def is_made(self) -> bool:
        return self.signal is not None

    @property
    def exit_status(self) -> int:
        return 0 if self.signal is None else 128 + self.signal

    def handle(self, number: int, frame: FrameType | None) -> None:
        is_second_ctrl_c = self.signal is not None and number == signal.SIGINT
        if is_second_ctrl_c or not self._is_deferring:
            with suppress(OSError):
                os.write(2, b"\nStopped at once, with nothing new saved.\n")
            os._exit(128 + number)
        self.signal = self.signal or number


@contextmanager
def stop_signals() -> Iterator[StopRequest]:
    request = StopRequest()
    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in signal.Signals:
            is_under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
            if number.name in _STOP_SIGNAL_NAMES and not is_under_nohup:
                previous[number] = signal.signal(number, request.handle)
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

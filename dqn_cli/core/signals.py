"""Turning a stop signal into a flag, so that work ends at a point where it can be saved."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1")]


class StopRequest:
    def __init__(self, owns_process: bool = True) -> None:
        self.signal: int | None = None
        self._owns_process = owns_process
        self._is_made_by_code = False
        self._is_deferring = False

    def defer(self) -> None:
        """From now on there is something to save. Until now, a signal has ended the process at once."""
        self._is_deferring = True

    def make(self) -> None:
        self._is_made_by_code = True

    def is_made(self) -> bool:
        return self.signal is not None or self._is_made_by_code

    @property
    def exit_status(self) -> int:
        return 0 if self.signal is None else 128 + self.signal

    def handle(self, number: int, frame: FrameType | None) -> None:
        is_second_ctrl_c = self.signal is not None and number == signal.SIGINT
        if is_second_ctrl_c or not self._is_deferring:
            if not self._owns_process:
                raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
            with suppress(OSError):
                os.write(2, b"\nStopped at once, with nothing new saved.\n")
            os._exit(128 + number)
        self.signal = self.signal or number


@contextmanager
def stop_signals(owns_process: bool = True) -> Iterator[StopRequest]:
    """In someone else's program, such as a notebook, a stop that cannot wait raises and does not end the process."""
    request = StopRequest(owns_process)
    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in STOP_SIGNALS:
            is_under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
            if not is_under_nohup:
                previous[number] = signal.signal(number, request.handle)
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

"""Turning a stop signal into a flag, so that work ends at a point where it can be saved.

A second signal ends work that hangs. It does not act at once, since schedulers and torchrun send two for one stop.

It waits 3 seconds, plus twice the recent slowest step. Work that hangs in Python code is then interrupted, and the run
is saved. Under torchrun, or in native code, the last checkpoint stands.
"""

import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from typing import NoReturn

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGBREAK")
STOP_SIGNALS = [number for number in signal.Signals if number.name in _NAMES]
SECONDS_BEFORE_NOTICE = 1.0
SECONDS_OF_GRACE = 3.0


class Stopped(SystemExit):
    """Raised by a signal that cannot wait for the work in hand."""


class StopRequest:
    def __init__(self, owns_process: bool = True) -> None:
        self.signal: int | None = None
        self.waiting_for = "the work in hand"
        self.usual_seconds = 0.0
        """The time between two looks at `is_requested`. Slow work gets longer before it counts as hung."""
        self.is_saving = False
        self.has_given_up = False
        self._owns_process = owns_process
        self._is_requested_by_code = False
        self._is_deferring = False
        self._saved_at = 0.0
        self._is_overdue = False
        self._signals_handled = 0
        self._latest = 0
        self._is_over = threading.Event()

    def defer(self) -> None:
        """From now on there is something to save. Until now, a signal has ended the process at once."""
        self._is_deferring = True

    def request(self) -> None:
        self._is_requested_by_code = True

    def is_requested(self) -> bool:
        return self.signal is not None or self._is_requested_by_code

    @property
    def exit_status(self) -> int:
        return 0 if self.signal is None else 128 + self.signal

    @contextmanager
    def saving(self) -> Iterator[None]:
        """No number of signals cuts the block short."""
        before, self.is_saving = self.is_saving, True
        try:
            yield
        finally:
            self._saved_at, self.is_saving = time.monotonic(), before

    def handle(self, number: int, frame: FrameType | None) -> None:
        self.signal = self.signal or number
        self._latest = number
        self._signals_handled += 1
        is_overdue, self._is_overdue = self._is_overdue, False
        if not self._is_deferring and self._owns_process:
            self._leave()
        if not self._is_deferring or (is_overdue and not self.is_saving):
            self.has_given_up = True
            raise (
                KeyboardInterrupt
                if self.signal == signal.SIGINT and not self._owns_process
                else Stopped(self.exit_status)
            )

    @contextmanager
    def watched(self) -> Iterator[None]:
        """A thread keeps the time. It also hears the signals that come while native code keeps `handle` waiting."""
        with ExitStack() as stack:
            heard, told = map(stack.enter_context, socket.socketpair())
            heard.setblocking(False)
            told.setblocking(False)
            # A notebook's event loop has its own use for this descriptor.
            if self._owns_process:
                stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(told.fileno(), warn_on_full_buffer=False))
                if sys.platform != "win32":
                    # Signals to a process that an environment has forked are not ours.
                    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
            thread = threading.Thread(target=self._watch, args=(heard,), daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(self._is_over.set)
            yield

    def _watch(self, heard: socket.socket) -> None:
        numbers: list[int] = []
        first_at = impatient_since = None
        has_spoken = has_interrupted = False
        while not self._is_over.wait(0.1):
            with suppress(BlockingIOError):
                numbers += [number for number in heard.recv(64) if number in STOP_SIGNALS]
            if not (count := max(len(numbers), self._signals_handled)):
                continue
            now = time.monotonic()
            first_at = first_at or now
            if not has_spoken and now - first_at >= SECONDS_BEFORE_NOTICE:
                has_spoken = True
                _tell(
                    "Stopping: waiting for the checkpoint to be written."
                    if self.is_saving
                    else f"Stopping: waiting for {self.waiting_for}. If that hangs, a second signal or Ctrl-C ends it."
                )
            if count < 2:
                continue
            impatient_since = now if self.is_saving else max(impatient_since or now, self._saved_at)
            if now - impatient_since < SECONDS_OF_GRACE + 2 * self.usual_seconds:
                continue
            number = self._latest or numbers[0]
            if has_interrupted and self._owns_process:
                self.signal = self.signal or number
                self._leave()
            # An exception gives the run a chance to save. It gets no further than native code, or a bare `except`.
            self._is_overdue = has_interrupted = True
            impatient_since = now
            _signal_main_thread(number)

    def _leave(self) -> NoReturn:
        _tell("Stopped at once, with nothing new saved.")
        # Workers ignore stop signals, and one that hangs would never notice that its trainer has gone.
        for worker in multiprocessing.active_children():
            worker.kill()
        os._exit(self.exit_status)


@contextmanager
def stop_signals(owns_process: bool = True) -> Iterator[StopRequest]:
    """In someone else's program, such as a notebook, a stop that cannot wait raises and does not end the process."""
    request = StopRequest(owns_process)
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                is_under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
                if not is_under_nohup:
                    previous = signal.signal(number, request.handle)
                    stack.callback(signal.signal, number, signal.SIG_DFL if previous is None else previous)
            stack.enter_context(request.watched())
        yield request


@contextmanager
def raising_on_stop() -> Iterator[None]:
    """A signal that would end the process outright raises `Stopped`, so that the block can clean up."""

    def stop(number: int, frame: FrameType | None) -> NoReturn:
        raise Stopped(128 + number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                if signal.getsignal(number) == signal.SIG_DFL:
                    stack.callback(signal.signal, number, signal.signal(number, stop))
        yield


def _signal_main_thread(number: int) -> None:
    """In a way that wakes it from a sleep."""
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGINT)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, number)


def _tell(message: str) -> None:
    # Not through a stream, whose lock the hung thread may hold.
    with suppress(OSError):
        os.write(2, f"\n{message}\n".encode())

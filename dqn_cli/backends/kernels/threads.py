"""Running a list of jobs in one call, with other threads taking some of their parts.

Jobs take microseconds, far less than waking a thread does. So the other threads poll for parts while jobs keep coming,
and offer their cores to the emulators between polls. No job ever waits for them to wake.
"""

import ctypes
import sys
import threading
from typing import NamedTuple

import numpy as np

from dqn_cli.backends.kernels.compiler import compiled_kernels, helper, kernel
from dqn_cli.backends.kernels.memory import Ints, at, call, exchange, fetch_add, peek, read

# The words of the board, on which the first thread posts a job. Those that are polled have a cache line each.
_UNCLAIMED, _DONE, _NEXT_FROM_END, _KERNEL, _JOB, _YIELD = 0, 8, 16, 17, 18, 24
_POLLS_BEFORE_YIELD = 1_000
_YIELDS_BEFORE_SLEEP = 500


class Jobs(NamedTuple):
    rows: Ints
    """For each job: its kernel, its address and its number of parts."""
    length: int
    board: Ints


@helper
def _claim(board: Ints) -> bool:
    return bool(peek(at(board, _UNCLAIMED)) > 0 and fetch_add(at(board, _UNCLAIMED), -1) > 0)


@kernel
def run_program(address: int, _: int) -> None:
    program = read(address, Jobs)
    board = program.board
    for index in range(program.length):
        function, job, parts = program.rows[3 * index], program.rows[3 * index + 1], program.rows[3 * index + 2]
        if parts == 1:
            call(function, job, 0)
            continue
        board[_KERNEL], board[_JOB], board[_NEXT_FROM_END], board[_DONE] = function, job, parts - 1, 0
        exchange(at(board, _UNCLAIMED), parts)
        own = polls = 0
        while _claim(board):
            call(function, job, own)
            own += 1
        while own + peek(at(board, _DONE)) < parts:
            polls += 1
            if polls % _POLLS_BEFORE_YIELD == 0:
                call(board[_YIELD], 0, 0)


@kernel
def take_parts(address: int, _: int) -> None:
    """Returns once none has come for a while. Parts are taken from the far end, so a thread tends to get the same."""
    board, polls = read(address, Jobs).board, 0
    while polls < _POLLS_BEFORE_YIELD * _YIELDS_BEFORE_SLEEP:
        if _claim(board):
            call(board[_KERNEL], board[_JOB], fetch_add(at(board, _NEXT_FROM_END), -1))
            fetch_add(at(board, _DONE), 1)
            polls = 0
        polls += 1
        if polls % _POLLS_BEFORE_YIELD == 0:
            call(board[_YIELD], 0, 0)


class ThreadPool:
    """Only one thread at a time may call `run`."""

    def __init__(self, threads: int) -> None:
        self._run, self._take_parts = (compiled_kernels()[function].ctypes for function in (run_program, take_parts))
        self.board = np.zeros(32, np.int64)
        if sys.platform == "win32":
            give_way = ctypes.windll.kernel32.SwitchToThread
        else:
            give_way = ctypes.CDLL(None).sched_yield
        self.board[_YIELD] = ctypes.cast(give_way, ctypes.c_void_p).value or 0
        self._idle_program = np.array([0, 0, self.board.ctypes.data], np.int64)
        self._is_closed = False
        self._alarms = [threading.Event() for _ in range(threads - 1)]
        self._threads = [threading.Thread(target=self._serve, args=(alarm,), daemon=True) for alarm in self._alarms]
        for thread in self._threads:
            thread.start()

    def run(self, program_address: int, is_shared: bool) -> None:
        for alarm in self._alarms if is_shared else ():
            if not alarm.is_set():
                alarm.set()
        self._run(program_address, 0)

    def close(self) -> None:
        self._is_closed = True
        for alarm, thread in zip(self._alarms, self._threads, strict=True):
            alarm.set()
            thread.join()

    def _serve(self, alarm: threading.Event) -> None:
        while not self._is_closed:
            alarm.wait()
            self._take_parts(self._idle_program.ctypes.data, 0)
            alarm.clear()

"""An environment that meets an accident, for as long as a file called `armed` exists."""

import ctypes
import errno
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


def _hang_in_native_code():
    # The second call waits for the first's lock, and no signal ends that.
    libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
    libc.pthread_mutex_init(mutex, None)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)


def _raise(error):
    raise error


MISHAPS = {
    "exit": lambda: sys.exit(0),
    "bug": lambda: 1 / 0,
    "disk": lambda: _raise(OSError(errno.EIO, "the sensor is unplugged")),
    "pipe": lambda: _raise(BrokenPipeError(errno.EPIPE, "the simulator has gone")),
    "eof": lambda: _raise(EOFError("the simulator has gone")),
    "hang": lambda: time.sleep(3600),
    "native_hang": _hang_in_native_code,
}


class Mishap(gymnasium.Env):
    observation_space, action_space = Box(0, 10, (1,), np.float32), Discrete(2)

    def __init__(self, mishap=None, at=1):
        self.mishap, self.steps_left = MISHAPS.get(mishap), at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        self.steps_left -= 1
        if self.mishap and self.steps_left == 0 and Path("armed").exists():
            Path("struck").touch()
            self.mishap()
        return np.full(1, self.count, np.float32), float(action), self.count == 7, False, {}

"""A second lane for the learner's arithmetic.

Threads inside one small operation give far less than their share, and spin through all the Python between operations.
Whole operations side by side do better. Both lanes have the same number of torch threads, so it makes no difference to
a result which of them gets to a job.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Result = TypeVar("Result")


class SideLane:
    """With no threads, each job is done when its result is asked for."""

    def __init__(self, threads: int) -> None:
        self.has_threads = threads > 0
        self._pool = ThreadPoolExecutor(1, "dqn-lane", torch.set_num_threads, (threads,)) if threads else None

    def start(self, job: Callable[[], Result]) -> Callable[[], Result]:
        """Returns what to call, once, for the result. That does the job itself unless the lane has begun it."""
        if self._pool is None:
            return job
        future = self._pool.submit(job)
        return lambda: job() if future.cancel() else future.result()

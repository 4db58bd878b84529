"""Where tasks run: the interface, and this machine's own cores."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Protocol

from dqn_cli.core import hardware
from dqn_cli.core.errors import InputError
from dqn_cli.core.signals import STOP_SIGNALS
from dqn_cli.experiments.planning.tasks import Task
from dqn_cli.training.budget import Need


class Executor(Protocol):
    jobs: int
    """How many tasks to hand it at once."""
    slots: int
    """How many it can run at once."""

    def start(self, task: Task) -> None: ...

    def stop(self, task: Task) -> None:
        """Asks it to save and end."""

    def collect(self) -> dict[Task, str | None]:
        """The tasks that have ended since the last call, and why each failed, if it did."""

    def close(self) -> None: ...


class LocalExecutor:
    """A process for each task, with an equal share of the cores and a GPU of its own if it wants one."""

    def __init__(self, tasks: Sequence[Task], jobs: int | None, count: int) -> None:
        self._free_gpus = _visible_gpus() if any(task.wants_gpu for task in tasks) else []
        if not self._free_gpus and any(task.needs_gpu for task in tasks):
            raise InputError("The device is cuda, but torch finds no CUDA GPU. Set device to auto.")
        memory = Need(max(task.memory_bytes for task in tasks), hardware.available_memory_bytes())
        if memory.needed > memory.available:
            raise InputError(f"Not enough memory for one run: {memory}. Lower replay.capacity, or compress the replay.")
        by_cores = max(hardware.usable_cores() // max(task.cores for task in tasks), 1)
        self.slots = min(by_cores, memory.available // memory.needed, len(self._free_gpus) or by_cores)
        self.jobs = min(jobs or self.slots, self.slots, count)
        self._running: dict[Task, tuple[subprocess.Popen[str], str | None]] = {}

    def start(self, task: Task) -> None:
        gpu = self._free_gpus.pop(0) if task.wants_gpu and self._free_gpus else None
        cores = max(hardware.usable_cores() // self.jobs, 1)
        fields = json.dumps(asdict(replace(task, cores=cores)), default=str)
        environment = (
            os.environ
            | {"OMP_NUM_THREADS": str(cores), "PYTHONPATH": os.pathsep.join(sys.path)}
            | ({"CUDA_VISIBLE_DEVICES": gpu} if gpu else {})
        )
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "dqn_cli.experiments.running.worker", fields, "gpu" if gpu else "cpu"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment,
            # Apart from our terminal or console, so that a Ctrl-C reaches it once, through us.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self._running[task] = (process, gpu)

    def stop(self, task: Task) -> None:
        process, _ = self._running[task]
        assert process.stdin
        process.stdin.close()

    def collect(self) -> dict[Task, str | None]:
        ended: dict[Task, str | None] = {}
        for task, (process, gpu) in list(self._running.items()):
            if (status := process.poll()) is None:
                continue
            del self._running[task]
            self._free_gpus += [gpu] if gpu else []
            was_stopped = status in {code for number in STOP_SIGNALS for code in (-number, 128 + number)}
            ended[task] = None if was_stopped else f"Its process died with exit status {status}."
            assert process.stdout
            with process, suppress(ValueError):
                ended[task] = json.loads(process.stdout.read()) if status == 0 else ended[task]
        return ended

    def close(self) -> None:
        for task in self._running:
            self.stop(task)
        for process, _ in self._running.values():
            process.wait()


def _visible_gpus() -> list[str]:
    import torch

    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    return named.split(",")[:count] if named else [str(index) for index in range(count)]

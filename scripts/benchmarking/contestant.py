"""A library or a commit in a process of its own, which idles until it is its turn.

Nothing here imports dqn_cli, since that process may be meant for another commit's.
"""

import importlib
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import psutil
import torch
from ale_py import ALEInterface, LoggerMode

from benchmarking.commits import CHECKOUT, Commit
from benchmarking.work import Setting, Trainer, Work

TRAINERS = {
    "dqn": ("dqn_trainer", "on_work"),
    "Stable-Baselines3": ("sb3_trainer", "Sb3Trainer"),
    "Tianshou": ("tianshou_trainer", "TianshouTrainer"),
}
TRIAL_WARM_UP_STEPS = 256

# The worker process's own.
_trainers: list[Trainer] = []


class Contestant:
    """With `update_every`, a turn that takes another number of updates is an error."""

    def __init__(
        self, name: str, commit: Commit, build: Callable[[], Trainer], steps: int, update_every: int | None = None
    ) -> None:
        self.name = name
        self.speeds: list[float] = []
        self.peak_bytes = 0
        self._turn = partial(_turn, steps, update_every)
        self._process = _own_process(commit)
        self.ready = self._process.submit(_begin, build)

    def take_turn(self) -> None:
        speed, memory = self._process.submit(self._turn).result()
        self.speeds.append(speed)
        self.peak_bytes = max(self.peak_bytes, memory)

    def read(self, attribute: str) -> Any:
        """None if its trainer has no such attribute."""
        return self._process.submit(_read, attribute).result()

    def close(self) -> None:
        self._process.submit(_end).result()
        self._process.shutdown()


def library_contestant(
    name: str, library: str, work: Work, setting: Setting, device: str, commit: Commit = CHECKOUT
) -> Contestant:
    """It starts with its replay full."""
    build = partial(_on_work, library, work, setting, device, work.capacity)
    return Contestant(name, commit, build, work.steps_per_round, work.update_every)


def preset_contestant(
    name: str, commit: Commit, preset: str | None, overrides: Sequence[str], steps: int
) -> Contestant:
    """It starts where its warm-up ends."""
    return Contestant(name, commit, partial(_on_preset, preset, overrides), steps)


def best_setting(library: str, work: Work, settings: list[Setting], device: str) -> Setting:
    """In a process that then ends, so that these trials do not count towards the library's memory."""
    with _own_process(CHECKOUT) as process:
        return process.submit(_fastest, library, replace(work, capacity=10_000), settings, device).result()


def _own_process(commit: Commit) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare_process, (commit,))


def _prepare_process(commit: Commit) -> None:
    if "dqn_cli" in sys.modules and commit != CHECKOUT:
        raise RuntimeError(f"dqn_cli is imported already, so this process cannot run {commit.name}.")
    sys.path.insert(0, str(commit.folder))
    # Or each of the peers' games prints a banner.
    ALEInterface.setLoggerMode(LoggerMode.Error)


def _on_work(library: str, work: Work, setting: Setting, device: str, warm_up_steps: int) -> Trainer:
    module, name = TRAINERS[library]
    trainer: Trainer = getattr(importlib.import_module(f"benchmarking.{module}"), name)(
        work, setting, device, warm_up_steps
    )
    # The first updates plan convolutions and compile.
    trainer.train(max(64, 2 * setting.envs))
    return trainer


def _on_preset(preset: str | None, overrides: Sequence[str]) -> Trainer:
    from benchmarking.dqn_trainer import on_preset

    return on_preset(preset, overrides)


def _speed(trainer: Trainer, steps: int, update_every: int | None) -> float:
    started = time.perf_counter()
    updates = trainer.train(steps)
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()
    seconds = time.perf_counter() - started
    if not updates or (update_every and updates != steps // update_every):
        raise RuntimeError(f"{type(trainer).__name__} took {updates} updates in {steps} steps, which is other work.")
    return steps / seconds


def _fastest(library: str, work: Work, settings: list[Setting], device: str) -> Setting:
    def speed(setting: Setting) -> float:
        with closing(_on_work(library, work, setting, device, TRIAL_WARM_UP_STEPS)) as trainer:
            return _speed(trainer, work.steps_per_round // 2, work.update_every)

    return max(settings, key=speed)


def _begin(build: Callable[[], Trainer]) -> None:
    _trainers.append(build())


def _turn(steps: int, update_every: int | None) -> tuple[float, int]:
    speed = _speed(_trainers[0], steps, update_every)
    # A forked environment shares most of its pages, so only its own count.
    children = sum(child.memory_full_info().uss for child in psutil.Process().children(recursive=True))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1_024)
    return speed, peak + children


def _read(attribute: str) -> Any:
    return getattr(_trainers[0], attribute, None)


def _end() -> None:
    for trainer in _trainers:
        trainer.close()

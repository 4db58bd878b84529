"""A library in a process of its own, which idles until it is its turn."""

import importlib
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import Any

import psutil
import torch
from ale_py import ALEInterface, LoggerMode

from benchmarking.work import RELEASE, Setting, Trainer, Work

TRAINERS = {
    "dqn": ("dqn_trainer", "DqnTrainer"),
    RELEASE: ("release_trainer", "ReleaseTrainer"),
    "Stable-Baselines3": ("sb3_trainer", "Sb3Trainer"),
    "Tianshou": ("tianshou_trainer", "TianshouTrainer"),
}
TRIAL_WARM_UP_STEPS = 256

# The worker process's own.
_trainers: list[Any] = []


def own_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def best_setting(library: str, work: Work, settings: list[Setting], device: str) -> Setting:
    """In a process that then ends, so that these trials do not count towards the library's memory."""
    with own_process() as process:
        return process.submit(_fastest, library, replace(work, capacity=10_000), settings, device).result()


class Contestant:
    """It starts with its replay full."""

    def __init__(self, name: str, library: str, work: Work, setting: Setting, device: str) -> None:
        self.name, self.library, self.setting = name, library, setting
        self.speeds: list[float] = []
        self.peak_bytes = 0
        self._work = work
        self._process = own_process()
        self.ready = self._process.submit(_begin, library, work, setting, device)

    def take_turn(self) -> None:
        speed, memory = self._process.submit(_turn, self._work).result()
        self.speeds.append(speed)
        self.peak_bytes = max(self.peak_bytes, memory)

    def read(self, attribute: str) -> Any:
        return self._process.submit(_read, attribute).result()

    def close(self) -> None:
        self._process.submit(_end).result()
        self._process.shutdown()


def _warmed_up(library: str, work: Work, setting: Setting, device: str, warm_up_steps: int) -> Trainer:
    # Or each of the peers' games prints a banner.
    ALEInterface.setLoggerMode(LoggerMode.Error)
    module, name = TRAINERS[library]
    trainer: Trainer = getattr(importlib.import_module(f"benchmarking.{module}"), name)(
        work, setting, device, warm_up_steps
    )
    # The first updates plan convolutions and compile.
    trainer.train(max(64, 2 * setting.envs))
    return trainer


def _speed(trainer: Trainer, work: Work, steps: int) -> float:
    started = time.perf_counter()
    updates = trainer.train(steps)
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()
    seconds = time.perf_counter() - started
    if updates != steps // work.update_every:
        raise RuntimeError(f"{type(trainer).__name__} took {updates} updates in {steps} steps, which is other work.")
    return steps / seconds


def _fastest(library: str, work: Work, settings: list[Setting], device: str) -> Setting:
    def speed(setting: Setting) -> float:
        with closing(_warmed_up(library, work, setting, device, TRIAL_WARM_UP_STEPS)) as trainer:
            return _speed(trainer, work, work.steps_per_round // 2)

    return max(settings, key=speed)


def _begin(library: str, work: Work, setting: Setting, device: str) -> None:
    _trainers.append(_warmed_up(library, work, setting, device, work.capacity))


def _turn(work: Work) -> tuple[float, int]:
    speed = _speed(_trainers[0], work, work.steps_per_round)
    # A forked environment shares most of its pages, so only its own count.
    children = sum(child.memory_full_info().uss for child in psutil.Process().children(recursive=True))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1_024)
    return speed, peak + children


def _read(attribute: str) -> Any:
    return getattr(_trainers[0], attribute)


def _end() -> None:
    for trainer in _trainers:
        trainer.close()

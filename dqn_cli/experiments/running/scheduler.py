"""Keeping an executor busy, and showing how its runs are going."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from dqn_cli.core.errors import InputError
from dqn_cli.core.messages import say
from dqn_cli.core.progress import Progress
from dqn_cli.core.signals import StopRequest
from dqn_cli.diagnosis.summary import describe_ending
from dqn_cli.experiments.planning.planner import PlannedRun, check_disk
from dqn_cli.experiments.planning.tasks import Task
from dqn_cli.experiments.running.executors import Executor, LocalExecutor
from dqn_cli.experiments.running.training import MAX_RETRIES
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.reader import StoredRun
from dqn_cli.runs.record import ENDED
from dqn_cli.runs.tables import last_step

SECONDS_BETWEEN_LOOKS = 0.2


@dataclass(frozen=True)
class Ending:
    run: PlannedRun
    error: str | None
    is_finished: bool
    score: float | None
    """Its closing score. A finished run lacks one only if its log gives no estimate."""


@contextmanager
def locked_folder(out: Path) -> Iterator[None]:
    folder = RunDirectory(out, "--out")
    if folder.holds_run():
        raise InputError(f"{out} is one run's directory. Choose another --out.")
    with folder.locked():
        yield


@contextmanager
def open_scheduler(
    samples: Sequence[PlannedRun], repeats: int, out: Path, jobs: int | None, ray: str | None, stop: StopRequest
) -> Iterator["Scheduler"]:
    """For `repeats` times as many runs as `samples`, of their sizes."""
    tasks, count = [run.task for run in samples], len(samples) * repeats
    executor: Executor
    if ray:
        from dqn_cli.experiments.running.ray_executor import RayExecutor

        executor = RayExecutor(ray, tasks, jobs, count, out)
    else:
        executor = LocalExecutor(tasks, jobs, count)
    with closing(executor):
        at_once = min(executor.jobs, executor.slots, count)
        if jobs and at_once < min(jobs, count):
            say(f"--jobs {jobs} would oversubscribe the cores, memory or GPUs, so it is lowered.")
        say(f"{count} run(s) to do, {at_once} at a time. Disk: {check_disk(samples, at_once, out, repeats)}.")
        stop.defer()
        with closing(Scheduler(executor, stop)) as scheduler:
            yield scheduler


class Scheduler:
    def __init__(self, executor: Executor, stop: StopRequest) -> None:
        self.executor = executor
        self.running: dict[Task, PlannedRun] = {}
        self._stop = stop
        self._started: dict[Task, float] = {}
        self._stopping: set[Task] = set()
        self._restarts: Counter[Task] = Counter()
        self._ended = self._expected = 0
        self._progress = Progress()

    def work_through(
        self,
        runs: Iterator[PlannedRun],
        count: int,
        at_once: int,
        watch: Callable[[PlannedRun], object] = lambda _: None,
    ) -> Iterator[Ending]:
        """Takes each of about `count` runs only when there is room for it. After a stop signal, all save and end."""
        self._expected = self._ended + count
        while True:
            while len(self.running) < at_once and not self._stop.is_requested() and (run := next(runs, None)):
                run.write_config()
                self.running[run.task], self._started[run.task] = run, time.monotonic()
                self.executor.start(run.task)
            if not self.running:
                return
            time.sleep(SECONDS_BETWEEN_LOOKS)
            for run in self.running.values():
                (self.halt if self._stop.is_requested() else watch)(run)
            for task, error in self.executor.collect().items():
                if error is None and self._should_restart(task):
                    self.executor.start(task)
                else:
                    yield self._end(self.running.pop(task), error)
            self._show_progress()

    def halt(self, run: PlannedRun) -> None:
        if run.task not in self._stopping:
            self._stopping.add(run.task)
            self.executor.stop(run.task)

    def close(self) -> None:
        self._progress.close()

    def _should_restart(self, task: Task) -> bool:
        """Whether someone else stopped it, as the eviction of its node does. It has saved, and can go on elsewhere."""
        record = RunDirectory(task.run_dir).read_record()
        if self._stop.is_requested() or task in self._stopping or (record and record.status in ENDED):
            return False
        self._restarts[task] += 1
        return self._restarts[task] <= MAX_RETRIES

    def _end(self, run: PlannedRun, error: str | None) -> Ending:
        self._ended += 1
        directory, name = run.job.directory, run.task.name
        if not error and (record := directory.read_record()) and record.status in ENDED:
            stored = StoredRun(directory, record)
            try:
                say(f"{name} finished with {describe_ending(stored)}.")
                return Ending(run, None, True, stored.closing_score)
            except InputError as damage:
                error = str(damage)
        say(
            f"{name} failed: {error.splitlines()[0]} Its log is {run.task.log_file}."
            if error
            else f"{name} was stopped."
        )
        return Ending(run, error, False, None)

    def _share_done(self, run: PlannedRun) -> float:
        # A run that still waits for a worker has no log.
        if run.seconds_allowed and run.task.log_file.exists():
            return min((time.monotonic() - self._started[run.task]) / run.seconds_allowed, 1)
        return min(last_step(run.job.directory.episodes) / run.job.config.steps, 1)

    def _show_progress(self) -> None:
        if not self._progress.is_due(is_last=not self.running):
            return
        shares = list(map(self._share_done, self.running.values()))
        done = self._ended + sum(shares)
        left = self._progress.time_left(done, self._expected)
        status = f"{self._ended}/{self._expected} runs ended, {sum(share > 0 for share in shares)} under way, {left}"
        self._progress.show(done, self._expected, status)

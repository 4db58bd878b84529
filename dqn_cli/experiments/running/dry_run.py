"""`dqn sweep --dry-run`: the runs, and what they would cost."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dqn_cli.backends.choice import choose_compute
from dqn_cli.backends.compute import restoring_torch_threads
from dqn_cli.core import hardware
from dqn_cli.experiments.planning.planner import PlannedRun, Planner, check_disk
from dqn_cli.experiments.planning.tasks import Task
from dqn_cli.experiments.running.executors import LocalExecutor
from dqn_cli.training import budget
from dqn_cli.training.timing import estimate_seconds

MAX_TRIALS = 3


@dataclass(frozen=True)
class Costs:
    at_once: int
    seconds_of: dict[Task, float]
    """A timed run's budget. For any other, its training without its start and its evaluations."""
    seconds: float
    memory_bytes: int
    disk: budget.Need


def estimate_costs(planner: Planner, runs: Sequence[PlannedRun], out: Path, jobs: int | None, on_ray: bool) -> Costs:
    """It joins no cluster. With `on_ray`, it takes each node to be like this machine, and there to be enough."""
    tasks = [run.task for run in runs]
    at_once = min(jobs or len(runs), len(runs)) if on_ray else LocalExecutor(tasks, jobs, len(runs)).jobs
    disk = check_disk(runs, at_once, out)
    seconds = _seconds(runs, None if on_ray else max(hardware.usable_cores() // at_once, 1))
    memory = sum(sorted(task.memory_bytes for task in tasks)[-at_once:])
    return Costs(at_once, dict(zip(tasks, seconds, strict=True)), _in_parallel(seconds, at_once), memory, disk)


def _seconds(runs: Sequence[PlannedRun], cores: int | None) -> list[float]:
    """A trial takes seconds, so only a few runs get one: from the lightest updates to the heaviest."""

    def weight(run: PlannedRun) -> float:
        learner = run.job.config.learner
        return run.parameters * learner.batch_size / learner.update_every

    def seconds_per_step(run: PlannedRun) -> float:
        config, inputs = run.job.config, run.job.inputs()
        compute = choose_compute(config, inputs.spec)
        compute = replace(compute, threads=min(compute.threads, cores or run.task.cores))
        with restoring_torch_threads():
            return estimate_seconds(config, inputs, compute, 0) / config.steps

    untimed = [run for run in runs if not run.seconds_allowed]
    kinds = sorted({(weight(run), run.job.config.env.id): run for run in untimed}.values(), key=weight)
    rates = defaultdict(list)
    for index in np.linspace(0, len(kinds) - 1, min(len(kinds), MAX_TRIALS)).round().astype(int):
        rates[weight(kinds[index])].append(seconds_per_step(kinds[index]))
    known = (list(rates), [np.mean(each) for each in rates.values()])
    return [
        run.seconds_allowed or float(np.interp(weight(run), *known)) * max(run.job.config.steps - run.first_step, 0)
        for run in runs
    ]


def _in_parallel(seconds: Sequence[float], at_once: int) -> float:
    """Each run begins, in order, as soon as another has ended."""
    ends = [0.0] * at_once
    for each in seconds:
        heapq.heapreplace(ends, ends[0] + each)
    return max(ends)

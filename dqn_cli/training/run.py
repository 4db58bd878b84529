"""A whole run: the loop, and around it logging, evaluation and saving."""

import math
import platform
import statistics
import time
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from typing import Literal

import numpy as np

from dqn_cli import hardware
from dqn_cli.envs.factory import protocol
from dqn_cli.errors import RunError
from dqn_cli.evaluation.rollout import Seeds, play_episodes
from dqn_cli.evaluation.statistics import spread
from dqn_cli.runs.metrics import Metrics
from dqn_cli.runs.policy_file import StoredPolicy, write_policy
from dqn_cli.schedules import Every
from dqn_cli.seeding import Stream
from dqn_cli.signals import StopRequest
from dqn_cli.training.build import build_loop
from dqn_cli.training.loop import DIVERGED
from dqn_cli.training.plan import Plan
from dqn_cli.training.progress import Progress

Status = Literal["running", "finished", "reached_target", "interrupted", "failed"]

LOG_EVERY_STEPS = 1_000
# Without evaluations too, a run that is killed leaves a recent policy.
SAVE_EVERY_SECONDS = 60
RECORDED_PACKAGES = ("dqn-cli", "torch", "numpy", "gymnasium", "ale-py")


@dataclass(frozen=True)
class TrainResult:
    """Its fields are those of `dqn train --json`."""

    run_dir: str
    status: Status
    steps: int
    updates: int
    seconds: float
    steps_per_second: float
    resumed_from_step: int | None


class Run:
    def __init__(self, plan: Plan, stop: StopRequest) -> None:
        self._plan = plan
        self._stop = stop
        self._status: Status = "running"
        self._started = self._saved_at = self._logged_at = time.monotonic()
        self._logged_step = 0
        self._best_mean = -math.inf
        self._loop = build_loop(plan.config, plan.compute, plan.initial_weights)

    def execute(self) -> None:
        """Trains, and leaves the outcome in `result` and run.json, also when it raises."""
        directory = self._plan.directory
        with closing(self._loop.envs):
            directory.create(self._plan.config)
            try:
                self._write_record()
                with closing(Metrics(directory)) as metrics, closing(Progress(self._plan.config.steps)) as progress:
                    self._status = self._train(metrics, progress)
            except RunError as error:
                raise RunError(f"The run failed at step {self._loop.step:,}. {error}") from None
            finally:
                if self._status == "running":
                    self._status = "failed"
                self._write_record()

    def result(self) -> TrainResult:
        seconds = self._seconds()
        return TrainResult(
            run_dir=str(self._plan.directory.path),
            status=self._status,
            steps=self._loop.step,
            updates=self._loop.learner.updates,
            seconds=round(seconds, 3),
            steps_per_second=round(self._loop.step / seconds, 1),
            resumed_from_step=None,
        )

    def _train(self, metrics: Metrics, progress: Progress) -> Status:
        config, loop = self._plan.config, self._loop
        logs, evaluations = Every(LOG_EVERY_STEPS), Every(config.eval.every)
        status: Status = "running"
        for episodes in loop.run():
            before, is_last = loop.step - config.env.num_envs, loop.step >= config.steps
            metrics.episodes(loop.step, episodes, self._seconds())
            progress.advance(loop.step, episodes)
            if logs.due(before, loop.step) or is_last:
                self._log(metrics)
            if config.eval.every and (evaluations.due(before, loop.step) or is_last):
                mean = self._evaluate(metrics, progress)
                if mean is not None and config.eval.stop_at is not None and mean >= config.eval.stop_at:
                    status = "reached_target"
                    break
            if self._stop.is_made():
                status = "interrupted"
                break
            if time.monotonic() - self._saved_at >= SAVE_EVERY_SECONDS:
                self._save_last()
        else:
            status = "finished"
        self._save_last()
        return status

    def _log(self, metrics: Metrics) -> None:
        loop, now = self._loop, time.monotonic()
        values = loop.learner.take_statistics()
        if not all(map(math.isfinite, values.values())):
            raise RunError(DIVERGED)
        values |= {"epsilon": loop.explorer.epsilon.at(loop.step), "lr": loop.learner.learning_rate.at(loop.step)}
        if self._plan.config.replay.prioritized:
            values["beta"] = loop.beta.at(loop.step)
        speed = (loop.step - self._logged_step) / (now - self._logged_at)
        metrics.scalars(loop.step, {f"train/{name}": value for name, value in values.items()})
        metrics.scalars(loop.step, {"speed/steps_per_second": speed})
        self._logged_step, self._logged_at = loop.step, now

    def _evaluate(self, metrics: Metrics, progress: Progress) -> float | None:
        """The mean score; None if a signal cut the evaluation short."""
        config, step = self._plan.config, self._loop.step
        policy, started = self._save_last(), time.monotonic()
        seeds = Seeds(config.seed, Stream.TRAINING_EVALUATION, round=step)
        q_function = self._loop.learner.online.q_values
        played = play_episodes(
            q_function, config.env, config.eval.episodes, config.eval.epsilon, seeds, self._stop.is_made
        )
        scores = [episode.score for _, episode in played]
        if len(scores) < config.eval.episodes:
            return None
        mean, std = statistics.fmean(scores), spread(scores)
        metrics.evaluation(step, mean, std, len(scores), self._seconds())
        # Of two equal scores, the policy that has learnt longer wins.
        is_best = mean >= self._best_mean
        if is_best:
            self._best_mean = mean
            write_policy(self._plan.directory.best_policy, policy)
        progress.say(f"step {step:,}: evaluation {mean:,.1f} ± {std:,.1f}{', the best so far' if is_best else ''}")
        # The speed curve is of training alone.
        self._logged_at += time.monotonic() - started
        return mean

    def _save_last(self) -> StoredPolicy:
        weights = self._loop.learner.online.weights()
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise RunError(DIVERGED)
        policy = StoredPolicy(self._plan.config, self._plan.spec, self._loop.step, weights)
        write_policy(self._plan.directory.last_policy, policy)
        self._write_record()
        self._saved_at = time.monotonic()
        return policy

    def _write_record(self) -> None:
        plan, compute = self._plan, self._plan.compute
        plan.directory.write_record(
            {
                "status": self._status,
                "step": self._loop.step,
                "updates": self._loop.learner.updates,
                "seconds": round(self._seconds(), 3),
                "env": plan.config.env.id,
                "protocol": protocol(plan.config.env),
                "init_from": str(plan.init_from) if plan.init_from else None,
                "device": str(compute.device),
                "precision": compute.precision,
                "threads": compute.threads,
                "versions": {"python": platform.python_version()} | {name: version(name) for name in RECORDED_PACKAGES},
                "hardware": {
                    "device": compute.device_name(),
                    "cores": hardware.usable_cores(),
                    "system": f"{platform.system()} {platform.machine()}",
                },
            }
        )

    def _seconds(self) -> float:
        return time.monotonic() - self._started

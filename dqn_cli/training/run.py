"""A whole run: the loop, and around it logging, evaluation and saving."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from dqn_cli.config.schema import Config
from dqn_cli.core.errors import LockedError, RunError
from dqn_cli.core.exits import describe_exit
from dqn_cli.core.messages import say, table
from dqn_cli.core.ranks import ALONE, Ranks
from dqn_cli.core.signals import StopRequest
from dqn_cli.diagnosis.watch import Watch
from dqn_cli.runs.metrics import Metrics
from dqn_cli.runs.record import ENDED, Status
from dqn_cli.training.callbacks import Callback
from dqn_cli.training.deadline import Deadline, plan_for_budget
from dqn_cli.training.describing import describe_plan
from dqn_cli.training.evaluator import Evaluator
from dqn_cli.training.hooks import Hooks, load_callback
from dqn_cli.training.job import Job, TrainResult, has_met_target
from dqn_cli.training.loop import Loop
from dqn_cli.training.plan import Plan
from dqn_cli.training.progress import TrainingProgress
from dqn_cli.training.run_files import RunFiles
from dqn_cli.training.timetable import Timetable
from dqn_cli.training.tracking import Tracker
from dqn_cli.user_code import distinct_names

LOGGED_PER_RANK = ("loss", "q_mean", "lr")
# What is left, after each step, of the longest that a step has taken.
SLOW_STEP_MEMORY = 0.95


def train(
    job: Job,
    stop: StopRequest,
    callbacks: Sequence[Callback] = (),
    on_failure: Callable[[TrainResult], object] = lambda _: None,
    ranks: Ranks = ALONE,
) -> TrainResult:
    with ExitStack() as stack:
        # A run is locked before its checkpoints are read. A new folder is made only once the plan has passed.
        if job.continues:
            stack.enter_context(job.directory.locked())
        plan, deadline = plan_for_budget(job, ranks)
        if not job.continues:
            stack.enter_context(job.directory.locked())
        if job.directory.read_record() != job.record:
            raise LockedError(f"Another dqn has just written to {job.directory.path}. Run the command again.")
        say(table(describe_plan(plan)) + "\n")
        return Run(plan, stop, callbacks, deadline).execute(on_failure)


class Run:
    """The caller holds the directory's lock."""

    _progress: TrainingProgress

    def __init__(
        self, plan: Plan, stop: StopRequest, callbacks: Sequence[Callback] = (), deadline: Deadline | None = None
    ) -> None:
        config, started = plan.job.config, time.perf_counter()
        self._plan, self._stop, self._deadline = plan, stop, deadline
        self._has_begun = False
        self._watch = Watch()
        named = dict(zip(distinct_names(config.callbacks), map(load_callback, config.callbacks), strict=True))
        # The tracker comes last, so that it gets what the others add.
        trackers = [Tracker(config.tracking, plan.job.directory)] if config.tracking else []
        everyone = [*named.values(), *callbacks, *trackers]
        self._hooks = Hooks(everyone, plan.spec, stop)
        self._on_all_ranks = plan.ranks.call
        self._loop = plan.ranks.build(Loop, config, plan.compute, plan.initial_weights, plan.inputs)
        self._timetable = Timetable(self._loop)
        self._loop.agent.watcher = self._hooks if everyone else None
        self._files = RunFiles(plan, self._loop, stop, named, started)
        self._evaluator = Evaluator(self._loop, self._files, self._hooks, stop, deadline)

    @property
    def _config(self) -> Config:
        return self._files.config

    def execute(self, on_failure: Callable[[TrainResult], object]) -> TrainResult:
        """Trains, and leaves the outcome in run.json, also when it raises."""
        with ExitStack() as stack:
            stack.enter_context(closing(self._loop))
            stack.callback(setattr, self._stop, "waiting_for", f"{self._config.env.id} to close")
            position = self._files.restore()
            with self._files.on_disk():
                self._files.metrics = Metrics(self._plan.job.directory, self._config.env.log_info, position)
            self._stop.defer()
            try:
                self._files.open(stack)
                self._progress = stack.enter_context(
                    closing(TrainingProgress(self._config, self._loop.step, self._loop.stride))
                )
                self._files.status = self._train_or_salvage()
                self._files.write_record()
            except BaseException as error:
                self._files.status = "interrupted" if self._stop.has_given_up else "failed"
                with suppress(RunError):
                    self._files.write_record()
                if self._files.status == "failed":
                    on_failure(self._result())
                # The first fault is the one to report.
                with suppress(Exception):
                    self._end()
                # Any other exception is a fault in an environment or in dqn, and needs its traceback.
                if isinstance(error, RunError):
                    raise self._failure(error) from None
                raise
            self._end()
        return self._result()

    def _end(self) -> None:
        if self._has_begun:
            step, is_over = self._loop.step, self._files.status in ENDED
            self._stop.waiting_for = "the callbacks to end"
            score = self._files.metrics.evaluation_at(step) if is_over else None
            self._log_scalars(self._hooks.end(step, self._files.status, score))

    def _result(self) -> TrainResult:
        checkpoint = self._plan.checkpoint
        job, record = replace(self._plan.job, config=self._config), self._files.record()
        return job.with_findings(job.result(record, checkpoint.step if checkpoint else None), record)

    def _train_or_salvage(self) -> Status:
        """Saves what can be saved when an environment ends the process or hangs, or an evaluation fails."""
        try:
            return self._train()
        except BaseException as error:
            # After an exception in a step, the last checkpoint is the better start, since it is exact.
            left_in_step = self._loop.awaits_envs and isinstance(error, SystemExit | KeyboardInterrupt)
            if not (self._evaluator.is_playing or left_in_step):
                raise
            # The other ranks are in the middle of that step, and cannot be asked.
            can_save = self._evaluator.is_playing or self._plan.ranks.size == 1
            if can_save and self._files.checkpoint_step != self._loop.step:
                self._save_checkpoint()
            if can_save and self._stop.has_given_up:
                return "interrupted"
            if isinstance(error, SystemExit) and not self._stop.has_given_up:
                raise RunError(describe_exit(error)) from None
            raise

    def _train(self) -> Status:
        config, loop, timetable = self._config, self._loop, self._timetable
        self._logged_at = time.perf_counter()
        self._logged_step = loop.step
        self._has_begun = True
        self._log_scalars(self._hooks.start(loop.step, self._plan.job.directory.path, config))
        self._learn_from_demonstrations()
        if self._deadline:
            self._deadline.begin(config.learner.learning_starts)
            timetable.last_step = math.inf
        self._evaluate_if_owed()
        while (status := self._outcome()) == "running":
            self._advance()
            if self._deadline and self._deadline.has_come(loop.step, timetable.has_evaluation()):
                self._files.set_steps(loop.step)
                timetable.last_step, self._deadline = loop.step, None
            if timetable.has_log():
                self._log()
            # Before the evaluation, which may be long and which a resume makes up. The last is saved below.
            if (timetable.has_checkpoint() or self._files.is_save_overdue()) and self._outcome() == "running":
                self._save_checkpoint(with_replay=not timetable.is_closing or config.checkpoint.keep_replay)
            self._evaluate_if_owed()
        self._save_checkpoint(with_replay=status == "interrupted" or config.checkpoint.keep_replay)
        if status == "interrupted":
            return status
        if self._plan.log and not config.env.exists:
            return self._evaluator.give_verdict(self._plan.log, status)
        return self._evaluator.choose_result(status)

    def _learn_from_demonstrations(self) -> None:
        agent = self._loop.agent
        if agent.owes_first_updates:
            say(f"Learning from the demonstrations first, for {self._config.data.first_updates:,} updates.")
        while agent.owes_first_updates and not self._stop.is_requested():
            self._on_all_ranks(self._loop.learn_from_demonstrations)
            if self._files.is_save_overdue():
                self._save_checkpoint()

    def _advance(self) -> None:
        loop, stop, started = self._loop, self._stop, time.perf_counter()
        stop.waiting_for = f"a step of {self._config.env.id} to end, to save the run"
        episodes = [episode for ended in self._on_all_ranks(loop.advance) for episode in ended]
        stop.usual_seconds = max(time.perf_counter() - started, SLOW_STEP_MEMORY * stop.usual_seconds)
        if episodes:
            if self._deadline:
                self._deadline.note_training(episodes)
            with self._files.on_disk():
                logged = self._files.metrics.episodes(loop.step, episodes, self._files.seconds())
            for scalars in (*logged, self._hooks.episodes_end(loop.step, episodes)):
                self._log_scalars(scalars)
        total_steps = self._deadline.expected_steps(loop.step) if self._deadline else None
        self._progress.advance(loop.step, loop.mean_reward, episodes, total_steps, self._evaluator.standing)

    def _outcome(self) -> Status:
        if has_met_target(self._config, self._files.target_met):
            return "reached_target"
        if self._timetable.is_closing and not self._is_evaluation_owed():
            return "finished"
        return "interrupted" if self._stop.is_requested() else "running"

    def _is_evaluation_owed(self) -> bool:
        return self._loop.step > self._files.evaluated_step and self._timetable.has_evaluation()

    def _log(self) -> None:
        loop, now = self._loop, time.perf_counter()
        ranks = self._on_all_ranks(loop.take_scalars)
        scalars = {f"train/{name}": statistics.fmean(values[name] for values in ranks) for name in ranks[0]}
        for rank, values in enumerate(ranks if len(ranks) > 1 else ()):
            scalars |= {f"rank{rank}/{name}": values[name] for name in LOGGED_PER_RANK if name in values}
        if now > self._logged_at:
            scalars["speed/steps_per_second"] = (loop.step - self._logged_step) / (now - self._logged_at)
        if self._timetable.has_probe():
            scalars |= {f"diagnosis/{name}": value for name, value in loop.agent.diagnostics().items()}
        self._log_scalars(scalars | self._hooks.take_update_metrics())
        self._watch.look(self._files.history())
        self._logged_step, self._logged_at = loop.step, now

    def _log_scalars(self, scalars: dict[str, float]) -> None:
        if scalars:
            scalars = self._hooks.log(self._loop.step, scalars)
            with self._files.on_disk():
                self._files.metrics.scalars(self._loop.step, scalars)

    def _evaluate_if_owed(self) -> None:
        """A signal cuts an evaluation short, and it is then still owed when the run continues."""
        if not self._is_evaluation_owed():
            return
        started = time.perf_counter()
        if (scalars := self._evaluator.evaluate()) is None:
            return
        self._log_scalars(scalars)
        self._watch.look(self._files.history(), has_new_score=True)
        # The speed curve is of training alone.
        self._logged_at += time.perf_counter() - started

    def _save_checkpoint(self, with_replay: bool = True) -> None:
        started = time.perf_counter()
        if self._deadline and self._loop.step:
            self._files.set_steps(self._deadline.expected_steps(self._loop.step))
        self._files.save_checkpoint(with_replay)
        if self._deadline:
            self._deadline.save_seconds = time.perf_counter() - started

    def _failure(self, cause: RunError) -> RunError:
        step = self._files.checkpoint_step
        saved = "" if step is None else f" The checkpoint of step {step:,} is safe."
        return RunError(f"The run failed at step {self._loop.step:,}. {cause}{saved}")

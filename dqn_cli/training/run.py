"""A whole run: the loop, and around it logging, evaluation and saving."""

import errno
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from dqn_cli.agent.plugins.state import load_states, saved_states
from dqn_cli.config.budget import FROM_BUDGET, from_budget, with_steps
from dqn_cli.config.plugins import distinct_names
from dqn_cli.core.errors import LockedError, RunError
from dqn_cli.core.exits import describe_exit
from dqn_cli.core.messages import say, table
from dqn_cli.core.ranks import ALONE, Ranks
from dqn_cli.core.signals import StopRequest
from dqn_cli.diagnosis.baselines import measure_levels
from dqn_cli.diagnosis.findings import beats_random
from dqn_cli.diagnosis.history import History
from dqn_cli.diagnosis.watch import Watch
from dqn_cli.envs.factory import protocol
from dqn_cli.evaluation.statistics import mean_info
from dqn_cli.runs.directory import ENDED, ChosenPolicy, Record, Status
from dqn_cli.runs.metrics import LogPosition, Metrics
from dqn_cli.runs.policy_file import StoredPolicy
from dqn_cli.runs.zoo import lasting_name
from dqn_cli.training.callbacks import Callback
from dqn_cli.training.deadline import Deadline, plan_for_budget
from dqn_cli.training.describing import arithmetic_changes, describe_plan, describe_setup
from dqn_cli.training.evaluating import CancelledError, evaluate, player, score_of
from dqn_cli.training.hooks import Hooks, load_callback
from dqn_cli.training.job import Job, TrainResult, has_met_target
from dqn_cli.training.loop import Loop, refusing_damage
from dqn_cli.training.plan import Plan
from dqn_cli.training.progress import Progress
from dqn_cli.training.result import choose_result
from dqn_cli.training.saved_state import RunState
from dqn_cli.training.timetable import Timetable
from dqn_cli.training.tracking import Tracker

LOGGED_PER_RANK = ("loss", "q_mean", "lr")
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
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


def _first_budget(record: Record) -> int | None:
    """Older runs did not note it, but one that has finished shows it."""
    return record.first_budget or (record.step if record.status == "finished" else None)


class Run:
    """The caller holds the directory's lock. Its clock is `perf_counter`, as `monotonic` is coarse on Windows."""

    _metrics: Metrics
    _progress: Progress

    def __init__(
        self, plan: Plan, stop: StopRequest, callbacks: Sequence[Callback] = (), deadline: Deadline | None = None
    ) -> None:
        self._plan, self._deadline = plan, deadline
        self._config = plan.job.config
        self._directory = plan.job.directory
        self._stop = stop
        self._status: Status = "running"
        self._started = time.perf_counter()
        self._earlier_seconds = 0.0
        self._resumed_from_step = self._checkpoint_step = plan.checkpoint.step if plan.checkpoint else None
        self._evaluated_step = 0
        self._has_begun = self._is_evaluating = False
        self._best_mean: float | None = None
        self._target_met: float | None = None
        self._chosen: ChosenPolicy | None = None
        self._watch = Watch()
        earlier = plan.job.record
        self._levels = earlier.levels if earlier else None
        self._first_budget = (earlier and _first_budget(earlier)) or self._config.steps
        named = self._config.callbacks
        self._named_callbacks = dict(zip(distinct_names(named), map(load_callback, named), strict=True))
        # The tracker comes last, so that it gets what the others add.
        trackers = [Tracker(self._config.tracking, self._directory)] if self._config.tracking else []
        everyone = [*self._named_callbacks.values(), *callbacks, *trackers]
        self._hooks = Hooks(everyone, plan.spec, stop)
        self._on_all_ranks = plan.ranks.call
        self._loop = plan.ranks.build(Loop, self._config, plan.compute, plan.initial_weights)
        self._timetable = Timetable(self._loop)
        self._loop.agent.watcher = self._hooks if everyone else None
        # A back end that fails its self-check gives way to another.
        self._setup = describe_setup(replace(plan.compute, backend=self._loop.agent.backend))

    def execute(self, on_failure: Callable[[TrainResult], object]) -> TrainResult:
        """Trains, and leaves the outcome in run.json, also when it raises."""
        with ExitStack() as stack:
            stack.enter_context(closing(self._loop))
            stack.callback(setattr, self._stop, "waiting_for", f"{self._config.env.id} to close")
            position = self._restore()
            with self._on_disk():
                self._metrics = Metrics(self._directory, self._config.env.log_info, position)
            self._stop.defer()
            try:
                self._open_directory(stack)
                self._status = self._train_or_salvage()
                self._write_record()
            except BaseException as error:
                self._status = "interrupted" if self._stop.has_given_up else "failed"
                with suppress(RunError):
                    self._write_record()
                if self._status == "failed":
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
            step, is_over = self._loop.step, self._status in ENDED
            self._stop.waiting_for = "the callbacks to end"
            score = self._metrics.evaluation_at(step) if is_over else None
            self._log_scalars(self._hooks.end(step, self._status, score))

    def _result(self) -> TrainResult:
        job, record = replace(self._plan.job, config=self._config), self._record()
        return job.with_findings(job.result(record, self._resumed_from_step), record)

    def _history(self) -> History:
        return History(self._directory, self._config, self._record())

    def _train_or_salvage(self) -> Status:
        """Saves what can be saved when an environment ends the process or hangs, or an evaluation fails."""
        try:
            return self._train()
        except BaseException as error:
            # After an exception in a step, the last checkpoint is the better start, since it is exact.
            left_in_step = self._loop.awaits_envs and isinstance(error, SystemExit | KeyboardInterrupt)
            if not (self._is_evaluating or left_in_step):
                raise
            # The other ranks are in the middle of that step, and cannot be asked.
            can_save = self._is_evaluating or self._plan.ranks.size == 1
            if can_save and self._checkpoint_step != self._loop.step:
                self._save_checkpoint()
            if can_save and self._stop.has_given_up:
                return "interrupted"
            if isinstance(error, SystemExit) and not self._stop.has_given_up:
                raise RunError(describe_exit(error)) from None
            raise

    def _train(self) -> Status:
        config, loop, timetable = self._config, self._loop, self._timetable
        self._saved_at = self._logged_at = time.perf_counter()
        self._logged_step = loop.step
        self._has_begun = True
        self._log_scalars(self._hooks.start(loop.step, self._directory.path, config))
        self._learn_from_demonstrations()
        if self._deadline:
            self._deadline.begin()
            timetable.last_step = math.inf
        self._evaluate_if_owed()
        while (status := self._outcome()) == "running":
            self._advance()
            if self._deadline and self._deadline.has_come(loop.step, timetable.has_evaluation()):
                self._set_steps(loop.step)
                timetable.last_step, self._deadline = loop.step, None
            if timetable.has_log():
                self._log()
            # Before the evaluation, which may be long and which a resume makes up. The last is saved below.
            if (timetable.has_checkpoint() or self._is_save_overdue()) and self._outcome() == "running":
                self._save_checkpoint(with_replay=not timetable.is_closing or config.checkpoint.keep_replay)
            self._evaluate_if_owed()
        self._save_checkpoint(with_replay=status == "interrupted" or config.checkpoint.keep_replay)
        return status if status == "interrupted" else self._choose_result(status)

    def _set_steps(self, steps: int) -> None:
        """A timed run's config.yaml has the steps that it is heading for, which a resume then takes as its budget."""
        self._config, self._first_budget = with_steps(self._config, steps), steps
        with self._stop.saving(), self._on_disk():
            self._write_config()

    def _write_config(self) -> None:
        self._directory.write_config(self._config, {FROM_BUDGET: from_budget(self._config)})

    def _choose_result(self, status: Status) -> Status:
        """After the last checkpoint, which thus keeps the best evaluation's policy for a run that goes on."""
        self._stop.waiting_for = f"an evaluation's step of {self._config.env.id} to end"
        self._is_evaluating = True
        try:
            chosen = choose_result(self._history(), self._loop.agent.policy, status, self._stop.is_made)
        except CancelledError:
            return "interrupted"
        self._is_evaluating = False
        if chosen:
            with self._stop.saving(), self._on_disk():
                self._directory.write_policy(self._directory.best_policy, replace(chosen.policy, config=self._config))
            self._chosen = ChosenPolicy(step=chosen.policy.step, score=chosen.score)
        return status

    def _learn_from_demonstrations(self) -> None:
        agent = self._loop.agent
        if agent.owes_first_updates:
            say(f"Learning from the demonstrations first, for {self._config.data.first_updates:,} updates.")
        while agent.owes_first_updates and not self._stop.is_made():
            self._on_all_ranks(self._loop.learn_from_demonstrations)
            if self._is_save_overdue():
                self._save_checkpoint()

    def _advance(self) -> None:
        loop, stop, started = self._loop, self._stop, time.perf_counter()
        stop.waiting_for = f"a step of {self._config.env.id} to end, to save the run"
        episodes = [episode for ended in self._on_all_ranks(loop.advance) for episode in ended]
        stop.usual_seconds = max(time.perf_counter() - started, SLOW_STEP_MEMORY * stop.usual_seconds)
        if episodes:
            if self._deadline:
                self._deadline.note_training(episodes)
            with self._on_disk():
                logged = self._metrics.episodes(loop.step, episodes, self._seconds())
            for scalars in (*logged, self._hooks.episodes_end(loop.step, episodes)):
                self._log_scalars(scalars)
        self._progress.advance(loop.step, loop.mean_reward, episodes)

    def _outcome(self) -> Status:
        if has_met_target(self._config, self._target_met):
            return "reached_target"
        if self._timetable.is_closing and not self._is_evaluation_owed():
            return "finished"
        return "interrupted" if self._stop.is_made() else "running"

    def _is_save_overdue(self) -> bool:
        is_late = 0 < self._config.checkpoint.every_seconds <= time.perf_counter() - self._saved_at
        return is_late or self._directory.has_lost_checkpoints

    def _is_evaluation_owed(self) -> bool:
        return self._loop.step > self._evaluated_step and self._timetable.has_evaluation()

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
        self._watch.look(self._history())
        self._logged_step, self._logged_at = loop.step, now

    def _log_scalars(self, scalars: dict[str, float]) -> None:
        if scalars:
            scalars = self._hooks.log(self._loop.step, scalars)
            with self._on_disk():
                self._metrics.scalars(self._loop.step, scalars)

    def _evaluate_if_owed(self) -> None:
        """A signal cuts an evaluation short, and it is then still owed when the run continues."""
        if not self._is_evaluation_owed():
            return
        settings, step, started = self._config.eval, self._loop.step, time.perf_counter()
        policy = self._save_last_policy()
        self._stop.waiting_for = f"an evaluation's step of {self._config.env.id} to end, to save the run"
        self._is_evaluating = True
        self._levels = levels = self._levels or measure_levels(self._config, self._stop.is_made)
        play = player(self._loop.agent.policy, self._config, step, self._stop.is_made)
        playing_from = time.perf_counter()
        try:
            episodes, has_reached_target = evaluate(play, self._config, levels.random if levels else None)
        except CancelledError:
            self._is_evaluating = False
            return
        self._is_evaluating = False
        if self._deadline:
            self._deadline.note_evaluation(episodes, time.perf_counter() - playing_from)
        scores, score = [episode.score for episode in episodes], score_of(episodes)
        mean, std = score.mean, score.std
        self._evaluated_step = step
        self._target_met = settings.stop_at if has_reached_target else None
        # Of two equal scores, the policy that has learnt longer wins.
        is_best = self._best_mean is None or mean >= self._best_mean
        with self._stop.saving(), self._on_disk():
            logged = self._metrics.evaluation(step, mean, std, len(scores), self._seconds(), mean_info(episodes))
            if is_best:
                self._best_mean = mean
                self._directory.write_policy(self._directory.best_policy, policy)
        self._write_record()
        history = self._history()
        if not beats_random(history, score):
            verdict = ", not clearly better than random play"
        else:
            verdict = ", the best so far" if is_best else ""
        say(f"step {step:,}: evaluation {mean:,.1f} (std {std:,.1f}) over {len(scores)} episodes{verdict}")
        self._log_scalars(logged | self._hooks.evaluation(step, scores, mean, std))
        self._watch.look(history, has_new_score=True)
        # The speed curve is of training alone.
        self._logged_at += time.perf_counter() - started

    def _save_last_policy(self) -> StoredPolicy:
        with self._stop.saving(), self._on_disk():
            weights = self._loop.agent.weights()
            policy = StoredPolicy(self._config, self._plan.spec, self._loop.step, weights, self._plan.code_hashes)
            self._directory.write_policy(self._directory.last_policy, policy)
        return policy

    def _save_checkpoint(self, with_replay: bool = True) -> None:
        def add_other_ranks(scratch: Path) -> None:
            errors = self._on_all_ranks(self._loop.save_beside_first_rank, scratch.absolute(), with_replay)
            for error in filter(None, errors):
                raise error

        started = time.perf_counter()
        if self._deadline and self._loop.step:
            self._set_steps(self._deadline.expected_steps(self._loop.step))
        with self._stop.saving(), self._on_disk():
            policy = self._save_last_policy()
            state = {
                "loop": self._loop.state_dict(with_replay),
                "logs": {"sizes": self._metrics.sync()},
                "setup": self._setup,
                "seconds": self._seconds(),
                "evaluated_step": self._evaluated_step,
                "best_mean": self._best_mean,
                "target_met": self._target_met,
                "callbacks": saved_states(self._named_callbacks),
            }
            # Older checkpoints hold replays too, so they go with it.
            keep = self._config.checkpoint.keep if with_replay else 1
            self._directory.save_checkpoint(state, policy, keep, add_other_ranks)
            self._checkpoint_step, self._saved_at = policy.step, time.perf_counter()
            self._write_record()
        if self._deadline:
            self._deadline.save_seconds = self._saved_at - started

    def _restore(self) -> LogPosition | None:
        """Puts the loop where it is to start from, and returns where the logs stood there. It writes nothing."""
        checkpoint = self._plan.checkpoint
        if checkpoint is None:
            if self._plan.job.continues:
                say("The run stopped before its first checkpoint, so it starts again from step 0.")
            self._on_all_ranks(self._loop.start)
            return None
        say(f"Resuming from step {checkpoint.step:,} ({checkpoint.path}).")
        restored = self._on_all_ranks(self._loop.restore, checkpoint)
        with refusing_damage(checkpoint):
            state = RunState.model_validate(restored[0][1])
        reasons = arithmetic_changes(state.setup.model_dump(), self._setup)
        reasons += dict.fromkeys(reason for of_rank, _ in restored for reason in of_rank)
        if reasons:
            say(f"This resume is not exact (not bit-exact with an unbroken run): {'; '.join(reasons)}.")
        load_states(self._named_callbacks, state.callbacks)
        self._earlier_seconds = state.seconds
        self._evaluated_step = state.evaluated_step
        self._best_mean = state.best_mean
        self._target_met = state.target_met
        return LogPosition(checkpoint.step, state.evaluated_step, state.logs.sizes)

    def _open_directory(self, stack: ExitStack) -> None:
        """Makes the directory show the step that the run starts from, and nothing later."""
        directory, checkpoint = self._directory, self._plan.checkpoint
        with self._stop.saving(), self._on_disk():
            directory.take_over()
            # First, since it is what marks the folder as a run.
            self._write_record()
            self._write_config()
            for damaged, damage in self._plan.damaged.items():
                say(f"{damaged.path} is damaged ({damage}). It is set aside as {damaged.set_aside().name}.")
            if best := checkpoint.best_policy() if checkpoint else None:
                directory.write(directory.best_policy, best)
            else:
                directory.delete(directory.best_policy)
            self._save_last_policy()
            self._metrics.open()
            stack.callback(self._metrics.close)
        self._progress = stack.enter_context(closing(Progress(self._config, self._loop.step, self._loop.stride)))

    @contextmanager
    def _on_disk(self) -> Iterator[None]:
        """Around the run's own files only: an OSError from an environment has another cause."""
        try:
            yield
        except OSError as error:
            path = error.filename2 or error.filename or self._directory.path
            fix = "Make room" if error.errno in NO_ROOM else "Check that it is writable and not open in another program"
            raise RunError(f"Cannot write to {path}: {error.strerror}. {fix}, then run it again.") from None

    def _failure(self, cause: RunError) -> RunError:
        saved = "" if self._checkpoint_step is None else f" The checkpoint of step {self._checkpoint_step:,} is safe."
        return RunError(f"The run failed at step {self._loop.step:,}. {cause}{saved}")

    def _write_record(self) -> None:
        with self._on_disk():
            self._directory.write_record(self._record())

    def _record(self) -> Record:
        init_from = self._plan.init_from
        return Record(
            status=self._status,
            step=self._loop.step,
            updates=self._loop.agent.updates,
            seconds=self._seconds(),
            checkpoint_step=self._checkpoint_step,
            target_met=self._target_met,
            first_budget=self._first_budget,
            time_budget=self._plan.job.time_budget,
            levels=self._levels,
            result=self._chosen,
            label=self._config.label,
            data_sha256=self._plan.log.digest if self._plan.log else None,
            env=self._config.env.id,
            protocol=protocol(self._config.env),
            ranks=self._plan.ranks.size,
            preset=self._plan.job.preset,
            init_from=lasting_name(init_from) if init_from else None,
            **self._setup,
        )

    def _seconds(self) -> float:
        return self._earlier_seconds + time.perf_counter() - self._started

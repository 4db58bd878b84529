"""What a run keeps in its directory: its record, config, policies and checkpoints, and how it takes them up again."""

import errno
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from dqn_cli.agent.plugins.state import load_states, saved_states
from dqn_cli.config.budget import with_steps
from dqn_cli.core.errors import RunError
from dqn_cli.core.messages import say
from dqn_cli.core.ranges import fitting, union
from dqn_cli.core.signals import StopRequest
from dqn_cli.envs.factory import protocol
from dqn_cli.runs.metrics import LogPosition, Metrics
from dqn_cli.runs.policy_file import StoredPolicy, read_policy
from dqn_cli.runs.reader import StoredRun
from dqn_cli.runs.record import ChosenPolicy, RunRecord, Status, Verdict
from dqn_cli.runs.zoo import lasting_name
from dqn_cli.training.describing import arithmetic_changes, describe_setup
from dqn_cli.training.loop import Loop, refusing_damage
from dqn_cli.training.plan import Plan
from dqn_cli.training.saved_state import RunState

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class RunFiles:
    """Its public fields are the run's standing, which the record and the checkpoints hold.

    Its clock is `perf_counter`, as `monotonic` is coarse on Windows.
    """

    metrics: Metrics

    def __init__(
        self, plan: Plan, loop: Loop, stop: StopRequest, named_callbacks: dict[str, object], started: float
    ) -> None:
        earlier = plan.job.record
        self.config = plan.job.config
        self.status: Status = "running"
        self.checkpoint_step = plan.checkpoint.step if plan.checkpoint else None
        self.evaluated_step = 0
        self.best_mean: float | None = None
        self.target_met: float | None = None
        self.levels = earlier.levels if earlier else None
        self.chosen: ChosenPolicy | None = None
        self.verdict: Verdict | None = None
        self._plan, self._loop, self._stop, self._named_callbacks = plan, loop, stop, named_callbacks
        self._directory = plan.job.directory
        self._started, self._saved_at, self._earlier_seconds = started, started, 0.0
        self._first_budget = (earlier and earlier.first_budget) or self.config.steps
        # A back end that fails its self-check gives way to another.
        self._setup = describe_setup(replace(plan.compute, backend=loop.agent.backend))

    def save_best_policy(self, policy: StoredPolicy) -> None:
        with self._stop.saving(), self.on_disk():
            self._directory.write_policy(self._directory.best_policy, replace(policy, config=self.config))

    def save_last_policy(self) -> StoredPolicy:
        with self._stop.saving(), self.on_disk():
            weights, ranges = self._loop.agent.weights(), union(self._plan.ranks.call(self._loop.ranges))
            policy = StoredPolicy(
                self.config, self._plan.spec, self._loop.step, weights, self._plan.code_hashes, ranges
            )
            self._directory.write_policy(self._directory.last_policy, policy)
        return policy

    def save_checkpoint(self, with_replay: bool = True) -> None:
        def add_other_ranks(scratch: Path) -> None:
            errors = self._plan.ranks.call(self._loop.save_beside_first_rank, scratch.absolute(), with_replay)
            for error in filter(None, errors):
                raise error

        with self._stop.saving(), self.on_disk():
            policy = self.save_last_policy()
            state = {
                "loop": self._loop.state_dict(with_replay),
                "logs": {"sizes": self.metrics.sync()},
                "setup": self._setup,
                "seconds": self.seconds(),
                "evaluated_step": self.evaluated_step,
                "best_mean": self.best_mean,
                "target_met": self.target_met,
                "callbacks": saved_states(self._named_callbacks),
            }
            # Older checkpoints hold replays too, so they go with it.
            keep = self.config.checkpoint.keep if with_replay else 1
            self._directory.save_checkpoint(state, policy, keep, add_other_ranks)
            self.checkpoint_step, self._saved_at = policy.step, time.perf_counter()
            self.write_record()

    def restore(self) -> LogPosition | None:
        """Puts the loop where it is to start from, and returns where the logs stood there. It writes nothing."""
        checkpoint = self._plan.checkpoint
        if checkpoint is None:
            if self._plan.job.continues:
                say("The run stopped before its first checkpoint, so it starts again from step 0.")
            if self._plan.init_from:
                inherited = fitting(read_policy(self._plan.init_from).ranges, self._plan.spec)
                self._loop.agent.range_tracker.include(inherited)
            self._plan.ranks.call(self._loop.start)
            return None
        say(f"Resuming from step {checkpoint.step:,} ({checkpoint.path}).")
        restored = self._plan.ranks.call(self._loop.restore, checkpoint)
        with refusing_damage(checkpoint):
            state = RunState.model_validate(restored[0][1])
        reasons = arithmetic_changes(state.setup.model_dump(), self._setup)
        reasons += dict.fromkeys(reason for of_rank, _ in restored for reason in of_rank)
        if reasons:
            say(f"This resume is not exact (not bit-exact with an unbroken run): {'; '.join(reasons)}.")
        load_states(self._named_callbacks, state.callbacks)
        self._earlier_seconds = state.seconds
        self.evaluated_step = state.evaluated_step
        self.best_mean = state.best_mean
        self.target_met = state.target_met
        return LogPosition(checkpoint.step, state.evaluated_step, state.logs.sizes)

    def open(self, stack: ExitStack) -> None:
        """Makes the directory show the step that the run starts from, and nothing later."""
        directory, checkpoint = self._directory, self._plan.checkpoint
        with self._stop.saving(), self.on_disk():
            directory.take_over()
            # First, since it is what marks the folder as a run.
            self.write_record()
            self._directory.write_config(self.config)
            for damaged, damage in self._plan.damaged.items():
                say(f"{damaged.path} is damaged ({damage}). It is set aside as {damaged.set_aside().name}.")
            if best := checkpoint.best_policy() if checkpoint else None:
                directory.write(directory.best_policy, best)
            else:
                directory.delete(directory.best_policy)
            self.save_last_policy()
            self.metrics.open()
            stack.callback(self.metrics.close)
        self._saved_at = time.perf_counter()

    @contextmanager
    def on_disk(self) -> Iterator[None]:
        """Around the run's own files only: an OSError from an environment has another cause."""
        try:
            yield
        except OSError as error:
            path = error.filename2 or error.filename or self._directory.path
            fix = "Make room" if error.errno in NO_ROOM else "Check that it is writable and not open in another program"
            raise RunError(f"Cannot write to {path}: {error.strerror}. {fix}, then run it again.") from None

    def write_record(self) -> None:
        with self.on_disk():
            self._directory.write_record(self.record())

    def record(self) -> RunRecord:
        init_from = self._plan.init_from
        return RunRecord(
            status=self.status,
            step=self._loop.step,
            updates=self._loop.agent.updates,
            seconds=self.seconds(),
            checkpoint_step=self.checkpoint_step,
            target_met=self.target_met,
            first_budget=self._first_budget,
            time_budget=self._plan.job.time_budget,
            levels=self.levels,
            result=self.chosen,
            verdict=self.verdict,
            label=self.config.label,
            data_sha256=self._plan.log.digest if self._plan.log else None,
            env=self.config.env.id,
            protocol=protocol(self.config.env),
            ranks=self._plan.ranks.size,
            preset=self._plan.job.preset,
            init_from=lasting_name(init_from) if init_from else None,
            **self._setup,
        )

    def seconds(self) -> float:
        return self._earlier_seconds + time.perf_counter() - self._started

    def history(self) -> StoredRun:
        return StoredRun(self._directory, self.record(), self.config)

    def is_save_overdue(self) -> bool:
        is_late = 0 < self.config.checkpoint.every_seconds <= time.perf_counter() - self._saved_at
        return is_late or self._directory.has_lost_checkpoints

    def set_steps(self, steps: int) -> None:
        """A timed run's config.yaml has the steps that it is heading for, which a resume then takes as its budget."""
        self.config, self._first_budget = with_steps(self.config, steps), steps
        with self._stop.saving(), self.on_disk():
            self._directory.write_config(self.config)

"""What a `dqn train` command asks for, given what its directory already holds. It needs no torch."""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dqn_cli.config.budget import moving_horizons, rescheduled, with_values
from dqn_cli.config.fields import seconds_in
from dqn_cli.config.loading import Sources
from dqn_cli.config.resolving import cautions
from dqn_cli.config.schema import Config
from dqn_cli.config.stored import fixed_differences, for_continuing, written_in
from dqn_cli.config.yaml_io import Layer, single_setting
from dqn_cli.core.errors import InputError
from dqn_cli.core.messages import say
from dqn_cli.core.notebook import ShownAsTable
from dqn_cli.data.opening import is_there
from dqn_cli.diagnosis.findings import Finding, diagnose
from dqn_cli.envs.vector import require_autoreset_mode
from dqn_cli.runs import upgrade
from dqn_cli.runs.checkpoints import Checkpoint
from dqn_cli.runs.config_file import read_config
from dqn_cli.runs.directory import RunDirectory, new_run_path
from dqn_cli.runs.finding import find_policy
from dqn_cli.runs.policy_file import read_policy
from dqn_cli.runs.private_settings import require_private
from dqn_cli.runs.reader import StoredRun
from dqn_cli.runs.record import ENDED, RunRecord, Status
from dqn_cli.training.inputs import Inputs, Prober
from dqn_cli.user_code import all_code, changed_files, not_named_in, reload_if_changed, require_trust


@dataclass(frozen=True)
class TrainResult(ShownAsTable):
    """Its fields are those of `dqn train --json`."""

    run_dir: str
    status: Status
    steps: int
    updates: int
    seconds: float
    steps_per_second: float
    resumed_from_step: int | None
    findings: list[Finding] = field(default_factory=list, hash=False)
    held_out: dict[str, float] | None = field(default=None, hash=False)
    """With no environment: `td_error` and `agreement`, on logged steps that were not learnt from."""
    policy_step: int | None = None
    """The step of the policy that is the run's result, and that the other commands take from its directory."""
    score: float | None = None
    """That policy's mean score."""
    verdict: dict[str, Any] | None = field(default=None, hash=False)
    """With no environment: what the held-out steps say of the policy, as in `dqn eval --data --json`."""


@dataclass(frozen=True)
class Job:
    sources: Sources
    config: Config
    directory: RunDirectory
    continues: bool = False
    """Whether the directory holds this run already."""
    record: RunRecord | None = None
    preset: str | None = None
    init_from: Path | None = None
    time_budget: float | None = None
    """In seconds, once `config` has the steps that they come to."""
    prober: Prober = field(default_factory=Prober)
    as_begun: Inputs | None = None
    """Of a run that goes on from a log: that log, read as it was then."""
    launched: float = field(default_factory=time.perf_counter)
    """When the command began, which a time budget counts from."""

    def inputs(self) -> Inputs:
        return self.as_begun or self.prober.inputs(self.config)

    def config_for(self, steps: int, eval_every: int | None = None) -> Config:
        """Of a new run with a `time`, had it been given these steps."""
        written = [*self.sources.written, single_setting(("steps",), steps, "time")]
        written += [Layer({"eval": {"every": eval_every}})] if eval_every else []
        return self.prober.resolve(replace(self.sources, written=written))

    def require_settings_of(self, checkpoint: Checkpoint, stored: Config) -> None:
        differences, moved = fixed_differences(stored, self.config), moving_horizons(self.config)
        if listed := "; ".join(f"{key}: {text}" for key, text in differences.items() if key not in moved):
            raise InputError(
                f"{self.directory.config} does not match {checkpoint.path} ({listed}). Restore those settings."
            )

    def prepare(self) -> TrainResult | None:
        """Says what the user should know first. Returns the result if the run is complete already."""
        if self.record and (result := self.result_if_done()):
            more = "--steps or --time" if result.steps >= self.config.steps else "or clear eval.stop_at"
            say(f"There is nothing left to do in {result.run_dir}. To train on, raise {more}.")
            for warning in self.edits_since_training():
                say(warning)
            return self.with_findings(result, self.record)
        if self.sources.had_noisy_layers() and not self.config.network.noisy and self.config.uses_epsilon:
            say("Noisy layers are turned off, so epsilon-greedy is back on.")
        if not self.continues and self.config.env.exists:
            require_autoreset_mode(self.config.env)
        for caution in cautions(self.config):
            say(f"Warning: {caution}")
        self.directory.check_usable()
        return None

    def edits_since_training(self) -> list[str]:
        """Warnings for a run that is complete, and so will not be trained on the code as it is now."""
        code, directory = all_code(self.config), self.directory
        if not code or not directory.last_policy.exists():
            return []
        reload_if_changed(code)
        return [
            f"Warning: {file} has changed since training. To try the new code, choose a new {directory.flag}."
            for file in changed_files(read_policy(directory.last_policy).code_hashes, code)
        ]

    def result(self, record: RunRecord, resumed_from_step: int | None) -> TrainResult:
        speed = round(record.step / record.seconds, 1) if record.seconds else 0.0
        return TrainResult(
            str(self.directory.path),
            record.status,
            record.step,
            record.updates,
            record.seconds,
            speed,
            resumed_from_step,
            policy_step=record.result.step if record.result else None,
            score=record.result.score.mean if record.result else None,
            verdict=record.verdict.model_dump() if record.verdict else None,
        )

    def with_findings(self, result: TrainResult, record: RunRecord) -> TrainResult:
        run = StoredRun(self.directory, record, self.config)
        return replace(result, findings=list(diagnose(run)), held_out=run.held_out)

    def result_if_done(self) -> TrainResult | None:
        record, config = self.record, self.config
        if record is None:
            return None
        if record.status in ENDED:
            is_done = record.step >= config.steps or has_met_target(config, record.target_met)
            return self.result(record, record.step) if is_done else None
        # Closing a run that is past a lowered budget could drop its replay, so it is left as it is.
        if (record.checkpoint_step or 0) >= config.steps + config.env.num_envs * record.ranks:
            return self.result(record.model_copy(update={"status": "finished"}), record.checkpoint_step)
        return None


def has_met_target(config: Config, target_met: float | None) -> bool:
    """A run that has reached its `eval.stop_at` goes on only once that is raised or cleared."""
    return target_met is not None and config.eval.stop_at is not None and config.eval.stop_at <= target_met


def define_job(
    sources: Sources,
    directory: RunDirectory | None,
    init_from: Path | None = None,
    must_exist: bool = False,
    trust_code: bool = False,
    prober: Prober | None = None,
) -> Job:
    prober = prober or Prober()
    if directory and (stored := _stored_config(directory)):
        return _continued(stored, sources, directory, init_from, trust_code, prober)
    if directory and must_exist:
        raise InputError(
            f"{directory.path} holds no run to resume. Give the folder that has config.yaml and checkpoints/."
        )
    if init_from:
        under, over = upgrade.settings_of_weights(read_policy(find_policy(init_from)).config.network)
        sources = replace(sources, presets=[under, *sources.presets, over])
    # As in a command that was copied from a report.
    require_private({key: value for key, value in sources.stacked().values.items() if key != "label"}, "The config")
    config = prober.resolve(sources)
    directory = directory or RunDirectory(new_run_path(config))
    record = directory.read_record()
    return Job(sources, config, directory, record is not None, record, sources.preset_name, init_from, prober=prober)


def _stored_config(directory: RunDirectory) -> Config | None:
    try:
        if not directory.holds_run():
            return None
    except OSError as error:
        raise directory.unusable(error) from None
    if directory.config.exists():
        return read_config(directory.config)
    checkpoint, _ = directory.checkpoints.newest_good()
    return checkpoint.policy().config if checkpoint else None


def _continued(
    stored: Config, sources: Sources, directory: RunDirectory, init_from: Path | None, trust_code: bool, prober: Prober
) -> Job:
    record = directory.read_record()
    config = for_continuing(stored, sources, str(directory.path), directory.flag)
    if record:
        config = upgrade.back_end(config, stored, record.backend, record.threads)
    time_budget = record.time_budget if record and config.steps == stored.steps else None
    if config.time:
        time_budget = seconds_in(config.time)
        config = with_values(config, {"time": None, "steps": _steps_in(time_budget, stored, record)})
    config = rescheduled(config, (record and record.checkpoint_step) or 0, written_in(sources))
    preset = record.preset if record else sources.preset_name
    if sources.preset_name not in (None, preset):
        raise InputError(
            f"{directory.path} holds a run of the preset {preset or '(none)'}, not {sources.preset_name}. "
            f"Choose a new {directory.flag}."
        )
    written = sources.stacked()
    require_trust(not_named_in(written, all_code(config)), directory.config, trust_code)
    require_private(config.model_dump(mode="json", exclude={"label"}), directory.path)
    moved = [reference for reference in all_code(config) if reference not in all_code(stored)]
    if moved and directory.last_policy.exists():
        for file in changed_files(read_policy(directory.last_policy).code_hashes, moved):
            raise InputError(
                f"{directory.path} holds a run of other code: {file} differs from its file in path and content. "
                f"Give an unchanged copy, or choose a new {directory.flag}."
            )
    # A finished run needs its log no more. One that goes on is told by its plan that the log has gone.
    began_with = record.data_sha256 if record and record.checkpoint_step is not None else None
    as_begun = _inputs_as_begun(config, began_with, directory, prober) if began_with and is_there(config.data) else None
    if record and (record.checkpoint_step is not None or not init_from):
        # It matters only to a run that was killed before its first checkpoint.
        init_from = Path(record.init_from) if record.init_from else None
    return Job(sources, config, directory, True, record, preset, init_from, time_budget, prober, as_begun)


def _inputs_as_begun(config: Config, digest: str, directory: RunDirectory, prober: Prober) -> Inputs:
    spec = read_policy(directory.last_policy).spec if directory.last_policy.exists() else None
    if found := prober.inputs_as_begun(config, digest, spec):
        return found
    raise InputError(
        f"{config.data.name} has changed: its steps are not those that {directory.path} began with. Give the "
        f"old log with --set data.path=FILE, or choose a new {directory.flag}."
    )


def _steps_in(seconds: float, stored: Config, record: RunRecord | None) -> int:
    """The budget of a run that has begun, and is to take this long in all."""
    if record and record.time_budget:
        return max(round(stored.steps * seconds / record.time_budget), 1)
    if not (record and record.step and record.seconds):
        raise InputError("This run has taken no step, so its speed is not known. Give --steps, or start a new run.")
    return max(round(seconds * record.step / record.seconds), 1)

"""What a `dqn train` command asks for, given what its directory already holds. It needs no torch."""

from dataclasses import dataclass
from pathlib import Path

from dqn_cli.config.code import all_code, changed_files, require_trust
from dqn_cli.config.loading import Probe, Sources, resolve
from dqn_cli.config.schema import Config
from dqn_cli.config.stored import for_continuing, not_named_in, read_stored
from dqn_cli.core.errors import InputError, LockedError
from dqn_cli.envs.factory import probe_spec
from dqn_cli.runs.directory import Record, RunDirectory, Status, new_run_path
from dqn_cli.runs.policy_file import read_policy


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


@dataclass(frozen=True)
class Job:
    config: Config
    directory: RunDirectory
    continues: bool = False
    """Whether the directory holds this run already."""
    record: Record | None = None
    preset: str | None = None
    init_from: Path | None = None
    device_is_inherited: bool = False
    """Whether `device` was chosen for an earlier command, perhaps on another machine."""

    def result(self, record: Record, resumed_from_step: int | None) -> TrainResult:
        speed = round(record.step / record.seconds, 1) if record.seconds else 0.0
        return TrainResult(
            str(self.directory.path),
            record.status,
            record.step,
            record.updates,
            record.seconds,
            speed,
            resumed_from_step,
        )

    def check_unchanged(self) -> None:
        """To be called with the lock held: another job may have come and gone since this one was defined."""
        if self.directory.read_record() != self.record:
            raise LockedError(f"Another dqn has just written to {self.directory.path}. Run the command again.")

    def result_if_done(self) -> TrainResult | None:
        record, config = self.record, self.config
        if record is None:
            return None
        if record.status in ("finished", "reached_target"):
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
    run_dir: Path | None,
    init_from: Path | None = None,
    must_exist: bool = False,
    trust_code: bool = False,
    probe: Probe = probe_spec,
) -> Job:
    directory = RunDirectory(run_dir) if run_dir else None
    if directory and (stored := _stored_config(directory)):
        return _continued(stored, sources, directory, init_from, trust_code)
    if must_exist:
        raise InputError(f"{run_dir} holds no run to resume. Give the folder that has config.yaml and checkpoints/.")
    config = resolve(sources, probe)
    directory = directory or RunDirectory(new_run_path(config))
    record = directory.read_record()
    return Job(config, directory, record is not None, record, sources.preset_name, init_from)


def _stored_config(directory: RunDirectory) -> Config | None:
    try:
        if not directory.holds_run():
            return None
    except OSError as error:
        raise directory.unusable(error) from None
    if directory.config.exists():
        return read_stored(directory.config)
    checkpoint, _ = directory.checkpoints.newest_good()
    return checkpoint.policy().config if checkpoint else None


def _continued(
    stored: Config, sources: Sources, directory: RunDirectory, init_from: Path | None, trust_code: bool
) -> Job:
    record = directory.read_record()
    config = for_continuing(stored, sources, str(directory.path))
    preset = record.preset if record else sources.preset_name
    if sources.preset_name not in (None, preset):
        raise InputError(
            f"{directory.path} holds a run of the preset {preset or '(none)'}, not {sources.preset_name}. "
            "Choose a new --run-dir."
        )
    written = sources.stacked()
    require_trust(not_named_in(written, all_code(config)), directory.config, trust_code)
    moved = [reference for reference in all_code(config) if reference not in all_code(stored)]
    if moved and directory.last_policy.exists():
        for file in changed_files(read_policy(directory.last_policy).code_hashes, moved):
            raise InputError(
                f"{directory.path} holds a run of other code: {file} has neither its path nor its content. "
                "Give an unchanged copy, or choose a new --run-dir."
            )
    if record and (record.checkpoint_step is not None or not init_from):
        # It matters only to a run that was killed before its first checkpoint.
        init_from = Path(record.init_from) if record.init_from else None
    return Job(config, directory, True, record, preset, init_from, device_is_inherited="device" not in written.values)

"""From settings to tasks: everything about a run that is checked before any run starts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dqn_cli.backends.choice import gains_from_gpu
from dqn_cli.config.budget import budget_keys, file_values
from dqn_cli.config.fields import seconds_in
from dqn_cli.config.loading import Sources, stack
from dqn_cli.config.schema import Config
from dqn_cli.config.stored import fixed_differences
from dqn_cli.config.yaml_io import Layer, to_yaml
from dqn_cli.core.errors import InputError
from dqn_cli.core.files import rename, unused_name, write_atomically
from dqn_cli.core.redaction import has_secrets
from dqn_cli.experiments.planning.folders import EARLIER_BUDGETS
from dqn_cli.experiments.planning.tasks import Task
from dqn_cli.networks.network import count_parameters
from dqn_cli.runs.config_file import read_config
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.reader import StoredRun
from dqn_cli.runs.record import ENDED
from dqn_cli.training import budget
from dqn_cli.training.inputs import Prober
from dqn_cli.training.job import Job, define_job
from dqn_cli.training.plan import check_plugins

# Python, torch and the environments, before any replay or network.
PROCESS_BYTES = 500_000_000
# More steps a second than a machine takes. A timed run's replay grows with its steps, which are not known beforehand.
FASTEST_ON_IMAGES, FASTEST_ON_VECTORS = 3_000, 30_000


@dataclass(frozen=True)
class PlannedRun:
    task: Task
    job: Job
    disk_while_running: int
    disk_when_finished: int
    parameters: int
    starts_again: bool
    """Whether its directory holds a run of another budget, which must be set aside first."""

    @property
    def is_done(self) -> bool:
        return self.job.result_if_done() is not None

    @property
    def seconds_allowed(self) -> float | None:
        """If it is yet to be timed."""
        return seconds_in(self.job.config.time) if self.job.config.time else None

    @property
    def first_step(self) -> int:
        return (self.job.record and self.job.record.checkpoint_step) or 0

    def set_earlier_run_aside(self, out: Path) -> None:
        run_dir = self.task.run_dir
        # It refuses a run that is being trained. Windows cannot move a folder while its lock is open.
        with self.job.directory.locked():
            pass
        try:
            (folder := out / EARLIER_BUDGETS / run_dir.parent.name).mkdir(parents=True, exist_ok=True)
            moved = rename(run_dir, unused_name(folder / run_dir.name))
            if self.task.log_file.exists():
                rename(self.task.log_file, moved.with_name(f"{moved.name}.log"))
        except OSError as error:
            raise self.job.directory.unusable(error) from None

    def write_config(self) -> None:
        """Resolved, so that editing the user's file changes no run that is waiting. `extends` only names the preset."""
        preset = {"extends": self.job.preset} if self.job.preset else {}
        self.task.run_dir.parent.mkdir(parents=True, exist_ok=True)
        write_config(self.task.config_file, preset | file_values(self.job.config))


class Planner:
    """Makes each distinct environment once, however many runs use it."""

    def __init__(self, sources: Sources, trust_code: bool) -> None:
        self.sources = sources
        self._trust_code = trust_code
        self._prober = Prober()
        self._packed_bytes: dict[str, int] = {}
        self._checked: set[str] = set()

    def with_settings(self, layers: Sequence[Layer]) -> Sources:
        return Sources(self.sources.presets, [*self.sources.written, *layers], self.sources.preset_name)

    def resolve(self, layers: Sequence[Layer]) -> Config:
        """As for a run that has not begun."""
        return self._prober.resolve(self.with_settings(layers))

    def plan(self, name: str, run_dir: Path, layers: Sequence[Layer]) -> PlannedRun:
        sources = self.with_settings(layers)
        checkpoint = stack(sources.written).values.get("checkpoint")
        if not (isinstance(checkpoint, dict) and "keep_replay" in checkpoint):
            sources = self.with_settings([Layer({"checkpoint": {"keep_replay": False}}), *layers])
        job = define_job(
            sources, RunDirectory(run_dir.absolute(), "--out"), trust_code=self._trust_code, prober=self._prober
        )
        job.directory.check_usable()
        if starts_again := self._must_start_again(job, layers):
            job = replace(define_job(sources, None, prober=self._prober), directory=job.directory)
        if job.record and job.result_if_done():
            _require_score(StoredRun(job.directory, job.record), run_dir)
        config, spec = job.config, job.inputs().spec
        if config.env.exists and not config.eval.every:
            raise InputError("eval.every is 0, so the run would have no score to compare. Set it to steps or less.")
        if config.device.startswith("cuda:"):
            raise InputError(
                f"The device is {config.device}, but dqn assigns each run its GPU here. Set it to cuda or auto."
            )
        if (key := repr((config.env, config.data.path))) not in self._packed_bytes:
            self._packed_bytes[key] = budget.packed_frame_bytes(config, job.inputs())
        if (key_of_plugins := config.model_dump_json(exclude={"seed"})) not in self._checked:
            check_plugins(config, spec)
            self._checked.add(key_of_plugins)
        sized = config
        if config.time:
            most_steps = int(seconds_in(config.time) * (FASTEST_ON_IMAGES if spec.images else FASTEST_ON_VECTORS))
            sized = self.resolve([*layers, Layer({"steps": max(most_steps, 1)})])
        costs = (sized, job.inputs(), count_parameters(config.network, spec), self._packed_bytes[key])
        memory = PROCESS_BYTES * (1 + config.env.workers) + sum(budget.memory_by_key(*costs).values())
        wants_gpu = config.device == "cuda" or (config.device == "auto" and gains_from_gpu(config, spec))
        task = Task(name, job.directory.path, _cores(config), wants_gpu, config.device == "cuda", memory)
        while_running = budget.disk_bytes(*costs)
        when_finished = while_running if config.checkpoint.keep_replay else 2 * costs[2] * budget.BYTES_PER_PARAMETER
        return PlannedRun(task, job, while_running, when_finished, costs[2], starts_again)

    def _must_start_again(self, job: Job, layers: Sequence[Layer]) -> bool:
        """Whether its budget has changed, and going on would make another run than one that had begun with it."""
        if job.record is None or not job.directory.config.exists():
            return False
        stored = read_config(job.directory.config)
        if (job.config.steps, job.time_budget) == (stored.steps, job.record.time_budget):
            return False
        if job.time_budget or job.record.time_budget:
            return True
        has_replay = stored.checkpoint.keep_replay and job.config.checkpoint.keep_replay
        is_over = job.record.status in ENDED and job.result_if_done() is not None
        if is_over or (job.config.steps > stored.steps and not has_replay):
            return True
        return bool(fixed_differences(stored, self.resolve(layers)))


def _require_score(done: StoredRun, run_dir: Path) -> None:
    if done.closing_score is None and not done.record.verdict:
        lack = "closing evaluation" if done.has_env else "verdict"
        raise InputError(f"{run_dir} is past this budget, and has no {lack}. Raise steps again.")


def changed_defaults(stored: Config, today: Config) -> str:
    """In words, or empty. What follows from a time budget differs from run to run, and does not count."""
    differences = fixed_differences(stored, today).items()
    timed = budget_keys(today) if today.time else ()
    return "; ".join(f"{key} would be {text}" for key, text in differences if key not in timed)


def write_config(path: Path, values: dict[str, Any]) -> None:
    write_atomically(path, to_yaml(values).encode(), private=has_secrets(values))


def check_disk(runs: Sequence[PlannedRun], at_once: int, out: Path, repeats: int = 1) -> budget.Need:
    """Each of `runs` stands for `repeats` of its size."""
    while_running = sorted([run.disk_while_running for run in runs] * repeats)[-at_once:]
    needed = sum(while_running) + repeats * sum(run.disk_when_finished for run in runs)
    on_disk = sum(run.job.directory.checkpoints.bytes_on_disk() for run in runs if not run.starts_again)
    need = budget.Need(needed, RunDirectory(out).free_bytes() + on_disk)
    if need.needed > need.available:
        raise InputError(f"Not enough disk in {out}: {need}. Free some space, or lower --jobs or replay.capacity.")
    return need


def _cores(config: Config) -> int:
    return (1 if config.threads == "auto" else config.threads) + config.env.workers

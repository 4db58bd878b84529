"""`dqn tune`: Optuna proposes configs and prunes on their evaluations, and the best is confirmed on fresh seeds."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import TrialState

from dqn_cli.config.budget import file_values
from dqn_cli.config.loading import stack
from dqn_cli.config.yaml_io import Layer, single_setting
from dqn_cli.core.errors import InputError, RunError
from dqn_cli.core.files import write_atomically
from dqn_cli.core.messages import say
from dqn_cli.core.redaction import has_secrets, hide_secrets
from dqn_cli.experiments.planning.planner import PlannedRun, Planner, changed_defaults, write_config
from dqn_cli.experiments.running.scheduler import Scheduler
from dqn_cli.experiments.tuning.search_space import SearchSpace
from dqn_cli.runs.config_file import read_config
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.finding import find_runs
from dqn_cli.runs.reader import StoredRun, read_columns
from dqn_cli.runs.tables import DamagedLogError

RANDOM_TRIALS = 6
CONFIRMING_SEEDS = 3
# Trial N has the config's seed plus N, so these are fresh.
FIRST_CONFIRMING_SEED = 1_000_000


@dataclass(frozen=True)
class Outcome:
    values: dict[str, Any]
    search_score: float
    runs: dict[str, list[StoredRun]]
    """Those that finished on the fresh seeds, of the `best` config and of the `given` one."""


class Tuner:
    def __init__(self, planner: Planner, space: SearchSpace, out: Path) -> None:
        self._planner, self._space, self._out = planner, space, out
        self._base = planner.resolve([])
        self._trials: dict[str, optuna.Trial] = {}
        self._reported: dict[str, int] = {}
        self._pruned: set[str] = set()

    def largest_run(self) -> PlannedRun:
        """Checks the edges of the space, and returns a run that needs as much as any of them."""
        points = self._space.extremes()
        runs = [self._planner.plan("a trial", self._out / "trials/new", self._space.layers(point)) for point in points]
        needs = ("cores", "wants_gpu", "needs_gpu", "memory_bytes")
        task = replace(runs[0].task, **{need: max(getattr(run.task, need) for run in runs) for need in needs})
        return replace(max(runs, key=lambda run: run.disk_while_running), task=task)

    def open_study(self) -> None:
        """The caller holds the folder's lock."""
        if (best := self._out / "best.yaml").exists() and not (self._out / "study.jsonl").exists():
            raise InputError(
                f"{best} is not from a search in that folder, and would be replaced. Choose another --out."
            )
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        # The journal holds the settings and the space.
        is_private = has_secrets([_written_settings(self._planner), *map(self._space.values, self._space.extremes())])
        storage = _open_journal(self._out / "study.jsonl", is_private)
        pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=self._base.steps // 3)
        create = partial(optuna.create_study, storage=storage, pruner=pruner, study_name="dqn", direction="maximize")
        self._study = create(load_if_exists=True)
        if all(trial.state == TrialState.FAIL for trial in self._study.trials) and not find_runs(self._out):
            # Every trial was refused, as with too short a --time. The mended command starts afresh.
            optuna.delete_study(study_name="dqn", storage=storage)
            self._study = create()
        search = {
            "space": {
                key: optuna.distributions.distribution_to_json(values)
                for key, values in self._space.distributions.items()
            },
            "settings": [self._planner.sources.preset_name, _written_settings(self._planner)],
        }
        if self._study.trials and self._study.user_attrs["search"] != search:
            raise InputError(
                f"{self._out} holds a search with another config or space. Restore them, or choose a new --out."
            )
        self._study.set_user_attr("search", search)
        self._warn_of_retuned_defaults()
        if self._base.eval.stop_at is not None:
            say("Warning: trials that reach eval.stop_at end there, and tie. To tell them apart, set it to null.")
        # Seeded by how far it has come, or a continued search would propose its first trials again.
        seed = (self._base.seed + 1_000 * len(self._study.trials)) % 2**32
        self._study.sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        for trial in self._study.get_trials(states=[TrialState.RUNNING]):
            # Optuna cannot take a trial up again, so a new one inherits its values and its run.
            if "index" in trial.user_attrs:
                self._study.enqueue_trial(trial.params, {"index": trial.user_attrs["index"]})
            self._study.tell(trial.number, state=TrialState.FAIL)

    def _warn_of_retuned_defaults(self) -> None:
        first = next((trial for trial in self._study.trials if "index" in trial.user_attrs), None)
        stored = RunDirectory(self._out / "trials/trial-0").config
        if first is None or not stored.exists():
            return
        layers = [*self._space.layers(first.params), _seed(self._base.seed)]
        today = self._planner.resolve(layers)
        if differences := changed_defaults(read_config(stored), today):
            say(
                f"Warning: the defaults have changed since trial 0 ({differences}). New trials and best.yaml take the "
                "new ones. To compare like with like, choose a new --out."
            )

    def trials_left(self, wanted: int) -> int:
        ended = {trial.user_attrs["index"] for trial in self._study.trials if "ended" in trial.user_attrs}
        return max(wanted - len(ended), 0)

    def search(self, scheduler: Scheduler, wanted: int) -> bool:
        """Returns whether it got to the end."""
        left = self.trials_left(wanted)
        # Asking for every trial at once would leave the sampler nothing to learn from.
        at_once = min(scheduler.executor.jobs, scheduler.executor.slots)
        for ending in scheduler.work_through(
            self._new_runs(left), left, at_once, lambda run: self._watch(run, scheduler)
        ):
            name = ending.run.task.name
            self._report(ending.run)
            if ending.score is not None:
                self._end(self._trials[name], TrialState.COMPLETE, ending.score)
            elif ending.error or ending.is_finished:
                self._end(self._trials[name], TrialState.FAIL)
            elif name in self._pruned:
                self._end(self._trials[name], TrialState.PRUNED)
                ending.run.job.directory.checkpoints.discard_all()
        return not self.trials_left(wanted)

    def confirm(self, scheduler: Scheduler) -> Outcome | None:
        """None if it was stopped."""
        if not self._study.get_trials(states=[TrialState.COMPLETE]):
            raise RunError(f"No trial finished with a score. Their logs are in {self._out / 'trials'}.")
        best = self._study.best_trial
        layers = {"best": self._space.layers(best.params), "given": []}
        folders = {"best": f"trial-{best.user_attrs['index']}", "given": "given"}
        first_seed = self._base.seed + FIRST_CONFIRMING_SEED
        runs = {
            which: [
                self._planner.plan(
                    f"The {which} config, seed {seed}",
                    self._out / "confirm" / folders[which] / f"seed-{seed}",
                    [*layers[which], _seed(seed)],
                )
                for seed in range(first_seed, first_seed + CONFIRMING_SEEDS)
            ]
            for which in layers
        }
        to_do = [run for group in runs.values() for run in group if not run.is_done]
        endings = list(scheduler.work_through(iter(to_do), len(to_do), scheduler.executor.jobs))
        if sum(ending.is_finished or bool(ending.error) for ending in endings) < len(to_do):
            return None
        failed = {ending.run.task for ending in endings if ending.error}
        finished = {
            which: [StoredRun.read(run.job.directory) for run in group if run.task not in failed]
            for which, group in runs.items()
        }
        if len(finished["best"]) < CONFIRMING_SEEDS:
            raise RunError(
                f"The best config failed on a fresh seed, so it is not written. See {self._out / 'confirm'}."
            )
        config = self._planner.resolve(layers["best"])
        write_config(self._out / "best.yaml", file_values(config))
        return Outcome(hide_secrets(self._space.values(best.params)), self._study.best_value, finished)

    def _new_runs(self, count: int) -> Iterator[PlannedRun]:
        for _ in range(count):
            trial = self._study.ask(self._space.distributions)
            if "index" not in trial.user_attrs:
                trial.set_user_attr("index", 1 + max(other.user_attrs.get("index", -1) for other in self._study.trials))
            index = trial.user_attrs["index"]
            layers = [*self._space.layers(trial.params), _seed(self._base.seed + index)]
            say(f"Trial {index}: {json.dumps(hide_secrets(self._space.values(trial.params)))}")
            try:
                run = self._planner.plan(f"Trial {index}", self._out / "trials" / f"trial-{index}", layers)
            except InputError as error:
                say(f"Trial {index} cannot run: {error}")
                self._end(trial, TrialState.FAIL)
                continue
            self._trials[run.task.name] = trial
            yield run

    def _watch(self, run: PlannedRun, scheduler: Scheduler) -> None:
        name = run.task.name
        # A timed trial's steps depend on its speed, so its evaluations are no match for another's at the same step.
        if not self._base.time and self._report(run) and name not in self._pruned and self._trials[name].should_prune():
            say(f"{name} is pruned: it is below the median of the finished trials.")
            self._pruned.add(name)
            scheduler.halt(run)

    def _report(self, run: PlannedRun) -> bool:
        """Tells Optuna of the run's new evaluations, and returns whether there were any."""
        name, period = run.task.name, run.job.config.eval.every
        try:
            evaluations = read_columns(run.job.directory.evaluations, "step", "mean")
        except InputError:
            # Resuming drops what a crash left at the end of the log. Damage that stays is reported when the run ends.
            return False
        # By the step at which each fell due, which does not depend on `num_envs`.
        means = {int(step) // period * period: mean for step, mean in reversed(evaluations)}
        new = sorted(step for step in means if step > self._reported.get(name, -1))
        for step in new:
            self._trials[name].report(means[step], step)
            self._reported[name] = step
        return bool(new)

    def _end(self, trial: optuna.Trial, state: TrialState, score: float | None = None) -> None:
        trial.set_user_attr("ended", True)
        self._study.tell(trial, score, state)


def _open_journal(path: Path, is_private: bool) -> JournalStorage:
    # Optuna's own lock outlives a killed process.
    Path(f"{path}.lock").unlink(missing_ok=True)
    lines = path.read_bytes().splitlines() if path.exists() else []
    # Optuna would write its next entry onto the end of one that was cut off.
    if lines and not lines[-1].endswith(b"}"):
        lines.pop()
    try:
        if not all(isinstance(json.loads(line), dict) for line in lines):
            raise ValueError
        write_atomically(path, b"".join(line + b"\n" for line in lines), private=is_private)
        return JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))
    except (ValueError, LookupError, TypeError, AssertionError):
        raise DamagedLogError(path, "a line is not an entry of the search") from None


def _seed(seed: int) -> Layer:
    return single_setting(("seed",), seed, "the trial's seed")


def _written_settings(planner: Planner) -> Any:
    """What the user wrote, less what a run may change."""
    written = json.loads(json.dumps(stack(planner.sources.written).values))
    changeable = ("label", "backend", "device", "precision", "threads", "checkpoint")
    return {key: value for key, value in written.items() if key not in changeable}

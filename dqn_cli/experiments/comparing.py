"""`dqn compare`: runs, grouped by what differs in their configs, and what a reader should be warned of."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dqn_cli.config.atari import is_atari
from dqn_cli.config.schema import Config
from dqn_cli.config.stored import read_stored
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.envs.ids import rom_name
from dqn_cli.evaluation.statistics import human_normalized
from dqn_cli.experiments import statistics
from dqn_cli.experiments.reading import closing_score
from dqn_cli.runs.directory import Record, RunDirectory

ENOUGH_SEEDS = 5
# These change neither what is learnt nor how it is scored.
_INCIDENTAL = ("seed", "device", "threads", "checkpoint.", "env.workers", "env.log_info", "eval.every", "eval.starts")


@dataclass(frozen=True)
class StoredRun:
    directory: RunDirectory
    config: Config
    record: Record
    score: float | None

    @property
    def rom(self) -> str | None:
        return rom_name(self.config.env.id) if is_atari(self.config.env.id) else None


@dataclass(frozen=True)
class Summary:
    """Its fields are those of a group in `dqn compare --json`."""

    name: str
    runs: int
    mean: float
    mean_ci95: tuple[float, float]
    iqm: float
    ci95: tuple[float, float]
    games: int


@dataclass(frozen=True)
class Comparison:
    groups: dict[str, list[StoredRun]]
    """Unfinished runs too."""
    across_games: bool
    warnings: list[str]

    def scaled(self, run: StoredRun, scores: Any) -> Any:
        return human_normalized(run.rom or "", scores) if self.across_games else scores

    def by_game(self, runs: Sequence[StoredRun], values: Sequence[Any]) -> list[Array]:
        """An array for each game, whose last axis is its runs."""
        games = defaultdict(list)
        for run, value in zip(runs, values, strict=True):
            games[run.rom].append(self.scaled(run, value))
        return [np.stack(scores, axis=-1) for scores in games.values()]

    def summaries(self) -> Iterator[Summary]:
        for name, runs in self.groups.items():
            if scored := [run for run in runs if run.score is not None]:
                games = self.by_game(scored, [run.score for run in scored])
                mean, iqm = statistics.mean, statistics.interquartile_mean
                (mean_low, mean_high), (low, high) = (statistics.interval_95(games, each) for each in (mean, iqm))
                yield Summary(
                    name,
                    len(scored),
                    float(mean(games)),
                    (float(mean_low), float(mean_high)),
                    float(iqm(games)),
                    (float(low), float(high)),
                    len(games),
                )


def compare(folders: Sequence[Path]) -> Comparison:
    runs, warnings = _find_runs(folders)
    across_games = all(run.rom for run in runs) and len({run.rom for run in runs}) > 1
    if across_games and (unrated := {run.config.env.id for run in runs if human_normalized(run.rom or "", 0) is None}):
        warnings.append(f"There is no human score for {', '.join(sorted(unrated))}, whose runs are left out.")
        runs = [run for run in runs if run.config.env.id not in unrated]
    if not runs:
        raise InputError("\n".join([*warnings, "That leaves no run to compare."]))
    settings = [_settings(run, across_games) for run in runs]
    groups = defaultdict(list)
    for run, name in zip(runs, _names(settings), strict=True):
        groups[name or ("all games" if across_games else run.config.env.id)].append(run)
    return Comparison(
        dict(groups), across_games, [*warnings, *_run_warnings(runs, across_games), *_group_warnings(groups)]
    )


def _find_runs(folders: Sequence[Path]) -> tuple[list[StoredRun], list[str]]:
    runs, warnings, seen = [], [], set()
    for folder in folders:
        records = (
            sorted({*folder.rglob("run.json"), *folder.glob("*/run.json")}, key=lambda path: (len(path.parts), path))
            if folder.is_dir()
            else []
        )
        if not records:
            raise InputError(f"{folder} holds no run. Give run directories, or the folder of a sweep.")
        for directory in (RunDirectory(path.parent) for path in records if path.resolve() not in seen):
            seen.add(directory.record.resolve())
            try:
                record, config = directory.read_record(), read_stored(directory.config)
            except InputError:
                record = None
            if record is None:
                warnings.append(f"{directory.path} cannot be read as a run, and is left out.")
            else:
                runs.append(StoredRun(directory, config, record, closing_score(directory)))
    return runs, warnings


def _settings(run: StoredRun, across_games: bool) -> dict[str, str]:
    flat = {"ranks": str(run.record.ranks), "init_from": json.dumps(run.record.init_from is not None)}
    for section, values in run.config.model_dump(mode="json").items():
        for key, value in values.items() if isinstance(values, dict) else [("", values)]:
            flat[f"{section}.{key}".rstrip(".")] = (
                value if isinstance(value, str) else json.dumps(value, sort_keys=True)
            )
    ignored = (*_INCIDENTAL, *(["env.id"] if across_games else []))
    return {key: value for key, value in flat.items() if not key.startswith(ignored)}


def _names(settings: Sequence[dict[str, str]]) -> list[str]:
    """By the keys that differ. In an ablation, that is only each variant's difference from the base."""
    keys = [key for key in settings[0] if len({each[key] for each in settings}) > 1]
    distinct = list({tuple(each[key] for key in keys): each for each in settings}.values())

    def differences(one: dict[str, str], other: dict[str, str]) -> list[str]:
        return [key for key in keys if one[key] != other[key]]

    bases = [base for base in distinct if all(len(differences(base, other)) <= 1 for other in distinct)]
    if len(keys) > 1 and bases:
        return [", ".join(f"{key}={each[key]}" for key in differences(each, bases[0])) or "base" for each in settings]
    return [", ".join(f"{key}={each[key]}" for key in keys) for each in settings]


def _run_warnings(runs: Sequence[StoredRun], across_games: bool) -> Iterator[str]:
    if unscored := [str(run.directory.path) for run in runs if run.score is None]:
        listed = ", ".join(unscored[:3]) + ", ..." * (len(unscored) > 3)
        yield f"{len(unscored)} run(s) are unfinished or unevaluated, and are left out of the table: {listed}"
    protocols = [
        run.record.protocol
        | {"epsilon": run.config.eval.epsilon}
        | ({} if across_games else {"env": run.config.env.id})
        for run in runs
    ]
    keys = dict.fromkeys(key for protocol in protocols for key in protocol)
    if mixed := [key for key in keys if any(protocol.get(key) != protocols[0].get(key) for protocol in protocols)]:
        yield f"The protocols are mixed (in {', '.join(mixed)}), so the scores do not measure the same thing."
    if len(budgets := {run.config.steps for run in runs}) > 1:
        yield f"The budgets are unequal, from {min(budgets):,} to {max(budgets):,} steps."
    if early := sum(run.record.status == "reached_target" for run in runs):
        yield f"{early} run(s) stopped at eval.stop_at, which makes budgets unequal and scores optimistic."


def _group_warnings(groups: dict[str, list[StoredRun]]) -> Iterator[str]:
    seeds: dict[tuple[str, str | None], list[int]] = defaultdict(list)
    for name, runs in groups.items():
        for run in (run for run in runs if run.score is not None):
            seeds[name, run.rom].append(run.config.seed)
    if seeds and (fewest := min(len(set(each)) for each in seeds.values())) < ENOUGH_SEEDS:
        yield f"Too few seeds: as few as {fewest} in a group. With under {ENOUGH_SEEDS}, the intervals are too narrow."
    if repeated := sorted({name for (name, _), each in seeds.items() if len(set(each)) < len(each)}):
        yield f"A seed is repeated in {'; '.join(repeated)}, so its runs are not independent."
    games = [{rom for group, rom in seeds if group == name} for name in dict.fromkeys(name for name, _ in seeds)]
    if any(len(each) > 1 for each in games) and any(each != games[0] for each in games):
        yield "The groups do not all cover the same games."

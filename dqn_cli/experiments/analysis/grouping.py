"""Which runs are seeds of one method, and what that group is called."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from dqn_cli.config.budget import BUDGET_KEYS
from dqn_cli.core.redaction import redact
from dqn_cli.experiments.analysis.compared_runs import ComparedRun, by_game
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.user_code import env_code

# These change neither what is learnt nor how it is scored.
_INCIDENTAL = (
    *("seed", "label", "tracking", "checkpoint."),
    *("env.log_info", "eval.every", "eval.starts", "eval.at_win_rate"),
)
# These change only the speed, which counts where the budget is a time.
_OF_SPEED = ("backend", "device", "threads", "env.workers")
MAX_KEYS_IN_A_NAME = 3


@dataclass(frozen=True)
class Setting:
    """Runs are grouped by its value, and named by a text that has no secret or folder in it."""

    value: str
    text: str = field(compare=False)

    @classmethod
    def of(cls, value: object, shown: object = None) -> "Setting":
        pair = (value, value if shown is None else shown)
        return cls(*(each if isinstance(each, str) else json.dumps(each, sort_keys=True) for each in pair))

    def __str__(self) -> str:
        return self.text


Settings = dict[str, Setting]


@dataclass(frozen=True)
class Grouping:
    groups: dict[str, list[ComparedRun]]
    """Unfinished runs too."""
    is_pooled: bool
    """Whether groups span environments. If not, the environment is a setting like any other."""
    warnings: list[str]


def group_runs(runs: Sequence[ComparedRun]) -> Grouping:
    only_atari = all(run.is_atari for run in runs)
    # Defaults follow the environment, so one label or preset may have other settings in each and still be one method.
    # Atari games all have the same defaults, so there only a label says so.
    families = _split(runs, lambda run: run.config.label or (run.record.preset,))
    is_pooled = any(len(by_game(each)) > 1 for each in ([runs] if only_atari else families))
    settings = {run.directory: _settings(run, is_pooled) for run in runs}
    _merge_what_follows_from_time(runs, settings)
    warnings = []
    for family in (family for family in families if family[0].config.label or not only_atari):
        games = [[settings[run.directory] for run in each] for each in by_game(family).values()]
        in_a_game = {key for each in games for key in _varying(each)}
        if keys := [key for key in _varying([each[0] for each in games]) if key not in in_a_game]:
            warnings.append(f"Runs are pooled whose settings differ only between environments, in {_some(keys)}.")
            for run in family:
                settings[run.directory] |= dict.fromkeys(keys, Setting.of("by environment"))

    descriptions: dict[RunDirectory, str] = {}
    for same_label in _split(runs, lambda run: run.config.label):
        found = _describe([settings[run.directory] for run in same_label], [run.record.preset for run in same_label])
        descriptions |= {run.directory: each for run, each in zip(same_label, found, strict=True)}
    groups: dict[str, list[ComparedRun]] = {}
    for alike in _split(runs, lambda run: (run.config.label, *settings[run.directory].values())):
        label, description = alike[0].config.label, descriptions[alike[0].directory]
        name = f"{label} ({description})" if label and description else label or description
        if not name and len(alike) == len(runs):
            name = ("all games" if only_atari else "all environments") if is_pooled else _source(alike[0])
        name, versions = name or "base", _by_code(alike)
        if len(versions) > 1:
            warnings.append(f"The runs of {name} were trained with different code, so they are kept apart.")
        for version, members in versions.items():
            groups[_unused(f"{name} (code {version})" if len(versions) > 1 else name, groups)] = members
    return Grouping(groups, is_pooled, list(dict.fromkeys(warnings)))


def _source(run: ComparedRun) -> str:
    return str(redact(run.config.env.id)) if run.has_env else run.log_name


def _split(runs: Iterable[ComparedRun], key: Callable[[ComparedRun], Hashable]) -> list[list[ComparedRun]]:
    parts = defaultdict(list)
    for run in runs:
        parts[key(run)].append(run)
    return list(parts.values())


def _settings(run: ComparedRun, is_pooled: bool) -> Settings:
    record, values = run.record, run.config.model_dump(mode="json")
    flat = {"ranks": Setting.of(record.ranks), "init_from": Setting.of(record.init_from is not None)}
    # A run that went on without its replay is not the run that it would have been, had it begun with this budget.
    is_refilled = (record.first_budget or run.config.steps) < run.config.steps and not run.config.checkpoint.keep_replay
    flat["extended_from"] = Setting.of(record.first_budget if is_refilled and not run.time else None)
    for section, shown in redact(values).items():
        if isinstance(shown, dict):
            flat |= {f"{section}.{key}": Setting.of(values[section][key], shown[key]) for key in shown}
        else:
            flat[section] = Setting.of(values[section], shown)
    # By name. Their code's hash tells two of one name apart, wherever the files lie.
    for key in {key for key, _ in run.config.plugins()}:
        plugins = [plugin for other, plugin in run.config.plugins() if other == key]
        public = [plugin.model_copy(update={"kwargs": redact(plugin.kwargs)}) for plugin in plugins]
        flat[key] = Setting.of("+".join(map(str, plugins)), "+".join(map(str, public)))
    # By its steps, wherever its file lies.
    flat["data.path"] = Setting.of((record.data_sha256 or "null")[:8])
    flat["time"] = Setting.of(run.time)
    flat |= {} if run.time else dict.fromkeys(_OF_SPEED, Setting.of("any"))
    ignored = (*_INCIDENTAL, *(["env.id"] if is_pooled else []))
    return {key: value for key, value in flat.items() if not key.startswith(ignored)}


def _merge_what_follows_from_time(runs: Sequence[ComparedRun], settings: dict[RunDirectory, Settings]) -> None:
    """The steps of timed runs differ from seed to seed, and so do the keys whose defaults follow from them.

    A value that the user set passes for a default in a run where the two happen to be equal. Other runs then show it.
    """
    timed = [(settings[run.directory], run.config.from_budget) for run in runs if run.time]
    keys = [key for key in BUDGET_KEYS if not key.startswith(_INCIDENTAL)]
    chosen = {(key, own[key]) for own, followed in timed for key in keys if key not in followed}
    for own, _ in timed:
        own |= dict.fromkeys(["steps", *(key for key in keys if (key, own[key]) not in chosen)], Setting.of("by time"))


def _varying(settings: Sequence[Settings]) -> list[str]:
    return [key for key in settings[0] if len({each[key] for each in settings}) > 1]


def _describe(settings: Sequence[Settings], presets: Sequence[str | None]) -> list[str]:
    """By the keys that differ. In an ablation, that is only each variant's difference from the base."""
    # A time budget says more than the steps that follow from it.
    keys = sorted(_varying(settings), key=lambda key: key != "time")
    distinct = list({tuple(each[key] for key in keys): each for each in settings}.values())

    def differences(one: Settings, other: Settings) -> list[str]:
        return [key for key in keys if one[key] != other[key]]

    bases = [base for base in distinct if all(len(differences(base, other)) <= 1 for other in distinct)]
    if len(keys) > 1 and bases:
        return [", ".join(f"{key}={each[key]}" for key in differences(each, bases[0])) or "base" for each in settings]
    if len(keys) <= MAX_KEYS_IN_A_NAME:
        return [", ".join(f"{key}={each[key]}" for key in keys) for each in settings]
    pairs = {(preset, *(each[key] for key in keys)) for preset, each in zip(presets, settings, strict=True)}
    if all(presets) and len(pairs) == len(set(presets)) == len(distinct):
        return list(map(str, presets))
    telling = _telling_apart(distinct, keys)
    rest = f" and {len(keys) - len(telling)} more" * (len(telling) < len(keys))
    return [", ".join(f"{key}={each[key]}" for key in telling) + rest for each in settings]


def _telling_apart(distinct: Sequence[Settings], keys: Sequence[str]) -> list[str]:
    """A few keys in which no two of these settings are all alike."""

    def kinds(chosen: Sequence[str]) -> int:
        return len({tuple(each[key] for key in chosen) for each in distinct})

    chosen: list[str] = []
    while kinds(chosen) < len(distinct):
        chosen.append(max(keys, key=lambda key: kinds([*chosen, key])))
    return sorted(chosen, key=keys.index)


def _by_code(runs: Sequence[ComparedRun]) -> dict[str, list[ComparedRun]]:
    """By a digest of their code. Each environment may have code of its own, so that counts only where it varies."""

    def hashes(run: ComparedRun, of_environment: bool) -> frozenset[str]:
        own = env_code(run.config)
        return frozenset(digest for name, digest in run.code_hashes.items() if (name in own) == of_environment)

    edited = {game for game, each in by_game(runs).items() if len({hashes(run, True) for run in each}) > 1}

    def version(run: ComparedRun) -> str:
        counted = hashes(run, False) | (hashes(run, True) if run.game in edited else frozenset())
        return hashlib.sha256(json.dumps(sorted(counted)).encode()).hexdigest()[:8] if counted else "unknown"

    return {version(each[0]): each for each in _split(runs, version)}


def _unused(name: str, taken: Iterable[str]) -> str:
    """A label may be the very name that another group gets from its settings."""
    return _unused(f"{name}'", taken) if name in taken else name


def _some(keys: Sequence[str]) -> str:
    return ", ".join(keys[:5]) + f" and {len(keys) - 5} more" * (len(keys) > 5)

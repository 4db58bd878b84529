"""`dqn sweep`: every combination of a grid, with any ablations, on several seeds."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from dqn_cli.config.code import anchor_files
from dqn_cli.config.loading import resolve, stack
from dqn_cli.config.messages import did_you_mean
from dqn_cli.config.schema import Config
from dqn_cli.config.stored import fixed_differences, read_stored
from dqn_cli.config.yaml_io import Layer, read_assignment, single_setting
from dqn_cli.core.errors import InputError
from dqn_cli.core.messages import say
from dqn_cli.experiments.planning import PlannedRun, Planner
from dqn_cli.experiments.tasks import folder_name
from dqn_cli.runs.directory import RunDirectory

MAX_RUNS = 10_000
ABLATIONS: dict[str, tuple[str, object]] = {
    "double": ("learner.double", False),
    "dueling": ("network.dueling", False),
    "prioritized": ("replay.prioritized", False),
    "n_step": ("learner.n_step", 1),
    "noisy": ("network.noisy", False),
    "munchausen": ("learner.munchausen", False),
}


@dataclass(frozen=True)
class Variant:
    words: tuple[str, ...]
    layers: tuple[Layer, ...]

    @property
    def name(self) -> str:
        return ",".join(self.words) or "base"


def plan_sweep(
    planner: Planner,
    out: Path,
    grid: Sequence[str],
    ablate: Sequence[str],
    seeds: Sequence[int],
    environments: Sequence[tuple[str, Layer]] = (),
) -> list[PlannedRun]:
    """Seed by seed, so that a sweep that is cut short has some of every variant. `environments` are a suite's."""
    axes = [_axis(assignment) for assignment in grid]
    if environments:
        if stack(layer for axis in axes for _, layer in axis).env_id:
            raise InputError("--suite chooses the environments. Leave them out of --grid.")
        axes.insert(0, list(environments))
    keys = [assignment.partition("=")[0].strip() for assignment in grid]
    if repeated := {key for key in keys if keys.count(key) > 1}:
        raise InputError(f"--grid names {repeated.pop()} twice. Give all its values in one, with commas between.")
    if (count := reduce(lambda total, axis: total * len(axis), axes, len(seeds) * (1 + len(ablate)))) > MAX_RUNS:
        raise InputError(
            f"That is {count:,} runs, and a sweep takes up to {MAX_RUNS:,}. Use fewer values, or dqn tune."
        )
    points = [
        Variant(tuple(word for word, _ in point), tuple(layer for _, layer in point))
        for point in itertools.product(*axes)
    ]
    variants = points + [variant for name in dict.fromkeys(ablate) for variant in _ablated(planner, points, name)]
    runs: dict[str, list[PlannedRun]] = {}
    for variant in variants:
        try:
            planned = _plan_variant(planner, out / folder_name(variant.name), variant, seeds)
        except InputError as error:
            raise InputError(f"In {variant.name}: {error}") from None
        # A grid and an ablation can arrive at the same config.
        runs.setdefault(planned[0].job.config.model_dump_json(), planned)
    ordered = [run for one_seed in zip(*runs.values(), strict=True) for run in one_seed]
    for warning in dict.fromkeys(each for run in ordered if run.is_done for each in run.job.edits_since_training()):
        say(warning)
    return ordered


def _plan_variant(planner: Planner, folder: Path, variant: Variant, seeds: Sequence[int]) -> list[PlannedRun]:
    """All its seeds get the settings that its first run began with, though a raised budget or an upgrade has since
    changed what follows by default.
    """
    layers = list(variant.layers)
    begun = (RunDirectory(path.parent) for path in sorted(folder.glob("seed-*/config.yaml")))
    if first := next(begun, None):
        stored = read_stored(first.config)
        own_seed = single_setting(("seed",), stored.seed, "--seeds")
        kept = planner.plan(variant.name, first.path, [*layers, own_seed]).job.config
        fresh = resolve(planner.with_settings([*layers, own_seed]), planner.probe)
        if differences := fixed_differences(kept, fresh):
            listed = "; ".join(f"{key} would be {text}" for key, text in differences.items())
            say(f"Warning: {variant.name} keeps its first settings ({listed}). For the new ones, use another --out.")
            layers.append(Layer(kept.model_dump(mode="json")))
    return [
        planner.plan(
            f"{variant.name} seed {seed}",
            folder / f"seed-{seed}",
            [*layers, single_setting(("seed",), seed, "--seeds")],
        )
        for seed in seeds
    ]


def _axis(assignment: str) -> list[tuple[str, Layer]]:
    key, _, text = (part.strip() for part in assignment.partition("="))
    values = list(dict.fromkeys(_split_at_outer_commas(text)))
    if not key or not all(values):
        raise InputError(f"--grid {assignment}: write it as KEY=A,B, such as --grid optimizer.lr=1e-4,1e-3.")
    if key == "seed":
        raise InputError("Give seeds with --seeds, such as --seeds 0-4.")
    layers = [read_assignment(f"{key}={value}", flag="--grid") for value in values]
    for layer in layers:
        anchor_files(layer.values, Path())
    return [(f"{key}={value}", layer) for value, layer in zip(values, layers, strict=True)]


def _split_at_outer_commas(text: str) -> list[str]:
    values, depth = [""], 0
    for token in re.findall(r'"[^"]*"|\'[^\']*\'|.', text, re.DOTALL):
        depth += (token in "[{") - (token in "]}")
        if token == "," and not depth:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values]


def _ablated(planner: Planner, points: Sequence[Variant], name: str) -> list[Variant]:
    configs = [resolve(planner.with_settings(point.layers), planner.probe) for point in points]
    names = [*ABLATIONS, *dict.fromkeys(plugin.name for config in configs for _, plugin in config.plugins())]
    if name not in names:
        raise InputError(f"--ablate takes {', '.join(names)}, not {name!r}.{did_you_mean(name, names)}")
    variants = [
        Variant((*point.words, f"no-{name}"), (*point.layers, *layers))
        for point, config in zip(points, configs, strict=True)
        if (
            layers := [
                single_setting(tuple(key.split(".")), off, f"--ablate {name}") for key, off in _off(config, name)
            ]
        )
    ]
    if not variants:
        raise InputError(
            f"--ablate {name}: it is off already. Turn {ABLATIONS[name][0]} on in the config, or leave it out."
        )
    return variants


def _off(config: Config, name: str) -> Iterator[tuple[str, object]]:
    """The settings that take this part or plug-in out of the config."""
    keys = dict.fromkeys(key for key, plugin in config.plugins() if plugin.name == name)
    for key in keys:
        if isinstance(plugins := reduce(getattr, key.split("."), config), tuple):
            yield key, [plugin.model_dump() for plugin in plugins if plugin.name != name]
        else:
            yield key, "scalar" if key == "network.head" else None
    if not keys and name in ABLATIONS and reduce(getattr, ABLATIONS[name][0].split("."), config) != ABLATIONS[name][1]:
        yield ABLATIONS[name]

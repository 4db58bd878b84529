"""`dqn sweep`: every combination of a grid, with any ablations, on several seeds."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from dqn_cli.config.budget import budget_keys, value_of
from dqn_cli.config.messages import did_you_mean
from dqn_cli.config.schema import Config
from dqn_cli.config.yaml_io import Layer, single_setting
from dqn_cli.core.errors import InputError
from dqn_cli.core.messages import say
from dqn_cli.experiments.planning.folders import folder_name, seed_folder
from dqn_cli.experiments.planning.planner import PlannedRun, Planner, changed_defaults
from dqn_cli.experiments.planning.variants import Variant, grid_points
from dqn_cli.runs.config_file import read_config
from dqn_cli.runs.directory import RunDirectory

ABLATIONS: dict[str, tuple[str, object]] = {
    "double": ("learner.double", False),
    "dueling": ("network.dueling", False),
    "prioritized": ("replay.prioritized", False),
    "n_step": ("learner.n_step", 1),
    "noisy": ("network.noisy", False),
    "munchausen": ("learner.munchausen", False),
}


def plan_sweep(
    planner: Planner,
    out: Path,
    grid: Sequence[str],
    ablate: Sequence[str],
    seeds: Sequence[int],
    environments: Sequence[tuple[str, Layer]] = (),
) -> list[PlannedRun]:
    """Seed by seed, so that a sweep that is cut short has some of every variant. `environments` are a suite's."""
    points = grid_points(grid, environments, runs_each=len(seeds) * (1 + len(ablate)))
    variants = points + [variant for name in dict.fromkeys(ablate) for variant in _ablated(planner, points, name)]
    runs: dict[str, list[PlannedRun]] = {}
    for variant in variants:
        try:
            planned = plan_variant(planner, out, variant, seeds)
        except InputError as error:
            raise InputError(f"In {variant.name}: {error}") from None
        # A grid and an ablation can arrive at the same config.
        runs.setdefault(planned[0].job.config.model_dump_json(), planned)
    return [run for one_seed in zip(*runs.values(), strict=True) for run in one_seed]


def plan_variant(planner: Planner, out: Path, variant: Variant, seeds: Sequence[int]) -> list[PlannedRun]:
    """All its seeds get the settings that its first run of this budget began with, though an upgrade has since changed
    what follows by default.
    """
    folder, layers = out / folder_name(variant.name), list(variant.layers)

    def plan(run_dir: Path, seed: int) -> PlannedRun:
        return planner.plan(f"{variant.name} seed {seed}", run_dir, [*layers, _seed(seed)])

    begun = (RunDirectory(path.parent) for path in sorted(folder.glob("seed-*/config.yaml")))
    as_begun = (plan(directory.path, read_config(directory.config).seed) for directory in begun)
    if first := next((run for run in as_begun if not run.starts_again), None):
        kept = first.job.config
        if differences := changed_defaults(kept, planner.resolve([*layers, _seed(kept.seed)])):
            say(f"Warning: {variant.name} keeps its first settings ({differences}). For the new ones, use a new --out.")
            values = Layer(kept.model_dump(mode="json"))
            layers.append(values.without(["steps", "time", *budget_keys(kept)]) if first.job.time_budget else values)
    return [plan(seed_folder(folder, seed), seed) for seed in seeds]


def _seed(seed: int) -> Layer:
    return single_setting(("seed",), seed, "--seeds")


def _ablated(planner: Planner, points: Sequence[Variant], name: str) -> list[Variant]:
    configs = [planner.resolve(point.layers) for point in points]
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
        if isinstance(plugins := value_of(config, key), tuple):
            yield key, [plugin.model_dump() for plugin in plugins if plugin.name != name]
        else:
            yield key, "scalar" if key == "network.head" else None
    if not keys and name in ABLATIONS and value_of(config, ABLATIONS[name][0]) != ABLATIONS[name][1]:
        yield ABLATIONS[name]

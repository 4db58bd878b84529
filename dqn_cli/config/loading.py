"""Stacks the sources of a config: defaults, `extends`, the file, then flags."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from dqn_cli.config.budget import FROM_BUDGET, budget_keys, for_budget, noting_defaults, take_from_budget
from dqn_cli.config.defaults import default_layers, fitted, for_own_env, overriding_layers
from dqn_cli.config.fields import id_shorthand, listed
from dqn_cli.config.messages import did_you_mean, explain, locate, origin_of
from dqn_cli.config.presets import preset_files
from dqn_cli.config.references import PLUGIN_PATHS, anchor_files, is_by_position
from dqn_cli.config.resolving import Conflicts, conflicts, env_conflicts, fill_in, space_conflicts
from dqn_cli.config.schema import NO_ENV, SECTIONS, Config, EnvConfig, declared_keys
from dqn_cli.config.yaml_io import (
    MAX_DEPTH,
    RESOLVED_LIMITS,
    KeyPath,
    Layer,
    read_assignment,
    read_file,
    single_setting,
)
from dqn_cli.core.errors import InputError
from dqn_cli.core.spec import EnvSpec

_NAMING_CODE = (*PLUGIN_PATHS, ("env", "wrappers"))
MAX_ROUNDS_OF_DEFAULTS = 10
Probe = Callable[[EnvConfig], EnvSpec]
"""Makes the environment to see its spaces, and raises `InputError` for one that cannot be used."""


@dataclass(frozen=True)
class Sources:
    """Settings as they were given, lowest precedence first."""

    presets: list[Layer]
    written: list[Layer]
    """The user's own files and flags."""
    preset_name: str | None

    def stacked(self) -> Layer:
        return stack([*self.presets, *self.written])

    def had_noisy_layers(self) -> bool:
        networks = (layer.values.get("network") for layer in (*self.presets, *self.written))
        return any(isinstance(network, dict) and network.get("noisy") is True for network in networks)


def read_sources(
    path: str | os.PathLike[str] | Layer | None, overrides: Sequence[str] = (), flags: Mapping[str, Any] | None = None
) -> Sources:
    """A layer counts as a file in the working folder. `flags` are top-level keys, and None where not given."""
    if isinstance(path, Layer):
        files = _with_parents(Path("<dict>"), (), path)
    else:
        files = {} if path is None else _with_parents(_find(os.fspath(path), Path(), origin=None), seen=())
    presets = {file: layer for file, layer in files.items() if file in preset_files().values()}
    own_files = [layer for file, layer in files.items() if file not in presets]
    if flags and None not in (flags.get("steps"), flags.get("time")):
        raise InputError("--steps and --time are both a budget. Give one of them.")
    given = [single_setting((key,), value, f"--{key}") for key, value in (flags or {}).items() if value is not None]
    for layer in given:
        anchor_files(layer.values, Path())
    preset_name = list(presets)[-1].stem if presets else None
    return Sources(list(presets.values()), [*own_files, *read_overrides(overrides), *given], preset_name)


def read_overrides(overrides: Sequence[str]) -> list[Layer]:
    layers = list(map(read_assignment, overrides))
    for layer in layers:
        anchor_files(layer.values, Path())
    return layers


def resolve(
    sources: Sources, probe: Probe | None = None, probe_log: Callable[[Config], EnvSpec] | None = None
) -> Config:
    """With no probe, nothing follows from the spaces. `probe_log` finds those of a run with no environment."""
    layering, spec = _Layering(sources), None
    if probe:
        # The environment's own defaults follow from its id, so one round settles them.
        settings = stack(layering.layers_for(layering.as_written, None).all)
        config = fill_in(_parse(settings))
        _refuse(settings, env_conflicts(config.env))
        spec = probe_log(config) if probe_log and config.data.path and not config.env.exists else None
        spec = spec or _probed(probe, config.env, settings)
    config, layers = layering.settle(spec)
    settings = stack(layers.all)
    if spec:
        _refuse(settings, space_conflicts(config, spec))
    config = _checked(config, settings)
    # A preset's value holds at any budget. With `time`, the defaults are for a stand-in number of steps, so a written
    # value that equals one was not meant as one.
    meant = stack([*layers.presets, *(layers.written if config.time else ())])
    keys = [key for key in budget_keys(config) if meant.get(key, None) is None]
    return noting_defaults(config, stack([*layers.defaults, *layers.overriding]), keys)


def read_resolved(path: Path) -> Config:
    """A file that pins every key. Keys newer than it get the schema's defaults, as in a checkpoint, not a preset's."""
    layer = take_from_budget(read_file(path, RESOLVED_LIMITS))
    return validate(stack([layer])).model_copy(update={"from_budget": layer.from_budget})


def origins(sources: Sources, spec: EnvSpec | None) -> dict[str, str]:
    """For each key: the file and line, or the flag, that its value came from."""
    found = dict.fromkeys((key for key, _ in declared_keys()), "default")
    _, layers = _Layering(sources).settle(spec)
    for layer in (stack([layer]) for layer in layers.all):
        for key in found:
            if layer.get(key, ...) is not ...:
                found[key] = origin_of(layer, tuple(key.split("."))) or "default"
    return found


def _probed(probe: Probe, env: EnvConfig, settings: Layer) -> EnvSpec:
    try:
        return probe(env)
    except InputError as error:
        raise InputError(locate(settings, ("env", "id"), str(error)).replace("env.id: ", "env: ", 1)) from None


class _Layers(NamedTuple):
    """Lowest first."""

    defaults: list[Layer]
    presets: list[Layer]
    overriding: list[Layer]
    written: list[Layer]

    @property
    def all(self) -> list[Layer]:
        return list(chain(*self))


class _Layering:
    def __init__(self, sources: Sources) -> None:
        given = sources.stacked()
        self._no_env = [Layer({"env": {"id": NO_ENV}})] if given.get("data.path", None) else []
        self.as_written = _parse(stack([*self._no_env, given]))
        self._presets, self._written = sources.presets, sources.written
        if (of_presets := stack(sources.presets)).env_id:
            own_env = fill_in(Config.model_validate({"env": of_presets.values["env"]})).env
            self._presets = [for_own_env(preset, own_env, fill_in(self.as_written).env) for preset in sources.presets]

    def layers_for(self, config: Config, spec: EnvSpec | None) -> _Layers:
        return _Layers(
            [*self._no_env, *default_layers(config, spec)],
            [fitted(preset, config, spec) for preset in self._presets],
            overriding_layers(config, spec),
            for_budget(self._written, config),
        )

    def settle(self, spec: EnvSpec | None) -> tuple[Config, _Layers]:
        """Defaults follow from values that may be defaults too, so they are worked out until none changes."""
        config, before = self.as_written, None
        for _ in range(MAX_ROUNDS_OF_DEFAULTS):
            layers = self.layers_for(config, spec)
            settings = stack(layers.all)
            # As text, since NaN among an environment's arguments would differ from itself.
            if (now := repr(settings.values)) == before:
                return config, layers
            config, before = _parse(settings), now
        raise AssertionError("a default follows from itself")


def _find(name: str, folder: Path, origin: str | None) -> Path:
    """A bare name is a preset. Anything else is that file if it exists, else the preset of that name."""
    presets = preset_files()
    path = folder / os.path.expanduser(name)  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    has_folder = os.sep in name or "/" in name
    is_bare = not has_folder and not Path(name).suffix
    if not is_bare and os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a name that is too long)
        return path
    if not has_folder and (preset := presets.get(name.removesuffix(".yaml"))):
        return preset
    problem = f"There is no preset called {name}." if is_bare else f"There is no file {path}, and no such preset."
    hint = did_you_mean(Path(name).stem, presets) or f" The presets are {', '.join(presets)}."
    if is_bare:
        hint += f" For a file, write ./{name} or its name with .yaml."
    raise InputError(f"{origin}: extends: {problem}{hint}" if origin else problem + hint)


def _with_parents(path: Path, seen: tuple[Path, ...], layer: Layer | None = None) -> dict[Path, Layer]:
    layer = take_from_budget(layer or read_file(path))
    anchor_files(layer.values, path.parent)
    parent_name = layer.values.pop("extends", None)
    if parent_name is None:
        return {path: layer}
    origin = layer.origins["extends",]
    if not isinstance(parent_name, str):
        raise InputError(f"{origin}: extends: should be the name of one file or preset.")
    parent = _find(parent_name, path.parent, origin)
    seen = (*seen, path.resolve())
    if len(seen) > MAX_DEPTH:
        raise InputError(f"{origin}: extends: more than {MAX_DEPTH} files extend one another.")
    if parent.resolve() in seen:
        cycle = " -> ".join(file.name for file in (*seen, parent))
        raise InputError(f"{origin}: extends: a cycle ({cycle}). To extend a preset, give its name without .yaml.")
    return _with_parents(parent, seen) | {path: layer}


def stack(layers: Iterable[Layer]) -> Layer:
    stacked = Layer()
    for layer in layers:
        # A section whose keys are all commented out reads as null, and changes nothing.
        values = {key: value for key, value in layer.values.items() if value is not None or key not in SECTIONS}
        stacked.origins |= layer.origins
        if isinstance(values.get("env"), str):
            values["env"] = {"id": values["env"]}
            stacked.origins["env", "id"] = layer.origins["env",]
        stacked.values = _merge(_without_replaced_budget(stacked.values, layer), values)
    if stacked.values.get("time") is not None:
        stacked.values.pop("steps", None)
    return stacked


def _without_replaced_budget(below: dict[str, Any], layer: Layer) -> dict[str, Any]:
    """`steps` replaces an earlier `time`."""
    if layer.values.get("steps") is None:
        return below
    if layer.values.get("time") is not None:
        raise InputError(locate(layer, ("time",), "is a budget, and so is steps. Remove one of the two."))
    return {key: value for key, value in below.items() if key != "time"}


def _merge(below: Any, above: Any, path: KeyPath = ()) -> Any:
    if path in _NAMING_CODE and is_by_position(above) and isinstance(items := listed(below), list) and items:
        if beyond := [key for key in above if int(key) >= len(items)]:
            raise InputError(f"{'.'.join(path)} has {len(items)} item(s), counted from 0, so there is no {beyond[0]}.")
        return [_merge(item, above.get(str(index), {}), path) for index, item in enumerate(items)]
    if path in _NAMING_CODE and isinstance(above, dict | str) and isinstance(below, dict | str):
        # Settings stay with a plug-in whose file moves, and do not pass to another.
        old, new = id_shorthand(below), id_shorthand(above)
        if len({str(each["id"]).rpartition(":")[2] for each in (old, new) if "id" in each}) > 1 or below == above:
            return above
        below, above = old, new
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {key: _merge(below.get(key), value, (*path, key)) for key, value in above.items()}
    return above


def validate(settings: Layer) -> Config:
    return _checked(_parse(settings), settings)


def _checked(config: Config, settings: Layer) -> Config:
    config = fill_in(config)
    _refuse(settings, conflicts(config))
    return config


def _parse(settings: Layer) -> Config:
    if "extends" in settings.values:
        raise InputError(locate(settings, ("extends",), "only a file can extend another. Use --config."))
    if FROM_BUDGET in settings.values:
        raise InputError(locate(settings, (FROM_BUDGET,), "is a note that dqn writes, not a setting. Remove it."))
    try:
        return Config.model_validate(settings.values)
    except ValidationError as error:
        problems = [
            explain(settings, detail)
            for detail in error.errors()
            if detail["type"] != "missing" or len(detail["loc"]) > 2
        ]
        no_env = "No environment is given. Pass --env ID, or write `env: ID` in the config."
        raise InputError("\n".join(problems) or no_env) from None


def _refuse(settings: Layer, found: Conflicts) -> None:
    if problems := [locate(settings, tuple(key.split(".")), problem) for key, problem in found]:
        raise InputError("\n".join(problems))

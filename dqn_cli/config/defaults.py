"""The defaults that follow from the environment and the budget."""

from typing import Any

from dqn_cli.config.atari import ATARI_ONLY, STANDARD_PREPROCESSING, is_atari
from dqn_cli.config.presets import preset_files
from dqn_cli.config.resolving import MIN_SIDES, REPLACED_BY_PLUGINS, use_of_log
from dqn_cli.config.schema import Config, NetworkConfig
from dqn_cli.config.yaml_io import Layer, read_file
from dqn_cli.core.actions import ContinuousActions, DiscreteActions, FactoredActions
from dqn_cli.core.spec import EnvSpec

_IMAGE_KEYS = {
    "network": ("torso", "width", "spectral_norm", "pool_to", "center_pixels"),
    "learner": ("shift_pixels",),
}
# Setting one of these, even to the value that it has, drops the defaults that were tuned beside it.
KEYS_THAT_MOVE_DEFAULTS = (
    ("network", "torso"),
    ("learner", "n_step"),
    ("learner", "target_every"),
    ("learner", "target_tau"),
    ("optimizer", "name"),
    ("optimizer", "lr"),
)


def default_layers(given: Config, spec: EnvSpec | None) -> list[Layer]:
    """`given` is what the user and presets set. With no `spec`, only the id counts."""
    if is_atari(given.env.id):
        recipe = without(fitted(read_file(preset_files()["atari"]), given, spec), _orphaned_keys(given))
        layers = [Layer({"env": STANDARD_PREPROCESSING}), recipe]
        if spec and not spec.images:
            return [*layers, Layer({"network": {"hidden": [256, 256]}})]
        return [*layers, Layer(_for_large_torsos(given))] if _has_large_torso(given) else layers
    if spec is None:
        return []
    by_observations = _for_images(given, spec) if spec.images else _for_vectors(given)
    return [Layer(values) for values in (_for_budget(given), by_observations, _for_actions(given, spec))]


def network_defaults(network: NetworkConfig) -> Layer:
    """What follows from the rest of the network."""
    head_needs_a_layer = network.noisy or (network.dueling and network.separate_streams)
    return Layer({"network": {"share_only_layer": not (network.has_one_layer and head_needs_a_layer)}})


def replaced_by_plugins(given: Config) -> Layer:
    """It goes over the defaults and the presets, and under what the user wrote."""
    values: dict[str, dict[str, Any]] = {}
    for plugin_key in {key for key, _ in given.plugins()} & REPLACED_BY_PLUGINS.keys():
        values[plugin_key.partition(".")[0]] = dict(REPLACED_BY_PLUGINS[plugin_key])
    return Layer(values)


def for_memory(given: Config) -> Layer:
    """It goes over the defaults and the presets, whose batches are of single steps, and under what the user wrote."""
    return Layer({"learner": {"batch_size": 16, "update_every": 32}} if given.network.memory else {})


def for_logged_data(given: Config, spec: EnvSpec | None) -> Layer:
    """It goes over the defaults and the presets, and under what the user wrote."""
    if not given.data.path:
        return Layer()
    values: dict[str, dict[str, Any]] = {"learner": {"learning_starts": 0}}
    if spec and spec.images:
        values["replay"] = {"compress": spec.frame_bytes > 1_000}
    if use_of_log(given) == "demonstrations":
        # Random actions would undo the head start.
        values["exploration"] = {"epsilon_start": 0.1, "max_repeat": 1, "noise_start": 0.2}
    if not given.env.exists:
        values |= {"eval": {"every": 0}, "env": {"action_mask": bool(spec and spec.is_masked)}}
    return Layer(values)


def fitted(preset: Layer, given: Config, spec: EnvSpec | None) -> Layer:
    """The preset without what this environment or torso cannot take, so that any preset works with `--env`."""
    unfit: dict[str, tuple[str, ...]] = {}
    network = preset.values.get("network", {})
    side = max(MIN_SIDES.get(network.get("torso"), 0), MIN_SIDES["compact"])
    if spec and not _has_images_of(spec, side):
        unfit |= _IMAGE_KEYS
    elif spec and any(image.scale != 1 / 255 for image in spec.images):
        unfit["network"] = ("center_pixels",)
    if network.get("torso", "pooled") == "pooled" and _has_large_torso(given):
        # It keeps more of the layout than `pooled` would, and less than the other torsos do.
        unfit["network"] = (*unfit.get("network", ()), "pool_to")
    if not is_atari(given.env.id):
        unfit["env"] = tuple(ATARI_ONLY)
    return without(preset, unfit)


def _orphaned_keys(given: Config) -> dict[str, tuple[str, ...]]:
    """The Atari defaults that make sense only beside a default which has been replaced."""
    orphaned: dict[str, tuple[str, ...]] = {"learner": ()}
    if "torso" in given.network.model_fields_set:
        orphaned["network"] = ("pool_to",)
    chosen = given.optimizer.model_dump(exclude_unset=True)
    if "lr" in chosen or chosen.get("name", "soap") != "soap" or _has_large_torso(given):
        orphaned["optimizer"] = ("lr", "lr_end")
    if {"target_every", "target_tau"} & given.learner.model_fields_set:
        orphaned["learner"] += ("target_every", "target_tau")
    if "n_step" in given.learner.model_fields_set:
        orphaned["learner"] += ("n_step_end", "decay_steps")
    return orphaned


def without(preset: Layer, keys_by_section: dict[str, tuple[str, ...]]) -> Layer:
    values = dict(preset.values)
    for section, keys in keys_by_section.items():
        if isinstance(values.get(section), dict):
            values[section] = {key: value for key, value in values[section].items() if key not in keys}
    return Layer(values, preset.origins)


def _has_images_of(spec: EnvSpec, side: int) -> bool:
    return bool(spec.images) and all(min(image.sides) >= side for image in spec.images)


def _within(value: int, least: int, most: int) -> int:
    return min(max(value, least), most)


def _for_budget(given: Config) -> dict[str, Any]:
    steps = given.steps
    return {
        "learner": {"learning_starts": min(_within(steps // 50, 1_000, 20_000), steps // 4)},
        "eval": {"every": max(steps // 10, 1_000)},
    }


def _decaying(given: Config, rate: float) -> dict[str, Any]:
    """A rate that the user chose stays constant unless they say otherwise."""
    return {} if "lr" in given.optimizer.model_fields_set else {"lr": rate, "lr_end": rate / 20}


def _has_large_torso(given: Config) -> bool:
    return "torso" in given.network.model_fields_set and given.network.torso != "pooled"


def _for_large_torsos(given: Config) -> dict[str, Any]:
    """Atari's SOAP and its rate are made for a small network. On a large one, it is slow and the rate is too high."""
    return {"optimizer": {"name": "adam", **_decaying(given, 3e-4)}}


def _for_vectors(given: Config) -> dict[str, Any]:
    return {
        "env": {"num_envs": 8},
        "network": {"hidden": [128, 128], "layer_norm": True, "normalize": True, "scale_values": True},
        "learner": {
            "loss": "mse" if given.network.head in ("scalar", "factored") or given.network.custom_head else "huber",
            "batch_size": 128,
            "update_every": 4,
            "target_every": 200,
        },
        "optimizer": _decaying(given, 1e-3),
        "exploration": {"max_repeat": 30},
        "replay": {"capacity": _within(given.steps, 50_000, 1_000_000)},
    }


def _for_images(given: Config, spec: EnvSpec) -> dict[str, Any]:
    is_screen = _has_images_of(spec, MIN_SIDES["compact"])
    return {
        "env": {"num_envs": 16},
        "network": {
            "torso": "compact" if is_screen else "grid",
            "hidden": [256 if is_screen else 128],
            "dueling": not isinstance(spec.actions, ContinuousActions),
            "layer_norm": True,
            "center_pixels": is_screen and all(image.scale == 1 / 255 for image in spec.images),
            "scale_images": True,
            "normalize": True,
        },
        "learner": {"gamma": 0.99 if is_screen else 0.97, "update_every": 8, "target_every": 1_000},
        "optimizer": _decaying(given, 5e-4 if is_screen else 2e-3),
        "replay": {
            "capacity": _within(given.steps, 10_000, 100_000),
            "prioritized": True,
            "compress": spec.frame_bytes > 10_000,
        },
    }


def _for_actions(given: Config, spec: EnvSpec) -> dict[str, Any]:
    if isinstance(spec.actions, DiscreteActions):
        return {}
    if isinstance(spec.actions, FactoredActions):
        return {"network": {"head": "factored"}}
    if given.network.head == "factored" or given.network.bins:
        return {"network": {"head": "factored", "bins": 5}}
    return {
        "network": {"head": "naf"},
        "learner": {"double": False, "loss": "mse", "target_every": 4, "target_tau": 0.02},
        "exploration": {"decay_steps": given.steps // 2},
    }

"""The defaults that follow from the environment, the budget and other values.

Each function is given the config as it resolves, and cannot tell which keys were typed. So restating a value changes
nothing. No default may follow from itself, by way of others.
"""

from functools import cache
from typing import Any

from dqn_cli.config.atari import ATARI_ONLY, STANDARD_PREPROCESSING, game_of, is_atari
from dqn_cli.config.presets import preset_files
from dqn_cli.config.resolving import MIN_SIDES, REPLACED_BY_PLUGINS, use_of_log
from dqn_cli.config.schema import Config, EnvConfig
from dqn_cli.config.yaml_io import Layer, read_file
from dqn_cli.core import hardware
from dqn_cli.core.actions import ContinuousActions, DiscreteActions, FactoredActions
from dqn_cli.core.spec import EnvSpec

Values = dict[str, Any]

_IMAGE_KEYS = (
    *("network.torso", "network.width", "network.spectral_norm", "network.pool_to", "network.center_pixels"),
    "learner.shift_pixels",
)
_TARGET_KEYS = ("eval.stop_at", "eval.at_win_rate")
# A busy Atari screen after lz4, rounded up.
_PACKED_SCREEN_BYTES = 3_000
_MAX_UNCOMPRESSED_SCREENS = 250_000
_LONG_ATARI_RUN = 1_000_000


def default_layers(config: Config, spec: EnvSpec | None) -> list[Layer]:
    """They go under the presets. With no `spec`, only the id counts."""
    layers = [_for_network(config), {"env": {"action_mask": True if spec and spec.is_masked else None}}]
    if is_atari(config.env.id):
        recipe = fitted(_atari_recipe(), config, spec).values
        layers += [{"env": STANDARD_PREPROCESSING}, recipe, _for_atari_budget(config), _atari_agent(config, spec)]
        layers += [_for_atari(config, spec, recipe)]
    elif spec and spec.is_game:
        layers += [_for_budget(config), _for_game(config, spec)]
    elif spec:
        by_observations = _for_images(config, spec) if spec.images else _for_vectors(config)
        layers += [_for_budget(config), by_observations, _for_actions(config, spec)]
    return list(map(Layer, layers))


def overriding_layers(config: Config, spec: EnvSpec | None) -> list[Layer]:
    """Defaults that override the presets. The user's own keys override them."""
    return list(map(Layer, (_for_plugins(config), _for_memory(config), _for_logged_data(config, spec))))


def fitted(preset: Layer, config: Config, spec: EnvSpec | None) -> Layer:
    """The preset without what this environment or torso cannot take, so that any preset works with `--env`."""
    unfit: list[str] = []
    torso = preset.get("network.torso", "pooled")
    if spec and not _has_images_of(spec, max(MIN_SIDES.get(torso, 0), MIN_SIDES["compact"])):
        unfit += _IMAGE_KEYS
    elif spec and any(image.scale != 1 / 255 for image in spec.images):
        unfit += ["network.center_pixels"]
    if torso == "pooled" != config.network.torso:
        # It keeps more of the layout than `pooled` would, and less than the other torsos do.
        unfit += ["network.pool_to"]
    if not is_atari(config.env.id):
        unfit += [f"env.{key}" for key in ATARI_ONLY]
    return preset.without(unfit)


def for_own_env(preset: Layer, own: EnvConfig, env: EnvConfig) -> Layer:
    """The preset without its target score, unless `env` is its `own` environment."""

    def scoring(each: EnvConfig) -> tuple[object, ...]:
        kwargs = each.for_evaluation().kwargs
        return game_of(each.id) or each.id, kwargs, each.wrappers, each.max_episode_steps, each.frame_skip

    return preset if scoring(env) == scoring(own) else preset.without(_TARGET_KEYS)


@cache
def _atari_recipe() -> Layer:
    return read_file(preset_files()["atari"])


def _for_network(config: Config) -> Values:
    network = config.network
    head_needs_a_layer = network.noisy or (network.dueling and network.separate_streams)
    return {"network": {"share_only_layer": not (network.has_one_layer and head_needs_a_layer)}}


def _for_plugins(config: Config) -> Values:
    keys = {key for key, _ in config.plugins()} & REPLACED_BY_PLUGINS.keys()
    return {key.partition(".")[0]: dict(REPLACED_BY_PLUGINS[key]) for key in keys}


def _for_memory(config: Config) -> Values:
    """The presets' batches are of single steps, not of sequences."""
    return {"learner": {"batch_size": 16, "update_every": 32}} if config.network.memory else {}


def _for_logged_data(config: Config, spec: EnvSpec | None) -> Values:
    if not config.data.path:
        return {}
    values: Values = {"learner": {"learning_starts": 0}}
    if spec and spec.images:
        values["replay"] = {"compress": spec.frame_bytes > 1_000}
    if use_of_log(config) == "demonstrations":
        # Random actions would undo the head start.
        values["exploration"] = {"epsilon_start": 0.1, "max_repeat": 1, "noise_start": 0.2}
    if not config.env.exists:
        values["eval"] = {"every": 0}
    return values


def _for_atari_budget(config: Config) -> Values:
    steps = config.steps
    # A quarter of the memory, so that a sweep can run several.
    most = _within(hardware.total_memory_bytes() // 4 // _PACKED_SCREEN_BYTES, 100_000, 1_000_000)
    return {
        "learner": {"decay_steps": None if config.learner.n_step_end is None else max(steps * 4 // 5, 10_000)},
        # It must outlast the warm-up, in which the network has learnt nothing.
        "exploration": {"decay_steps": _within(steps * 2 // 25, 10_000, 1_000_000)},
        "replay": {
            "capacity": _within(steps // 5, 100_000, most),
            "compress": config.replay.capacity > _MAX_UNCOMPRESSED_SCREENS,
        },
        "eval": {"every": max(steps // 10, 100_000)},
    }


def _atari_agent(config: Config, spec: EnvSpec | None) -> Values:
    """A long run has the steps to learn a longer horizon and a wider network. Rarer updates pay for the width."""
    is_long = config.steps >= _LONG_ATARI_RUN
    is_wide = is_long and config.network.torso == "pooled" and _may_have_images(spec)
    gamma = 0.99 if is_long else 0.97
    width, hidden, batch_size, update_every = (2, 256, 64, 32) if is_wide else (1, 128, 32, 8)
    return {
        "network": {"width": width, "hidden": [hidden]},
        "learner": {"gamma": gamma, "batch_size": batch_size, "update_every": update_every},
    }


def _for_atari(config: Config, spec: EnvSpec | None, recipe: Values) -> Values:
    """What the recipe's values give way to, beside values that it was not made for."""
    has_images, learner, optimizer = _may_have_images(spec), recipe["learner"], recipe["optimizer"]
    values: Values = {} if has_images else {"network": {"hidden": [256, 256]}}
    if config.learner.target_every >= learner["target_every"] / learner["target_tau"]:
        # Copies this far apart already lag as much as the recipe's soft updates do.
        values["learner"] = {"target_tau": 1}
    if has_images and config.network.torso != "pooled":
        # On a large network, SOAP is slow and its rate is too high.
        return values | {"optimizer": {"name": "adam", **_decaying(config, 3e-4)}}
    if config.optimizer.name != optimizer["name"]:
        return values | {"optimizer": {"lr": 5e-4, "lr_end": None}}
    return values | {"optimizer": _decaying(config, optimizer["lr"], optimizer["lr"] / optimizer["lr_end"])}


def _decaying(config: Config, rate: float, fall: float = 20) -> Values:
    """The end is rounded, to read as it would be typed."""
    return {"lr": rate, "lr_end": float(f"{config.optimizer.lr / fall:.12g}")}


def _may_have_images(spec: EnvSpec | None) -> bool:
    return not spec or bool(spec.images)


def _has_images_of(spec: EnvSpec, side: int) -> bool:
    return bool(spec.images) and all(min(image.sides) >= side for image in spec.images)


def _within(value: int, least: int, most: int) -> int:
    return min(max(value, least), most)


def _for_budget(config: Config) -> Values:
    steps = config.steps
    return {
        "learner": {"learning_starts": min(_within(steps // 50, 1_000, 20_000), steps // 4)},
        "eval": {"every": max(steps // 10, 1_000)},
    }


def _for_vectors(config: Config) -> Values:
    return {
        "env": {"num_envs": 8},
        "network": {"hidden": [128, 128], "layer_norm": True, "normalize": True, "scale_values": True},
        "learner": {
            "loss": "mse" if config.network.head in ("scalar", "factored") or config.network.custom_head else "huber",
            "batch_size": 128,
            "update_every": 4,
            "target_every": 200,
        },
        "optimizer": _decaying(config, 1e-3),
        "exploration": {"max_repeat": 30},
        "replay": {"capacity": _within(config.steps, 50_000, 1_000_000)},
    }


def _for_images(config: Config, spec: EnvSpec) -> Values:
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
        "optimizer": _decaying(config, 5e-4 if is_screen else 2e-3),
        "replay": {
            "capacity": _within(config.steps, 10_000, 100_000),
            "prioritized": True,
            "compress": spec.frame_bytes > 10_000,
        },
    }


def _for_game(config: Config, spec: EnvSpec) -> Values:
    """One-step returns are right whatever moves were made, so the games can be far more random than good play is."""
    has_board = bool(spec.images)
    network, can_explore = config.network, not config.exploration.rule
    has_places = spec.move_places is not None and network.torso == "board" and not network.pool_to
    is_per_move = network.head == "per_move"
    return {
        "env": {"self_play": True, "num_envs": 32},
        "network": {
            "torso": "board" if has_board else "mlp",
            "head": "per_move" if has_places else "scalar",
            "move_places": spec.move_places if is_per_move else None,
            "hidden": [64] if is_per_move else [128] if has_board else [128, 128, 128],
            "dueling": not is_per_move,
            "layer_norm": True,
            "normalize": True,
            "scale_values": True,
            "output_scale": 0.2 if network.head in ("scalar", "per_move") else 1,
        },
        "learner": {
            "gamma": 0.95,
            "n_step": 1,
            "double": False,
            "loss": "mse" if network.head == "scalar" and not has_board else "huber",
            # With no convolutions an update is cheap beside the game's own steps.
            "batch_size": 128 if has_board else 256,
            "update_every": 32 if has_board else 8,
            "target_every": 500 if has_board else 200,
        },
        "optimizer": {"name": "soap", **_decaying(config, 3e-3 if has_board else 6e-3)},
        "exploration": {
            "decay_steps": config.steps // 10,
            # A small game can be learnt in all its positions, however unlikely.
            "epsilon_end": 0.2 if has_board else 0.5,
            "random_opening": (0.5 if has_board else 1.0) * can_explore,
        },
        "replay": {"capacity": _within(config.steps, 50_000, 500_000), "prioritized": True},
        "eval": {"episodes": 100},
    }


def _for_actions(config: Config, spec: EnvSpec) -> Values:
    if isinstance(spec.actions, DiscreteActions):
        return {}
    if isinstance(spec.actions, FactoredActions):
        return {"network": {"head": "factored"}}
    if config.network.head == "factored" or config.network.bins:
        return {"network": {"head": "factored", "bins": 5}}
    return {
        "network": {"head": "naf"},
        "learner": {"double": False, "loss": "mse", "target_every": 4, "target_tau": 0.02},
        "exploration": {"decay_steps": config.steps // 2},
    }

"""A run's budget, in steps or in time, and the settings that follow from it.

A resolved config pins every key, so its file also lists, under `from_budget`, the values that followed from the budget.
If that file is given another budget, those values follow the new one.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from dqn_cli.config.atari import is_atari
from dqn_cli.config.resolving import HORIZONS, fill_in
from dqn_cli.config.schema import Config
from dqn_cli.config.yaml_io import Layer
from dqn_cli.core.errors import InputError

FROM_BUDGET = "from_budget"
_KEYS_ANYWHERE = (*HORIZONS, "learner.learning_starts", "replay.capacity", "replay.compress", "eval.every")
_KEYS_ON_ATARI = ("network.width", "network.hidden", "learner.gamma", "learner.batch_size", "learner.update_every")
BUDGET_KEYS = (*_KEYS_ANYWHERE, *_KEYS_ON_ATARI)
"""The keys whose defaults may follow from `steps`."""


def budget_keys(config: Config) -> tuple[str, ...]:
    """Those that do so in this config's environment."""
    return BUDGET_KEYS if is_atari(config.env.id) else _KEYS_ANYWHERE


def value_of(config: Config, key: str) -> Any:
    return reduce(getattr, key.split("."), config)


def with_values(config: Config, values: dict[str, Any]) -> Config:
    """A copy with these dotted keys changed. The values are not validated."""
    for key, value in values.items():
        section, _, name = key.partition(".")
        changed = getattr(config, section).model_copy(update={name: value}) if name else value
        config = config.model_copy(update={section: changed})
    return config


def noting_defaults(config: Config, defaults: Layer, keys: Sequence[str]) -> Config:
    """Notes those of the keys that have their default values."""
    unset = Config(env=config.env)
    usual = fill_in(with_values(config, {key: defaults.get(key, value_of(unset, key)) for key in keys}))
    following = {key: value for key in keys if (value := _as_filed(config, key)) == _as_filed(usual, key)}
    noted = {"steps": config.steps} | {key: value for key, value in following.items() if value is not None}
    return with_values(config, {FROM_BUDGET: noted})


def _as_filed(config: Config, key: str) -> Any:
    value = value_of(config, key)
    return list(value) if isinstance(value, tuple) else value


def file_values(config: Config) -> dict[str, Any]:
    """What a resolved config's file holds."""
    noted = config.from_budget
    return config.model_dump(mode="json") | ({FROM_BUDGET: noted} if noted else {})


def take_from_budget(layer: Layer) -> Layer:
    """Moves a file's `from_budget` entry out of its settings."""
    noted = layer.values.get(FROM_BUDGET) or {}
    if noted and not (isinstance(noted, dict) and type(noted.get("steps")) is int and noted["steps"] > 0):
        raise InputError(
            f"{layer.origins[FROM_BUDGET,]}: {FROM_BUDGET}: this note has been edited since dqn wrote it. Remove it."
        )
    values = {key: value for key, value in layer.values.items() if key != FROM_BUDGET}
    return replace(layer, values=values, from_budget=noted)


def unpinned(layer: Layer) -> Layer:
    """The layer without the values that followed from its budget, except those that have been edited since."""
    return layer.without(key for key in BUDGET_KEYS if key in layer.from_budget and _is_as_noted(layer, key))


def for_budget(layers: Sequence[Layer], config: Config) -> list[Layer]:
    """The layers, with what followed from another budget than the config's left to the defaults."""
    return [unpinned(each) if config.time or each.from_budget.get("steps") != config.steps else each for each in layers]


def _is_as_noted(layer: Layer, key: str) -> bool:
    return bool(layer.get(key, None) == layer.from_budget[key])


def with_steps(config: Config, steps: int) -> Config:
    """The config of a run that ends at this step, with every other setting as it is."""
    return with_values(config, {"steps": steps, FROM_BUDGET: config.from_budget | {"steps": steps}})


def rescheduled(config: Config, step: int, written: Layer) -> Config:
    """For a run that goes on from `step` with another budget: the schedules that followed from the old one, and are
    still under way, keep their share of it. A horizon that the user has `written` stays.
    """
    noted = config.from_budget
    if noted.get("steps", config.steps) == config.steps:
        return config
    horizons = {
        key: round(horizon * config.steps / noted["steps"])
        for key in moving_horizons(config)
        if step < (horizon := value_of(config, key)) and written.get(key, None) is None
    }
    return with_values(config, horizons | {FROM_BUDGET: noted | horizons | {"steps": config.steps}})


def moving_horizons(config: Config) -> list[str]:
    """The horizons that a new budget may have moved since a checkpoint was saved."""
    noted = config.from_budget
    return [key for key in HORIZONS if noted.get(key) is not None and noted[key] == value_of(config, key)]

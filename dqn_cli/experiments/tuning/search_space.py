"""The YAML file that says which values `dqn tune` may try."""

import json
from pathlib import Path
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from dqn_cli.config.references import anchor_files
from dqn_cli.config.schema import SECTIONS, declared_keys
from dqn_cli.config.yaml_io import Layer, read_file, single_setting
from dqn_cli.core.errors import InputError

_FORMS = "give a list of choices, or {low: A, high: B} with an optional `log: true`"


class SearchSpace:
    def __init__(self, path: Path) -> None:
        file = read_file(path)
        self._folder = path.parent
        self._origins: dict[str, str] = {}
        self.distributions: dict[str, BaseDistribution] = {}
        self._read(file, file.values, ())
        if not self.distributions:
            raise InputError(f"{path} names no key to tune. Add a line such as `learner.n_step: [1, 3, 5]`.")

    def layers(self, parameters: dict[str, Any]) -> list[Layer]:
        layers = [
            single_setting(tuple(key.split(".")), value, self._origins[key])
            for key, value in self.values(parameters).items()
        ]
        for layer in layers:
            anchor_files(layer.values, self._folder)
        return layers

    def values(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Optuna's choices cannot be lists, so each is held as JSON."""
        return {key: json.loads(value) if isinstance(value, str) else value for key, value in parameters.items()}

    def extremes(self) -> list[dict[str, Any]]:
        """Each choice and each end of a range, one key at a time."""
        points = []
        for key, values in self.distributions.items():
            ends = [values.low, values.high] if isinstance(values, FloatDistribution | IntDistribution) else []
            points += [{key: end} for end in (values.choices if isinstance(values, CategoricalDistribution) else ends)]
        return points

    def _read(self, file: Layer, values: dict[str, Any], path: tuple[str, ...]) -> None:
        for name, value in values.items():
            key, origin = ".".join((*path, name)), file.origins[*path, name]
            if isinstance(value, dict) and value and (key in SECTIONS or key == "env.kwargs"):
                self._read(file, value, (*path, name))
                continue
            if key == "seed":
                raise InputError(f"{origin}: seed: a seed cannot be tuned, as it only finds luck. Remove it.")
            if key in self.distributions:
                raise InputError(f"{origin}: {key} is repeated. Keep one.")
            self._origins[key] = origin
            try:
                self.distributions[key] = _distribution(key, value)
            except ValueError as error:
                raise InputError(f"{origin}: {key}: {error}.") from None


def _distribution(key: str, value: Any) -> BaseDistribution:
    if isinstance(value, list) and value:
        return CategoricalDistribution([json.dumps(choice) for choice in value])
    if not isinstance(value, dict) or not {"low", "high"} <= value.keys() <= {"low", "high", "log"}:
        raise ValueError(_FORMS)
    low, high, log = value["low"], value["high"], value.get("log", False)
    if not (
        type(low) in (int, float)
        and type(high) in (int, float)
        and -1e300 < low < high < 1e300
        and isinstance(log, bool)
    ):
        raise ValueError("low and high should be numbers, with low below high, and log true or false")
    if log and low <= 0:
        raise ValueError("a log scale needs a low above 0")
    field = dict(declared_keys()).get(key)
    # `{low: 0, high: 1}` is a range of floats for gamma, and `{low: 1e3, high: 1e5}` one of whole numbers for a period.
    is_whole = "int" in str(field.annotation) if field else isinstance(low, int) and isinstance(high, int)
    return IntDistribution(round(low), round(high), log) if is_whole else FloatDistribution(low, high, log)

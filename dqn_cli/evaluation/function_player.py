"""Lets a plain function play where a network would, such as a baseline that is written by hand."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from dqn_cli.config.schema import Config
from dqn_cli.core.actions import DiscreteActions
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.spec import EnvSpec
from dqn_cli.data.rows import listed
from dqn_cli.data.tables.table import word_key


class OpenFunction:
    """It has what `OpenPolicy` has, but for a file and a network."""

    def __init__(self, function: Callable[..., Any], name: str, config: Config, spec: EnvSpec) -> None:
        self.name, self.config, self.spec = name, config, spec
        self._function = function
        names = spec.actions.names if isinstance(spec.actions, DiscreteActions) else ()
        self._numbers = {word_key(word): number for number, word in enumerate(names)}
        signature = inspect.signature(function)
        self._takes_mask = spec.is_masked and "mask" in signature.parameters
        try:
            signature.bind(None, **({"mask": None} if self._takes_mask else {}))
        except TypeError:
            mask = ", and `mask` if it has that parameter" if spec.is_masked else ", as there is no mask here"
            raise InputError(f"{name} takes {signature}, but is given only the observation{mask}.") from None

    def __str__(self) -> str:
        return self.name

    def greedy(self, observations: Array) -> Array:
        spec = self.spec
        actions = np.array([self._act(arrays) for arrays in zip(*spec.unstacked(observations), strict=True)])
        if spec.is_masked and not (allowed := spec.allows(observations, actions)).all():
            barred = spec.actions.decode(actions[np.argwhere(~allowed)[0, 0]])
            raise InputError(
                f"{self.name} returned the masked action {barred}. Give it a parameter `mask`, and obey it."
            )
        return actions

    def _act(self, arrays: tuple[Array, ...]) -> Any:
        spec = self.spec
        parts = [array.astype(part.space_dtype) for part, array in zip(spec.observed_parts, arrays, strict=False)]
        action = self._function(
            spec.nested(parts), **({"mask": arrays[-1].astype(np.int8)} if self._takes_mask else {})
        )
        if isinstance(space := spec.actions, DiscreteActions) and (isinstance(action, str) or space.effects):
            return self._number_of(action, space)
        try:
            return spec.actions.encode(action)
        except (TypeError, ValueError):
            raise InputError(
                f"{self.name} returned {action!r:.60}, which is none of {spec.actions.describe()}."
            ) from None

    def _number_of(self, word: Any, space: DiscreteActions) -> int:
        if isinstance(word, str) and word_key(word) in self._numbers:
            return self._numbers[word_key(word)]
        # A table does not say which number each of its words has.
        fix = "" if isinstance(word, str) else " Return one of those, or give --env so that numbers have a meaning."
        raise InputError(f"{self.name} returned {word!r:.60}, but the actions are {listed(space.names)}.{fix}")

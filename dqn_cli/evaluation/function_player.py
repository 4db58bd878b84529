"""Lets a plain function play where a network would, such as a baseline that is written by hand."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.spec import EnvSpec


class FunctionPlayer:
    def __init__(self, function: Callable[..., Any], spec: EnvSpec) -> None:
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self._function, self._spec = function, spec
        self._takes_mask = spec.is_masked and "mask" in inspect.signature(function).parameters

    def act(self, observations: Array) -> Array:
        return np.array([self._act(arrays) for arrays in zip(*self._spec.unstacked(observations), strict=True)])

    def _act(self, arrays: tuple[Array, ...]) -> Any:
        spec = self._spec
        parts = [array.astype(part.space_dtype) for part, array in zip(spec.observed_parts, arrays, strict=False)]
        action = self._function(
            spec.nested(parts), **({"mask": arrays[-1].astype(np.int8)} if self._takes_mask else {})
        )
        try:
            encoded = spec.actions.encode(action)
        except (TypeError, ValueError):
            raise InputError(
                f"{self.name} returned {action!r:.60}, which is none of {spec.actions.describe()}."
            ) from None
        if spec.is_masked and not arrays[-1][encoded]:
            raise InputError(
                f"{self.name} returned the masked action {action}. Give it a parameter `mask`, and obey it."
            )
        return encoded

"""A plug-in's own state, as JSON and arrays. It comes back with the types that it had, and nothing is pickled."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from dqn_cli.core.errors import RunError
from dqn_cli.core.experience import State

_CONTAINERS: dict[str, type] = {"list": list, "tuple": tuple, "set": set}
_LEAVES: dict[str, Callable[[Any], Any]] = {"array": np.array, "tensor": torch.tensor, "hex": bytes.fromhex}


def saved_states(plugins: Mapping[str, object]) -> State:
    """Of those that have a `state_dict` method."""
    states = {}
    for name, plugin in plugins.items():
        if hasattr(plugin, "state_dict"):
            if not hasattr(plugin, "load_state_dict"):
                raise RunError(f"{name} has state_dict, so it needs load_state_dict(self, state) too.")
            states[name] = _packed(plugin.state_dict(), name)
    return states


def load_states(plugins: Mapping[str, Any], states: State) -> None:
    for name in plugins.keys() & states.keys():
        try:
            plugins[name].load_state_dict(_unpacked(states[name]))
        except Exception as error:
            raise RunError(
                f"{name} cannot load its saved state ({type(error).__name__}: {error}). If it was edited, undo that."
            ) from None


def _packed(value: Any, name: str) -> Any:
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return {"scalar": value.item(), "dtype": value.dtype.str}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, bytes):
        return {"hex": value.hex()}
    if isinstance(value, torch.Tensor):
        return {"tensor": value.detach().cpu().contiguous().numpy().copy()}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"array": value.copy()}
    if isinstance(value, Mapping):
        return {"dict": [[_packed(key, name), _packed(inner, name)] for key, inner in value.items()]}
    for kind, container in _CONTAINERS.items():
        if isinstance(value, container):
            return {kind: [_packed(inner, name) for inner in value]}  # type: ignore[attr-defined]
    raise RunError(
        f"The state_dict of {name} holds a {type(value).__name__}, which cannot be saved. "
        "Use numbers, text, bytes, arrays and tensors, in dicts, lists, tuples and sets."
    )


def _unpacked(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "scalar" in value:
        return np.dtype(value["dtype"]).type(value["scalar"])
    [(kind, content)] = value.items()
    if kind == "dict":
        return {_unpacked(key): _unpacked(inner) for key, inner in content}
    return _CONTAINERS[kind](map(_unpacked, content)) if kind in _CONTAINERS else _LEAVES[kind](content)

"""A config that is given as a dict. It may hold classes and functions wherever a file would name them."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from dqn_cli.config.fields import TUPLE_TAG
from dqn_cli.config.references import code_places
from dqn_cli.config.yaml_io import MAX_DEPTH, KeyPath, Layer
from dqn_cli.core.errors import InputError
from dqn_cli.user_code import in_memory

ORIGIN = "config"


def layer_of(settings: Mapping[str, Any]) -> Layer:
    values = _copied(settings, ())
    named: dict[str, Any] = {}
    for holder, key in code_places(values):
        if _is_code(code := holder[key]):
            reference = holder[key] = in_memory.reference_to(code)
            if named.setdefault(reference, code) != code:
                name = reference.rpartition(":")[2]
                raise InputError(f"{ORIGIN}: two different objects are called {name}. Give each a name of its own.")
    _refuse_objects(values, ())
    return Layer(values, {(key,): ORIGIN for key in values})


def _is_code(value: Any) -> bool:
    # A module with weights is callable too, but a run has to make its own.
    return (callable(value) and not hasattr(value, "state_dict")) or isinstance(value, type)


def _copied(value: Any, path: KeyPath) -> Any:
    if len(path) > MAX_DEPTH:
        raise InputError(f"{ORIGIN}: {path[0]}: it is nested more than {MAX_DEPTH} levels deep.")
    if isinstance(value, Mapping):
        return {str(key): _copied(inner, (*path, str(key))) for key, inner in value.items()}
    if isinstance(value, list | tuple | range):
        items = [_copied(inner, (*path, str(index))) for index, inner in enumerate(value)]
        return {TUPLE_TAG: items} if isinstance(value, tuple) and {"kwargs", "eval_kwargs"} & set(path) else items
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _refuse_objects(value: Any, path: KeyPath) -> None:
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            _refuse_objects(inner, (*path, str(key)))
    elif not isinstance(value, str | int | float | None):
        raise InputError(
            f"{ORIGIN}: {'.'.join(path)}: a {type(value).__name__} cannot be stored with the run. Use numbers, text, "
            "lists and dicts. For an environment or a plug-in, give its class or a function, not an instance."
        )

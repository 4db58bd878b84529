"""Classes and functions that a caller hands over as objects, as from a notebook, where no import could find them."""

import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from dqn_cli.core.errors import InputError

SOURCE = "<python>"
objects: dict[str, Callable[..., Any]] = {}
"""By reference. Of two with one name, the later counts, as when a cell is run again."""


def reference_to(code: Callable[..., Any]) -> str:
    """What another process could import is named by its module. Anything else is kept for this process."""
    name, module = _name(code), getattr(code, "__module__", "")
    imported = sys.modules.get(module)
    is_importable = module != "__main__" and getattr(imported, "__spec__", None) and getattr(imported, name, 0) is code
    if is_importable and not module.startswith("dqn_user_"):
        return f"{module}:{name}"
    objects[f"{SOURCE}:{name}"] = code
    return f"{SOURCE}:{name}"


def names_object(reference: str) -> bool:
    return reference.startswith(f"{SOURCE}:")


def among(references: Iterable[str]) -> dict[str, Callable[..., Any]]:
    return {reference: objects[reference] for reference in references if reference in objects}


def module_with(reference: str) -> ModuleType:
    name = reference.rpartition(":")[2]
    if reference not in objects:
        raise InputError(
            f"{name} was handed to dqn as a Python object, and is in no file. Define it again, and pass it to train "
            f"in the config, or to evaluate as env={name}."
        )
    module = ModuleType(SOURCE)
    setattr(module, name, objects[reference])
    return module


def source_hash(reference: str) -> str | None:
    """None where Python has not kept the source. A notebook keeps that of a class's methods, and not of the class."""
    code = getattr(objects.get(reference), "func", objects.get(reference))
    sources = []
    for function in vars(code).values() if isinstance(code, type) else [code]:
        with suppress(OSError, TypeError, ValueError):
            sources.append(inspect.getsource(function) + _constants_of(function))  # type: ignore[arg-type]
    return hashlib.sha256("".join(sources).encode()).hexdigest() if sources else None


def _name(code: Callable[..., Any]) -> str:
    """A partial's arguments are part of its name, so that runs with other arguments are other runs."""
    if isinstance(code, partial):
        arguments = re.sub(r" at 0x\w+", "", repr((code.args, sorted(code.keywords.items()))))
        return f"{_name(code.func)}_{hashlib.sha256(arguments.encode()).hexdigest()[:8]}"
    return re.sub(r"\W", "", getattr(code, "__name__", type(code).__name__))


def _constants_of(function: object) -> str:
    """Functions that are made in a loop share their source, and differ in these."""
    if not inspect.isfunction(function):
        return ""
    values = [*inspect.getclosurevars(function).nonlocals.values(), *(function.__defaults__ or ())]
    return "".join(repr(value) for value in values if isinstance(value, int | float | str))

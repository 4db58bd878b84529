"""References to Python code, as `package.module:Name` or `./file.py:Name`, and the keys that hold them.

Here they are only text. `user_code` imports them.
"""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from dqn_cli.config.schema import PETTINGZOO

PLUGIN_PATHS = (
    ("network", "head"),
    ("learner", "extra_losses"),
    ("exploration", "rule"),
    ("replay", "sampler"),
    ("callbacks",),
)
_CODE_PATHS = (("env",), ("env", "wrappers"), ("network", "torso"), *PLUGIN_PATHS)


def source_of(reference: str) -> str:
    """The package or file; empty if it names none."""
    return "" if reference.startswith(PETTINGZOO) else reference.rpartition(":")[0]


def file_of(reference: str) -> Path | None:
    source = source_of(reference)
    return Path(source) if source.endswith(".py") else None


def anchor_files(values: dict[str, Any], folder: Path) -> None:
    """Makes the paths in unvalidated settings absolute, taking them as relative to this folder."""

    def anchored(reference: str) -> str:
        if not file_of(reference):
            return reference
        source, _, name = reference.rpartition(":")
        return f"{os.path.normpath(folder.absolute() / os.path.expanduser(source))}:{name}"  # noqa: PTH111

    rewrite_references(values, anchored)
    if isinstance(data := values.get("data"), dict) and (paths := data.get("path")):
        is_list = isinstance(paths, list)
        data["path"] = [_anchored_log(each, folder) for each in paths] if is_list else _anchored_log(paths, folder)


def _anchored_log(name: Any, folder: Path) -> Any:
    if not (isinstance(name, str) and name):
        return name
    path = os.path.normpath(folder.absolute() / os.path.expanduser(name))  # noqa: PTH111
    may_be_minari_id = re.fullmatch(r"[-\w/]+", name) and not os.path.exists(path)  # noqa: PTH110
    return name if may_be_minari_id or "://" in name else path


def references_in(values: dict[str, Any]) -> list[str]:
    return [holder[key] for holder, key in code_places(values) if isinstance(holder[key], str)]


def rewrite_references(values: dict[str, Any], rewrite: Callable[[str], str]) -> None:
    for holder, key in code_places(values):
        if isinstance(holder[key], str):
            holder[key] = rewrite(holder[key])


def code_places(values: dict[str, Any]) -> Iterator[tuple[Any, str | int]]:
    """Where unvalidated settings may name code: each dict or list, and the key or index in it."""

    def within(holder: Any, key: Any) -> Iterator[tuple[Any, str | int]]:
        value = holder[key]
        if isinstance(value, list) or is_by_position(value):
            for inner in range(len(value)) if isinstance(value, list) else value:
                yield from within(value, inner)
        elif not isinstance(value, dict):
            yield holder, key
        elif "id" in value:
            yield value, "id"

    for *section, key in _CODE_PATHS:
        holder = values.get(section[0]) if section else values
        if isinstance(holder, dict) and key in holder:
            yield from within(holder, key)


def is_by_position(value: Any) -> bool:
    """Whether it changes some items of a list, as `learner.extra_losses.0.kwargs.weight=2` does."""
    return isinstance(value, dict) and bool(value) and all(str(key).isdecimal() for key in value)

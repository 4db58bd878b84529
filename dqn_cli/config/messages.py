"""Validation failures in words: where, which key, what is wrong, and the nearest right thing."""

import json
import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import cache
from typing import Any

from pydantic_core import ErrorDetails

from dqn_cli.config.fields import TORSOS
from dqn_cli.config.other_tools import OTHER_NAMES
from dqn_cli.config.references import PLUGIN_PATHS
from dqn_cli.config.schema import SECTIONS, declared_keys
from dqn_cli.config.yaml_io import KeyPath, Layer

_PLUGIN_PREFIXES = tuple(f"{'.'.join(path)}." for path in PLUGIN_PATHS)
_EXPECTED = {
    "model_type": "should be a section of `key: value` lines",
    "dict_type": "should be a section of `key: value` lines",
    "tuple_type": "should be a list in square brackets",
    "int_from_float": "should be a whole number",
    "int_type": "should be a whole number",
    "bool_parsing": "should be true or false",
    "bool_type": "should be true or false",
}


def origin_of(settings: Layer, path: KeyPath) -> str | None:
    """The place of the key or, failing that, of what encloses it."""
    return next(filter(None, (settings.origins.get(path[:length]) for length in range(len(path), 0, -1))), None)


def locate(settings: Layer, path: KeyPath, problem: str) -> str:
    """`file:line: key: problem`."""
    return ": ".join(filter(None, [origin_of(settings, path), ".".join(path), problem]))


def explain(settings: Layer, error: ErrorDetails) -> str:
    path = tuple(map(str, error["loc"]))
    if path[:2] == ("env", "wrappers") and error["type"] in ("extra_forbidden", "missing", "model_type"):
        return locate(settings, path, "write a wrapper as its name, or as {id: NAME, kwargs: {...}}.")
    if ".".join(path).startswith(_PLUGIN_PREFIXES) and error["type"] in ("extra_forbidden", "missing", "model_type"):
        return locate(settings, path, "write a plug-in as ./file.py:Name, or as {id: ./file.py:Name, kwargs: {...}}.")
    if error["type"] == "extra_forbidden":
        return locate(settings, path, f"unknown key. {_key_hint(path, error['input'])}")
    expected = _EXPECTED.get(error["type"]) or re.sub(r"^(Value error, |Input |String )", "", error["msg"])
    problem = f"{expected}, not {json.dumps(error['input'], ensure_ascii=False)[:60]}."
    if error["type"] == "literal_error":
        problem += did_you_mean(str(error["input"]), re.findall(r"'(\w+)'", expected))
    elif path == ("network", "torso"):
        problem += did_you_mean(str(error["input"]), TORSOS)
    elif str(error["input"]).lower() == "none":
        problem += " For no value, write null."
    return locate(settings, path, problem)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word.lower(), list(by_lower_case), n=1)
    return f" Did you mean {by_lower_case[matches[0]]}?" if matches else ""


def _key_hint(path: KeyPath, value: Any) -> str:
    keys, section, name = _our_keys(), ".".join(path[:-1]), path[-1].lower().replace("-", "_")
    if name in keys and "." in name:
        outer, inner = name.split(".")
        return f"In a file, nest it: `{outer}: {{{inner}: ...}}`."
    # Dopamine's names have a class in front, as in `DQNAgent.gamma`.
    if meant := _meant_by(name.rpartition(".")[2], section):
        return f"Did you mean {meant}?"
    siblings = {key.rpartition(".")[2]: key for key in keys if key.rpartition(".")[0] == section}
    near = get_close_matches(name, list(siblings), n=1, cutoff=0.6)
    is_mistyped_section = near and near[0] in SECTIONS and get_close_matches(name, near, cutoff=0.8)
    inside = [f"{meant} for {inner}" for inner in _names_in(value) if (meant := _meant_by(inner, ""))]
    if inside and not is_mistyped_section:
        return f"Did you mean {', '.join(inside[:10])}?"
    # A typo in another tool's name is nearer to that than to any of ours.
    for candidates, cutoff in ((_keys_by_name(), 0.9), (siblings, 0.6), (_keys_by_name(), 0.75)):
        if matches := get_close_matches(_squeezed(name), list(candidates), n=1, cutoff=cutoff):
            return f"Did you mean {_meant_by(matches[0], section)}?"
    return f"The keys here are {', '.join(siblings)}."


def _meant_by(name: str, section: str) -> str:
    """Our keys that have this name, here or in another tool. Those of the section win."""
    keys = _keys_by_name().get(_squeezed(name), [])
    return " or ".join([key for key in keys if key.rpartition(".")[0] == section] or keys)


def _names_in(value: Any) -> Iterator[str]:
    for name, inner in value.items() if isinstance(value, dict) else ():
        yield name
        if not _meant_by(name, "").startswith("env.kwargs"):
            yield from _names_in(inner)


def _squeezed(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())


@cache
def _our_keys() -> list[str]:
    return ["extends", *SECTIONS, *(key for key, _ in declared_keys())]


@cache
def _keys_by_name() -> dict[str, list[str]]:
    named = [(key.rpartition(".")[2], key) for key in _our_keys()]
    named += [(name, key) for key, names in OTHER_NAMES.items() for name in names.split()]
    keys: dict[str, list[str]] = {}
    for name, key in named:
        keys.setdefault(_squeezed(name), []).append(key)
    return keys

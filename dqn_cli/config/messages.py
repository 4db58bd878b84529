"""Validation failures in words: where, which key, what is wrong, and the nearest right thing."""

import json
import re
from collections.abc import Iterable
from difflib import get_close_matches

from pydantic_core import ErrorDetails

from dqn_cli.config.fields import TORSOS
from dqn_cli.config.schema import SECTIONS, declared_keys
from dqn_cli.config.yaml_io import KeyPath, Layer

# Names from other tools that spelling alone would not lead to ours.
_SYNONYMS = {
    "learning_rate": "optimizer.lr",
    "buffer_size": "replay.capacity",
    "total_timesteps": "steps",
    "discount": "learner.gamma",
    "train_freq": "learner.update_every",
    "max_grad_norm": "optimizer.clip_norm",
    "repeat_action_probability": "env.sticky_actions",
}
_EXPECTED = {
    "model_type": "should be a section of `key: value` lines",
    "dict_type": "should be a section of `key: value` lines",
    "tuple_type": "should be a list in square brackets",
    "int_from_float": "should be a whole number",
    "int_type": "should be a whole number",
    "bool_parsing": "should be true or false",
    "bool_type": "should be true or false",
}


def locate(settings: Layer, path: KeyPath, problem: str) -> str:
    """`file:line: key: problem`, with the place of the key or, failing that, of what encloses it."""
    places = (settings.origins.get(path[:length]) for length in range(len(path), 0, -1))
    origin = next(filter(None, places), None)
    return ": ".join(filter(None, [origin, ".".join(path), problem]))


def explain(settings: Layer, error: ErrorDetails) -> str:
    path = tuple(map(str, error["loc"]))
    if path[:2] == ("env", "wrappers") and error["type"] in ("extra_forbidden", "missing", "model_type"):
        return locate(settings, path, "write a wrapper as its name, or as {id: NAME, kwargs: {...}}.")
    if error["type"] == "extra_forbidden":
        return locate(settings, path, f"unknown key. {_nearest_key(path)}")
    expected = _EXPECTED.get(error["type"]) or re.sub(r"^(Value error, |Input |String )", "", error["msg"])
    problem = f"{expected}, not {json.dumps(error['input'], ensure_ascii=False)[:60]}."
    if error["type"] == "literal_error":
        problem += did_you_mean(str(error["input"]), re.findall(r"'(\w+)'", expected))
    elif path == ("network", "torso"):
        problem += did_you_mean(str(error["input"]), TORSOS)
    return locate(settings, path, problem)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word.lower(), list(by_lower_case), n=1)
    return f" Did you mean {by_lower_case[matches[0]]}?" if matches else ""


def _nearest_key(path: KeyPath) -> str:
    keys = ["extends", *SECTIONS, *(key for key, _ in declared_keys())]
    section, name = ".".join(path[:-1]), path[-1].lower().replace("-", "_")
    if name in keys and "." in name:
        outer, inner = name.split(".")
        return f"In a file, nest it: `{outer}: {{{inner}: ...}}`."
    siblings = {key.rpartition(".")[2]: key for key in keys if key.rpartition(".")[0] == section}
    anywhere = {key.rpartition(".")[2]: key for key in keys} | _SYNONYMS | siblings
    for candidates, cutoff in ((anywhere, 1.0), (siblings, 0.6), (anywhere, 0.7)):
        if matches := get_close_matches(name, list(candidates), n=1, cutoff=cutoff):
            return f"Did you mean {candidates[matches[0]]}?"
    return f"The keys here are {', '.join(siblings)}."

"""Policies and checkpoints whose JSON was edited."""

import copy
import hashlib
import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import names
from hypothesis import given, settings, strategies
from safetensors import safe_open

import dqn_cli

FIXTURES = Path(__file__).parents[1] / "fixtures/v1"
DELETE = object()
VALUES = [DELETE, None, True, -1, 0, 1, 3, 10**10, 10**30, 0.5, float("inf"), float("nan"), [], [0], [[]], {}]
VALUES += ["", "naf", "implicit", "image", "mask", "categories", "impala", "int32", "object", [10**15] * 2]


def places(value, path=()):
    """The path of everything in this JSON."""
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [place for key, each in inner for place in [(*path, key), *places(each, (*path, key))]]


def edited(content, path, value):
    parent = content = copy.deepcopy(content)
    for key in path[:-1]:
        parent = parent[key]
    if value is DELETE:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return content


def description_of(name):
    with safe_open(FIXTURES / name / "last.safetensors", "numpy") as file:
        return json.loads(file.metadata()["dqn_policy"])


def write_policy(path, name, description):
    weights = safetensors.numpy.load_file(FIXTURES / name / "last.safetensors")
    path.write_bytes(safetensors.numpy.save(weights, {"dqn_policy": json.dumps(description)}))
    return path


def edit_state(path, value):
    """With a manifest to match, so that only the schema can notice."""
    folder = Path("run/checkpoints/step-48")
    state, manifest = (json.loads((folder / name).read_text()) for name in ("state.json", "manifest.json"))
    (folder / "state.json").write_text(json.dumps(edited(state, path, value)))
    manifest["sha256"]["state.json"] = hashlib.sha256((folder / "state.json").read_bytes()).hexdigest()
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("config", "network", "head"), "naf"),
        (("config", "network", "hidden"), [10**15] * 2),
        (("step",), float("inf")),
        (("step",), -1),
        (("spec", "parts"), []),
        (("spec", "parts"), DELETE),
        (("spec", "actions", "sizes"), [0]),
        (("code_hashes",), {"env.py": 1}),
    ],
)
def test_a_policy_with_edited_metadata_is_called_damaged_in_one_line(dqn, path, value):
    write_policy(Path("edited.safetensors"), "dict", edited(description_of("dict"), path, value))
    (line,) = dqn("eval", "--checkpoint", "edited.safetensors", "--json").refusal.splitlines()
    assert "edited.safetensors" in line and "damaged" in line


@pytest.mark.parametrize("name", ["atari", "naf", "dict"])
@settings(max_examples=150)
@given(strategies.data())
def test_any_edit_to_a_policys_metadata_gives_a_policy_or_an_input_error(tmp_path_factory, name, data):
    description = description_of(name)
    for _ in range(data.draw(strategies.integers(1, 2))):
        path, value = (data.draw(strategies.sampled_from(options)) for options in (places(description), VALUES))
        description = edited(description, path, value)
    with suppress(dqn_cli.InputError):
        policy = dqn_cli.load_policy(write_policy(tmp_path_factory.getbasetemp() / "edited", name, description))
        spec = policy._spec
        action = policy._network.greedy(np.zeros((1, *spec.observation_shape), spec.frame_dtype))[0]
        assert np.shape(spec.actions.decode(action)) == spec.actions.shape


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("seconds",), float("nan")),
        (("best_mean",), "high"),
        (("logs",), DELETE),
        (("setup", "versions"), {}),
        (("loop", "step"), 47),
        (("loop", "learner"), DELETE),
        (("loop", "learner", "updates"), "many"),
        (("loop", "learner", "rng", "has_uint32"), 10**10),
        (("loop", "replay", "frames", "frames", "shape"), [3]),
        (("loop", "replay", "rewards", "shape"), [10**15]),
        (("loop", "replay", "rewards", "at"), 1),
        (("loop", "envs", "logs"), []),
    ],
)
def test_an_edited_state_is_called_damaged_and_nothing_changes(dqn, path, value):
    shutil.copytree(FIXTURES / "naf", "run")
    edit_state(path, value)
    assert names(dqn("train", "--resume", "run", "--steps", 80).refusal, "step-48 damaged")
    for name in ("run.json", "episodes.csv", "last.safetensors"):
        assert Path("run", name).read_bytes() == (FIXTURES / "naf" / name).read_bytes()


@pytest.mark.parametrize("manifest", ["[" * 100_000, '{"format_version": 1, "sha256": {"\\u001b": ""}}', "[]"], ids=len)
def test_an_edited_manifest_is_called_damaged(dqn, manifest):
    shutil.copytree(FIXTURES / "naf", "run")
    Path("run/checkpoints/step-48/manifest.json").write_text(manifest)
    assert names(dqn("train", "--resume", "run", "--steps", 80).refusal, "damaged step-48 manifest.json")

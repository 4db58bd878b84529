"""`--init-from`, where the environment has grown."""

from pathlib import Path

import harder_envs  # noqa: F401 (registers them)
import numpy as np
import pytest
from helpers import QUICK, names, sets

import dqn_cli
from dqn_cli.runs.policy_file import read_policy

OLD = {"a": np.float32([0.3, -0.8]), "c": 2}
NEW = OLD | {"b": np.float32([0.5, 0.1, -0.9])}


def train(dqn, folder, kwargs, network, *more):
    settings = (*QUICK, f"env={{id: Growing-v0, kwargs: {{{kwargs}}}}}", f"network={{{network}}}", "eval.every=0")
    return dqn("train", "--run-dir", folder, "--steps", 80, *sets(*settings, "backend=eager"), *more)


@pytest.mark.parametrize(
    ("network", "before", "after", "places"),
    [
        ("hidden: [16, 16]", 2, 3, [0, 1]),
        ("head: quantile, noisy: true", [2, 2], [3, 3], [0, 1, 3, 4]),
        ("hidden: [16]", [2, 2], [2, 2, 3], [0, 3, 6, 9]),
        ("memory: gru, head: categorical, v_min: -10, v_max: 10", 2, 4, [0, 1]),
    ],
)
def test_the_old_actions_keep_their_values_whatever_the_new_key_shows(dqn, network, before, after, places):
    assert train(dqn, "old", f"actions: {before}", network).status == 0
    grown = train(dqn, "new", f"keys: abc, actions: {after}", network, "--init-from", "old", "--set", "optimizer.lr=0")
    assert names(grown.err, "observation.b outputs")
    old, new = dqn_cli.load_policy("old"), dqn_cli.load_policy("new")
    np.testing.assert_allclose(new.q_values(NEW)[places], old.q_values(OLD), atol=1e-4)


def test_a_dueling_head_keeps_the_gaps_between_the_old_actions(dqn):
    train(dqn, "old", "actions: 3", "dueling: true")
    train(dqn, "new", "actions: 5", "dueling: true", "--init-from", "old", "--set", "optimizer.lr=0")
    old, new = (dqn_cli.load_policy(run).q_values(OLD) for run in ("old", "new"))
    np.testing.assert_allclose(np.diff(new[:3]), np.diff(old), atol=1e-5)


def test_past_the_limit_of_combinations_the_hidden_layers_are_kept(dqn):
    train(dqn, "old", "actions: [7, 7]", "")
    grown = train(dqn, "new", "actions: [7, 7, 7, 7, 7]", "", "--init-from", "old", "--set", "optimizer.lr=0")
    assert names(grown.err, "outputs 35")
    old, new = (read_policy(Path(run, "last.safetensors")).weights for run in ("old", "new"))
    kept = [name for name in old if ".output." not in name]
    assert len(kept) > 2
    np.testing.assert_equal([new[name] for name in kept], [old[name] for name in kept])


@pytest.mark.parametrize("kwargs", ["keys: a, actions: 3", "actions: 2"])
def test_an_environment_that_has_shrunk_is_refused(dqn, kwargs):
    train(dqn, "old", "actions: 3", "")
    assert names(train(dqn, "new", kwargs, "", "--init-from", "old").refusal, "old fit")

"""Runs on a table, and how its words meet an environment's actions."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from helpers import CPU, names, sets
from sheets import GAIN, VALVE, changed, read, settings, tanks, with_cell, write

import dqn_cli
from dqn_cli.core.errors import InputError
from dqn_cli.envs.factory import probe_spec
from dqn_cli.evaluation.action_words import in_env_order
from dqn_cli.networks.network import build_network
from dqn_cli.runs.policy_file import StoredPolicy, read_policy

SMALL = ("network.hidden=[8]", "learner.batch_size=8", "threads=1", "backend=eager")
CHANGES = {"shut": 1.5, "half": 0, "open": -1.5}


class Cistern(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, changes=(1.5, -1.5, 0), words=None):
        self.changes = changes
        if words:
            self.get_action_meanings = lambda: words

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = 50.0
        return np.float32([self.level, 1000]), {}

    def step(self, action):
        self.level += self.changes[action]
        return np.float32([self.level, self.np_random.uniform(900, 3000)]), float(action == 0), False, False, {}


gymnasium.register("Cistern-v0", Cistern, max_episode_steps=20)


def three_words():
    """Only `shut` pays."""
    rows, level = tanks(200, sites=["north"]), 50
    for row, word in zip(rows, np.random.default_rng(0).choice(list(CHANGES), len(rows)), strict=True):
        row[2], row[VALVE], row[GAIN], level = level, word, int(word == "shut"), level + CHANGES[word]
    return write(rows)


def test_words_take_the_numbers_of_actions_with_their_effects():
    found = read(three_words(), "env=Cistern-v0")
    assert (found.spec.actions.names, found.spec.parts[0].names) == (("shut", "open", "half"), ("level", "flow"))
    assert all(
        reward == (action == 0)
        for pieces in found.log.pieces()
        for action, reward in zip(pieces.actions, pieces.rewards, strict=True)
    )


def test_the_environments_own_names_decide():
    found = read(three_words(), "env={id: Cistern-v0, kwargs: {words: [HALF, Shut, open]}}")
    assert found.spec.actions.names == ("half", "shut", "open")


@pytest.mark.parametrize("kwargs", ["{changes: [1.5, 0, 0]}", "{changes: [0, 0, 0]}", "{words: [a, b, open]}"])
def test_words_that_nothing_places_are_refused(kwargs):
    with pytest.raises(InputError, match=r"half, open, shut.*get_action_meanings"):
        read(three_words(), f"env={{id: Cistern-v0, kwargs: {kwargs}}}")


@pytest.mark.parametrize(
    "network",
    [
        "{}",
        "{dueling: true, head: categorical, v_min: -5, v_max: 5}",
        "{dueling: true, separate_streams: true, head: quantile, noisy: true}",
    ],
)
def test_each_word_keeps_its_value_in_the_environments_order(network):
    spec = read(three_words()).spec
    config = dqn_cli.load_config(None, ["env=Cistern-v0", f"network={network}", "network.hidden=[8, 8]"])
    before = build_network(config.network, spec, np.random.default_rng(0), CPU.device)
    rng = np.random.default_rng(0)
    outputs = {name: array for name, array in before.weights().items() if ".output." in name}
    before.load_weights(
        before.weights() | {name: rng.normal(size=a.shape).astype(a.dtype) for name, a in outputs.items()}
    )
    stored = in_env_order(StoredPolicy(config, spec, 0, before.weights(), {}), config.env, probe_spec(config.env))
    after = build_network(config.network, stored.spec, np.random.default_rng(1), CPU.device)
    after.load_weights(stored.weights)
    old, new = (each.values(np.float32([[[1, 2]]])).q_values().numpy()[0] for each in (before, after))
    np.testing.assert_allclose(new, old[[2, 1, 0]], rtol=1e-4, atol=1e-5)
    assert np.diff(np.sort(old)).min() > 1e-3


def test_a_policy_from_a_table_keeps_its_names_and_is_scored_in_an_environment(dqn):
    learning = ("learner.gamma=0.1", "optimizer.lr=0.01")
    assert (
        dqn("train", *sets(*settings(three_words()), *SMALL, *learning), "--steps", 800, "--run-dir", "run").status == 0
    )
    spec = read_policy(Path("run/last.safetensors")).spec
    assert (spec.parts[0].names, spec.actions.names) == (("level", "flow"), ("half", "open", "shut"))
    scored = dqn("eval", "--checkpoint", "run", "--env", "Cistern-v0", "--episodes", 2, "--json")
    assert scored.json["mean"] == 20
    assert names(scored.err, "effects shut is 0")


def test_a_policy_of_levels_gives_those_numbers(dqn):
    rows = changed(tanks(), VALVE, {"open": -20, "shut": 50}.get)
    assert dqn("train", *sets(*settings(write(rows)), *SMALL), "--steps", 40, "--run-dir", "run").status == 0
    assert dqn_cli.load_policy("run").act(np.float32([1, 1])) in (-20, 50)
    assert dqn("eval", "--checkpoint", "run", "--data", "log.csv", "--json").json["unit"] == "per step"
    assert dqn("explain", "--checkpoint", "run", "--out", "page.html").status == 0


def test_a_policy_takes_its_features_renamed_but_not_in_another_order(dqn):
    flags = (*sets(*settings(write(tanks())), *SMALL), "--steps", 40)
    assert dqn("train", *flags, "--run-dir", "run").status == 0
    swapped = sets("data.columns.observations=[flow, level]")
    for command in (("eval", "--checkpoint", "run", "--data", "log.csv"), ("train", *flags, "--init-from", "run")):
        assert names(dqn(*command, *swapped).refusal, "flow level order")
    write(tanks(), "renamed.csv", ["time", "site", "depth", "flow", "valve", "gain"])
    renamed = sets("data.columns.observations=[depth, FLOW]")
    assert dqn("eval", "--checkpoint", "run", "--data", "renamed.csv", *renamed).status == 0


def test_a_run_resumes_exactly_and_only_on_the_same_steps(dqn):
    rows = tanks(60)
    paths = [write(rows[:50], "a.csv"), write(rows[50:], "b.csv")]
    flags = sets(*settings(paths), *SMALL, "optimizer.decay_steps=400", "replay.beta_steps=400")
    assert dqn("train", *flags, "--steps", 400, "--run-dir", "whole").status == 0
    assert dqn("train", *flags, "--steps", 200, "--run-dir", "halves").status == 0
    write(with_cell(rows[50:], 3, GAIN, 0.123), "b.csv")
    assert "has changed" in dqn("train", "--resume", "halves", "--steps", 400).refusal
    write(changed(rows[50:], VALVE, str.upper)[:2][::-1] + rows[52:], "b.csv", delimiter=";")
    assert dqn("train", "--resume", "halves", "--steps", 400).status == 0
    whole, halves = (read_policy(Path(run, "last.safetensors")).weights for run in ("whole", "halves"))
    np.testing.assert_equal(halves, whole)


@pytest.mark.slow
def test_a_sweep_runs_on_a_table(dqn):
    flags = sets(*settings([write(tanks(20))]), *SMALL, "steps=40")
    assert dqn("sweep", *flags, "--grid", "data.weight=0.5", "--seeds", 0, "--jobs", 1, "--out", "sweep").status == 0
    policies = [read_policy(path) for path in Path("sweep").rglob("last.safetensors")]
    assert {(each.config.data.weight, each.spec.actions.names[0]) for each in policies} == {(0.5, "open")}

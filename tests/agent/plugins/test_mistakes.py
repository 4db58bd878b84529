"""Ordinary slips in trying an idea, each of which would otherwise give a wrong table without a word."""

import sys
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from helpers import QUICK, sets

import dqn_cli
from dqn_cli.runs.policy_file import read_policy

SMALL = {
    "steps": 80,
    "backend": "eager",
    "env": {"id": "CartPole-v1", "num_envs": 2},
    "network": {"hidden": [8]},
    "eval": {"episodes": 1},
}
JOB = sets(*QUICK, "env=CartPole-v1", "eval.episodes=1", "learner.extra_losses=./idea.py:penalty")
IDEA = "def penalty(view):\n    return {} * view.q_values.mean()\n"


def penalty(view, weight):
    return weight * view.q_values.mean()


def closure(weight):
    return lambda view: penalty(view, weight)


def groups(dqn, *folders):
    return dqn("compare", *folders, "--json").json["groups"]


@pytest.mark.parametrize("make", [lambda weight: partial(penalty, weight=weight), closure])
def test_objects_that_differ_only_in_what_they_were_given_are_not_merged(dqn, make):
    for seed, weight in enumerate((0.0, 0.0, 9.0)):
        dqn_cli.train(SMALL | {"seed": seed, "learner": {"extra_losses": [make(weight)]}}, f"runs/{seed}")
    assert [group["runs"] for group in groups(dqn, "runs")] == [2, 1]


def test_a_partial_of_another_environment_is_another_run():
    dqn_cli.train(SMALL | {"env": partial(gymnasium.make, "CartPole-v1")}, "run")
    assert dqn_cli.train(SMALL | {"env": partial(gymnasium.make, "CartPole-v1")}, "run").resumed_from_step == 80
    with pytest.raises(dqn_cli.InputError, match="other settings"):
        dqn_cli.train(SMALL | {"env": partial(gymnasium.make, "Acrobot-v1")}, "run")


def test_two_objects_of_one_name_are_refused():
    with pytest.raises(dqn_cli.InputError, match="two different objects are called lambda"):
        dqn_cli.load_config(SMALL | {"learner": {"extra_losses": [closure(0), closure(1)]}})


def test_a_finished_run_or_sweep_says_that_its_code_has_changed(dqn):
    Path("idea.py").write_text(IDEA.format(1))
    train = ("train", *JOB, *sets("steps=80", "checkpoint.keep_replay=false"), "--run-dir", "out/base/seed-0")
    dqn(*train)
    assert "has changed" not in dqn(*train).err
    Path("idea.py").write_text(IDEA.format(50))
    assert "idea.py has changed" in dqn(*train).err
    assert "idea.py has changed" in dqn("sweep", *JOB, *sets("steps=80"), "--seeds", 0, "--out", "out").err


def test_a_run_that_went_on_after_an_edit_is_not_merged_with_runs_of_the_new_code(dqn):
    horizons = sets(
        "exploration.decay_steps=9", "replay.beta_steps=9", "optimizer={lr: 1e-3, lr_end: null}", "eval.every=1000"
    )
    Path("idea.py").write_text(IDEA.format(1))
    dqn("train", *JOB, *horizons, "--steps", 80, "--run-dir", "runs/mixed")
    Path("idea.py").write_text(IDEA.format(50))
    for steps in (100, 120):
        dqn("train", *JOB, *horizons, "--steps", steps, "--run-dir", "runs/mixed")
    dqn("train", *JOB, *horizons, "--steps", 120, "--seed", 1, "--run-dir", "runs/new")
    assert ["(code " in group["name"] for group in groups(dqn, "runs")] == [True, True]


def test_a_module_outside_the_working_folder_is_hashed(monkeypatch):
    Path("src").mkdir()
    monkeypatch.syspath_prepend(Path("src").absolute())
    for factor in (1, 50):
        Path("src/far_idea.py").write_text(IDEA.format(factor))
        dqn_cli.train(SMALL | {"learner": {"extra_losses": ["far_idea:penalty"]}}, f"run{factor}")
        del sys.modules["far_idea"]
    first, second = (read_policy(Path(f"run{factor}/last.safetensors")).code_hashes for factor in (1, 50))
    assert first.keys() == second.keys() == {"far_idea:penalty"} and first != second


class HoldsWeights:
    def __init__(self, features):
        self.model = torch.nn.Linear(features, 1)

    def __call__(self, view):
        return self.model(view.features).mean()


@pytest.mark.parametrize(
    ("loss", "noisy", "warning"),
    [
        (lambda view: view.q_values.detach().mean(), False, "sends no gradient"),
        (lambda view: view.features.mean(), True, "view.features is the observation"),
        (HoldsWeights, False, "subclasses torch.nn.Module"),
        (lambda view: view.features.mean(), False, None),
    ],
)
def test_a_loss_that_would_train_nothing_is_warned_of(capsys, loss, noisy, warning):
    dqn_cli.train(SMALL | {"network": {"hidden": [8], "noisy": noisy}, "learner": {"extra_losses": [loss]}})
    said = capsys.readouterr().err
    assert warning in said if warning else "Warning: learner.extra_losses" not in said


class RandomRule(torch.nn.Module):
    def __init__(self, actions):
        super().__init__()
        self.bonus = torch.nn.Linear(4, actions)

    def forward(self, view):
        return self.bonus(torch.tensor(view.observations) * 100).argmax(dim=1).numpy()


def test_a_rules_weights_follow_the_seed():
    for run in "ab":
        dqn_cli.train(SMALL | {"exploration": {"rule": RandomRule}}, run)
    np.testing.assert_equal(*(read_policy(Path(run, "last.safetensors")).weights for run in "ab"))


def test_a_misspelt_hook_is_warned_of(capsys):
    dqn_cli.train(SMALL, callbacks=[type("Stopper", (dqn_cli.Callback,), {"on_evaluate": lambda *_: None})()])
    said = capsys.readouterr().err
    assert "never calls Stopper.on_evaluate" in said and "on_evaluation" in said

"""A user's loss beside the compiled convolutions."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import COMPILED, CPU, choices, image_spec, learner_of, loss_and_gradients, outcome_of, sets

from dqn_cli.agent.self_check import random_batch
from dqn_cli.core.spec import EnvSpec, Part

LOSSES = """
import torch


class Everything(torch.nn.Module):
    def __init__(self, features, actions):
        super().__init__()
        self.model = torch.nn.Linear(features, features)

    def forward(self, view):
        # It branches and draws, as no tape could.
        if view.step % 2:
            return view.q_values.square().mean() * torch.rand((), generator=view.generator)
        targets = view.target_features + 2 * view.target_next_features
        return (self.model(view.features - 3 * view.next_features) * targets).mean()


def looks_back(view):
    term = view.features.square().mean()
    term.backward(retain_graph=True)
    return term
"""
IMAGE = image_spec((29, 34)).parts[0]
SETTINGS = ("network={torso: pooled, hidden: [9], width: 0.7}", "optimizer={name: soap, eps: 0.1}")
JOB = sets(
    "env={num_envs: 1, max_episode_steps: 20}",
    "learner={learning_starts: 16, batch_size: 4, update_every: 3, extra_losses: [./losses.py:Everything]}",
    "network.hidden=[8]",
    "eval.every=0",
    "replay.capacity=200",
)


@pytest.fixture(autouse=True)
def _losses(_in_scratch_folder):
    Path("losses.py").write_text(LOSSES)


@pytest.mark.parametrize(
    ("parts", "loss", "setting"),
    [
        ((IMAGE,), "Everything", "learner.shift_pixels=2"),
        ((IMAGE, IMAGE, Part("vector", (3,), "float32", "float32")), "Everything", "learner.munchausen=true"),
        ((IMAGE,), "looks_back", "network.center_pixels=true"),
    ],
)
def test_the_gradients_and_weights_are_those_of_eager(parts, loss, setting):
    spec, histories = EnvSpec(parts, 2, choices(3)), []
    for compute in (COMPILED, CPU):
        learner = learner_of(spec, *SETTINGS, setting, f"learner.extra_losses=[./losses.py:{loss}]", compute=compute)
        history = []
        with closing(learner.backend):
            for step, size in enumerate((5, 5, 5, 3)):
                first, second = (random_batch(spec, size, np.random.default_rng([step, i])) for i in (0, 1))
                learner.update(first, [step])
                history.append([each.clone() for each in loss_and_gradients(learner, second)[1]])
        histories.append((history, learner.backend.parameters, learner.take_statistics()))
    torch.testing.assert_close(*histories, atol=1e-5, rtol=1e-3)


def test_such_a_run_resumes_exactly(dqn):
    for run, steps in (("whole", 48), ("halves", 32), ("halves", 48)):
        outcome = dqn("train", "--config", "pong", "--steps", steps, "--run-dir", run, *JOB)
        assert outcome.status == 0 and "compiled" in outcome.err
    np.testing.assert_equal(*(outcome_of(run)["last"] for run in ("whole", "halves")))

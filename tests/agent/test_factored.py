"""The factored head, against a list of every combination."""

import itertools

import harder_envs  # noqa: F401 (registers them)
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import COMPILED, CPU, QUICK, VECTOR, batch_of, learner_of, loss_and_gradients, names, sets

import dqn_cli
from dqn_cli.core.actions import FactoredActions
from dqn_cli.core.spec import EnvSpec

SIZES = (2, 4, 3)
SPEC = EnvSpec(VECTOR.parts, 1, FactoredActions(SIZES, (0, 0, 0), (3,)))
LEARNS = (*QUICK, "learner={batch_size: 32, update_every: 1}", "optimizer.lr=5e-3", "steps=1200", "eval.every=0")


@torch.no_grad()
def every_combination(network, observation):
    utilities = np.split(network.values(observation[None]).q_values()[0].numpy(), np.cumsum(SIZES[:-1]))
    actions = itertools.product(*map(range, SIZES))
    return {action: np.mean([each[value] for each, value in zip(utilities, action, strict=True)]) for action in actions}


@pytest.mark.parametrize("compute", [CPU, COMPILED], ids=["eager", "compiled"])
def test_the_loss_is_that_of_double_dqn_over_every_combination(compute):
    learner, batch = learner_of(SPEC, "network.head=factored", compute=compute), batch_of(SPEC)
    learner.target.load_weights(learner_of(SPEC, "network.head=factored", seed=1).online.weights())
    loss, _ = loss_and_gradients(learner, batch)
    for row, (before, after) in enumerate(zip(batch.observations, batch.next_observations, strict=True)):
        following = every_combination(learner.online, after)
        best = every_combination(learner.target, after)[max(following, key=following.get)]
        taken = every_combination(learner.online, before)[tuple(batch.actions[row])]
        assert loss.q_values[row].item() == pytest.approx(taken, abs=1e-5)
        assert loss.td_targets[row].item() == pytest.approx(batch.returns[row] + batch.discounts[row] * best, abs=1e-5)


def test_it_is_the_default_for_many_combinations_and_learns_within_the_masks(dqn):
    config = dqn_cli.load_config(None, ["env={id: Dials-v0, kwargs: {masked: true}, action_mask: true}", *LEARNS])
    assert config.network.head == "factored"
    policy = dqn_cli.load_policy(dqn_cli.train(config, "run").run_dir)
    observation, mask = np.ones(1, np.float32), np.arange(30) != 0
    assert policy.act(observation, np.ones(30)).tolist() == [-1, 0, 1, 2, 3, -1]
    assert policy.act(observation, mask)[0] == 0
    assert dqn("export", "--checkpoint", "run", "--onnx", "a.onnx").status == 0
    inputs = {"observation": observation[None], "mask": mask[None].astype(np.int8)}
    [[exported]] = onnxruntime.InferenceSession("a.onnx").run(["action"], inputs)
    assert exported.tolist() == policy.act(observation, mask).tolist()


def test_with_bins_it_finds_the_higher_of_two_peaks():
    config = dqn_cli.load_config(None, ["env=TwoPeaks-v0", "network.bins=3", *LEARNS])
    policy, observation = dqn_cli.load_policy(dqn_cli.train(config, "run").run_dir), np.ones(1, np.float32)
    assert policy.act(observation).tolist() == [2, -1]
    assert policy.q_values(observation, [2, -1]) == pytest.approx(1.5, abs=0.1)


@pytest.mark.parametrize(
    ("env", "setting", "reason"),
    [
        ("Dials-v0", "network.head=scalar", "network.head 4,096 factored"),
        ("Dials-v0", "learner.munchausen=true", "learner.munchausen factored"),
        ("CartPole-v1", "network.bins=3", "network.bins factored continuous"),
        ("Pendulum-v1", "network={head: naf, bins: 3}", "network.bins factored continuous"),
    ],
)
def test_what_cannot_work_is_refused(dqn, env, setting, reason):
    assert names(dqn("train", "--env", env, "--set", setting).refusal, reason)


def test_it_learns_from_a_log_with_masks(dqn):
    env = {"id": "Dials-v0", "kwargs": {"masked": True}, "action_mask": True}
    dqn_cli.record(lambda _, mask: mask.reshape(6, 5).argmax(axis=1) - 1, "steps.npz", 20, env=env)
    trained = dqn("train", "--steps", 40, "--json", *sets(f"env={env}", "data={path: steps.npz, use: offline}"))
    assert trained.json["updates"] > 0

"""The three uses of a log."""

import dataclasses
import math
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import COMPILED, CONTINUOUS, CPU, QUICK, VECTOR, config_of, curves, sets
from logs import all_transitions, clean, opened

import dqn_cli
from dqn_cli.agent.learner import Learner
from dqn_cli.agent.self_check import random_batch
from dqn_cli.learning.imitation import conservative_gap, large_margin
from dqn_cli.networks.network import build_network
from dqn_cli.networks.values import DiscreteValues, QuadraticValues
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.policy_file import read_policy
from dqn_cli.training.inputs import Inputs
from dqn_cli.training.loop import Loop

SMALL = (*QUICK, "steps=300", "data.first_updates=40", "threads=1")


def lean(observation):
    return int(observation[2] + observation[3] > 0)


@pytest.fixture(scope="module")
def leaning(tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "lean.npz"
    dqn_cli.record(lean, path, 10, env={"id": "CartPole-v1", "max_episode_steps": 200}, epsilon=0.1)
    return path


def test_the_two_terms_by_hand():
    mask = torch.tensor([[True, True, False], [True, True, True]])
    values = DiscreteValues(torch.tensor([[2.0, 2.0, 9.0], [0.0, 4.0, 1.0]])[..., None], mask=mask)
    actions = torch.tensor([0, 1])
    gaps = [2 * math.log(2), 2 * math.log(1 + math.e**2 + math.e**0.5) - 4]
    assert conservative_gap(values, actions, temperature=2).tolist() == pytest.approx(gaps)
    assert large_margin(values, actions, margin=0.8).tolist() == pytest.approx([0.8, 0])


def test_for_naf_the_gap_is_the_integral_and_the_margin_grows_with_distance():
    def gap_less_integral(curvature):
        values = QuadraticValues(torch.tensor([[3.0]]), torch.tensor([[1.0]]), torch.tensor([[[curvature]]]))
        grid = np.linspace(-30, 30, 60_001)
        integral = np.exp((3 - 0.5 * (curvature * (grid - 1)) ** 2) / 2).sum() * 0.001
        shown = 3 - 0.5 * curvature**2
        assert large_margin(values, torch.zeros(1, 1), 0.8, torch.tensor([2.0])).item() == pytest.approx(3.4 - shown)
        return conservative_gap(values, torch.zeros(1, 1), temperature=2).item() - (2 * math.log(integral) - shown)

    # It leaves out a constant, which has no gradient.
    assert gap_less_integral(0.5) == pytest.approx(gap_less_integral(2.0), abs=1e-4)


@pytest.mark.parametrize("head", ["scalar", "quantile", "naf"])
@pytest.mark.parametrize("use", ["offline", "demonstrations"])
def test_the_compiled_back_end_learns_from_a_log_as_eager_does(use, head):
    config = config_of(f"data={{path: a.npz, use: {use}}}", f"network={{hidden: [16], head: {head}}}")
    spec, results = CONTINUOUS if head == "naf" else VECTOR, []
    for compute, weight in ((CPU, 0), (CPU, 2), (COMPILED, 2)):
        rng = np.random.default_rng(0)
        learner = Learner(config, build_network(config.network, spec, rng, CPU.device), compute, rng, reward_scale=3)
        for _ in range(3):
            imitation = np.float32(weight * rng.random(8))
            learner.update(dataclasses.replace(random_batch(spec, 8, rng), imitation=imitation), [1])
        results.append(learner.take_statistics())
        learner.backend.close()
    assert results[0]["loss"] != pytest.approx(results[1]["loss"], rel=0.05)
    assert results[2] == pytest.approx(results[1], rel=1e-3)


def test_prefill_takes_the_place_of_the_warm_up(leaning):
    config, spec, log = opened(leaning, "env=CartPole-v1")
    loop = Loop(config, CPU, inputs=Inputs(spec, log))
    loop.start()
    loop.advance()
    assert loop.agent.updates == 2
    assert len(all_transitions(loop.agent.replay).actions) == log.steps


def test_demonstrations_outlast_the_replay_and_only_they_are_imitated(leaning):
    settings = (
        "env=CartPole-v1",
        "data={use: demonstrations, decay_steps: 800, final_share: 0.25}",
        "replay={capacity: 50}",
    )
    config, spec, log = opened(leaning, *SMALL, *settings, "replay.prioritized=true")
    loop, batches = Loop(config, CPU, inputs=Inputs(spec, log)), []
    update = loop.agent.learner.update
    loop.agent.learner.update = lambda drawn, steps, _: (
        batches.append(drawn.split(len(steps))[0]) or update(drawn, steps)
    )
    loop.start()
    while loop.agent.owes_first_updates:
        loop.learn_from_demonstrations()
    assert (loop.agent.updates, loop.step, batches[-1].imitation.tolist()) == (40, 0, [1] * 8)
    while loop.step < 400:
        loop.advance()
    # Half of the weight is left, for a quarter of the rows.
    assert batches[-1].imitation.tolist() == pytest.approx([0] * 6 + [2] * 2, abs=0.02)
    shown = np.concatenate([piece.frames for piece in log.pieces()])
    assert [(shown == row).all(axis=1).any() for row in batches[-1].observations[:, 0]] == [False] * 6 + [True] * 2


class StopAt(dqn_cli.Callback):
    def __init__(self, update):
        self.left = update

    def on_update_end(self, view):
        self.left -= 1
        if not self.left:
            view.stop()


@pytest.mark.parametrize(
    "settings",
    [
        ("env=CartPole-v1", "data.use=prefill", "replay.prioritized=true"),
        ("env=CartPole-v1", "data.use=demonstrations", "replay.prioritized=true", "learner.target_every=12"),
        ("env=CartPole-v1", "data.use=offline", "replay.prioritized=true", "network.noisy=true"),
        ("data.use=offline",),
    ],
    ids=["prefill", "demonstrations", "offline", "alone"],
)
def test_each_use_resumes_exactly(leaning, settings, capsys, monkeypatch):
    monkeypatch.setattr("dqn_cli.training.timetable.LOG_EVERY_STEPS", 100)
    config = dqn_cli.load_config(None, [*SMALL, *settings, f"data.path={leaning}", "eval.episodes=1"])
    dqn_cli.train(config, "whole")
    for update in (10, 60):
        assert dqn_cli.train(config, "broken", [StopAt(update)]).status == "interrupted"
    assert dqn_cli.train(config, "broken").status == "finished"
    np.testing.assert_equal(*(read_policy(Path(run, "last.safetensors")).weights for run in ("whole", "broken")))
    assert curves("whole") == curves("broken") and "not exact" not in capsys.readouterr().err


def test_a_resume_follows_a_log_that_has_moved_and_refuses_one_that_has_changed(dqn):
    np.savez("log.npz", **clean())
    dqn("train", "--run-dir", "run", *sets(*SMALL, "data.path=log.npz"))
    shutil.move("log.npz", "moved.npz")
    assert "log.npz is neither a file" in dqn("train", "--resume", "run", "--steps", 400).refusal
    assert dqn("train", "--resume", "run", "--steps", 400, *sets("data.path=moved.npz"), "--json").json["steps"] == 400
    np.savez("moved.npz", **clean() | {"rewards": np.ones(18)})
    assert "moved.npz has changed" in dqn("train", "--resume", "run", "--steps", 500).refusal
    assert "moved.npz has changed" in dqn("train", "--resume", "run").refusal


def test_a_continuous_policy_from_a_log_alone_is_scored_in_its_environment():
    dqn_cli.record(lambda observation: observation[:1], "log.npz", 1, env="Pendulum-v1")
    run = dqn_cli.train({"data": {"path": "log.npz"}, "steps": 16, "backend": "eager"}).run_dir
    assert dqn_cli.evaluate(run, 1, env="Pendulum-v1").mean < 0


def test_offline_values_are_the_logs_true_ones():
    """Action 1 pays 1 and ends. Action 0 pays nothing, and is cut off by a time limit, so it is worth gamma."""
    actions = np.arange(200) % 2
    same = np.zeros((200, 1))
    arrays = {"rewards": actions, "terminals": actions, "timeouts": 1 - actions, "next_observations": same}
    np.savez("log.npz", observations=same, actions=actions, **arrays)
    settings = {"learner": {"gamma": 0.5, "target_every": 40, "batch_size": 16}, "network": {"hidden": [16]}}
    config = {"data": {"path": "log.npz", "weight": 0}, "steps": 4_000, "optimizer": {"lr": 0.01}, **settings}
    policy = dqn_cli.load_policy(dqn_cli.train(config).run_dir)
    assert policy.q_values(np.zeros(1)).tolist() == pytest.approx([0.5, 1], abs=0.02)


@pytest.mark.slow
def test_with_no_environment_it_learns_says_what_is_known_and_exports(dqn, leaning):
    command = ("train", "--steps", 6_000, "--run-dir", "run", *sets(f"data.path={leaning}", "threads=1"))
    assert "Verdict on the held-out part" in dqn(*command).out
    assert dqn(*command, "--json").json["held_out"]["agreement"] > 0.75
    assert "--set env.id=ID" in dqn("eval", "--checkpoint", "run").refusal
    assert dqn("eval", "--checkpoint", "run", "--episodes", 3, *sets("env.id=CartPole-v1"), "--json").json["mean"] > 150
    assert dqn("report", "run", "--json").json["score"] is None
    assert dqn("export", "--checkpoint", "run", "--onnx", "policy.onnx").status == 0
    tilted = {"observation": np.float32([[0, 0, 0.05, 0.3], [0, 0, -0.05, -0.3]])}
    assert onnxruntime.InferenceSession("policy.onnx").run(["action"], tilted)[0].tolist() == [1, 0]


def test_offline_an_environment_is_used_only_to_evaluate(dqn, leaning, monkeypatch):
    monkeypatch.setattr("dqn_cli.training.loop.make_envs", pytest.fail)
    settings = sets(*SMALL, f"data={{path: {leaning}, use: offline}}", "eval.episodes=1", "learner.learning_starts=0")
    outcome = dqn("train", "--env", "CartPole-v1", *settings, "--json")
    assert (outcome.json["updates"], outcome.json["held_out"]) == (150, None) and "evaluation" in outcome.err


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (("env=CartPole-v1", "data.use=offline"), "needs a log"),
        (("data={path: log.npz, use: demonstrations}",), "needs an environment"),
        (("data.path=log.npz", "eval.every=10"), "no environment to evaluate in"),
        (("data.path=log.npz", "env.frame_skip=2"), "needs an environment"),
        (("data.path=mine/absent-v0",), "minari list local"),
    ],
)
def test_what_cannot_work_is_refused(dqn, settings, words):
    np.savez("log.npz", **clean())
    assert words in dqn("train", *sets(*settings)).refusal


def test_a_logs_path_is_relative_to_the_config_that_names_it():
    Path("job").mkdir()
    np.savez("job/log.npz", **clean())
    Path("job/a.yaml").write_text("data: {path: log.npz}")
    assert dqn_cli.load_config("job/a.yaml").data.path == str(Path("job/log.npz").absolute())


def test_the_default_replay_holds_a_prefilled_log_and_one_that_is_too_small_is_refused(dqn):
    rows = np.arange(60_000)
    np.savez(
        "log.npz", observations=rows[:, None] % 100 * 1.0, actions=rows % 2, rewards=rows, terminals=rows % 100 == 99
    )
    train = ("train", "--env", "Counter-v0", "--steps", 8, *sets("data.path=log.npz", "eval.every=0"))
    assert dqn(*train, "--run-dir", "run").status == 0
    state = RunDirectory(Path("run")).checkpoints.newest_first()[0].state()
    assert set(rows) <= set(state["loop"]["replay"]["rewards"])
    assert "replay.capacity" in dqn(*train, *sets("replay.capacity=50000")).refusal

"""Recurrent agents: the state that training, evaluation and the policy carry."""

from contextlib import closing

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import CPU, EXAMPLES, config_of, finish, names, sets

import dqn_cli
from dqn_cli.agent.memory import Memory
from dqn_cli.backends.eager import upload
from dqn_cli.training.loop import Loop

MAZE = f"env={{id: '{EXAMPLES / 't_maze.py'}:TMaze', kwargs: {{length: 4}}}}"
SMALL = (
    "network={memory: gru, memory_size: 8, hidden: [16, 16]}",
    "replay={sequence_length: 6, burn_in: 2, capacity: 1000}",
    "learner={learning_starts: 60, batch_size: 8, update_every: 4, target_every: 40}",
    "env.num_envs=3",
    "device=cpu",
)


@pytest.fixture(scope="module")
def maze_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("maze")
    dqn_cli.train(dqn_cli.load_config(None, [MAZE, *SMALL, "steps=1500", "optimizer.lr=5e-3", "eval.every=0"]), folder)
    return folder


def test_the_values_of_a_drawn_sequence_are_those_that_the_agent_acted_on():
    """The weights stand still, so the stored state, the burn-in and each episode's reset must all line up."""
    with closing(Loop(config_of("env=CartPole-v1", *SMALL, "optimizer.lr=0"), CPU)) as loop:
        network, acted = loop.agent.learner.online, {}
        by_hand = [Memory(network, 1) for _ in range(3)]
        loop.start()
        for _ in range(80):
            for memory, observation in zip(by_hand, loop.envs.observations, strict=True):
                acted[observation.tobytes()] = memory.advance(observation[None]).q_values()[0].numpy()
            loop.advance()
            for env in np.flatnonzero(loop.state_dict()["scorekeeper"]["lengths"] == 0):
                by_hand[env] = Memory(network, 1)
        batch = loop.agent.replay.sample(40, beta=1)
    tensors, _ = upload((batch, {}), network.spec, torch.from_numpy)
    assert 0 < batch.burns_in.sum() < 40
    expected = [acted[observation.tobytes()] for observation in batch.transitions().observations]
    np.testing.assert_allclose(network(tensors.observations).q_values().detach(), expected, atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        ("network={head: categorical, dueling: true}", "replay.prioritized=true", "env.action_mask=true"),
        ("network={head: implicit, noisy: true}", "env.frame_stack=2", "env.last_action_and_reward=true"),
        ("env.kwargs.observations=grid", "network={torso: grid, head: quantile}", "learner.shift_pixels=1"),
        ("env.kwargs.actions=bounded", "network.head=naf"),
        ("env.kwargs.actions=too_many", "network.head=factored"),
    ],
)
def test_memory_learns_beside_the_other_switches(settings):
    with closing(
        Loop(config_of("env={id: Spaces-v0, action_mask: false}", *SMALL, "steps=75", *settings), CPU)
    ) as loop:
        first = loop.agent.learner.online.weights()["memory.gru.weight_hh_l0"].copy()
        finish(loop)
        assert (loop.agent.weights()["memory.gru.weight_hh_l0"] != first).any()


def test_it_learns_a_maze_that_needs_memory_and_evaluation_carries_the_state(maze_run):
    assert dqn_cli.evaluate(maze_run, 20, trust_code=True).mean == 1


def test_the_policy_remembers_each_episode_of_a_batch_until_it_is_reset(maze_run):
    policy = dqn_cli.load_policy(maze_run)
    cues, corridor, junction = np.float32([[-1, 0], [1, 0]]), np.zeros((2, 2), np.float32), np.float32([[0, 1]] * 2)
    for observations in (cues, corridor, corridor, corridor):
        policy.act_batch(observations)
    assert policy.act_batch(junction).tolist() == [0, 1]
    with pytest.raises(dqn_cli.InputError, match=r"policy\.reset\(\)"):
        policy.act(cues[0])
    policy.reset([True, True])
    for observations in (cues[::-1], corridor, corridor, corridor):
        policy.act_batch(observations)
    assert policy.act_batch(junction).tolist() == [1, 0]


def test_play_carries_the_state(dqn, maze_run):
    played = dqn("play", "--checkpoint", maze_run, "--episodes", 8, "--trust-code", "--video", "a.mp4")
    assert played.out.count("score 1 ") == 8


@pytest.mark.slow
def test_the_exported_model_carries_the_state(dqn, maze_run):
    assert dqn("export", "--checkpoint", maze_run, "--onnx", "a.onnx", "--trust-code").status == 0
    session, state = onnxruntime.InferenceSession("a.onnx"), np.zeros((2, 8), np.float32)
    for observation in ([[-1, 0], [1, 0]], *[[[0, 0]] * 2] * 3, [[0, 1]] * 2):
        actions, state = session.run(["action", "next_state"], {"observation": np.float32(observation), "state": state})
    assert actions.tolist() == [0, 1]


def test_the_last_action_and_reward_are_shown_and_are_zeros_at_the_start(dqn):
    settings = ("env={id: Counter-v0, kwargs: {reward: 3, length: 2}, last_action_and_reward: true}", "eval.every=0")
    assert dqn("train", "--steps", 8, "--run-dir", "run", *sets(*settings)).status == 0
    env = dqn_cli.load_policy("run").make_env()
    seen = [env.reset()[0], env.step(1)[0], env.reset()[0]]
    assert [each["last_action"].tolist() for each in seen] == [[0, 0], [0, 1], [0, 0]]
    assert [each["last_reward"].item() for each in seen] == [0, 3, 0]


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        (f"learner.extra_losses={EXAMPLES / 'next_features.py'}:NextFeatures", "network.memory learner.extra_losses"),
        ("data.path=steps.npz", "network.memory data.path"),
        ("replay.capacity=100", "replay.capacity sequence_length"),
    ],
)
def test_what_cannot_work_with_memory_is_refused(dqn, setting, reason):
    dqn_cli.record(lambda _: 0, "steps.npz", 1, env="CartPole-v1")
    assert names(dqn("train", "--env", "CartPole-v1", *sets("network.memory=gru", setting)).refusal, reason)

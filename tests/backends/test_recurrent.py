"""The recurrent agent on the kernels, and the pass that its loss shares."""

import dataclasses
from contextlib import closing

import numpy as np
import pytest
import torch
from helpers import COMPILED, CPU, config_of, finish
from hypothesis import given, settings
from hypothesis import strategies as st

from dqn_cli.backends.choice import choose_compute
from dqn_cli.backends.compiled import sequences
from dqn_cli.backends.eager import upload
from dqn_cli.backends.kernels.threads import ThreadPool
from dqn_cli.envs.factory import probe_spec
from dqn_cli.training.loop import Loop

SMALL = (
    "network={memory: gru, memory_size: 16, hidden: [9, 7]}",
    "replay={sequence_length: 6, burn_in: 2, capacity: 1000}",
    "learner={learning_starts: 60, batch_size: 5, update_every: 4, target_every: 8}",
    # Adam would otherwise turn the rounding of a tiny gradient into a whole step.
    "optimizer.eps=0.1",
    "env.num_envs=3",
    "steps=90",
)


@pytest.fixture(autouse=True)
def _every_product_on_the_kernels(monkeypatch):
    monkeypatch.setattr(sequences, "MIN_MULTIPLICATIONS", 0)


@settings(max_examples=25)
@given(st.integers(1, 20), st.integers(1, 9), st.integers(1, 20), st.sampled_from([16, 48]), st.sampled_from([1, 100]))
def test_the_states_and_gradients_are_those_of_torch(count, steps, inputs, width, scale):
    torch.manual_seed(0)
    layer, first = torch.nn.GRU(inputs, width, batch_first=True), torch.randn(count, width)
    frames, of_states = (torch.randn(count, steps, inputs) * scale).requires_grad_(), torch.randn(count, steps, width)
    with closing(ThreadPool(2)) as pool:
        results = [
            (states, *torch.autograd.grad(states, [frames, *layer.parameters()], of_states))
            for states in (sequences.unroll(layer, pool, frames, first), layer(frames, first[None])[0])
        ]
    for ours, theirs in zip(*results, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5 * scale * max(theirs.abs().max().item(), 1))


def weights_after_training(config, compute):
    with closing(Loop(config, compute)) as loop:
        finish(loop)
        assert loop.agent.updates
        return loop.agent.weights()


@pytest.mark.parametrize(
    "switches",
    [
        ("env=CartPole-v1",),
        ("env={id: Spaces-v0, action_mask: true}", "network={head: implicit, noisy: true}", "replay.prioritized=true"),
        ("env={id: Spaces-v0, action_mask: false, kwargs: {actions: too_many}}", "network.head=factored"),
    ],
)
def test_a_run_learns_what_eager_does_on_any_number_of_threads(switches):
    config = config_of(*switches, *SMALL)
    one, two = (weights_after_training(config, dataclasses.replace(COMPILED, threads=count)) for count in (1, 2))
    np.testing.assert_equal(one, two)
    for name, expected in weights_after_training(config, CPU).items():
        np.testing.assert_allclose(one[name], expected, atol=1e-5)


@pytest.mark.parametrize(("size", "backend"), [(16, "compiled"), (20, "eager")])
def test_only_whole_vectors_of_memory_take_the_kernels(size, backend):
    config = config_of("env=CartPole-v1", *SMALL, f"network.memory_size={size}", "device=cpu")
    assert choose_compute(config, probe_spec(config.env)).backend == backend


@pytest.mark.parametrize(("shift", "passes"), [(0, 1), (1, 2)])
def test_the_next_steps_reuse_the_unroll_unless_their_images_are_shifted(shift, passes):
    grid = ("env={id: Spaces-v0, action_mask: false, kwargs: {observations: grid}}", "network.torso=grid")
    with closing(Loop(config_of(*grid, *SMALL, f"learner.shift_pixels={shift}"), CPU)) as loop:
        finish(loop)
        network, calls = loop.agent.learner.online, []
        sample = loop.agent.learner.with_noise(loop.agent.replay.sample(5, beta=1))
    (shared, noise), (fresh, _) = (upload(sample, network.spec, torch.from_numpy) for _ in range(2))
    expected = network(fresh.next_observations, noise["selector"]).q_values()
    network.trunk.register_forward_hook(lambda *_: calls.append(None))
    network(shared.observations, noise["online"])
    assert torch.equal(network(shared.next_observations, noise["selector"]).q_values(), expected)
    assert len(calls) == passes

import copy
import dataclasses
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CPU, PIXELS, VECTOR, config_of
from torch import tensor
from torch.nn import functional

from dqn_cli.agent.exploration import EpsilonGreedy
from dqn_cli.agent.heads import dueling_q
from dqn_cli.agent.learner import Learner
from dqn_cli.agent.losses import huber, next_state_value, squared_error
from dqn_cli.agent.network import build_network, count_parameters, to_device
from dqn_cli.errors import InputError
from dqn_cli.experience import Batch
from dqn_cli.runs.state_files import read_state, write_state
from dqn_cli.schedules import Linear

IMAGE_NETWORK = "network={torso: compact, hidden: [16], dueling: true, layer_norm: true, center_pixels: true}"
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def learner_of(spec, *overrides, compute=CPU, seed=0):
    config = config_of("network.hidden=[16]", *overrides)
    return Learner(config, build_network(config.network, spec, np.random.default_rng(seed), compute.device), compute)


def batch_of(spec, seed=0, size=8):
    rng = np.random.default_rng(seed)
    scale = 255 if spec.is_pixels else 3
    before, after = (rng.random((2, size, *spec.observation_shape)) * scale).astype(spec.frame_dtype)
    returns, discounts, weights = rng.random((3, size), np.float32)
    return Batch(before, rng.integers(2, size=size), 6 * returns - 3, discounts, after, weights, np.arange(size))


def test_double_q_scores_the_online_choice_with_the_target_network():
    online, target = tensor([[1.0, 9.0]]), tensor([[7.0, 2.0]])
    assert (next_state_value(online, target).item(), next_state_value(target, target).item()) == (2, 7)


def test_losses_by_hand():
    predictions, targets = tensor([0.5, 0.0]), tensor([0.0, 3.0])
    assert huber(predictions, targets).tolist() == [0.125, 2.5]
    assert squared_error(predictions, targets).tolist() == [0.25, 9]


def test_dueling_centres_each_rows_advantages():
    assert dueling_q(tensor([[10.0], [0.0]]), tensor([[1.0, 3.0], [8.0, 0.0]])).tolist() == [[9, 11], [4, -4]]


def test_the_nature_network_has_the_papers_size():
    # 8,224 + 32,832 + 36,928 in the convolutions, 3,136 × 512 + 512 in the hidden layer, and 513 for each action.
    assert count_parameters(config_of("network={torso: nature, hidden: [512]}").network, PIXELS) == 1_685_667


def test_channels_can_be_set():
    weights = learner_of(PIXELS, "network={torso: compact, channels: [5, 6, 7]}").online.weights().values()
    assert [array.shape for array in weights if array.ndim == 4] == [(5, 4, 4, 4), (6, 5, 3, 3), (7, 6, 3, 3)]


@pytest.mark.parametrize("frame_shape", [(84, 84), (60, 48, 3)])
@pytest.mark.parametrize("centered", [False, True])
def test_the_fast_pixel_path_equals_the_plain_one(frame_shape, centered):
    spec = dataclasses.replace(PIXELS, frame_shape=frame_shape)
    learner = learner_of(spec, "network.torso=compact", f"network.center_pixels={centered}")
    observations = batch_of(spec).observations
    mean = observations[0, 0].astype(float)
    if centered:
        learner.center_on(mean)
    plain = (observations - mean) / 64 if centered else observations / 255
    if len(frame_shape) == 3:
        plain = np.concatenate([plain[:, k, ..., colour][:, None] for k in range(4) for colour in range(3)], axis=1)
    for network in (learner.online, learner.target):
        images = network.torso.pixels(to_device(observations, CPU.device))
        assert images.is_contiguous(memory_format=torch.channels_last)
        np.testing.assert_allclose(images, plain, rtol=1e-6)


@pytest.mark.parametrize(
    ("spec", "setting", "message"),
    [
        (VECTOR, "network.torso=nature", "needs uint8 images"),
        (PIXELS, "network={torso: compact, channels: [8, 8]}", "needs 3 numbers"),
        (VECTOR, "network.center_pixels=true", "needs uint8 images"),
        (dataclasses.replace(PIXELS, frame_shape=(20, 20)), "network.torso=nature", "needs larger images"),
    ],
)
def test_a_network_that_cannot_take_the_observations_is_refused(spec, setting, message):
    with pytest.raises(InputError, match=message):
        learner_of(spec, setting)


@pytest.mark.parametrize("spec", [VECTOR, PIXELS], ids=["vector", "pixels"])
@pytest.mark.parametrize(
    "settings",
    [
        ("learner={double: false, loss: huber}", "optimizer={clip_norm: null}"),
        ("learner={double: true, loss: mse}", "optimizer={clip_norm: 0.1, lr_end: 0, decay_steps: 4}"),
        ("learner={double: true, loss: huber}", "optimizer={name: rmsprop, clip_value: 0.01, clip_norm: 0.02}"),
    ],
)
def test_updates_match_the_formulas_written_out(spec, settings):
    settings = (*settings, "optimizer={lr: 0.01, eps: 0.01}", IMAGE_NETWORK if spec.is_pixels else "seed=0")
    config, learner = config_of(*settings), learner_of(spec, *settings)
    learner.target.load_state_dict(learner_of(spec, *settings, seed=1).online.state_dict())
    online, target = copy.deepcopy(learner.online), copy.deepcopy(learner.target)
    moments = [(0, 0) for _ in online.parameters()]
    options = config.optimizer
    for count in (1, 2, 3):
        batch = batch_of(spec, seed=count)
        loss, errors = 0, []
        for i, action in enumerate(batch.actions):
            after = tensor(batch.next_observations[i : i + 1])
            best = (online if config.learner.double else target)(after).argmax()
            goal = float(batch.returns[i]) + float(batch.discounts[i]) * target(after)[0, best]
            error = (online(tensor(batch.observations[i : i + 1]))[0, action] - goal).abs()
            cost = error**2 if config.learner.loss == "mse" else error**2 / 2 if error < 1 else error - 0.5
            loss += float(batch.weights[i]) * cost / len(batch.actions)
            errors.append(error.item())
        gradients = torch.autograd.grad(loss, list(online.parameters()))
        if options.clip_value:
            gradients = [g.clamp(-options.clip_value, options.clip_value) for g in gradients]
        if options.clip_norm:
            norm = sum((g**2).sum() for g in gradients) ** 0.5
            gradients = [g * min(1, options.clip_norm / norm) for g in gradients]
        rate = 0.01 if options.lr_end is None else 0.01 * (1 - count / 4)
        for index, (parameter, g) in enumerate(zip(online.parameters(), gradients, strict=True)):
            m, v = moments[index]
            if options.name == "adam":
                m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
                parameter.data -= rate * m / (1 - 0.9**count) / ((v / (1 - 0.999**count)).sqrt() + 0.01)
            else:
                m, v = 0.95 * m + 0.05 * g, 0.95 * v + 0.05 * g**2
                parameter.data -= rate * g / ((v - m**2).sqrt() + 0.01)
            moments[index] = (m, v)

        assert learner.update(batch, step=count).tolist() == pytest.approx(errors, abs=1e-3)
        assert learner.take_statistics()["loss"] == pytest.approx(loss.item(), rel=1e-3)
        torch.testing.assert_close(learner.online.state_dict(), online.state_dict(), atol=2e-5, rtol=0)


@pytest.mark.parametrize(("tau", "expected"), [(1, 5), (0.25, 2)])
def test_a_refresh_moves_the_target_by_tau(tau, expected):
    learner = learner_of(VECTOR, f"learner.target_tau={tau}")
    for network, value in ((learner.online, 5), (learner.target, 1)):
        for parameter in network.parameters():
            parameter.data.fill_(value)
    learner.refresh_target()
    assert all((parameter == expected).all() for parameter in learner.target.parameters())


def test_bfloat16_stays_close_to_float32_and_outputs_float32():
    exact, rough = (
        learner_of(PIXELS, IMAGE_NETWORK, compute=dataclasses.replace(CPU, bfloat16=b)) for b in (False, True)
    )
    batch = batch_of(PIXELS)
    q_values = rough.q_values(batch.observations)
    assert q_values.dtype == np.float32
    assert 0 < np.abs(q_values - exact.q_values(batch.observations)).max() < 0.05
    for learner in (exact, rough):
        learner.update(batch, 0)
    gradients = (torch.cat([p.grad.flatten() for p in learner.online.parameters()]) for learner in (exact, rough))
    assert functional.cosine_similarity(*gradients, dim=0) > 0.95


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop"])
def test_a_restored_learner_goes_on_exactly_as_the_original(optimizer):
    original, restored = (learner_of(PIXELS, IMAGE_NETWORK, f"optimizer.name={optimizer}", seed=s) for s in (0, 1))
    original.center_on(np.full((84, 84), 100.0))
    original.update(batch_of(PIXELS), 0)
    write_state(Path(), original.state_dict())
    restored.load_state_dict(read_state(Path()))
    for learner in (original, restored):
        learner.update(batch_of(PIXELS, seed=1), 1)
    np.testing.assert_equal(original.state_dict(), restored.state_dict())


def test_building_a_network_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    learner_of(VECTOR)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(("step", "epsilon"), [(0, 1), (50, 0.6), (100, 0.2), (10_000, 0.2)])
def test_epsilon_falls_linearly_and_each_environment_explores_by_itself(step, epsilon):
    explorer = EpsilonGreedy(Linear(1, 0.2, 100), 4, np.random.default_rng(0))
    actions = explorer.act(lambda rows: np.tile([0, 0, 1, 0], (len(rows), 1)), np.zeros(40_000), step)
    expected = np.array([0, 0, 1 - epsilon, 0]) + epsilon / 4
    assert np.bincount(actions) / len(actions) == pytest.approx(expected, abs=0.01)


def test_a_restored_explorer_goes_on_exactly_as_the_original():
    original, restored = (EpsilonGreedy(Linear(1, 1, 0), 9, np.random.default_rng(seed)) for seed in (0, 1))
    restored.load_state_dict(original.state_dict())
    assert original.act(None, np.zeros(20), 0).tolist() == restored.act(None, np.zeros(20), 0).tolist()


@needs_cuda
def test_an_update_on_cuda_matches_the_cpu_and_never_waits_for_the_device():
    cuda = dataclasses.replace(CPU, device=torch.device("cuda"))
    on_cpu, on_gpu, batch = (
        learner_of(PIXELS, IMAGE_NETWORK),
        learner_of(PIXELS, IMAGE_NETWORK, compute=cuda),
        batch_of(PIXELS),
    )
    torch.testing.assert_close(on_gpu.update(batch, 0).cpu(), on_cpu.update(batch, 0), atol=0.02, rtol=0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        on_gpu.update(batch, 1)
    finally:
        torch.cuda.set_sync_debug_mode("default")

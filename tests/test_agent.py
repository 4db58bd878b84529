import copy
import dataclasses
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import (
    CONTINUOUS,
    CPU,
    PIXELS,
    SMALL_IMAGES,
    VECTOR,
    batch_of,
    config_of,
    image_spec,
    learner_of,
    needs_cuda,
)
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor
from torch.nn import functional

from dqn_cli.networks.inputs import RunningMoments, randomly_shifted
from dqn_cli.networks.network import count_parameters
from dqn_cli.runs.state_files import read_state, write_state

IMAGE_NETWORK = "network={torso: compact, hidden: [16], dueling: true, layer_norm: true, center_pixels: true}"
EVERYTHING = (
    "network={torso: impala, width: 0.25, spectral_norm: true, pool_to: 3, noisy: true, dueling: true}",
    "learner={munchausen: true, shift_pixels: 2}",
)


def q_of(network, observations):
    return network([tensor(observations)]).q_values()


def test_the_nature_network_has_the_papers_size():
    # 8,224 + 32,832 + 36,928 in the convolutions, 3,136 × 512 + 512 in the hidden layer, and 513 for each action.
    assert count_parameters(config_of("network={torso: nature, hidden: [512]}").network, PIXELS) == 1_685_667


@pytest.mark.parametrize(
    ("settings", "features"),
    [("torso: data_efficient", 576), ("torso: impala", 32 * 11 * 11), ("torso: impala, width: 2, pool_to: 6", 2304)],
)
def test_torsos_give_as_many_features_as_in_their_papers(settings, features):
    network = learner_of(PIXELS, f"network={{{settings}}}").online
    assert network.torso(network.inputs(batch_of(PIXELS, size=1).observations)).shape == (1, features)


@pytest.mark.parametrize("shape", [(28, 28), (84, 84), (45, 62, 3)])
@pytest.mark.parametrize(("settings", "features"), [("width: 1", 64), ("width: 0.5, pool_to: 2", 128)])
def test_the_pooled_torso_gives_as_many_features_for_any_screen(shape, settings, features):
    spec = image_spec(shape)
    network = learner_of(spec, f"network={{torso: pooled, {settings}}}").online
    assert network.torso(network.inputs(batch_of(spec, size=1).observations)).shape == (1, features)


def test_the_pooled_torso_takes_its_maximum_over_every_cell():
    *layers, pool, _, _ = learner_of(image_spec((45, 62)), "network.torso=pooled").online.torso.bodies[0]
    assert torch.nn.Sequential(*layers)(torch.zeros(1, 4, 45, 62)).shape[2:] == pool.kernel_size == (3, 4)


def test_the_output_scale_multiplies_the_q_values():
    plain, scaled = (learner_of(VECTOR, f"network.output_scale={scale}").online for scale in (1, 0.25))
    observations = batch_of(VECTOR).observations
    np.testing.assert_allclose(scaled.q_values(observations), plain.q_values(observations) / 4)


def test_separate_streams_double_the_last_hidden_layer():
    shared, separate = (
        count_parameters(config_of(f"network={{hidden: [8, 4], dueling: true, separate_streams: {b}}}").network, VECTOR)
        for b in (False, True)
    )
    assert separate - shared == 8 * 4 + 4


def test_spectral_norm_keeps_the_residual_convolutions_at_a_largest_singular_value_of_1():
    learner = learner_of(SMALL_IMAGES, *EVERYTHING, "optimizer.lr=0.002")
    for step in range(10):
        learner.update(batch_of(SMALL_IMAGES, seed=step), step)
    learner.refresh_target()
    for network in (learner.online, learner.target):
        weights = [layer.weight for layer in network.modules() if hasattr(layer, "parametrizations")]
        assert [torch.linalg.matrix_norm(w.flatten(1), 2).item() for w in weights] == pytest.approx([1] * 12, abs=0.1)


@pytest.mark.parametrize(("shape", "channels_first"), [((84, 84), False), ((60, 48, 3), False), ((3, 60, 48), True)])
@pytest.mark.parametrize("centered", [False, True])
def test_the_fast_pixel_path_equals_the_plain_one(shape, channels_first, centered):
    spec = image_spec(shape, channels_first=channels_first)
    learner = learner_of(spec, "network.torso=compact", f"network.center_pixels={centered}")
    observations = batch_of(spec).observations
    mean = observations[0, 0].astype(float)
    learner.calibration.end_warm_up(SimpleNamespace(mean_parts=lambda: [mean]))
    plain = (observations - mean) / 64 if centered else observations / 255
    if len(shape) == 3:
        planes = [plain[:, k].take(colour, 1 if channels_first else 3) for k in range(4) for colour in range(3)]
        plain = np.stack(planes, axis=1)
    for network in (learner.online, learner.target):
        images = network.torso.readers[0](*network.inputs(observations))
        assert images.is_contiguous(memory_format=torch.channels_last)
        np.testing.assert_allclose(images, plain, rtol=1e-6)


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("max_pixels", [1, 7])
def test_a_random_shift_moves_each_image_as_a_whole_and_repeats_the_edge(depth, max_pixels):
    images = np.arange(2 * depth * 5 * 6, dtype=np.float32).reshape(2, depth, 5, 6)
    batch = tensor(np.tile(images, (3_000, 1, 1, 1))).contiguous(memory_format=torch.channels_last)
    shifted = randomly_shifted(batch, max_pixels, np.random.default_rng(0)).numpy()
    offsets = range(-max_pixels, max_pixels + 1)
    for index, image in enumerate(images):
        assert {row.tobytes() for row in shifted[index::2]} == {
            image.take(np.arange(5) + down, 1, mode="clip").take(np.arange(6) + right, 2, mode="clip").tobytes()
            for down in offsets
            for right in offsets
        }


def test_the_background_is_subtracted_before_a_shift_and_acting_is_never_shifted():
    learner = learner_of(PIXELS, "network={torso: pooled, center_pixels: true}", "learner.shift_pixels=4")
    batch = batch_of(PIXELS)
    background = batch.observations[0, 0].copy()
    batch.observations[:] = batch.next_observations[:] = background
    batch.observations[:, :, 40, 40] ^= 128
    learner.calibration.end_warm_up(SimpleNamespace(mean_parts=lambda: [background.astype(float)]))
    seen = []
    learner.online.torso.bodies[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][:, 0].nonzero()))
    learner.greedy(batch.observations)
    learner.update(batch, 0)
    acted, learnt = seen[:2]
    assert acted[:, 0].tolist() == learnt[:, 0].tolist() == list(range(len(batch.actions)))
    assert (acted[:, 1:] == 40).all() and 0 < (learnt[:, 1:] - 40).abs().max() <= 4


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.integers(0, 99))
def test_running_moments_equal_those_of_all_the_rows(sizes, seed):
    moments, rows = RunningMoments((2,)), np.random.default_rng(seed).normal([0, 1e4], [1, 0.1], (sum(sizes), 2))
    for piece in np.split(rows, np.cumsum(sizes)[:-1]):
        moments.add(piece)
    np.testing.assert_allclose([moments.mean, moments.variance], [rows.mean(axis=0), rows.var(axis=0)], atol=1e-6)


def test_normalised_vectors_are_standardised_in_both_networks_and_clipped():
    learner = learner_of(VECTOR, "network.normalize=true")
    learner.calibration.observe(np.array([[[10]], [[14]]], np.float32))
    for network in (learner.online, learner.target):
        assert network.torso([tensor([[[16.0]], [[1e6]]])]).flatten().tolist() == pytest.approx([2, 10])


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
    settings = (*settings, "optimizer={lr: 0.01, eps: 0.01}", IMAGE_NETWORK if spec.images else "seed=0")
    config, learner = config_of(*settings), learner_of(spec, *settings)
    learner.target.load_state_dict(learner_of(spec, *settings, seed=1).online.state_dict())
    online, target = copy.deepcopy(learner.online), copy.deepcopy(learner.target)
    moments = [(0, 0) for _ in online.parameters()]
    options = config.optimizer
    for count in (1, 2, 3):
        batch = batch_of(spec, seed=count)
        loss, errors = 0, []
        for i, action in enumerate(batch.actions):
            after = batch.next_observations[i : i + 1]
            best = q_of(online if config.learner.double else target, after).argmax()
            goal = float(batch.returns[i]) + float(batch.discounts[i]) * q_of(target, after)[0, best]
            error = (q_of(online, batch.observations[i : i + 1])[0, action] - goal).abs()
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

        assert learner.update(batch, count).priorities.tolist() == pytest.approx(errors, abs=1e-3)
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
    q_values = rough.online.q_values(batch.observations, bfloat16=True)
    assert q_values.dtype == np.float32
    assert 0 < np.abs(q_values - exact.online.q_values(batch.observations)).max() < 0.05
    for learner in (exact, rough):
        learner.update(batch, 0)
    gradients = (torch.cat([p.grad.flatten() for p in learner.online.parameters()]) for learner in (exact, rough))
    assert functional.cosine_similarity(*gradients, dim=0) > 0.95


@pytest.mark.parametrize("head", ["categorical", "quantile", "implicit"])
def test_every_option_at_once_works_in_bfloat16(head):
    learner = learner_of(
        SMALL_IMAGES, *EVERYTHING, f"network.head={head}", compute=dataclasses.replace(CPU, bfloat16=True)
    )
    before = copy.deepcopy(dict(learner.online.named_parameters()))
    assert learner.update(batch_of(SMALL_IMAGES), 0).q_values.dtype == torch.float32
    assert [name for name, weight in learner.online.named_parameters() if torch.equal(weight, before[name])] == []


@pytest.mark.parametrize(
    ("spec", "settings"),
    [
        (PIXELS, (IMAGE_NETWORK,)),
        (PIXELS, (IMAGE_NETWORK, "optimizer.name=rmsprop")),
        (PIXELS, ("network.torso=pooled", "optimizer.name=soap", "learner.shift_pixels=2")),
        (SMALL_IMAGES, (*EVERYTHING, "network.head=implicit")),
        (CONTINUOUS, ("network={head: naf, normalize: true, scale_values: true}",)),
    ],
)
def test_a_restored_learner_goes_on_exactly_as_the_original(spec, settings):
    def learn(learner, step):
        learner.calibration.observe(batch_of(spec, step).observations)
        learner.calibration.end_warm_up(
            SimpleNamespace(mean_parts=lambda: [np.full((84, 84), 100.0 + step)], rms_reward=lambda: 5 + step)
        )
        learner.update(batch_of(spec, step), step)

    original, restored = (learner_of(spec, *settings, seed=seed) for seed in (0, 1))
    learn(original, 0)
    write_state(Path(), original.state_dict())
    restored.load_state_dict(read_state(Path()))
    for learner in (original, restored):
        learn(learner, 1)
    np.testing.assert_equal(original.state_dict(), restored.state_dict())


def test_building_a_network_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    learner_of(VECTOR)
    assert torch.equal(before, torch.get_rng_state())


@needs_cuda
@pytest.mark.parametrize("head", ["scalar", "categorical", "quantile", "implicit"])
def test_an_update_on_cuda_matches_the_cpu_and_never_waits_for_the_device(head):
    cuda, batch = dataclasses.replace(CPU, device=torch.device("cuda")), batch_of(PIXELS)
    settings = (IMAGE_NETWORK, f"network={{head: {head}, noisy: true}}")
    on_cpu, on_gpu = (learner_of(PIXELS, *settings, compute=compute) for compute in (CPU, cuda))
    priorities = (learner.update(batch, 0).priorities.cpu() for learner in (on_gpu, on_cpu))
    torch.testing.assert_close(*priorities, atol=0.02, rtol=0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        on_gpu.update(batch, 1)
    finally:
        torch.cuda.set_sync_debug_mode("default")

import numpy as np
import pytest
import torch
from helpers import (
    PIXELS,
    VECTOR,
    batch_of,
    config_of,
    image_spec,
    learner_of,
    q_values_of,
)

from dqn_cli.networks.network import QNetwork, count_parameters
from dqn_cli.networks.torsos import AdaptiveMaxPool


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
    np.testing.assert_allclose(q_values_of(scaled, observations), q_values_of(plain, observations) / 4)


def test_separate_streams_double_the_last_hidden_layer():
    shared, separate = (
        count_parameters(config_of(f"network={{hidden: [8, 4], dueling: true, separate_streams: {b}}}").network, VECTOR)
        for b in (False, True)
    )
    assert separate - shared == 8 * 4 + 4


@pytest.mark.parametrize(("sides", "side"), [((11, 11), 6), ((7, 12), 3), ((2, 5), 4)])
def test_the_pool_for_apple_gpus_and_onnx_takes_the_windows_that_the_cpu_does(sides, side):
    maps, pool = torch.randn(2, 3, *sides, generator=torch.Generator().manual_seed(0)), AdaptiveMaxPool(side)
    assert torch.equal(pool.by_slices(maps), torch.nn.functional.adaptive_max_pool2d(maps, side))


@pytest.mark.parametrize("sides", [(5, 5), (2, 3), (4, 7), (1, 4)])
def test_the_pool_to_quarters_has_the_adaptive_pools_values_and_gradient_even_with_ties(sides):
    maps = torch.randint(3, (2, 3, *sides), generator=torch.Generator().manual_seed(0)).float().requires_grad_()
    ours, theirs = AdaptiveMaxPool(2)(maps), torch.nn.functional.adaptive_max_pool2d(maps, 2)
    assert torch.equal(ours, theirs)
    assert torch.equal(*(torch.autograd.grad(pooled.sum(), maps)[0] for pooled in (ours, theirs)))


def test_torchs_own_adaptive_pool_runs_only_on_devices_known_to_get_it_right(monkeypatch):
    monkeypatch.setattr(torch.nn.functional, "adaptive_max_pool2d", lambda *_, **__: pytest.fail("it was called"))
    with torch.device("meta"):
        network = QNetwork(config_of("network={torso: impala, pool_to: 6}").network, PIXELS)
        assert network.torso([torch.zeros(2, *PIXELS.observation_shape, dtype=torch.uint8)]).shape == (2, 32 * 6 * 6)

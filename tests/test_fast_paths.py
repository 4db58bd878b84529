"""Each fast path against the plain one."""

import dataclasses
import threading

import numpy as np
import pytest
import torch
from helpers import CPU, PIXELS, SMALL_IMAGES, VECTOR, batch_of, config_of, learner_of

from dqn_cli.agent.fitting import Fitter
from dqn_cli.agent.lanes import SideLane
from dqn_cli.agent.mlp_fitting import MlpFitter
from dqn_cli.backends.compute import choose_compute, torch_threads

TWO_LANES = dataclasses.replace(CPU, threads=2, has_two_lanes=True)


@pytest.mark.parametrize("spec", [VECTOR, SMALL_IMAGES])
@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        ("network.hidden=[16]",),
        ("network.hidden=[]", "learner.loss=mse"),
        ("network={hidden: [16, 8, 8], layer_norm: true, scale_values: true}",),
        ("network={hidden: [16, 8], layer_norm: true, scale_values: true}", "learner.loss=mse"),
    ],
)
def test_the_hand_written_mlp_update_equals_autograds(spec, double, settings):
    settings = (*settings, f"learner.double={double}", "optimizer={lr: 0.003, eps: 1e-3}")
    learner = learner_of(spec, *settings)
    # A target that differs, or double Q would choose as it does.
    learner.target.load_weights(learner_of(spec, *settings, seed=1).online.weights())
    for network in (learner.online, learner.target):
        if network.head.value_scale is not None:
            network.head.value_scale.fill_(3)
    assert isinstance(learner.fitter, MlpFitter)
    plain = Fitter(config_of(*settings), learner.online, learner.target, CPU, np.random.default_rng(0))
    drawn = batch_of(spec, size=48)
    drawn = dataclasses.replace(drawn, returns=drawn.returns * 6 - 3)
    for by_hand, by_autograd in zip(learner.fitter.fits(drawn, 3), plain.fits(drawn, 3), strict=True):
        torch.testing.assert_close(by_hand, by_autograd, atol=1e-5, rtol=1e-4)
        learner.optimizer.step(by_hand[1], 0)


@pytest.mark.parametrize(
    "setting",
    [
        "network.dueling=true",
        "network.output_scale=0.5",
        "learner.shift_pixels=1",
        "network.noisy=true",
        "learner.munchausen=true",
        "network.head=quantile",
    ],
)
def test_what_the_hand_written_update_does_not_know_goes_through_autograd(setting):
    assert isinstance(learner_of(SMALL_IMAGES, setting).fitter, Fitter)


@pytest.mark.parametrize("settings", [("learner.double=true",), ("network.dueling=true", "learner.munchausen=true")])
def test_batches_drawn_together_teach_what_they_would_one_at_a_time(settings):
    together, apart = (learner_of(VECTOR, *settings, "optimizer={lr_end: 0, decay_steps: 9}") for _ in range(2))
    drawn = batch_of(VECTOR, size=24)
    priorities = [apart.update(batch, step).priorities for batch, step in zip(drawn.split(3), (2, 4, 6), strict=True)]
    torch.testing.assert_close(together.update(drawn, 2, 4, 6).priorities, torch.cat(priorities))
    torch.testing.assert_close(together.online.state_dict(), apart.online.state_dict())
    assert together.take_statistics() == pytest.approx(apart.take_statistics())
    assert together.updates == 3


@pytest.mark.parametrize(
    ("spec", "settings"),
    [
        (PIXELS, ("network={torso: nature, hidden: [96], center_pixels: true}",)),
        (PIXELS, ("network={torso: compact, head: implicit, hidden: [512]}", "learner.shift_pixels=2")),
        (PIXELS, ("network.torso=pooled", "optimizer.name=soap", "learner.shift_pixels=2")),
        (SMALL_IMAGES, ("network={torso: impala, spectral_norm: true, noisy: true}", "learner.munchausen=true")),
    ],
)
def test_two_lanes_learn_the_very_weights_of_one(spec, settings):
    learners = [learner_of(spec, *settings, compute=compute) for compute in (CPU, TWO_LANES)]
    with torch_threads(TWO_LANES.main_threads):
        for learner in learners:
            learner.update(batch_of(spec, size=12), 0, 1, 2)
    np.testing.assert_equal(*(learner.state_dict() for learner in learners))


def test_two_lanes_give_the_gradients_of_one_in_bfloat16():
    gradients = []
    for compute in (CPU, TWO_LANES):
        learner = learner_of(
            PIXELS, "network={torso: nature, hidden: [96]}", compute=dataclasses.replace(compute, bfloat16=True)
        )
        gradients.append(next(learner.fitter.fits(batch_of(PIXELS, size=4), 1))[1])
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0.02)


def test_a_job_that_the_lane_has_not_begun_is_done_once_by_whoever_wants_it():
    lane, begun, release, threads = SideLane(1), threading.Event(), threading.Event(), []
    first = lane.start(lambda: (begun.set(), release.wait(), threading.current_thread())[-1])
    second = lane.start(lambda: threads.append(threading.current_thread()))
    begun.wait()
    second()
    release.set()
    assert first() is not threading.current_thread()
    assert threads == [threading.current_thread()]


def test_an_error_in_the_side_lane_reaches_the_caller():
    begun = threading.Event()
    result = SideLane(1).start(lambda: begun.set() or 1 / 0)
    begun.wait()
    with pytest.raises(ZeroDivisionError):
        result()


@pytest.mark.parametrize(
    ("torso", "threads", "lanes"), [("compact", 1, (1, 0)), ("compact", 4, (2, 2)), ("mlp", 4, (4, 0))]
)
def test_only_a_large_torso_splits_its_threads_into_lanes(monkeypatch, torso, threads, lanes):
    monkeypatch.setattr("dqn_cli.core.hardware.usable_cores", lambda: 8)
    compute = choose_compute(config_of(f"network.torso={torso}", f"threads={threads}", "device=cpu"), 0)
    assert (compute.main_threads, compute.side_threads) == lanes

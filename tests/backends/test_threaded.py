import copy
import dataclasses
import threading
from contextlib import closing

import numpy as np
import pytest
import torch
from helpers import CPU, PIXELS, SMALL_IMAGES, batch_of, learner_of, loss_and_gradients
from torch import nn

from dqn_cli.backends.threaded import ThreadedBackend

THREADED = dataclasses.replace(CPU, threads=2, backend="threaded")


@pytest.mark.parametrize(
    ("spec", "settings"),
    [
        (PIXELS, ("network={torso: nature, hidden: [96], center_pixels: true}",)),
        (PIXELS, ("network={torso: compact, head: implicit, hidden: [512]}", "learner.shift_pixels=2")),
        (PIXELS, ("network.torso=pooled", "optimizer.name=soap", "learner.shift_pixels=2")),
        (SMALL_IMAGES, ("network={torso: impala, spectral_norm: true, noisy: true}", "learner.munchausen=true")),
    ],
)
def test_two_threads_learn_the_very_weights_of_eager(spec, settings):
    learners = [learner_of(spec, *settings, compute=compute) for compute in (CPU, THREADED)]
    for learner in learners:
        learner.update(batch_of(spec, size=12), [0, 1, 2])
    np.testing.assert_equal(*(learner.state_dict() for learner in learners))


def test_two_threads_give_the_gradients_of_eager_in_bfloat16():
    computes = (dataclasses.replace(compute, bfloat16=True) for compute in (CPU, THREADED))
    learners = (learner_of(PIXELS, "network={torso: nature, hidden: [96]}", compute=compute) for compute in computes)
    gradients = [loss_and_gradients(learner, batch_of(PIXELS, size=4))[1] for learner in learners]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0.02)


@pytest.mark.parametrize(
    "options",
    [{"dilation": 2, "padding": 2, "groups": 2}, {"padding": "same"}, {"padding": 1, "padding_mode": "reflect"}],
)
def test_unusual_convolutions_and_a_network_that_the_loss_uses_twice_get_the_gradients_of_eager(options):
    eager = learner_of(PIXELS, "network.torso=pooled")
    for network in (eager.online, eager.target):
        network.torso.bodies[0][5] = nn.Conv2d(32, 32, 3, **options)

    def objective(online, target, batch, noise):
        loss = eager.objective(online, target, batch, noise)
        return loss._replace(total=loss.total + online(batch.next_observations, {}).q_values().square().mean())

    gradients = []
    for kind, compute in ((type(eager.backend), CPU), (ThreadedBackend, THREADED)):
        with closing(kind(copy.deepcopy(eager.online), compute)) as backend:
            gradients.append(next(backend.gradients(objective, eager.target, [eager.with_noise(batch_of(PIXELS))]))[1])
    torch.testing.assert_close(*gradients)


@pytest.fixture
def backend():
    with closing(learner_of(PIXELS, "network.torso=compact", compute=THREADED).backend) as backend:
        yield backend


def test_a_job_that_the_second_thread_has_not_begun_is_done_once_by_whoever_wants_it(backend):
    begun, release, threads = threading.Event(), threading.Event(), []
    first = backend.start(lambda: (begun.set(), release.wait(), threading.current_thread())[-1])
    second = backend.start(lambda: threads.append(threading.current_thread()))
    begun.wait()
    second()
    release.set()
    assert first() is not threading.current_thread()
    assert threads == [threading.current_thread()]


def test_an_error_in_the_second_thread_reaches_the_caller(backend):
    begun = threading.Event()
    result = backend.start(lambda: begun.set() or 1 / 0)
    begun.wait()
    with pytest.raises(ZeroDivisionError):
        result()

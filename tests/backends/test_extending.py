"""The head, the loss and the back end that docs/development.md shows."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL_IMAGES, VECTOR, batch_of, config_of, learner_for, loss_and_gradients

from dqn_cli.backends import choice, recording
from dqn_cli.learning.distances import POINT_LOSSES
from dqn_cli.networks.network import HEADS


@pytest.fixture
def examples():
    page, names = (Path(__file__).parents[2] / "docs/development.md").read_text(encoding="utf-8"), {}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, names)
    return names


def test_a_new_head_and_loss_run_on_eager_and_once_listed_on_the_kernels(examples, monkeypatch):
    monkeypatch.setitem(HEADS, "bounded", examples["BoundedHead"])
    monkeypatch.setitem(POINT_LOSSES, "absolute", examples["absolute_error"])
    config = config_of("device=cpu", "network.hidden=[16]")
    changes = {"network": {"head": "bounded"}, "learner": {"loss": "absolute"}}
    config = config.model_copy(update={key: getattr(config, key).model_copy(update=changes[key]) for key in changes})
    computes = [choice.choose_compute(config, VECTOR)]
    monkeypatch.setattr(recording, "HEADS", ("bounded",))
    monkeypatch.setattr(recording, "LOSSES", ("absolute",))
    computes.append(choice.choose_compute(config, VECTOR))
    assert [compute.backend for compute in computes] == ["eager", "compiled"]
    plain, fast = (loss_and_gradients(learner_for(config, VECTOR, each), batch_of(VECTOR)) for each in computes)
    np.testing.assert_allclose(plain[0].losses, (plain[0].q_values - plain[0].td_targets).abs())
    for expected, gradient in zip(plain[1], fast[1], strict=True):
        np.testing.assert_allclose(gradient, expected, atol=1e-5)


def test_a_switch_that_is_not_listed_falls_to_eager(monkeypatch):
    monkeypatch.setattr(recording, "SWITCHES", recording.SWITCHES - {"dueling"})
    configs = (config_of("device=cpu", f"network.dueling={on}") for on in (False, True))
    assert [choice.choose_compute(config, VECTOR).backend for config in configs] == ["compiled", "eager"]


def test_a_new_back_end_takes_what_it_supports(examples, monkeypatch):
    config = config_of("device=cpu", "network={torso: impala, hidden: [16]}")
    monkeypatch.setitem(choice.BACKENDS, "compiled", examples["FlushingBackend"])
    learner = learner_for(config, SMALL_IMAGES, choice.choose_compute(config, SMALL_IMAGES))
    learner.update(batch_of(SMALL_IMAGES), [0])
    assert isinstance(learner.backend, examples["FlushingBackend"])
    assert learner.take_statistics()["grad_norm"] > 0

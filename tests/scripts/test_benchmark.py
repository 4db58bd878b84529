"""That the benchmark gives dqn the work that it gives the peers."""

import importlib
from contextlib import closing
from pathlib import Path

import pytest


@pytest.fixture
def part(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return lambda name: importlib.import_module(f"benchmarking.{name}")


def test_the_floor_counts_the_nature_networks_arithmetic(part):
    work = part("work").PONG
    layers = [20 * 20 * 32 * 256, 9 * 9 * 64 * 512, 7 * 7 * 64 * 576, 3_136 * 512, 512 * 6]
    assert part("floor").multiplications(work) == layers
    assert part("floor").flop_per_update(work) == pytest.approx(2.18e9, rel=0.01)


# The Nature network for six actions, and 4 × 256 + 256 × 256 + 256 × 2 weights with their biases.
@pytest.mark.parametrize(("name", "parameters", "updates"), [("PONG", 1_687_206, 2), ("CARTPOLE", 67_586, 4)])
def test_dqn_trains_the_plain_network_at_the_stated_rate(part, name, parameters, updates):
    work, setting = getattr(part("work"), name), part("work").Setting(envs=2, threads=1)
    with closing(part("dqn_trainer").DqnTrainer(work, setting, "cpu", 128)) as trainer:
        assert trainer.train(8) == updates
        assert sum(weights.numel() for weights in trainer._loop.agent.learner.online.parameters()) == parameters

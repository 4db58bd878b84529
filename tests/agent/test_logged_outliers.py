from pathlib import Path

import numpy as np
import pytest

import dqn_cli
from dqn_cli.runs.policy_file import read_policy


def test_a_glitch_in_a_log_does_not_flatten_its_column():
    prices, rows = np.random.default_rng(0).normal(0.3, 0.1, 1_000), np.arange(1_000)
    prices[::100] = -1234
    np.savez("log.npz", observations=prices, actions=rows % 2, rewards=rows % 3, terminals=np.ones(1_000))
    config = {"data": {"path": "log.npz"}, "steps": 8, "backend": "eager", "network": {"hidden": [8]}}
    weights = read_policy(Path(dqn_cli.train(config).run_dir, "last.safetensors")).weights
    assert [each for name, each in weights.items() if name.endswith("inverse_std")] == [pytest.approx(10, rel=0.1)]

"""Runs that cannot fit are refused before anything is allocated."""

from pathlib import Path

import psutil
import pytest
from helpers import sets

from dqn_cli.core import hardware
from dqn_cli.training.loop import Loop

TRAIN = ("train", "--env", "CartPole-v1", "--steps", 2000)


@pytest.fixture
def _nothing_is_built(monkeypatch):
    monkeypatch.setattr(Loop, "__init__", lambda *_, **__: pytest.fail("the run was not refused"))
    monkeypatch.setattr(hardware, "available_memory_bytes", lambda: 64 * 10**9)


@pytest.mark.parametrize(
    ("setting", "key"),
    [
        ("network={head: quantile, atoms: 10000}", "network.atoms"),
        ("network={head: implicit, atoms: 10000}", "network.atoms"),
        ("network.hidden=[1e10]", "network.hidden"),
        ("network.hidden=[1e15, 1e15]", "network.hidden"),
    ],
)
@pytest.mark.usefixtures("_nothing_is_built")
def test_a_network_that_cannot_fit_is_refused(dqn, setting, key):
    assert f"Lower {key}" in dqn(*TRAIN, *sets(setting)).refusal
    assert not Path("runs").exists()


@pytest.mark.linux
def test_a_replay_past_the_limit_on_address_space_is_refused(dqn, monkeypatch):
    monkeypatch.setattr(hardware, "available_memory_bytes", lambda: 64 * 10**9)
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 2 * 10**9, before[1]))
    try:
        message = dqn(*TRAIN, *sets("replay.capacity=2e8")).refusal
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)
    assert "ulimit -v" in message
    assert not list(Path().glob("runs/*/[!.]*"))

import json
import os
import sys
from dataclasses import dataclass
from importlib.util import find_spec

# Tests run side by side, and threads that spin while they wait take the cores from those that they wait for.
# Torch and NumPy read these as they are imported.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import pytest
import toy_envs  # noqa: F401 (registers them)
from helpers import QUICK
from hypothesis import settings

import dqn_cli
from dqn_cli.cli.app import main
from dqn_cli.core import hardware
from dqn_cli.core.telemetry import turn_off_telemetry

# Some tests import onnxruntime and the trackers themselves.
turn_off_telemetry()
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")
# So that `threads: auto` takes one.
hardware.physical_cores = lambda: 1
# Whether this system has what each mark asks for.
AVAILABLE = {"posix": os.name == "posix", "linux": sys.platform == "linux", "box2d": find_spec("Box2D") is not None}


def pytest_runtest_setup(item):
    for mark in item.iter_markers():
        if not AVAILABLE.get(mark.name, True):
            pytest.skip(f"needs {mark.name}")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def refusal(self):
        assert (self.status, self.out) == (2, "")
        return self.err


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.delenv("DQN_TRUST_CODE", raising=False)
    monkeypatch.delenv("DQN_LAUNCHER", raising=False)


@pytest.fixture
def dqn(monkeypatch, capsys):
    """Runs the command in this process, which spares each test the import of torch."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["dqn", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return Outcome(exit_info.value.code, *capsys.readouterr())

    return run


def _trained(folder, preset, *overrides):
    dqn_cli.train(dqn_cli.load_config(preset, [*QUICK, "device=cpu", *overrides]), folder)
    return folder


@pytest.fixture(scope="session")
def cartpole_run(tmp_path_factory):
    return _trained(tmp_path_factory.mktemp("cartpole"), "cartpole", "steps=2000", "eval={every: 800, episodes: 3}")


@pytest.fixture(scope="session")
def pong_run(tmp_path_factory):
    short = ("steps=200", "env={num_envs: 2, max_episode_steps: 40}", "eval={episodes: 2, confirm_episodes: 0}")
    return _trained(tmp_path_factory.mktemp("pong"), "pong", *short)

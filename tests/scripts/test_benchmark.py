"""That the benchmark gives dqn the work that it gives the peers, and that each commit runs its own code."""

import importlib
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from helpers import QUICK

ROOT = Path(__file__).parents[2]


@pytest.fixture
def part(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return lambda name: importlib.import_module(f"benchmarking.{name}")


def test_the_floor_counts_an_mlps_arithmetic(part):
    forward = 4 * 256 + 256 * 256 + 256 * 2
    assert part("floor").flop_per_update(part("work").CARTPOLE) == 2 * 64 * (4 * forward - 4 * 256)


def test_a_ratio_is_the_median_of_the_rounds_ratios(part):
    assert part("race").ratio([2, 30, 4], [1, 10, 4]) == "2.00× (1.00–3.00)"


# The Nature network for six actions, and 4 × 256 + 256 × 256 + 256 × 2 weights with their biases.
@pytest.mark.parametrize(("name", "parameters", "updates"), [("PONG", 1_687_206, 2), ("CARTPOLE", 67_586, 4)])
def test_dqn_trains_the_plain_network_at_the_stated_rate(part, name, parameters, updates):
    work, setting = getattr(part("work"), name), part("work").Setting(envs=2, threads=1)
    with closing(part("dqn_trainer").on_work(work, setting, "cpu", 128)) as trainer:
        assert trainer.train(8) == updates
        assert sum(weights.numel() for weights in trainer._loop.agent.learner.online.parameters()) == parameters


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_commit_runs_its_own_presets(part, monkeypatch):
    for folder in ("dqn_cli", "configs"):
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("__pycache__", "*.safetensors"))
    Path("configs/only-there.yaml").write_text("env: CartPole-v1\nbackend: eager\n")
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for command in ("init", "add .", "commit --message all"):
        subprocess.run([*git, *command.split()], check=True, capture_output=True)
    Path("configs/only-there.yaml").unlink()
    commits = part("commits")
    monkeypatch.setattr(commits, "ROOT", Path.cwd())
    monkeypatch.setattr(commits, "UNPACKED", Path("unpacked").absolute())
    with pytest.raises(SystemExit, match="absent"):
        commits.unpack("absent")
    commit = commits.unpack("HEAD")
    with closing(part("contestant").preset_contestant("", commit, "only-there", QUICK, 8)) as contestant:
        contestant.ready.result()
        contestant.take_turn()
        assert contestant.speeds[0] > 0 and "eager" in contestant.read("description")

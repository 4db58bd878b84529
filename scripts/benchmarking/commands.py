"""The parts that time whole commands, from launch to exit. The commits take turns, and share each round's seed."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarking.commits import CHECKOUT, Commit
from benchmarking.floor import emulation_floor
from benchmarking.race import median, print_table, ratio
from benchmarking.work import Options

# Up to its first evaluation. A longer run would evaluate as often as its luck decides.
PONG_STEPS = 100_000
TINY_PONG = ("--steps=128", "--set=learner.learning_starts=64", "--set=env={num_envs: 2, max_episode_steps: 40}")
EVALUATED_AGENT, EVALUATED_GAME = "qbert.safetensors", "ALE/Qbert-v5"
TINY_EVALUATION = ("--episodes=2", "--set=env.max_episode_steps=40")


def outside_training(options: Options) -> None:
    """The time that a Pong run spends outside training: imports, building games, evaluations and saves."""

    def play(commit: Commit, seed: int, is_tiny: bool) -> tuple[float, float]:
        budget = TINY_PONG if is_tiny else (f"--steps={PONG_STEPS}",)
        command = (str(Path(__file__).with_name("clocked_dqn.py")), "train", "--config=pong", *budget)
        seconds, printed = _timed(commit, *command, f"--seed={seed}", f"--device={options.device}")
        if not (training := float(printed.splitlines()[-1])):
            raise RuntimeError(f"{commit.name} never called the Loop.advance that has the clock.")
        return training, seconds - training

    figures = _in_turns(play, options)
    baseline = figures[options.against.name][1]
    print_table(
        ["", "Seconds of training", "Seconds outside it", f"Against {options.against.name} (range)"],
        (
            [name, median(inside, 1), median(outside, 1), ratio(outside, baseline)]
            for name, (inside, outside) in figures.items()
        ),
    )


def evaluation(options: Options) -> None:
    """`dqn eval` of 30 games of Q*bert, with the earlier commit's shipped agent."""
    policy = options.against.folder / "dqn_cli" / "zoo" / EVALUATED_AGENT
    floor, floor_speeds = emulation_floor(EVALUATED_GAME), {}

    def play(commit: Commit, seed: int, is_tiny: bool) -> tuple[float, float]:
        games = TINY_EVALUATION if is_tiny else ("--episodes=30",)
        command = ("-m", "dqn_cli", "eval", f"--checkpoint={policy}", *games, "--json")
        seconds, printed = _timed(commit, *command, f"--seed={seed}", f"--device={options.device}")
        floor_speeds[seed] = floor.steps_per_second()
        # In steps, since two commits need not play the same games.
        return seconds, sum(json.loads(printed)["lengths"]) / seconds

    figures = _in_turns(play, options)
    rows = [(name, median(seconds, 1), speeds) for name, (seconds, speeds) in figures.items()]
    rows.append((f"Floor: {floor.description}", "", tuple(floor_speeds.values())))
    baseline = figures[options.against.name][1]
    print_table(
        ["", "Seconds", "Steps/s", f"Against {options.against.name} (range)"],
        ([name, seconds, median(speeds), ratio(speeds, baseline)] for name, seconds, speeds in rows),
    )


def _in_turns(
    play: Callable[[Commit, int, bool], tuple[float, float]], options: Options
) -> dict[str, list[tuple[float, ...]]]:
    """For each commit, each of the two figures that `play` returns, over the rounds."""
    commits = (CHECKOUT, options.against)
    for commit in () if options.is_short else commits:
        # This compiles its bytecode and its kernels, as only a user's first command does.
        play(commit, 0, True)
    rounds = [[play(each, seed, options.is_short) for each in commits] for seed in range(max(options.rounds // 3, 1))]
    return {
        commit.name: list(zip(*figures, strict=True))
        for commit, figures in zip(commits, zip(*rounds, strict=True), strict=True)
    }


def _timed(commit: Commit, *arguments: str) -> tuple[float, str]:
    """Runs Python with that commit's package. Returns the seconds, and what it printed."""
    environment = os.environ | {"PYTHONPATH": str(commit.folder), "PYTHONDONTWRITEBYTECODE": ""}
    with TemporaryDirectory() as folder:
        started = time.perf_counter()
        # With -P, the script's own folder stays off the path.
        result = subprocess.run(
            [sys.executable, "-P", *arguments], cwd=folder, env=environment, capture_output=True, text=True
        )
        seconds = time.perf_counter() - started
    if result.returncode:
        sys.exit(f"{commit.name} failed:\n{result.stderr}")
    return seconds, result.stdout

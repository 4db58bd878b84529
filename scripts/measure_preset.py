"""Trains a preset on several seeds, one at a time, and prints a Markdown table of times and scores.

    .venv/bin/python scripts/measure_preset.py pong.yaml --seeds 0 1 2 --episodes 20
    .venv/bin/python scripts/measure_preset.py atari.yaml --env ALE/Boxing-v5 --seeds 0 --episodes 30

The score is of the last policy. The time is of the whole `dqn train` command, from launch to exit. It is also given in
emulator steps: seconds times the rate at which one core emulates Pong, measured just before and just after each run.
That figure carries over between machines far better than seconds do. Run nothing else meanwhile.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from ale_py.vector_env import AtariVectorEnv

CLOCK_ENVS = 16
CLOCK_SECONDS = 5


def emulator_steps_per_second() -> float:
    envs = AtariVectorEnv("pong", CLOCK_ENVS, num_threads=1)
    envs.reset(seed=0)
    rng = np.random.default_rng(0)
    steps, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < CLOCK_SECONDS:
        envs.step(rng.integers(6, size=CLOCK_ENVS))
        steps += CLOCK_ENVS
    return steps / elapsed


def dqn(*arguments: object) -> Any:
    command = [sys.executable, "-m", "dqn_cli", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config")
    parser.add_argument("--env")
    parser.add_argument("--set", action="append", default=[], dest="overrides", metavar="KEY=VALUE")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--out", type=Path, default=Path(f"runs/measure-{datetime.now():%Y%m%d-%H%M%S}"))
    options = parser.parse_args()

    changes = [f"--set={override}" for override in options.overrides] + [f"--env={options.env}"] * bool(options.env)

    print("| Seed | Status | Steps | Seconds | Emulator steps/s | Time in emulator steps | `dqn eval` mean (95%) |")
    print("|---|---|---|---|---|---|---|")
    times = []
    for seed in options.seeds:
        run_dir = options.out / f"seed{seed}"
        rate_before, started = emulator_steps_per_second(), time.perf_counter()
        run = dqn("train", "--config", options.config, *changes, "--seed", seed, "--run-dir", run_dir)
        seconds = time.perf_counter() - started
        rate = (rate_before + emulator_steps_per_second()) / 2
        score = dqn("eval", "--checkpoint", run_dir / "last.safetensors", "--episodes", options.episodes)
        interval = " to ".join(f"{end:.1f}" for end in score["ci95"]) if score["ci95"] else "no interval"
        times.append((seconds, seconds * rate))
        print(
            f"| {seed} | {run['status']} | {run['steps']:,} | {seconds:.0f} | {rate:,.0f} | {seconds * rate:,.0f} "
            f"| {score['mean']:.1f} ({interval}) |",
            flush=True,
        )
    seconds, emulator_steps = (statistics.median(column) for column in zip(*times, strict=True))
    print(f"\nMedian: {seconds:.0f} s, or {emulator_steps:,.0f} emulator steps.")


if __name__ == "__main__":
    main()

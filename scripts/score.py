"""Trains a config on several seeds, one at a time, and prints a Markdown table of times and scores.

    .venv/bin/python scripts/score.py acrobot
    .venv/bin/python scripts/score.py --env Pendulum-v1 --set steps=30000 --seeds 0
    .venv/bin/python scripts/score.py pong --last --clock --episodes 20
    .venv/bin/python scripts/score.py --env highway_env:highway-fast-v0 --set steps=20000 --last --peer

The scores are those of `dqn eval`, on fresh episodes. For the times, run nothing else meanwhile.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from ale_py.vector_env import AtariVectorEnv

import dqn_cli

CLOCK_ENVS = 16
CLOCK_SECONDS = 5
# Beside its defaults and two layers of 256. These are from highway-env's own example.
PEER_SETTINGS = {
    "highway_env:highway-fast-v0": {
        "learning_rate": 5e-4,
        "buffer_size": 15_000,
        "learning_starts": 200,
        "batch_size": 32,
        "gamma": 0.8,
        "train_freq": 1,
        "target_update_interval": 50,
    }
}


def dqn(*arguments: object) -> Any:
    command = [sys.executable, "-m", "dqn_cli", *map(str, arguments), "--json"]
    result = subprocess.run(command, stdout=subprocess.PIPE)
    if result.returncode:
        sys.exit(result.returncode)
    return json.loads(result.stdout)


def emulator_steps_per_second() -> float:
    envs = AtariVectorEnv("pong", CLOCK_ENVS, num_threads=1)
    envs.reset(seed=0)
    rng = np.random.default_rng(0)
    steps, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < CLOCK_SECONDS:
        envs.step(rng.integers(6, size=CLOCK_ENVS))
        steps += CLOCK_ENVS
    return steps / elapsed


def peer_score(run_dir: Path, episodes: int) -> float:
    """Stable-Baselines3's DQN, with that run's environment, seed and steps. Its last policy plays the same episodes."""
    import torch
    from stable_baselines3 import DQN

    torch.set_num_threads(1)
    config = dqn_cli.load_config(run_dir / "config.yaml")
    kwargs: dict[str, Any] = dict(config.env.kwargs)
    env = gymnasium.make(config.env.id, max_episode_steps=config.env.max_episode_steps, **kwargs)
    if config.env.observation_keys:
        env = gymnasium.wrappers.FilterObservation(env, list(config.env.observation_keys))
    space = env.observation_space
    # It would divide a grid's codes by 255, as it does pixels, so it gets a plain vector.
    env = gymnasium.wrappers.DtypeObservation(gymnasium.wrappers.FlattenObservation(env), np.float32)
    settings = PEER_SETTINGS.get(config.env.id, {})
    model = DQN("MlpPolicy", env, seed=config.seed, device="cpu", policy_kwargs={"net_arch": [256, 256]}, **settings)
    model.learn(config.steps)

    def act(observation: Any) -> int:
        vector = np.asarray(gymnasium.spaces.flatten(space, observation), np.float32)
        return int(model.predict(vector, deterministic=True)[0])

    return dqn_cli.evaluate(act, episodes, env=config.env).mean


def measure(options: argparse.Namespace, seed: int) -> dict[str, float | str]:
    """A row of the table."""
    run_dir = options.out / f"seed{seed}"
    flags = [f"--{name}={value}" for name in ("config", "env") if (value := getattr(options, name))]
    flags += [f"--set={override}" for override in options.overrides]
    rates = [emulator_steps_per_second()] if options.clock else []
    started = time.perf_counter()
    run = dqn("train", *flags, "--seed", seed, "--run-dir", run_dir)
    seconds = time.perf_counter() - started
    row = {"Seed": str(seed), "Status": run["status"], "Steps": run["steps"]}
    row |= {"Seconds in the run": run["seconds"], "From launch to exit": seconds}
    if options.clock:
        rate = statistics.fmean([*rates, emulator_steps_per_second()])
        row |= {"Emulator steps/s": rate, "Time in emulator steps": seconds * rate}
    policy = run_dir / "last.safetensors" if options.last else run_dir
    score = dqn("eval", "--checkpoint", policy, "--episodes", options.episodes, "--trust-code")
    interval = " to ".join(map(cell, score["ci95"])) if score["ci95"] else "none"
    row |= {"The policy's step": score["step"], "Score": score["mean"], "95% interval": interval}
    if options.peer:
        row["Stable-Baselines3"] = peer_score(run_dir, options.episodes)
    return row


def cell(value: float | str) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 1_000 else f"{value:.4g}"


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", nargs="?")
    parser.add_argument("--env")
    parser.add_argument("--set", action="append", default=[], dest="overrides", metavar="KEY=VALUE")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--last", action="store_true", help="score the last policy, not the run's result")
    parser.add_argument(
        "--clock",
        action="store_true",
        help="also give the time in emulator steps: seconds times the rate at which one core emulates Pong, which is "
        "measured just before and just after each run",
    )
    parser.add_argument("--peer", action="store_true", help="also train and score Stable-Baselines3's DQN")
    parser.add_argument("--out", type=Path, default=Path(f"runs/score-{datetime.now():%Y%m%d-%H%M%S}"))
    options = parser.parse_args()
    if options.peer and not find_spec("stable_baselines3"):
        parser.error("Stable-Baselines3 is not installed. Run: scripts/setup bench")
    # A run that was there would be continued, and its time would be of a part of it.
    if any((options.out / f"seed{seed}").exists() for seed in options.seeds):
        parser.error(f"{options.out} holds a run of one of these seeds. Choose another --out.")
    return options


def main() -> None:
    options = parse_options()
    rows: list[dict[str, Any]] = []
    for seed in dict.fromkeys(options.seeds):
        rows.append(row := measure(options, seed))
        if len(rows) == 1:
            print_row(list(row))
            print_row(["---"] * len(row))
        print_row([cell(value) for value in row.values()])
    _, *columns = zip(*(row.values() for row in rows), strict=True)
    print_row(["Median", *("" if isinstance(each[0], str) else cell(statistics.median(each)) for each in columns)])


if __name__ == "__main__":
    main()

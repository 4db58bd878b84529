"""Trains dqn with no tuning, and Stable-Baselines3's DQN, on two third-party environments, and prints their scores.

    scripts/setup bench && .venv/bin/python -m pip install highway-env minigrid
    .venv/bin/python scripts/compare_defaults.py highway doorkey

Both get the same steps. Each run's last policy plays the same episodes, greedily.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

import dqn_cli

FIRST_SCORING_SEED = 10**6
Player = tuple[Callable[[Any], Any], gymnasium.Env[Any, Any]]


@dataclass(frozen=True)
class Task:
    env: str
    steps: int
    overrides: tuple[str, ...] = ()


TASKS = {
    "highway": Task("highway_env:highway-fast-v0", 20_000),
    "doorkey": Task("minigrid:MiniGrid-DoorKey-5x5-v0", 100_000, ("env.observation_keys=[image, direction]",)),
}
# From highway-env's own example.
HIGHWAY_SETTINGS = {
    "policy_kwargs": {"net_arch": [256, 256]},
    "learning_rate": 5e-4,
    "buffer_size": 15_000,
    "learning_starts": 200,
    "batch_size": 32,
    "gamma": 0.8,
    "train_freq": 1,
    "target_update_interval": 50,
}


def train_dqn(task: Task, seed: int, overrides: list[str]) -> Player:
    settings = [f"env={task.env}", f"steps={task.steps}", f"seed={seed}", "threads=1", "eval.every=0"]
    with tempfile.TemporaryDirectory() as folder:
        dqn_cli.train(dqn_cli.load_config(None, [*settings, *task.overrides, *overrides]), folder)
        policy = dqn_cli.load_policy(Path(folder, "last.safetensors"), trust_code=True)
    return policy.act, policy.make_env()


def train_peer(task: Task, seed: int, _: list[str]) -> Player:
    from stable_baselines3 import DQN

    env = gymnasium.make(task.env)
    settings: dict[str, Any] = HIGHWAY_SETTINGS
    if task is TASKS["doorkey"]:
        # Its defaults, with a wider network. It would divide the codes by 255 too, so it gets them as a plain vector.
        env = gymnasium.wrappers.FilterObservation(env, ["image", "direction"])
        env = gymnasium.wrappers.DtypeObservation(gymnasium.wrappers.FlattenObservation(env), np.float32)
        settings = {"policy_kwargs": {"net_arch": [256, 256]}}
    model = DQN("MlpPolicy", env, seed=seed, device="cpu", **settings).learn(task.steps)
    return lambda observation: int(model.predict(observation, deterministic=True)[0]), env


TRAINERS = {"dqn": train_dqn, "Stable-Baselines3": train_peer}


def score(player: Player, episodes: int) -> float:
    act, env = player
    total = 0.0
    for episode in range(episodes):
        observation, has_ended = env.reset(seed=FIRST_SCORING_SEED + episode)[0], False
        while not has_ended:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, has_ended = total + float(reward), terminated or truncated
    return total / episodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--libraries", nargs="+", choices=TRAINERS, default=list(TRAINERS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--set", action="append", default=[], dest="overrides", metavar="KEY=VALUE", help="for dqn")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in options.tasks:
        for library in options.libraries:
            scores = []
            for seed in options.seeds:
                scores.append(score(TRAINERS[library](TASKS[name], seed, options.overrides), options.episodes))
                print(f"{name}, {library}, seed {seed}: {scores[-1]:.3g}", flush=True)
            print(f"{name}, {library}, mean: {statistics.fmean(scores):.3g}", flush=True)


if __name__ == "__main__":
    main()

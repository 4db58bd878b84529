"""How often `dqn explain` ranks a feature of pure noise last, and how often `out_of_range` is wrong either way.

It trains with the defaults on tasks that have one more feature, of pure noise. In "bets", a strong hint has a
correlated copy, and a weak hint has a tenth of its weight. The method was chosen on other seeds than 10 to 12, and
without Acrobot.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

import dqn_cli
from dqn_cli.agent.range_tracker import ranges_of
from dqn_cli.core.actions import DiscreteActions
from dqn_cli.core.experience import Array
from dqn_cli.core.spec import EnvSpec, Part
from dqn_cli.evaluation.loading import OpenPolicy
from dqn_cli.evaluation.range_check import RangeCheck
from dqn_cli.networks.network import build_network
from dqn_cli.reporting.explanation.features import features_of
from dqn_cli.reporting.explanation.importance import importances
from dqn_cli.reporting.explanation.subject import open_subject

NOISE = "observation[0]"


class WithNoise(gymnasium.ObservationWrapper[Any, Any, Any]):
    def __init__(self, name: str) -> None:
        super().__init__(gymnasium.make(name))
        self.observation_space = Box(-np.inf, np.inf, (self.env.observation_space.sample().size + 1,))

    def observation(self, observation: Any) -> Any:
        return np.append(self.np_random.normal(), observation).astype(np.float32)


class Bets(gymnasium.Env[Any, Any]):
    """Shows noise, a strong hint, a copy of that which is a little off, and a hint with a tenth of its weight."""

    observation_space, action_space = Box(-np.inf, np.inf, (4,)), Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        noise, strong, error, weak = self.np_random.normal(size=4)
        self._gain = strong + 0.1 * weak
        return np.array([50 * noise, strong, strong + 0.3 * error, weak], np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return np.zeros(4, np.float32), (2 * action - 1) * self._gain + 0.3 * self.np_random.normal(), True, False, {}


def rank_noise(seeds: list[int], folder: Path) -> None:
    print("Task, seed, the place of noise, its importance, the least of the others, the share of played steps flagged")
    for seed in seeds:
        dqn_cli.record(lambda _: 0, log := folder / f"bets-{seed}.npz", 5_000, env=Bets, seed=seed, epsilon=1)
        tasks: dict[str, dict[str, Any]] = {
            "CartPole": {"env": {"id": WithNoise, "kwargs": {"name": "CartPole-v1"}}, "steps": 20_000},
            "Acrobot": {"env": {"id": WithNoise, "kwargs": {"name": "Acrobot-v1"}}, "steps": 20_000},
            "bets": {"env": Bets, "steps": 10_000},
            "bets, from a log": {"data": {"path": str(log)}, "steps": 5_000},
        }
        for name, task in tasks.items():
            run = folder / f"{name}-{seed}"
            dqn_cli.train(task | {"seed": seed, "threads": 1, "eval": {"every": 0}}, run)
            subject = open_subject(run, (), [], trust_code=True)
            states, policy = subject.states(), subject.opened
            assert isinstance(policy, OpenPolicy)
            ranked = importances(subject.probe, features_of(policy.spec), states)
            shares = {each.feature.name: each.share for each in ranked}
            place, of_noise = list(shares).index(NOISE) + 1, shares.pop(NOISE)
            # Those of the first half, in which no action is replaced.
            own = torch.from_numpy(states.observations[: len(states.ages) // 2])
            flagged = RangeCheck(policy.network, policy.ranges)([own]).float().mean()
            print(
                f"{name}, {seed}, {place} of {len(ranked)}, {of_noise:.2%}, {min(shares.values()):.2%}, {flagged:.2%}"
            )


def ten_features(rows: int, rng: np.random.Generator) -> Array:
    """Normal, offset, bounded, skewed, heavy-tailed, sparse, whole and constant."""
    normal, even = rng.standard_normal((4, rows)), rng.random((4, rows))
    columns = [normal[0], 101_325 + 300 * normal[1], even[0], np.exp(normal[2]), rng.standard_t(3, rows)]
    columns += [(even[1] < 0.01) * np.exp(normal[3]), even[2] < 0.003, np.floor(24 * even[3]), rng.poisson(2, rows)]
    return np.stack([*columns, np.full(rows, 7)], axis=1).astype(np.float32)


def flag_errors(repeats: int) -> None:
    spec = EnvSpec((Part("vector", (10,), "float32", "float32"),), 1, DiscreteActions(("0", "1"), (2,), (0,)))
    rng, config = np.random.default_rng(0), dqn_cli.load_config(None, ["env=CartPole-v1"])
    network = build_network(config.network, spec, rng, torch.device("cpu"))
    print("Rows learnt from, glitch rows among them, fresh rows flagged, rows missed at 0.5 and 5 widths outside")
    for rows, glitches in ((1_000, 0), (1_000, 1), (15_000, 0), (15_000, 1), (15_000, 50)):
        errors = []
        for _ in range(repeats):
            learnt, fresh = ten_features(rows, rng), ten_features(10_000, rng)
            low, high = learnt.min(axis=0), learnt.max(axis=0)
            widths = np.where(high > low, high - low, 1)
            learnt[:glitches] = high + 100 * widths * rng.uniform(1, 10, (glitches, 10))
            check = RangeCheck(network, ranges_of(learnt[:, None], spec))
            # Row i has only its feature i outside.
            odd = [np.where(np.eye(10, dtype=bool), high + far * widths, np.median(fresh, axis=0)) for far in (0.5, 5)]
            flagged = [check([torch.from_numpy(each[:, None])]).float().mean().item() for each in (fresh, *odd)]
            errors.append([flagged[0], 1 - flagged[1], 1 - flagged[2]])
        print(f"{rows}, {glitches}, " + ", ".join(f"{share:.3%}" for share in np.mean(errors, axis=0)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="*", default=[10, 11, 12, 13, 14])
    parser.add_argument("--repeats", type=int, default=50, help="Of each log that the flag is measured on.")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    flag_errors(arguments.repeats)
    with tempfile.TemporaryDirectory() as scratch:
        rank_noise(arguments.seeds, Path(scratch))

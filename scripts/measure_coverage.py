"""Prints how often the 95% intervals of `dqn compare` hold the true value, on simulated scores of 5 seeds."""

from collections.abc import Callable

import numpy as np

from dqn_cli.core.experience import Array
from dqn_cli.experiments.statistics import interquartile_mean, interval_95, mean, mean_interval_95, median

SEEDS = 5
EXPERIMENTS = 1_000
RESAMPLES = 2_000


def main() -> None:
    rng = np.random.default_rng(0)
    kinds: dict[str, Callable[[tuple[int, ...]], Array]] = {
        "Normal": lambda shape: rng.normal(size=shape),
        "Log-normal": lambda shape: rng.lognormal(size=shape),
        "One run in five fails": lambda shape: rng.normal(size=shape) + 10 * (rng.random(shape) > 0.2),
    }
    print("| Scores | Games | IQM | Median | Mean | Mean, if bootstrapped |\n|---|---|---|---|---|---|")
    for name, draw in kinds.items():
        for games in (1, 5):
            population = [draw((1_000_000,)) + game for game in range(games)]
            samples = [draw((EXPERIMENTS, SEEDS)) + game for game in range(games)]
            intervals = [
                (interquartile_mean(population), interval_95(samples, interquartile_mean, RESAMPLES)),
                (median(population), interval_95(samples, median, RESAMPLES)),
                (mean(population), mean_interval_95(samples)),
                (mean(population), interval_95(samples, mean, RESAMPLES)),
            ]
            shares = [f"{np.mean((low <= truth) & (truth <= high)):.0%}" for truth, (low, high) in intervals]
            print(f"| {name} | {games} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main()

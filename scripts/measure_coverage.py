"""Prints how often the 95% intervals of `dqn eval` and `dqn compare` hold the true value, on simulated scores.

A cell is the share of the intervals that were given, and "none" where fewer than one in twenty were.
"""

import argparse
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from scipy.stats import binom

from dqn_cli.core.experience import Array
from dqn_cli.evaluation.intervals import difference_interval, score_interval
from dqn_cli.experiments.analysis import statistics
from dqn_cli.experiments.analysis.effects import estimate_effects
from dqn_cli.experiments.planning.screen_design import block_rows, pairs_per_block
from dqn_cli.runs.levels import Score

RESAMPLES = 1_000
POPULATION = 400_000
RATES = (0.5, 0.8, 0.9, 0.95, 0.98)

Ends = tuple[float, float] | None
Draw = Callable[[int], Array]
rng = np.random.default_rng(0)


def successes(rate: float, noise: float = 0.1) -> Draw:
    """A failure scores about 0, as random play does."""
    return lambda count: (rng.random(count) < rate) + noise * rng.normal(size=count)


KINDS: dict[str, list[Draw]] = {
    "Normal": [lambda count: rng.normal(size=count)],
    "Log-normal": [lambda count: rng.lognormal(size=count)],
    "Successes": [successes(rate) for rate in RATES],
}
"""A kind's coverage is the least of its draws'."""


def coverage(intervals: Iterable[Ends], truth: float) -> float | None:
    every = list(intervals)
    held = [low <= truth <= high for low, high in filter(None, every)]
    return float(np.mean(held)) if 20 * len(held) >= len(every) else None


def least(shares: Iterable[float | None]) -> str:
    given = [share for share in shares if share is not None]
    return f"{min(given):.0%}" if given else "none"


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def header(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|")


def two_values(count: int, has_extremes: bool) -> str:
    """Exactly, for each success rate from 0.5 to 0.98."""
    scores = [Score.of([1.0] * wins + [0.0] * (count - wins)) for wins in range(1, count)]
    if not has_extremes:
        scores = [score.model_copy(update={"lowest": None, "highest": None}) for score in scores]
    low, high = np.array([score_interval(score).ends for score in scores]).T
    rates = np.linspace(0.5, 0.98, 97)[:, None]
    chances = binom.pmf(np.arange(1, count), count, rates)
    return least((chances * ((low <= rates) & (rates <= high))).sum(axis=1) / chances.sum(axis=1))


def episodes(trials: int) -> None:
    def measure(draw: Draw, count: int, random: Score | None) -> float | None:
        intervals = (score_interval(Score.of(draw(count).tolist()), random).ends for _ in range(trials))
        return coverage(intervals, draw(POPULATION).mean())

    counts = (5, 10, 30, 100)
    header("Scores", *(f"{count} episodes" for count in counts))
    row("0 or 1", *(two_values(count, True) for count in counts))
    row("0 or 1, from the mean and the spread alone", *(two_values(count, False) for count in counts))
    cases = [(name, draws, Score(mean=0)) for name, draws in KINDS.items()]
    for name, draws, random in (*cases, ("Successes, with random play's score unknown", KINDS["Successes"], None)):
        row(name, *(least(measure(draw, count, random) for draw in draws) for count in counts))


def differences(trials: int) -> None:
    """Of `dqn eval --against`."""

    def between(ours: Draw, theirs: Draw) -> Draw:
        return lambda count: ours(count) - theirs(count)

    def measure(draw: Draw, count: int) -> float | None:
        return coverage(
            (difference_interval(draw(count).tolist()).ends for _ in range(trials)), draw(POPULATION).mean()
        )

    kinds = {name: [between(draws[0], KINDS["Normal"][0])] for name, draws in KINDS.items() if name != "Successes"}
    for name, noise in (("Successes", 0.1), ("0 or 1", 0)):
        kinds[name] = [between(successes(rate, noise), successes(other, noise)) for rate in RATES for other in (0, 0.9)]
    counts = (5, 10, 30, 100)
    header("Scores of two policies", *(f"{count} episodes" for count in counts))
    for name, draws in kinds.items():
        row(name, *(least(measure(draw, count) for draw in draws) for count in counts))


def runs(trials: int) -> None:
    aggregates = (statistics.mean, statistics.median, statistics.interquartile_mean)

    def measure(draw: Draw, games: int, seeds: int) -> list[float | None]:
        def scores(count: int) -> list[Array]:
            return [scale * draw(count) for scale in np.geomspace(1, 20, games)]

        population, samples = scores(POPULATION // games), [scores(seeds) for _ in range(trials)]
        shares = [
            coverage(
                (statistics.estimate(sample, each, [0] * games, RESAMPLES).ci95 for sample in samples),
                float(each(population)),
            )
            for each in aggregates
        ]
        # Against a baseline whose runs score 0.5 in the first environment's units.
        baseline = [np.full(seeds, 0.5)] * games
        chances = (statistics.probability_of_improvement(sample, baseline).ci95 for sample in samples)
        return [*shares, coverage(chances, float(np.mean([np.mean(each > 0.5) for each in population])))]

    header("Environments × seeds", *(f"{name}: mean, median, IQM, improvement" for name in KINDS))
    for games, seeds in ((1, 2), (1, 3), (1, 5), (1, 10), (2, 5), (5, 2), (5, 3), (5, 5), (26, 2)):
        kinds = ([measure(draw, games, seeds) for draw in draws] for draws in KINDS.values())
        row(f"{games} × {seeds}", *(", ".join(map(least, zip(*kind, strict=True))) for kind in kinds))


def screens(trials: int) -> None:
    def with_interaction(x: Array, blocks: Array) -> Array:
        return np.asarray(x[:, 0] + 2 * (x[:, 0] - 0.5) * (x[:, 1] - 0.5) + rng.normal(size=len(x)))

    def by_seed(noise: float) -> Callable[[Array, Array], Array]:
        """The first switch's effect differs from block to block."""
        return lambda x, blocks: x[:, 0] * (1 + rng.normal(size=len(x))[blocks]) + noise * rng.normal(size=len(x))

    def measure(model: Callable[[Array, Array], Array], share_kept: float, switches: int, count: int) -> str:
        pairs = pairs_per_block(switches, count)
        rows = [each for block in range(count) for each in block_rows(block, switches, pairs)]
        levels, blocks = (
            np.array([[letter == "B" for letter in each] for each in rows], int),
            np.arange(len(rows)) // (2 * pairs),
        )
        found: list[Sequence[Ends]] = []
        for _ in range(trials):
            scores, kept = (
                model(levels, blocks) + 3 * rng.normal(size=count)[blocks],
                rng.random(len(rows)) < share_kept,
            )
            found.append([each.ci95 for each in estimate_effects(levels[kept], scores[kept], blocks[kept])])
        # Only the first switch has an effect, of 1.
        return least(coverage((each[switch] for each in found), float(switch == 0)) for switch in (0, 1))

    models: dict[str, tuple[Callable[[Array, Array], Array], float]] = {
        "Normal, with an interaction": (with_interaction, 1),
        "The same, with a fifth of the runs missing": (with_interaction, 0.8),
        "Log-normal": (lambda x, _: rng.lognormal(size=len(x)) * (1 + x[:, 0] * np.exp(-0.5)), 1),
        "Successes, at rates of 0.4 and 0.9": (lambda x, _: 2 * (rng.random(len(x)) < 0.4 + x[:, 0] / 2), 1),
        "An effect that varies by seed as much as runs do": (by_seed(1), 1),
        "An effect that varies by seed, and no other noise": (by_seed(0), 1),
    }
    designs = ((3, 2), (3, 5), (7, 3), (7, 10), (15, 26))
    header("Scores", *(f"{switches} switches, {count} blocks" for switches, count in designs))
    for name, (model, share_kept) in models.items():
        row(name, *(measure(model, share_kept, *design) for design in designs))


def main() -> None:
    parts = {"episodes": episodes, "differences": differences, "runs": runs, "screens": screens}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=parts, action="append", help="Left out: all.")
    parser.add_argument("--trials", type=int, default=500)
    options = parser.parse_args()
    for name in options.part or parts:
        parts[name](options.trials)


if __name__ == "__main__":
    main()

"""Recognising a complete suite among a group's runs, and finding the published results that it can be held against."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dqn_cli.core.experience import Array
from dqn_cli.evaluation.statistics import human_normalized, is_scored_as_published
from dqn_cli.experiments.analysis import statistics
from dqn_cli.experiments.analysis.compared_runs import ComparedRun, by_game, failure_score, game_of
from dqn_cli.experiments.analysis.statistics import REPEATED_SEED, Estimate, Statistic, estimate
from dqn_cli.experiments.planning.suites import SUITES, Suite

_FIGURES = Path(__file__).with_name("published.csv")
_AGGREGATES: dict[str, Statistic] = {
    "mean": statistics.mean,
    "median": statistics.median,
    "iqm": statistics.interquartile_mean,
}


@dataclass(frozen=True)
class Published:
    agent: str
    figures: dict[str, float]
    source: str
    caveat: str
    """What sets it apart from the figure that its name would suggest. It may be empty."""

    def __str__(self) -> str:
        return f"{self.agent} ({self.caveat})" if self.caveat else self.agent


@dataclass(frozen=True)
class SuiteResult:
    name: str
    figures: dict[str, Estimate]
    published: list[Published]
    note: str
    """What the figures are, and why none is published if none is."""


def suite_result(scored: Sequence[ComparedRun], has_intervals: bool) -> SuiteResult | None:
    """Of the suites that these finished runs cover, the largest whose protocol they keep, or else the largest."""
    games = by_game(run for run in scored if not run.is_atari or is_scored_as_published(run.config.env))
    complete = [
        (suite, [games[game_of(env_id)] for env_id in suite.ids.values()])
        for suite in SUITES.values()
        if all(game_of(env_id) in games for env_id in suite.ids.values())
    ]
    if not complete:
        return None
    suite, runs = max(complete, key=lambda pair: (not _departures(*pair), len(pair[1])))
    figures, meaning = _figures(suite, runs)
    if not has_intervals:
        figures = {name: Estimate(each.value, None, REPEATED_SEED) for name, each in figures.items()}
    if departures := _departures(suite, runs):
        why = f"No published result is shown, as the runs depart from the suite's protocol in {', '.join(departures)}."
        return SuiteResult(suite.name, figures, [], f"{meaning} {why}")
    published, why = _published(suite, runs)
    return SuiteResult(suite.name, figures, published, f"{meaning} {why}".strip())


def _departures(suite: Suite, runs: Sequence[Sequence[ComparedRun]]) -> list[str]:
    flat = [run for each in runs for run in each]
    found = suite.departures(run.config for run in flat)
    # A run may have had more experience than its config says, or less: its budget can be changed afterwards.
    found += ["--init-from"] * any(run.record.init_from for run in flat)
    overshoots = ((run.record.step - run.config.steps, run.config.env.num_envs * run.record.ranks) for run in flat)
    return found + ["the steps taken"] * any(not 0 <= extra < stride for extra, stride in overshoots)


def _figures(suite: Suite, runs: Sequence[Sequence[ComparedRun]]) -> tuple[dict[str, Estimate], str]:
    if not runs[0][0].is_atari:
        raw = {
            each[0].game: estimate(
                [np.array([run.closing_score for run in each])], statistics.mean, [failure_score(each)]
            )
            for each in runs
        }
        return raw, "These are mean scores, since the suite has no standard aggregate."
    games = [np.array([human_normalized(run.game, run.closing_score or 0.0) for run in each]) for each in runs]
    failures = [0.0] * len(games)
    if not suite.weights:
        aggregates = {name: estimate(games, each, failures) for name, each in _AGGREGATES.items()}
        return aggregates, "The scores are human-normalised."

    def estimated_median(games: Sequence[Array]) -> Array:
        logs = [np.log10(1 + np.maximum(100 * scores.mean(axis=-1), 0)) for scores in games]
        return np.asarray(10 ** sum(suite.weights[name] * log for name, log in zip(suite.ids, logs, strict=True)) - 1)

    meaning = (
        "This estimates the median of all 57 games, in percent of human (Aitchison et al., 2023), "
        "and is unreliable near random play."
    )
    return {"estimated_median": estimate(games, estimated_median, failures)}, meaning


def _published(suite: Suite, runs: Sequence[Sequence[ComparedRun]]) -> tuple[list[Published], str]:
    lines = _FIGURES.read_text(encoding="utf-8").splitlines()
    rows = [row for row in csv.DictReader(line for line in lines if line[0] != "#") if row["suite"] == suite.name]
    budgets = {run.config.steps for each in runs for run in each}
    published: dict[str, Published] = {}
    # A row with no steps is of a suite whose protocol sets them.
    for row in (row for row in rows if not row["steps"] or budgets == {int(row["steps"])}):
        result = published.setdefault(row["agent"], Published(row["agent"], {}, row["source"], row["caveat"]))
        result.figures[row["figure"]] = float(row["value"])
    if published or not rows:
        return list(published.values()), ""
    known = "; ".join(f"{steps:,}" for steps in sorted({int(row["steps"]) for row in rows}))
    return [], f"No published result has this budget. There are some for these numbers of steps: {known}."

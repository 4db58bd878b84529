"""`dqn compare`: each group's scores on one scale, and what a reader should be warned of."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.redaction import public_path, redact
from dqn_cli.evaluation.statistics import human_normalized, is_scored_as_published
from dqn_cli.experiments.analysis import statistics
from dqn_cli.experiments.analysis.compared_runs import ComparedRun, by_game, environment_names, failure_score, read_runs
from dqn_cli.experiments.analysis.grouping import group_runs
from dqn_cli.experiments.analysis.published import SuiteResult, suite_result
from dqn_cli.experiments.analysis.screen_results import RELATIVE, ScreenResult, screen_result
from dqn_cli.experiments.analysis.statistics import (
    ENOUGH_SEEDS,
    REPEATED_SEED,
    Estimate,
    Statistic,
    estimate,
    has_enough_runs,
)


@dataclass(frozen=True)
class Normalization:
    name: str
    meaning: str

    def __str__(self) -> str:
        return f"{self.name}: {self.meaning}."


VERDICTS = ("better", "unknown", "worse")
HUMAN = Normalization("Human-normalised", "in each game, 0 is random play and 1 is the human tester")
MIN_MAX = Normalization(
    "Min-max normalised", "in each environment, 0 is the worst of the runs compared and 1 is the best (0.5 if all tie)"
)


@dataclass(frozen=True)
class Summary:
    name: str
    scores: dict[str, Array]
    """The raw closing scores in each environment, by its name. The aggregates are of normalised ones."""
    environment_means: dict[str, Estimate]
    mean: Estimate
    median: Estimate
    iqm: Estimate
    improvement: Estimate | None
    """The probability of improving on the first group, in the environments that both have."""
    suite: SuiteResult | None

    @property
    def runs(self) -> int:
        return sum(map(len, self.scores.values()))


@dataclass(frozen=True)
class Comparison:
    groups: dict[str, list[ComparedRun]]
    """Unfinished runs too."""
    environments: dict[str, str]
    """The name of each game."""
    normalization: Normalization | None
    warnings: list[str]
    screen: ScreenResult | None = None

    def normalized(self, game: str, scores: Array) -> Array:
        if self.normalization is None:
            return scores
        if self.normalization is HUMAN:
            zero, one = (human_normalized(game, score) or 0.0 for score in (0, 1))
            return zero + (one - zero) * scores
        worst, best = self._ranges[game]
        return (scores - worst) / (best - worst) if best > worst else np.full_like(scores, 0.5)

    def normalized_scores(self, group: str) -> list[Array]:
        return [self.normalized(game, scores) for game, scores in closing_scores(self.groups[group]).items()]

    def verdicts(self) -> dict[str, dict[str, int]]:
        """For each group whose runs ended with a verdict from a log: how many had each, and how many were uncovered."""
        counts = {}
        for name, runs in self.groups.items():
            if verdicts := [run.record.verdict for run in runs if run.record.verdict and run.is_over]:
                counts[name] = {word: sum(each.verdict == word for each in verdicts) for word in VERDICTS}
                counts[name]["uncovered"] = sum(not each.covered for each in verdicts)
        return counts

    def summaries(self) -> Iterator[Summary]:
        scored = {name: scores for name, runs in self.groups.items() if (scores := closing_scores(runs))}
        first = next(iter(scored.values()), {})
        for name, scores in scored.items():
            runs = [run for run in self.groups[name] if run.closing_score is not None]
            shared = [] if scores is first else [game for game in scores if game in first]
            pairs = ([each[game] for game in shared] for each in (scores, first))
            is_independent = not (_repeats_a_seed(runs) or _repeats_a_seed(self.groups[next(iter(scored))]))
            chance = statistics.probability_of_improvement(*pairs) if shared else None
            yield Summary(
                name,
                {self.environments[game]: each for game, each in scores.items()},
                {
                    self.environments[game]: _estimate(each, [scores[game]], statistics.mean, [failure_score(each)])
                    for game, each in by_game(runs).items()
                },
                self._aggregate(runs, statistics.mean),
                self._aggregate(runs, statistics.median),
                self._aggregate(runs, statistics.interquartile_mean),
                chance if is_independent or not chance else Estimate(chance.value, None, REPEATED_SEED),
                suite_result(runs, has_intervals=not _repeats_a_seed(runs)),
            )

    def _aggregate(self, runs: Sequence[ComparedRun], statistic: Statistic) -> Estimate:
        games = [self.normalized(game, scores) for game, scores in closing_scores(runs).items()]
        # On a normalised scale a failure scores 0: as random play does, or the worst of the runs compared.
        failures = [0.0 if self.normalization else failure_score(each) for each in by_game(runs).values()]
        return _estimate(runs, games, statistic, failures)

    @cached_property
    def _ranges(self) -> dict[str, tuple[float, float]]:
        scores = closing_scores([run for runs in self.groups.values() for run in runs])
        return {game: (each.min(), each.max()) for game, each in scores.items()}


def closing_scores(runs: Sequence[ComparedRun]) -> dict[str, Array]:
    scored = by_game(run for run in runs if run.closing_score is not None)
    return {game: np.array([run.closing_score for run in each]) for game, each in scored.items()}


def _estimate(
    runs: Sequence[ComparedRun], games: Sequence[Array], statistic: Statistic, failures: Sequence[float | None]
) -> Estimate:
    if _repeats_a_seed(runs):
        return Estimate(float(statistic(games)), None, REPEATED_SEED)
    return estimate(games, statistic, failures)


def _repeats_a_seed(runs: Sequence[ComparedRun]) -> bool:
    seeds = [(run.game, run.config.seed) for run in runs if run.closing_score is not None]
    return len(set(seeds)) < len(seeds)


def compare(folders: Sequence[Path]) -> Comparison:
    runs, warnings = read_runs(folders)
    screen, of_screens = screen_result(folders, runs)
    warnings += of_screens
    warnings += _verdict_warnings(runs)
    across_atari = screen is None or screen.scale is RELATIVE
    across_atari &= all(is_scored_as_published(run.config.env) for run in runs) and len(by_game(runs)) > 1
    if across_atari and (unrated := {run.config.env.id for run in runs if human_normalized(run.game, 0) is None}):
        warnings.append(f"There is no human score for {', '.join(sorted(unrated))}, whose runs are left out.")
        runs = [run for run in runs if run.config.env.id not in unrated]
    if not runs:
        raise InputError("\n".join(warnings) + " That leaves no run to compare.")
    grouping = group_runs(runs)
    normalization = HUMAN if across_atari else MIN_MAX if grouping.is_pooled else None
    if screen:
        # Its groups are many and small by design, and its effects do not rest on them.
        warnings += _screen_warnings(runs)
        return Comparison(grouping.groups, environment_names(runs), normalization, redact(warnings), screen)
    warnings += [*grouping.warnings, *_run_warnings(runs, normalization), *_group_warnings(grouping.groups)]
    if normalization is MIN_MAX and len(grouping.groups) == 1:
        warnings.append("With one group, min-max normalised aggregates mean nothing. Use each environment's score.")
    return Comparison(grouping.groups, environment_names(runs), normalization, redact(warnings))


def _run_warnings(runs: Sequence[ComparedRun], normalization: Normalization | None) -> Iterator[str]:
    if unscored := [public_path(run.directory.path) for run in runs if run.closing_score is None]:
        listed = ", ".join(unscored[:3]) + ", ..." * (len(unscored) > 3)
        yield f"{len(unscored)} run(s) are unfinished or unevaluated, and are left out of the table: {listed}"
    # Atari games share a protocol and a budget. Other environments each have their own.
    rivals = list(by_game(runs).values()) if normalization is MIN_MAX else [runs]
    if mixed := dict.fromkeys(key for each in rivals for key in _mixed_protocol(each, with_env=not normalization)):
        yield f"The protocols are mixed (in {', '.join(mixed)}), so the scores do not measure the same thing."
    for each in rivals:
        times, steps = {run.time for run in each if run.time}, {run.config.steps for run in each if not run.time}
        if len(times) + len(steps) > 1:
            span = f"from {min(steps):,} to {max(steps):,}" if len(steps) > 1 else f"{max(steps, default=0):,}"
            yield f"The budgets are unequal, {' and '.join([f'{span} steps'] * bool(steps) + sorted(times))}."
            break
    if early := sum(run.record.status == "reached_target" for run in runs):
        yield f"{early} run(s) stopped at eval.stop_at, which makes budgets unequal and scores optimistic."


def _verdict_warnings(runs: Sequence[ComparedRun]) -> Iterator[str]:
    verdicts = [run.record.verdict for run in runs if run.record.verdict and run.closing_score is not None]
    if len({(verdict.logged, verdict.unit) for verdict in verdicts}) > 1:
        yield "The verdicts come from different held-out data, so the gains do not measure the same thing."
    if uncovered := sum(not verdict.covered for verdict in verdicts):
        yield f"The log does not cover {uncovered} run(s). Each scores the lower end of its interval, and at most 0."


def _screen_warnings(runs: Sequence[ComparedRun]) -> Iterator[str]:
    if early := sum(run.record.status == "reached_target" for run in runs):
        yield f"{early} run(s) stopped at eval.stop_at and tie there, so getting there sooner shows as no gain."
    versions = {(name, digest) for run in runs for name, digest in run.code_hashes.items()}
    if len(versions) > len(dict(versions)):
        yield "The runs were trained with different versions of your code."


def _mixed_protocol(runs: Sequence[ComparedRun], with_env: bool) -> list[str]:
    protocols = [
        run.record.protocol | {"epsilon": run.config.eval.epsilon} | ({"env": run.config.env.id} if with_env else {})
        for run in runs
    ]
    keys = dict.fromkeys(key for protocol in protocols for key in protocol)
    return [key for key in keys if any(protocol.get(key) != protocols[0].get(key) for protocol in protocols)]


def _group_warnings(groups: dict[str, list[ComparedRun]]) -> Iterator[str]:
    scored = {name: closing_scores(runs) for name, runs in groups.items()}
    if few := [list(games.values()) for games in scored.values() if games and not has_enough_runs([*games.values()])]:
        fewest = min(len(scores) for games in few for scores in games)
        yield f"Too few seeds: as few as {fewest} in a group. With {ENOUGH_SEEDS}, each figure would have an interval."
    if repeated := sorted(name for name, runs in groups.items() if _repeats_a_seed(runs)):
        yield f"A seed is repeated in {'; '.join(repeated)}, so its runs are not independent, and give no interval."
    covered = {frozenset(games) for games in scored.values() if games}
    if len(covered) > 1 and any(len(games) > 1 for games in covered):
        yield "The groups do not all cover the same games, so their aggregates cannot be compared."

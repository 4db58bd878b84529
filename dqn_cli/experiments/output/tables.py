"""What `dqn compare` prints and writes: its tables for the terminal and for a paper, its CSV files and its JSON."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from dqn_cli.core.experience import Array
from dqn_cli.core.messages import columns, printable
from dqn_cli.core.redaction import public_path
from dqn_cli.experiments.analysis.comparison import HUMAN, VERDICTS, Comparison, Summary
from dqn_cli.experiments.analysis.published import SuiteResult
from dqn_cli.experiments.analysis.statistics import Estimate
from dqn_cli.experiments.output.markup import Cell, Table, as_csv

_FIGURE_NAMES = {"mean": "Mean", "median": "Median", "iqm": "IQM", "estimated_median": "Estimated median"}


def for_terminal(comparison: Comparison, summaries: Sequence[Summary]) -> str:
    parts, normalization = [], comparison.normalization
    if verdicts := comparison.verdicts():
        counts = [[name, *map(str, each.values())] for name, each in verdicts.items()]
        parts.append(columns([["Verdicts", *map(str.capitalize, VERDICTS), "Not covered"], *counts]))
    if not summaries:
        return parts[0]
    if normalization:
        rows = [[f"{cell.text} {cell.detail}".strip() for cell in row] for row in _environment_rows(summaries)]
        parts += [
            columns([["Mean ± standard deviation", *(each.name for each in summaries)], *rows]),
            f"{normalization}",
        ]
    parts.append(_aggregates_as_text(summaries, normalization.name if normalization else "Group"))
    if chances := [[each.name, *_with_interval(each.improvement, 2)] for each in summaries if each.improvement]:
        parts.append(columns([[f"Improves on {summaries[0].name}", "Probability", "95% interval"], *chances]))
    parts += [_suite_as_text(each.name, each.suite) for each in summaries if each.suite]
    notes = [
        *_what_scores_are(comparison),
        *_missing_intervals(summaries, ("mean", "iqm", "probability_of_improvement")),
    ]
    return "\n\n".join([*parts, "\n".join(notes)])


def for_paper(comparison: Comparison, summaries: Sequence[Summary]) -> Table:
    normalization = comparison.normalization
    aggregates = [
        _estimate_row("Mean", [each.mean for each in summaries]),
        _estimate_row("Median", [each.median for each in summaries]),
        _estimate_row("IQM", [each.iqm for each in summaries]),
    ]
    notes = [
        "An environment's row has the mean ± standard deviation of the runs' scores.",
        *_what_scores_are(comparison),
    ]
    notes += [str(normalization)] * bool(normalization)
    if any(each.improvement for each in summaries):
        aggregates.append(
            _estimate_row("P(improvement)", [each.improvement for each in summaries], 2, marks_best=False)
        )
        notes.append(f"P(improvement) is the probability that a run beats a run of {summaries[0].name}.")
    aggregates.append([Cell("Runs"), *(Cell(str(each.runs)) for each in summaries)])
    if verdicts := comparison.verdicts():
        counts = (" / ".join(str(verdicts.get(each.name, {}).get(word, 0)) for word in VERDICTS) for each in summaries)
        aggregates.append([Cell(" / ".join(VERDICTS).capitalize()), *map(Cell, counts)])
    title = f"{normalization.name if normalization else 'Over the runs'}, with 95% intervals"
    sections = [("", _environment_rows(summaries)), (title, aggregates)]
    for name in dict.fromkeys(each.suite.name for each in summaries if each.suite):
        results = [each.suite if each.suite and each.suite.name == name else None for each in summaries]
        if any(result and "estimated_median" in result.figures for result in results):
            estimates = [result.figures["estimated_median"] if result else None for result in results]
            sections.append((f"{name}, in percent of human", [_estimate_row("Estimated median", estimates)]))
    warnings = [f"Warning: {warning}" for warning in comparison.warnings]
    notes += _missing_intervals(summaries, ("mean", "median", "iqm", "probability_of_improvement"))
    return Table(["Environment", *(each.name for each in summaries)], sections, [*notes, *warnings])


def summaries_as_csv(summaries: Sequence[Summary]) -> str:
    header = ["name", "runs", "mean", "mean_low", "mean_high", "iqm", "iqm_low", "iqm_high"]

    def cells(estimate: Estimate) -> list[str | float]:
        return [estimate.value, *(estimate.ci95 or ("", ""))]

    rows: Iterator[list[str | float]] = (
        [each.name, each.runs, *cells(each.mean), *cells(each.iqm)] for each in summaries
    )
    return as_csv([header, *rows])


def scores_as_csv(comparison: Comparison) -> str:
    rows: list[list[str | float]] = [["group", "environment", "seed", "score", "normalized_score", "steps", "run_dir"]]
    for name, runs in comparison.groups.items():
        for run in runs:
            if run.closing_score is not None:
                scores = (run.closing_score, float(comparison.normalized(run.game, np.array(run.closing_score))))
                environment, folder = comparison.environments[run.game], public_path(run.directory.path)
                rows.append([name, environment, run.config.seed, *scores, run.record.step, folder])
    return as_csv(rows)


def as_json(comparison: Comparison, summaries: Sequence[Summary]) -> dict[str, Any]:
    return {
        "groups": [_group_as_json(summary) for summary in summaries],
        "human_normalized": comparison.normalization is HUMAN,
        "normalization": str(comparison.normalization) if comparison.normalization else None,
        "verdicts": comparison.verdicts(),
        "warnings": comparison.warnings,
    }


def _what_scores_are(comparison: Comparison) -> Iterator[str]:
    runs = [run for members in comparison.groups.values() for run in members]
    if any(run.has_env for run in runs):
        yield "A run's score is that of its last policy, in its closing evaluation."
    if units := sorted({printable(run.record.verdict.unit) for run in runs if run.record.verdict}):
        yield (
            f"An offline run's score is its estimated gain over the held-out log, {' or '.join(units)}. "
            "The intervals are over seeds, and leave out the error of the estimate."
        )


def _group_as_json(summary: Summary) -> dict[str, Any]:
    def fields(name: str, estimate: Estimate | None) -> dict[str, Any]:
        return {name: estimate and estimate.value, f"{name}_ci95": estimate and estimate.ci95}

    suite = summary.suite
    return {
        "name": summary.name,
        "runs": summary.runs,
        "games": len(summary.scores),
        **fields("mean", summary.mean),
        **fields("median", summary.median),
        "iqm": summary.iqm.value,
        "ci95": summary.iqm.ci95,
        **fields("probability_of_improvement", summary.improvement),
        "no_interval": _reasons(summary),
        "environments": {
            name: {**fields("mean", summary.environment_means[name]), "scores": scores.tolist()}
            for name, scores in summary.scores.items()
        },
        "suite": suite
        and {
            "name": suite.name,
            "figures": {name: estimate.value for name, estimate in suite.figures.items()},
            "figures_ci95": {name: estimate.ci95 for name, estimate in suite.figures.items()},
            "published": list(map(asdict, suite.published)),
            "note": suite.note,
        },
    }


def _reasons(summary: Summary) -> dict[str, str]:
    """Why each figure that has no interval has none, by its name in the JSON."""
    estimates = {"mean": summary.mean, "median": summary.median, "iqm": summary.iqm}
    chance = {"probability_of_improvement": summary.improvement} if summary.improvement else {}
    of_suite = {f"suite.{name}": each for name, each in summary.suite.figures.items()} if summary.suite else {}
    of_games = {f"environments.{name}": each for name, each in summary.environment_means.items()}
    return {name: each.why_none for name, each in (estimates | chance | of_suite | of_games).items() if each.why_none}


def _missing_intervals(summaries: Sequence[Summary], shown: tuple[str, ...]) -> list[str]:
    reasons = (why for each in summaries for name, why in _reasons(each).items() if name.startswith((*shown, "suite.")))
    return [f"A figure has no interval where {why}." for why in dict.fromkeys(reasons)]


def _aggregates_as_text(summaries: Sequence[Summary], heading: str) -> str:
    digits = digits_for(end for each in summaries for end in each.iqm.ci95 or [each.iqm.value])
    rows = [
        [each.name, str(each.runs), *_with_interval(each.mean, digits), *_with_interval(each.iqm, digits)]
        for each in summaries
    ]
    return columns([[heading, "Runs", "Mean", "95% interval", "IQM", "95% interval"], *rows])


def _suite_as_text(group: str, suite: SuiteResult) -> str:
    digits = {name: digits_for([estimate.value]) for name, estimate in suite.figures.items()}
    ours = [_with_interval(estimate, digits[name]) for name, estimate in suite.figures.items()]
    rows = [[f"Suite {suite.name}", *(_FIGURE_NAMES.get(name, name) for name in suite.figures)]]
    rows += [[group, *(value for value, _ in ours)], ["  95% interval", *(interval for _, interval in ours)]]
    for each in suite.published:
        rows.append([str(each), *(f"{each.figures[name]:,g}" if name in each.figures else "" for name in digits)])
    credits = [
        f"{', '.join(each.agent for each in suite.published if each.source == source)}: {source}."
        for source in dict.fromkeys(each.source for each in suite.published)
    ]
    return "\n".join([columns(rows), printable(suite.note), *credits])


def _environment_rows(summaries: Sequence[Summary]) -> list[list[Cell]]:
    def row(name: str, groups: list[Array | None]) -> list[Cell]:
        means = [None if scores is None else float(scores.mean()) for scores in groups]
        digits = digits_for(filter(None, means))
        spreads = ["" if each is None or len(each) < 2 else f"± {number(each.std(ddof=1), digits)}" for each in groups]
        return _row(name, means, spreads, digits)

    names = dict.fromkeys(name for each in summaries for name in each.scores)
    return [row(name, [each.scores.get(name) for each in summaries]) for name in names]


def _estimate_row(
    name: str, estimates: Sequence[Estimate | None], digits: int | None = None, marks_best: bool = True
) -> list[Cell]:
    digits = digits_for(each.value for each in estimates if each) if digits is None else digits
    intervals = [
        f"[{number(each.ci95[0], digits)}, {number(each.ci95[1], digits)}]" if each and each.ci95 else ""
        for each in estimates
    ]
    return _row(name, [each.value if each else None for each in estimates], intervals, digits, marks_best)


def _row(
    name: str, values: Sequence[float | None], details: Sequence[str], digits: int, marks_best: bool = True
) -> list[Cell]:
    """All that show the highest number are bold, if there is more than one number."""
    present = [value for value in values if value is not None]
    best = number(max(present), digits) if marks_best and len(present) > 1 else None
    texts = ["–" if value is None else number(value, digits) for value in values]
    return [Cell(name), *(Cell(text, detail, text == best) for text, detail in zip(texts, details, strict=True))]


def _with_interval(estimate: Estimate, digits: int) -> list[str]:
    interval = " to ".join(number(end, digits) for end in estimate.ci95 or ())
    return [number(estimate.value, digits), interval or "none"]


def digits_for(values: Iterable[float]) -> int:
    """Decimals for about four figures, and for three below 1."""
    largest = max(map(abs, values), default=0) or 1
    magnitude = math.floor(math.log10(largest))
    return min(max(3 - magnitude - (magnitude < 0), 0), 12)


def number(value: float, digits: int) -> str:
    return f"{value:z,.{digits}f}"

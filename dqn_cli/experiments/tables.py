"""What `dqn compare` prints and writes: its tables for the terminal and for a paper, its CSV files and its JSON."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from dqn_cli.core.experience import Array
from dqn_cli.core.messages import columns, printable
from dqn_cli.experiments import statistics
from dqn_cli.experiments.comparing import HUMAN, Comparison, Summary
from dqn_cli.experiments.markup import Cell, Table, as_csv
from dqn_cli.experiments.published import SuiteResult
from dqn_cli.experiments.statistics import Estimate

MEAN_CAVEAT = "The mean's interval allows for skew, but not for a rare failure or windfall that none of the runs had."
_FIGURE_NAMES = {"mean": "Mean", "median": "Median", "iqm": "IQM", "estimated_median": "Estimated median"}


def for_terminal(comparison: Comparison, summaries: Sequence[Summary]) -> str:
    parts, normalization = [], comparison.normalization
    if normalization:
        rows = [[f"{cell.text} {cell.detail}".strip() for cell in row] for row in _environment_rows(summaries)]
        parts += [
            columns([["Mean ± standard deviation", *(each.name for each in summaries)], *rows]),
            f"{normalization}",
        ]
    parts.append(_aggregates_as_text(summaries, normalization.name if normalization else "Group"))
    parts += [MEAN_CAVEAT] * any(each.mean.has_interval for each in summaries)
    if chances := [[each.name, *_with_interval(each.improvement, 2)] for each in summaries if each.improvement]:
        parts.append(columns([[f"Improves on {summaries[0].name}", "Probability", "95% interval"], *chances]))
    return "\n\n".join(parts + [_suite_as_text(each.name, each.suite) for each in summaries if each.suite])


def for_paper(comparison: Comparison, summaries: Sequence[Summary]) -> Table:
    normalization = comparison.normalization
    aggregates = [
        _estimate_row("Mean", [each.mean for each in summaries]),
        _estimate_row("Median", [each.median for each in summaries]),
        _estimate_row("IQM", [each.iqm for each in summaries]),
    ]
    notes = ["An environment's row has the mean ± standard deviation of the runs' closing evaluations."]
    notes += [str(normalization)] * bool(normalization)
    if any(each.improvement for each in summaries):
        aggregates.append(
            _estimate_row("P(improvement)", [each.improvement for each in summaries], 2, marks_best=False)
        )
        notes.append(f"P(improvement) is the probability that a run beats a run of {summaries[0].name}.")
    aggregates.append([Cell("Runs"), *(Cell(str(each.runs)) for each in summaries)])
    title = f"{normalization.name if normalization else 'Over the runs'}, with 95% intervals"
    sections = [("", _environment_rows(summaries)), (title, aggregates)]
    for name in dict.fromkeys(each.suite.name for each in summaries if each.suite):
        results = [each.suite if each.suite and each.suite.name == name else None for each in summaries]
        if any(result and "estimated_median" in result.figures for result in results):
            estimates = [result.figures["estimated_median"] if result else None for result in results]
            sections.append((f"{name}, in percent of human", [_estimate_row("Estimated median", estimates)]))
    warnings = [f"Warning: {warning}" for warning in comparison.warnings]
    return Table(["Environment", *(each.name for each in summaries)], sections, [*notes, MEAN_CAVEAT, *warnings])


def summaries_as_csv(summaries: Sequence[Summary]) -> str:
    header = ["name", "runs", "mean", "mean_low", "mean_high", "iqm", "iqm_low", "iqm_high"]
    rows: Iterator[list[str | float]] = (
        [each.name, each.runs, each.mean.value, *each.mean.ci95, each.iqm.value, *each.iqm.ci95] for each in summaries
    )
    return as_csv([header, *rows])


def scores_as_csv(comparison: Comparison) -> str:
    rows: list[list[str | float]] = [["group", "environment", "seed", "score", "normalized_score", "steps", "run_dir"]]
    for name, runs in comparison.groups.items():
        for run in runs:
            if run.score is not None:
                scores = (run.score, float(comparison.normalized(run.game, np.array(run.score))))
                environment, folder = comparison.environments[run.game], str(run.directory.path)
                rows.append([name, environment, run.config.seed, *scores, run.record.step, folder])
    return as_csv(rows)


def as_json(comparison: Comparison, summaries: Sequence[Summary]) -> dict[str, Any]:
    return {
        "groups": [_group_as_json(summary) for summary in summaries],
        "human_normalized": comparison.normalization is HUMAN,
        "normalization": str(comparison.normalization) if comparison.normalization else None,
        "warnings": comparison.warnings,
    }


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
        "environments": {
            name: {**fields("mean", statistics.estimate([scores], statistics.mean)), "scores": scores.tolist()}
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


def _aggregates_as_text(summaries: Sequence[Summary], heading: str) -> str:
    digits = _digits(end for each in summaries for end in each.iqm.ci95)
    rows = [
        [each.name, str(each.runs), *_with_interval(each.mean, digits), *_with_interval(each.iqm, digits)]
        for each in summaries
    ]
    return columns([[heading, "Runs", "Mean", "95% interval", "IQM", "95% interval"], *rows])


def _suite_as_text(group: str, suite: SuiteResult) -> str:
    digits = {name: _digits([estimate.value]) for name, estimate in suite.figures.items()}
    ours = [_with_interval(estimate, digits[name]) for name, estimate in suite.figures.items()]
    rows = [[f"Suite {suite.name}", *(_FIGURE_NAMES.get(name, name) for name in suite.figures)]]
    rows += [[group, *(value for value, _ in ours)], ["  95% interval", *(interval for _, interval in ours)]]
    for each in suite.published:
        rows.append([each.agent, *(f"{each.figures[name]:,g}" if name in each.figures else "" for name in digits)])
    credits = [
        f"{', '.join(each.agent for each in suite.published if each.source == source)}: {source}."
        for source in dict.fromkeys(each.source for each in suite.published)
    ]
    return "\n".join([columns(rows), printable(suite.note), *credits])


def _environment_rows(summaries: Sequence[Summary]) -> list[list[Cell]]:
    def row(name: str, groups: list[Array | None]) -> list[Cell]:
        means = [None if scores is None else float(scores.mean()) for scores in groups]
        digits = _digits(filter(None, means))
        spreads = ["" if each is None or len(each) < 2 else f"± {_number(each.std(ddof=1), digits)}" for each in groups]
        return _row(name, means, spreads, digits)

    names = dict.fromkeys(name for each in summaries for name in each.scores)
    return [row(name, [each.scores.get(name) for each in summaries]) for name in names]


def _estimate_row(
    name: str, estimates: Sequence[Estimate | None], digits: int | None = None, marks_best: bool = True
) -> list[Cell]:
    digits = _digits(each.value for each in estimates if each) if digits is None else digits
    intervals = [
        f"[{_number(each.ci95[0], digits)}, {_number(each.ci95[1], digits)}]" if each and each.has_interval else ""
        for each in estimates
    ]
    return _row(name, [each.value if each else None for each in estimates], intervals, digits, marks_best)


def _row(
    name: str, values: Sequence[float | None], details: Sequence[str], digits: int, marks_best: bool = True
) -> list[Cell]:
    """All that show the highest number are bold, if there is more than one number."""
    present = [value for value in values if value is not None]
    best = _number(max(present), digits) if marks_best and len(present) > 1 else None
    texts = ["–" if value is None else _number(value, digits) for value in values]
    return [Cell(name), *(Cell(text, detail, text == best) for text, detail in zip(texts, details, strict=True))]


def _with_interval(estimate: Estimate, digits: int) -> list[str]:
    interval = " to ".join(_number(end, digits) for end in estimate.ci95)
    return [_number(estimate.value, digits), interval if estimate.has_interval else "none"]


def _digits(values: Iterable[float]) -> int:
    """Decimals for about four figures, and for three below 1."""
    largest = max(map(abs, values), default=0) or 1
    magnitude = math.floor(math.log10(largest))
    return min(max(3 - magnitude - (magnitude < 0), 0), 12)


def _number(value: float, digits: int) -> str:
    return f"{value:z,.{digits}f}"

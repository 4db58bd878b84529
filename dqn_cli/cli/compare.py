"""`dqn compare`."""

import csv
import io
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dqn_cli.cli.shared import AsJson, print_json
from dqn_cli.core.errors import InputError
from dqn_cli.core.files import check_writable, write_atomically
from dqn_cli.core.messages import say

if TYPE_CHECKING:
    from dqn_cli.experiments.comparing import Summary

PLOT_FORMATS = (".png", ".pdf", ".svg")


class Against(StrEnum):
    steps = "steps"
    time = "time"


class Curve(StrEnum):
    training = "training"
    evaluation = "evaluation"


def command(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Run directories, or folders that hold some.")
    ],
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw learning curves: .png, .pdf or .svg.")] = None,
    against: Annotated[Against, typer.Option(help="The plot's x-axis.")] = Against.steps,
    curve: Annotated[Curve, typer.Option(help="Which scores the plot shows.")] = Curve.training,
    csv_file: Annotated[Path | None, typer.Option("--csv", metavar="FILE", help="Write the table as CSV.")] = None,
    as_json: AsJson = False,
) -> None:
    """Group runs by what differs in their configs, and sum up their closing evaluations."""
    if plot and plot.suffix.lower() not in PLOT_FORMATS:
        raise InputError(f"--plot {plot}: the name must end in one of {', '.join(PLOT_FORMATS)}.")
    if csv_file and (csv_file.parent / "run.json").exists() and csv_file.name in ("episodes.csv", "evaluations.csv"):
        raise InputError(f"--csv {csv_file} is a run's own log. Choose another name.")

    from dqn_cli.experiments.comparing import compare

    comparison = compare(folders)
    summaries = list(comparison.summaries())
    for warning in comparison.warnings:
        say(f"Warning: {warning}")
    if not summaries and not plot:
        raise InputError("No run has finished with an evaluation, so there is no table. --plot draws unfinished ones.")
    for path, flag in ((plot, "--plot"), (csv_file, "--csv")):
        if path:
            check_writable(path, flag)
    if plot:
        from dqn_cli.experiments.plots import draw_curves

        draw_curves(comparison, plot, against == Against.time, curve == Curve.evaluation)
        say(f"Wrote {plot}.")
    if csv_file:
        write_atomically(csv_file, _as_csv(summaries).encode())
    if as_json:
        groups = [asdict(summary) for summary in summaries]
        print_json({"groups": groups, "human_normalized": comparison.across_games, "warnings": comparison.warnings})
    elif summaries:
        print(_as_table(summaries, "Human-normalised" if comparison.across_games else "Group"))


def _as_table(summaries: list["Summary"], heading: str) -> str:
    largest = max(abs(end) for summary in summaries for end in summary.mean_ci95)
    digits = 1 if largest >= 100 else 2 if largest >= 10 else 3
    rows = [[heading, "Runs", "Mean", "95% interval", "IQM", "95% interval"]]
    for summary in summaries:
        rows.append([summary.name, str(summary.runs)])
        for value, (low, high) in ((summary.mean, summary.mean_ci95), (summary.iqm, summary.ci95)):
            rows[-1] += [
                f"{value:,.{digits}f}",
                f"{low:,.{digits}f} to {high:,.{digits}f}" if summary.runs > summary.games else "none",
            ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)


def _as_csv(summaries: list["Summary"]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["name", "runs", "mean", "mean_low", "mean_high", "iqm", "iqm_low", "iqm_high"])
    for each in summaries:
        # A spreadsheet would run such a name as a formula.
        name = f"'{each.name}" if each.name.startswith(("=", "+", "-", "@", "\t", "\r")) else each.name
        writer.writerow([name, each.runs, each.mean, *each.mean_ci95, each.iqm, *each.ci95])
    return text.getvalue()

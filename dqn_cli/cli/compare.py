"""`dqn compare`."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from dqn_cli.cli.shared import AsJson, print_json
from dqn_cli.core.errors import InputError
from dqn_cli.core.messages import say, show
from dqn_cli.core.outputs import Output
from dqn_cli.experiments.output.kinds import KINDS


class Against(StrEnum):
    steps = "steps"
    time = "time"


def command(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Run directories, or folders that hold some.")
    ],
    table: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a table for a paper: .md or .tex.")] = None,
    scores: Annotated[Path | None, typer.Option(metavar="FILE", help="Write each run's score as CSV.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a plot: .png, .pdf or .svg.")] = None,
    curve: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="What the plot shows: training, evaluation, profile, effects, or a logged scalar such as loss. "
            "Default: a screen's effects, the profile of offline runs, or else training.",
        ),
    ] = None,
    against: Annotated[Against, typer.Option(help="The plot's x-axis.")] = Against.steps,
    csv_file: Annotated[Path | None, typer.Option("--csv", metavar="FILE", help="Write the aggregates as CSV.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare runs by their closing scores, in groups that share a label and a config."""
    given = {"--plot": plot, "--table": table, "--scores": scores, "--csv": csv_file}
    outputs = _checked({flag: path for flag, path in given.items() if path})

    from dqn_cli.experiments.analysis.comparison import compare
    from dqn_cli.experiments.output import markup, screen_tables, tables

    comparison = compare(folders)
    summaries, screen = list(comparison.summaries()), comparison.screen
    for warning in comparison.warnings:
        say(f"Warning: {warning}")
    if not summaries and (table or scores):
        raise InputError("No run has a score, so there is no table. Leave out --table and --scores.")
    if not (summaries or plot or comparison.verdicts()):
        raise InputError(
            "No run has finished with an evaluation, so there is no table. --plot can draw unfinished runs."
        )
    if plot:
        from dqn_cli.experiments.output.plots import draw

        has_game = any(run.is_game for runs in comparison.groups.values() for run in runs)
        of_scores = "evaluation" if has_game else "training"
        usual = "effects" if screen else "profile" if comparison.verdicts() else of_scores
        draw(comparison, outputs["--plot"], curve or usual, against == Against.time)
    if table:
        write = markup.as_latex if table.suffix.lower() == ".tex" else markup.as_markdown
        rows = (
            screen_tables.for_paper(screen, comparison.warnings) if screen else tables.for_paper(comparison, summaries)
        )
        outputs["--table"].write(write(rows).encode())
    if scores:
        outputs["--scores"].write(tables.scores_as_csv(comparison).encode())
    if csv_file:
        text = screen_tables.effects_as_csv(screen) if screen else tables.summaries_as_csv(summaries)
        outputs["--csv"].write(text.encode())
    for path in filter(None, (plot, table, scores)):
        say(f"Wrote {path}.")
    if as_json:
        print_json(tables.as_json(comparison, summaries) | (screen_tables.as_json(screen) if screen else {}))
    elif screen:
        show(screen_tables.for_terminal(screen))
    elif summaries or comparison.verdicts():
        show(tables.for_terminal(comparison, summaries))


def _checked(paths: dict[str, Path]) -> dict[str, Output]:
    flags: dict[str, str] = {}
    for flag, path in paths.items():
        if (first := flags.setdefault(os.path.realpath(path), flag)) != flag:
            raise InputError(f"{first} and {flag} both name {path}. Give each a file of its own.")
    return {flag: Output(path, flag, KINDS[flag]) for flag, path in paths.items()}

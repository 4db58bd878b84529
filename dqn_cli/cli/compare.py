"""`dqn compare`."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from dqn_cli.cli.shared import AsJson, print_json
from dqn_cli.core.errors import InputError
from dqn_cli.core.files import check_writable, write_atomically
from dqn_cli.core.messages import say, show

SUFFIXES = {"--plot": (".png", ".pdf", ".svg"), "--table": (".md", ".tex")}
_FILES_OF_A_RUN = ("episodes.csv", "evaluations.csv", "run.json", "config.yaml", "best.safetensors", "last.safetensors")


class Against(StrEnum):
    steps = "steps"
    time = "time"


def command(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Run directories, or folders that hold some.")
    ],
    table: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a table for a paper: .md or .tex.")] = None,
    scores: Annotated[Path | None, typer.Option(metavar="FILE", help="Write each run's score as CSV.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the --curve: .png, .pdf or .svg.")] = None,
    curve: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="What the plot shows: training, evaluation, profile, or a logged scalar such as loss."
        ),
    ] = "training",
    against: Annotated[Against, typer.Option(help="The plot's x-axis.")] = Against.steps,
    csv_file: Annotated[Path | None, typer.Option("--csv", metavar="FILE", help="Write the aggregates as CSV.")] = None,
    as_json: AsJson = False,
) -> None:
    """Group runs by their labels and by what differs in their configs, and sum up their closing evaluations."""
    given = {"--plot": plot, "--table": table, "--scores": scores, "--csv": csv_file}
    outputs = {flag: path for flag, path in given.items() if path}
    _check_names(outputs)

    from dqn_cli.experiments import markup, tables
    from dqn_cli.experiments.comparing import compare

    comparison = compare(folders)
    summaries = list(comparison.summaries())
    for warning in comparison.warnings:
        say(f"Warning: {warning}")
    if not summaries and (table or scores or not plot):
        raise InputError("No run has finished with an evaluation, so there is no table. --plot draws unfinished ones.")
    for flag, path in outputs.items():
        check_writable(path, flag)
    if plot:
        from dqn_cli.experiments.plots import draw

        draw(comparison, plot, curve, against == Against.time)
    if table:
        write = markup.as_latex if table.suffix.lower() == ".tex" else markup.as_markdown
        write_atomically(table, write(tables.for_paper(comparison, summaries)).encode())
    if scores:
        write_atomically(scores, tables.scores_as_csv(comparison).encode())
    if csv_file:
        write_atomically(csv_file, tables.summaries_as_csv(summaries).encode())
    for path in filter(None, (plot, table, scores)):
        say(f"Wrote {path}.")
    if as_json:
        print_json(tables.as_json(comparison, summaries))
    elif summaries:
        show(tables.for_terminal(comparison, summaries))


def _check_names(outputs: dict[str, Path]) -> None:
    flags: dict[str, str] = {}
    for flag, path in outputs.items():
        if flag in SUFFIXES and path.suffix.lower() not in SUFFIXES[flag]:
            raise InputError(f"{flag} {path}: the name must end in one of {', '.join(SUFFIXES[flag])}.")
        if path.name.lower() in _FILES_OF_A_RUN and (path.parent / "run.json").exists():
            raise InputError(f"{flag} {path} is a run's own log or file. Choose another name.")
        if (first := flags.setdefault(os.path.realpath(path), flag)) != flag:
            raise InputError(f"{first} and {flag} both name {path}. Give each a file of its own.")

"""`dqn list`."""

import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dqn_cli.cli.shared import AsJson, print_json, program
from dqn_cli.core.errors import InputError
from dqn_cli.core.messages import columns, printable, say, show
from dqn_cli.core.terminal import width_of

if TYPE_CHECKING:
    from dqn_cli.reporting.listing import ListedRun

_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60))


def command(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="The folder to list. Default: ./runs.")] = None,
    zoo: Annotated[bool, typer.Option("--zoo", help="List the trained agents that ship with dqn.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the runs under a folder, newest first."""
    if zoo and folder:
        raise InputError("--zoo lists the shipped agents, and takes no folder. Leave one of them out.")
    if zoo:
        _list_zoo(as_json)
    else:
        _list_runs(folder, as_json)


def _list_zoo(as_json: bool) -> None:
    from dqn_cli.runs.zoo import shipped_agents

    agents = shipped_agents()
    if as_json:
        print_json({"runs": list(map(asdict, agents))})
        return
    rows = [[agent.path, agent.command, f"{agent.steps:,}", f"{agent.score:,.1f}"] for agent in agents]
    _show_table([["Agent", "Trained by", "Best at step", "Score"], *rows], left_aligned=2)
    say(f"\nWatch one with: {program('dqn')} play --checkpoint zoo:pong")


def _list_runs(folder: Path | None, as_json: bool) -> None:
    from dqn_cli.reporting.listing import list_runs
    from dqn_cli.runs.directory import RUNS_FOLDER

    if folder and not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give one that holds runs.")
    runs, warnings = list_runs(folder or RUNS_FOLDER)
    for warning in warnings:
        say(f"Warning: {warning}")
    if as_json:
        print_json({"runs": [run.model_dump() for run in runs]})
    elif not runs:
        say(f"There is no run under {folder or RUNS_FOLDER}. Start one with: dqn train --config cartpole")
    else:
        rows = [["Run", "Label", "Environment", "Status", "Steps", "Policy", "Score", "Age"], *map(_row, runs)]
        _show_table(rows, left_aligned=4)


def _show_table(rows: list[list[str]], left_aligned: int) -> None:
    """In a terminal that is too narrow, the first two cells of each row get a line of their own."""
    text, width = columns(rows, left_aligned), width_of(sys.stdout)
    if width and max(map(len, text.splitlines())) > width:
        names = (printable("  ".join(filter(None, row[:2]))) for row in rows)
        figures = columns([["", *row[2:]] for row in rows], left_aligned - 1).splitlines()
        text = "\n".join(f"{name}\n{line}" for name, line in zip(names, figures, strict=True))
    show(text)


def _row(run: "ListedRun") -> list[str]:
    policy = f"{Path(run.policy).stem} at {run.policy_step:,}" if run.policy and run.policy_step is not None else ""
    score = "" if run.score is None else f"{run.score:,.1f}"
    # Until a run has its result, the latest evaluation may be of a later policy than its best.
    if score and run.score_step not in (None, run.policy_step) and policy:
        score += f" at {run.score_step:,}"
    if verdict := run.verdict:
        score = (
            verdict.verdict
            if verdict.gain is None or not verdict.covered
            else f"{verdict.verdict} {verdict.gain:+,.3g}"
        )
    source = run.log or run.env
    return [run.path, run.label or "", source, run.status, f"{run.steps:,}", policy, score, _age(run.modified)]


def _age(modified: float) -> str:
    seconds = max(time.time() - modified, 0)
    return next((f"{seconds // size:.0f} {unit}" for unit, size in _UNITS if seconds >= size), f"{seconds:.0f} s")

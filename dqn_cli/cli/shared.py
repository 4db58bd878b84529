"""Options and output that several commands have in common."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a config key. It may be repeated.")
]
Checkpoint = Annotated[
    Path | None,
    typer.Option(
        metavar="PATH",
        help="A policy file, a checkpoint folder or a run directory. Left out: the newest run under ./runs.",
    ),
]
EpisodeSeed = Annotated[int, typer.Option(min=0, metavar="N", help="Picks the episodes.")]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Import the Python package that a stored policy or run names.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result), flush=True)


def table(rows: dict[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(f"{label:{width}}  {text}" for label, text in rows.items())


def describe_protocol(protocol: dict[str, Any]) -> str:
    words = {True: "on", False: "off"}
    settings = {key: value for key, value in protocol.items() if value != {} and (key, value) != ("frame_stack", 1)}
    return ", ".join(f"{key} {words[value] if isinstance(value, bool) else value}" for key, value in settings.items())


def quoted(path: Path) -> str:
    """The path as one shell word that no command takes for an option."""
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))


def program(name: str) -> str:
    """How the user can run a program of this installation, whose folder may not be on their PATH."""
    if name == "dqn" and (launcher := os.environ.get("DQN_LAUNCHER")):
        return shlex.quote(launcher)
    folder = Path(sys.executable).parent
    if str(folder) in os.get_exec_path() or not (folder / name).exists():
        return name
    return quoted((folder / name).relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder / name)

"""Options and output that several commands have in common."""

import gc
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from dqn_cli.config.loading import read_sources
from dqn_cli.config.yaml_io import Layer
from dqn_cli.core.shell import quote

Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a config key. It may be repeated.")
]
Checkpoint = Annotated[
    Path | None,
    typer.Option(
        metavar="PATH",
        help="A policy file, a checkpoint folder, a run directory, a bundle, zoo:NAME or hf:USER/REPO. "
        "Default: the newest run under ./runs.",
    ),
]
PolicyOrFunction = Annotated[
    Path | None,
    typer.Option(
        metavar="PATH",
        help="A policy file, a checkpoint folder, a run directory, a bundle, zoo:NAME, hf:USER/REPO or "
        "./file.py:function. "
        "Default: the newest run under ./runs.",
    ),
]
PlayedEnv = Annotated[
    str | None, typer.Option(metavar="ID", help="The environment's id, or ./file.py:Class. Default: the policy's own.")
]
FunctionConfig = Annotated[
    str | None, typer.Option(metavar="FILE", help="A config that gives a function its env and data.columns.")
]
ConfigName = Annotated[
    str | None, typer.Option("--config", metavar="FILE", help="A YAML file, or a preset that `dqn config` lists.")
]
EnvId = Annotated[
    str | None, typer.Option(metavar="ID", help="The environment's id, or ./file.py:Class. It needs no config.")
]
EnvOverrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="env.KEY=VALUE", help="Change a key of the environment, such as its file's path."),
]
EpisodeSeed = Annotated[int, typer.Option(min=0, metavar="N", help="The seed that picks the episodes.")]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Import the Python code that a stored policy or run names.")
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for all the runs.")]
Jobs = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="How many runs train at once. Default: as many as fit.")
]
RayAddress = Annotated[
    str | None, typer.Option("--ray", metavar="ADDRESS", help="Run on a Ray cluster: HOST:PORT, auto or local.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


def print_json(result: dict[str, Any], file: TextIO | None = None) -> None:
    """JSON has no NaN or Infinity, so those become null."""
    finite = json.loads(json.dumps(result), parse_constant=lambda _: None)
    print(json.dumps(finite), file=file, flush=True)


def where_it_acts(config: str | None, overrides: list[str] | None, env: str | None, has_log: bool) -> list[Layer]:
    """What `--config`, `--set` and `--env` change for a policy. The rest of a config is about training."""
    from dqn_cli.evaluation.on_log import only_sections

    of_file, kept = read_sources(config), ("env", "data") if has_log else ("env",)
    changes = only_sections([*of_file.presets, *of_file.written], lambda section: section in kept)
    return changes + read_sources(None, overrides or (), {"env": env}).written


def draw_off_screen() -> None:
    """Many environments start SDL's display even to draw a picture. With its `dummy` driver some draw nothing."""
    if sys.platform == "linux":
        os.environ.setdefault("SDL_VIDEODRIVER", "offscreen")


def quoted(path: Path) -> str:
    """The path as one shell word that no command takes for an option."""
    word = path.as_posix()
    return quote(f"./{word}" if word.startswith("-") else word)


def program(name: str) -> str:
    """How the user can run a program of this installation, whose folder may not be on their PATH."""
    if name == "dqn" and (launcher := os.environ.get("DQN_LAUNCHER")):
        return quote(launcher)
    folder = Path(sys.executable).parent
    if str(folder) in os.get_exec_path() or not shutil.which(name, path=folder):
        return name
    if folder.parent.is_relative_to(Path.cwd()):
        folder = folder.relative_to(Path.cwd())
    return quote(str(folder / name))


@contextmanager
def quick_imports() -> Iterator[None]:
    """Torch's and numba's objects live for ever, and searching them for garbage takes a third of a short command."""
    is_first = "torch" not in sys.modules
    gc.disable()
    try:
        yield
    finally:
        if is_first:
            gc.freeze()
        gc.enable()

"""The `dqn` command."""

import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from dqn_cli.cli import check, compare, config, evaluate, export, play, sweep, train, tune
from dqn_cli.cli.streams import guarded_streams
from dqn_cli.core.errors import DqnError
from dqn_cli.core.messages import say

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("train")(train.command)
app.command("eval")(evaluate.command)
app.command("play")(play.command)
app.command("config")(config.command)
app.command("check")(check.command)
app.command("export")(export.command)
app.command("sweep")(sweep.command)
app.command("tune")(tune.command)
app.command("compare")(compare.command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"dqn {version('dqn-cli')}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _root(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Train, score and watch deep Q-learning agents. Start with: dqn train --config pong.yaml"""


def main() -> None:
    # Pygame would greet on standard output, complain where there is no sound card, and swallow SIGTERM.
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    with guarded_streams():
        try:
            app(prog_name="dqn")
        except DqnError as error:
            say(f"Error: {error}")
            sys.exit(error.exit_status)

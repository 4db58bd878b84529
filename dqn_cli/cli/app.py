"""The `dqn` command."""

import os
import sys
import traceback
from collections.abc import Callable
from functools import wraps
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

from dqn_cli.cli import (
    check,
    compare,
    config,
    evaluate,
    explain,
    export,
    listing,
    play,
    record,
    report,
    sweep,
    train,
    tune,
)
from dqn_cli.cli.streams import guarded_streams
from dqn_cli.core import hardware
from dqn_cli.core.errors import DqnError, InputError, RunError
from dqn_cli.core.exits import describe_exit
from dqn_cli.core.messages import say
from dqn_cli.core.signals import Stopped
from dqn_cli.core.telemetry import turn_off_telemetry


def _guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Keeps users' code from ending the command without a word, or with the status of a success."""

    @wraps(command)
    def run(**options: Any) -> None:
        try:
            command(**options)
        except Stopped:
            raise
        except SystemExit as error:
            raise RunError(describe_exit(error)) from None
        except (BrokenPipeError, EOFError) as error:
            # Typer takes these for our own streams closing, but a simulator that has died raises them too.
            if Path(traceback.extract_tb(error.__traceback__)[-1].filename).is_relative_to(Path(__file__).parents[1]):
                raise
            traceback.print_exc()
            raise typer.Exit(1) from None
        except (MemoryError, ImportError, OSError) as error:
            is_out_of_space = isinstance(error, MemoryError) or "failed to map segment" in str(error)
            if is_out_of_space and hardware.address_space_left() is not None:
                raise InputError("Not enough memory under ulimit -v or -d. Raise that limit.") from None
            raise

    return run


app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("train")(_guarded(train.command))
app.command("eval")(_guarded(evaluate.command))
app.command("play")(_guarded(play.command))
app.command("report")(_guarded(report.command))
app.command("list")(_guarded(listing.command))
app.command("config")(_guarded(config.command))
app.command("check")(_guarded(check.command))
app.command("explain")(_guarded(explain.command))
app.command("export")(_guarded(export.command))
app.command("record")(_guarded(record.command))
app.command("sweep")(_guarded(sweep.command))
app.command("tune")(_guarded(tune.command))
app.command("compare")(_guarded(compare.command))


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
    turn_off_telemetry()
    with guarded_streams():
        try:
            app(prog_name="dqn")
        except DqnError as error:
            say(f"Error: {error}")
            sys.exit(error.exit_status)

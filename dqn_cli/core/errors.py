"""Errors that are the user's to read: the command prints them without a traceback."""

import sys

from dqn_cli.core.shell import quote


class DqnError(Exception):
    """The message names the cause and, where there is one, the fix."""

    exit_status = 1


class InputError(DqnError):
    """Bad input, found before any work was done."""

    exit_status = 2


class LockedError(InputError):
    """Another process holds the directory."""


class RunError(DqnError):
    """Work began and could not go on."""


def missing_extra(purpose: str, extra: str) -> InputError:
    package = f"dqn-cli[{extra}]"
    command = f"{quote(sys.executable)} -m pip install {quote(package)}"
    return InputError(f"{purpose} needs the {extra} extra. Install it with: {command}")

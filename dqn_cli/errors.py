"""Errors that are the user's to read: the command prints them without a traceback."""


class DqnError(Exception):
    """The message names the cause and, where there is one, the fix."""

    exit_status = 1


class InputError(DqnError):
    """Bad input, found before any work was done."""

    exit_status = 2


class RunError(DqnError):
    """Work began and could not go on."""

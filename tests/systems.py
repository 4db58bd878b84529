"""Which tests cannot run on Windows. Their source shows it, so a new one needs no mark."""

import ast
import inspect
import re
import textwrap

# Terminals, limits, signals from another process, permission bits, and links, which need a privilege there.
POSIX_ONLY = re.compile(
    r"\b(?:pty|termios|fcntl|resource)\.\w+|\bpreexec_fn\b|\bSIG(?:HUP|KILL|USR1|STOP)\b|\bsymlink(?:_to)?\b"
    r"|\.(?:send_signal|terminate|chmod)\b|\bos\.(?:kill|killpg|fork|mkfifo|geteuid|sched_getaffinity)\b|/dev/"
)


def posix_feature_in(function):
    """The first that the function's own body uses, if any."""
    body = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0].body
    found = POSIX_ONLY.search("\n".join(map(ast.unparse, body)))
    return found and found[0].lstrip(".")


def fails_to_import_without_posix(error):
    return re.search(r"No module named '(?:termios|fcntl|resource)'|'signal' has no attribute 'SIG\w+'", error)

"""Users' code that tries to end the process, as a game does when its window is closed."""

import traceback


def describe_exit(error: SystemExit) -> str:
    # The built-in `exit` and `quit` raise it from a frozen module.
    frame = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<frozen")][
        -1
    ]
    code = "" if error.code is None else repr(error.code)
    return (
        f"{frame.filename}:{frame.lineno} called sys.exit({code}). "
        "Remove that call: an environment ends an episode by returning terminated or truncated."
    )

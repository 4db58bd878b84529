"""Quoting a word of a command, so that it can be pasted: into cmd.exe on Windows, and a POSIX shell elsewhere."""

import sys

if sys.platform == "win32":
    from mslex import quote
else:
    from shlex import quote

__all__ = ["quote"]

"""Writing a command so that the user can paste it into their shell."""

import re
import shlex
import sys
from contextlib import suppress
from typing import Literal

import psutil

Shell = Literal["posix", "cmd", "powershell"]

_WINDOWS_SHELLS: dict[str, Shell] = {
    "cmd.exe": "cmd",
    "powershell.exe": "powershell",
    "pwsh.exe": "powershell",
    "bash.exe": "posix",
}
# PowerShell takes typographic quotes for plain ones.
_SINGLE_QUOTE = re.compile("['\u2018-\u201b]")


def users_shell() -> Shell:
    return _nearest_windows_shell() if sys.platform == "win32" else "posix"


def _nearest_windows_shell() -> Shell:
    with suppress(psutil.Error, OSError):
        for parent in psutil.Process().parents():
            shell = _WINDOWS_SHELLS.get(parent.name().lower())
            # Other shells hand a batch file, such as our launcher, to `cmd /c`.
            if shell and not (shell == "cmd" and "/c" in parent.cmdline()):
                return shell
    return "cmd"


def quote(word: str, shell: Shell) -> str:
    if shell == "posix":
        return shlex.quote(word)
    if re.fullmatch(r"[\w./\\:=+-]+", word):
        return word
    if shell == "powershell":
        return "'" + _SINGLE_QUOTE.sub(r"\g<0>\g<0>", word) + "'"
    # cmd.exe expands %NAME% even between quotes, and its escape works only outside them.
    return '"' + word.replace("%", '"^%"') + '"'


def quote_program(path: str, shell: Shell) -> str:
    """For the first word of a command. Without the `&`, PowerShell would only print a quoted one."""
    word = quote(path, shell)
    return f"& {word}" if shell == "powershell" and word != path else word

"""Output that another program reads: suggested commands, in each system's shells, and JSON."""

import json
import math
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from dqn_cli.cli import shared
from dqn_cli.core import errors, shell

WORDS = ["runs/pong-1", "my runs/a", "it's", "a\u2019b", "$HOME `n $(exit)", "%PATH% 50%", "R&D;(x),y^z!", "@a#{b}[c]"]


@pytest.mark.parametrize(
    ("word", "for_cmd", "for_powershell"),
    [
        (r"C:\runs\lr=1e-3", r"C:\runs\lr=1e-3", r"C:\runs\lr=1e-3"),
        ("my runs", '"my runs"', "'my runs'"),
        ("it's $5", '"it\'s $5"', "'it''s $5'"),
        ("%TEMP%&a", '""^%"TEMP"^%"&a"', "'%TEMP%&a'"),
    ],
)
def test_each_windows_shell_gets_its_own_quotes(word, for_cmd, for_powershell):
    assert (shell.quote(word, "cmd"), shell.quote(word, "powershell")) == (for_cmd, for_powershell)


@pytest.mark.parametrize(("kind", "name"), [("posix", "sh"), ("cmd", "cmd"), ("powershell", "pwsh")])
def test_a_real_shell_hands_each_quoted_word_on_as_it_was(kind, name):
    if not shutil.which(name) or (kind, sys.platform) == ("posix", "win32"):
        pytest.skip(f"needs {name}")
    Path("echo.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    line = " ".join([shell.quote_program(sys.executable, kind), "echo.py", *(shell.quote(w, kind) for w in WORDS)])
    command = {
        "posix": [name, "-c", line],
        "cmd": f'cmd /s /c "{line}"',
        "powershell": [name, "-NoProfile", "-c", line],
    }
    assert json.loads(subprocess.check_output(command[kind])) == WORDS


@pytest.mark.parametrize(
    ("parents", "expected"),
    [
        (["dqn.exe", "cmd.exe", "explorer.exe"], "cmd"),
        (["dqn.exe", "cmd.exe /c dqn.cmd", "PowerShell.EXE"], "powershell"),
        (["dqn.exe", "cmd.exe", "pwsh.exe"], "cmd"),
        (["dqn.exe", "bash.exe", "cmd.exe"], "posix"),
        (["code.exe"], "cmd"),
    ],
)
def test_on_windows_the_shell_is_the_nearest_that_the_user_types_into(monkeypatch, parents, expected):
    def process(line):
        return SimpleNamespace(name=lambda: line.split()[0], cmdline=line.split)

    monkeypatch.setattr(psutil.Process, "parents", lambda _: map(process, parents))
    monkeypatch.setattr(shell, "sys", SimpleNamespace(platform="win32"))
    assert shell.users_shell() == expected


def test_a_parent_that_windows_will_not_name_counts_as_cmd(monkeypatch):
    def name():
        raise OSError(22, "Invalid parameter")

    monkeypatch.setattr(psutil.Process, "parents", lambda _: [SimpleNamespace(name=name)])
    monkeypatch.setattr(shell, "sys", SimpleNamespace(platform="win32"))
    assert shell.users_shell() == "cmd"


@pytest.mark.parametrize(
    ("kind", "command"),
    [
        ("cmd", r'"C:\Ann Lee\python.exe" -m pip install "dqn-cli[onnx]"'),
        ("powershell", r"& 'C:\Ann Lee\python.exe' -m pip install 'dqn-cli[onnx]'"),
    ],
)
def test_the_command_for_a_missing_extra_suits_the_shell(monkeypatch, kind, command):
    monkeypatch.setattr(errors, "users_shell", lambda: kind)
    monkeypatch.setattr(sys, "executable", r"C:\Ann Lee\python.exe")
    assert str(errors.missing_extra("dqn export", "onnx")).endswith(command)


def test_a_suggested_path_suits_the_shell_and_is_no_option(monkeypatch):
    monkeypatch.setattr(shared, "users_shell", lambda: "cmd")
    assert shared.quoted(Path("-my runs", "a")) == '"./-my runs/a"'


@pytest.mark.parametrize("inside", [".", "venv", "venv/programs"])
def test_a_program_that_is_not_on_the_path_is_named_with_a_folder(monkeypatch, inside):
    file = Path("venv/programs", "dqn.exe" if sys.platform == "win32" else "dqn").absolute()
    file.parent.mkdir(parents=True)
    file.touch(0o755)
    monkeypatch.setattr(sys, "executable", str(file.with_name("python")))
    monkeypatch.chdir(inside)
    named = Path(shared.program("dqn").strip("& '\""))
    assert named.parent != Path() and named.parent.samefile(file.parent)


def test_json_has_null_for_numbers_that_it_cannot_hold(capsys):
    shared.print_json({"mean": math.nan, "ends": [(-math.inf, math.inf)], "name": "NaN", "step": 2**63, "lr": 0.1})
    assert capsys.readouterr().out == (
        '{"mean": null, "ends": [[null, null]], "name": "NaN", "step": 9223372036854775808, "lr": 0.1}\n'
    )

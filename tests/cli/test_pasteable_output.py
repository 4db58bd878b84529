"""Output that another program reads: suggested commands, in each system's shells, and JSON."""

import json
import math
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from dqn_cli.cli import shared
from dqn_cli.core import errors, shell

WORDS = ["runs/pong-1", "my runs/a", "it's", "a\u2019b", "$HOME `n $(exit)", "%PATH% 50%", "R&D;(x),y^z!", "@a#{b}[c]"]


def test_the_systems_shell_hands_each_quoted_word_on_as_it_was():
    Path("echo.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    line = " ".join(map(shell.quote, [sys.executable, "echo.py", *WORDS]))
    assert json.loads(subprocess.check_output(line, shell=True)) == WORDS


@pytest.mark.posix
def test_the_command_for_a_missing_extra_can_be_pasted(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/my tools/python")
    words = shlex.split(str(errors.missing_extra("dqn export", "onnx")).rpartition(": ")[2])
    assert words == ["/my tools/python", "-m", "pip", "install", "dqn-cli[onnx]"]


def test_a_suggested_path_is_one_word_and_no_option():
    assert shlex.split(shared.quoted(Path("-my runs", "a"))) == ["./-my runs/a"]


@pytest.mark.parametrize("inside", [".", "venv", "venv/programs"])
def test_a_program_that_is_not_on_the_path_is_named_with_a_folder(monkeypatch, inside):
    file = Path("venv/programs", "dqn.exe" if sys.platform == "win32" else "dqn").absolute()
    file.parent.mkdir(parents=True)
    file.touch(0o755)
    monkeypatch.setattr(sys, "executable", str(file.with_name("python")))
    monkeypatch.chdir(inside)
    named = Path(shared.program("dqn").strip("'\""))
    assert named.parent != Path() and named.parent.samefile(file.parent)


def test_json_has_null_for_numbers_that_it_cannot_hold(capsys):
    shared.print_json({"mean": math.nan, "ends": [(-math.inf, math.inf)], "name": "NaN", "step": 2**63, "lr": 0.1})
    assert capsys.readouterr().out == (
        '{"mean": null, "ends": [[null, null]], "name": "NaN", "step": 9223372036854775808, "lr": 0.1}\n'
    )

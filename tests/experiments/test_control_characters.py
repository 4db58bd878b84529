"""Text from a config or a path is shown on the terminal, and never obeyed by it."""

import pytest

from dqn_cli.core.messages import printable, say, show, table


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[2Ja\x07", r"\x1b[2Ja\x07"),
        ("a\rb\x08\x00\x7f", r"a\rb\x08\x00\x7f"),
        ("\x9b2J", r"\x9b2J"),
        ("a\u202eb\udcff", r"a\u202eb\udcff"),
        ("ε ± 中 C:\\x", "ε ± 中 C:\\x"),
    ],
)
def test_messages_results_and_tables_spell_control_characters_out(capsys, text, shown):
    say(f"{text}\nnext")
    show(f"{text}\nnext")
    assert tuple(capsys.readouterr()) == (f"{shown}\nnext\n",) * 2
    assert table({text: text}) == f"{shown}  {shown}"


def test_a_name_stays_on_one_line():
    assert printable("a\nb\u2028") == r"a\nb\u2028"


@pytest.mark.parametrize(
    "command", ["train --env", "check --env", "eval --checkpoint", "sweep --out o --env", "compare"]
)
def test_a_refusal_does_not_pass_an_escape_on(dqn, command):
    refusal = dqn(*command.split(), "a\x1b[2Jb").refusal
    assert r"a\x1b[2Jb" in refusal and "\x1b" not in refusal

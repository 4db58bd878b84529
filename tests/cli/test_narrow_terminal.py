"""A terminal of 80 columns."""

import os
import re
import shlex
import sys

import pytest
from helpers import config_of

from dqn_cli.core.experience import Episode
from dqn_cli.core.messages import say, table
from dqn_cli.training.progress import TrainingProgress

WIDTH = 80
pytestmark = pytest.mark.posix


@pytest.fixture
def shown(monkeypatch):
    """Returns the lines that a function writes to a terminal."""
    import termios

    def run(write):
        screen, terminal = os.openpty()
        termios.tcsetwinsize(terminal, (24, WIDTH))
        with os.fdopen(screen, "rb") as screen_file, os.fdopen(terminal, "w", encoding="utf-8") as stream:
            with monkeypatch.context() as patch:
                patch.setattr(sys, "stderr", stream)
                write()
            print("END", file=stream, flush=True)
            text = b""
            while b"END" not in text:
                text += screen_file.read1()
        return [line for line in re.split(r"[\r\n]+", text.decode().partition("END")[0]) if line.strip()]

    return run


def test_the_bar_keeps_its_width_and_the_line_its_end(shown, monkeypatch):
    monkeypatch.setattr("dqn_cli.core.progress.SECONDS_BETWEEN_FRAMES", 0)

    def train():
        progress = TrainingProgress(config_of("steps=10000000", "eval={stop_at: 1, every: 10}"), 0, 8)
        for step, score in ((10, 1), (5_000_000, -123_456.5), (10_000_000, 2)):
            progress.advance(step, 0, [Episode(score, 10, False)])
        progress.close()

    lines = [line.rstrip() for line in shown(train)]
    (width,) = {len(line.split("|")[1]) for line in lines}
    assert width >= 8 and "score" in lines[-1]
    assert all(len(line) <= WIDTH and line.endswith(" left") for line in lines)


def test_no_word_is_broken_and_a_command_can_still_be_pasted(shown):
    command = "dqn play --checkpoint 'runs/a folder with spaces/CartPole-v1-seed0-20260101-120000' --render"
    words = " ".join(["learner.learning_starts", "is", "well-known"] * 9)
    text = "\n".join([table({"Network": words}), f"Error: {words}", f"Watch it with: {command}", f"  {command}"])
    lines = shown(lambda: say(text))
    rows = [line[start : start + WIDTH] for line in lines for start in range(0, len(line), WIDTH)]
    assert " ".join(rows).split() == text.split()
    assert [shlex.split(line) for line in lines[-2:]] == [shlex.split(command)] * 2

import errno
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from dqn_cli.core.errors import InputError, RunError
from dqn_cli.core.outputs import Kind, Output
from dqn_cli.core.signals import Stopped

TABLE = Kind("a table", rb"\Aname,score")
LOG = Kind("a log", None, (".npz",))
DATASET = Kind("a dataset", None, is_folder=True)


def files():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        ("export", "--checkpoint", "run", "--onnx", "steps.npz"),
        ("export", "--checkpoint", "run", "--onnx", "run/best.safetensors"),
        ("export", "--checkpoint", "run", "--onnx", "run/episodes.csv"),
        ("export", "--checkpoint", "run", "--onnx", "mine.html"),
        ("report", "run", "--out", "mine.html"),
        ("play", "--checkpoint", "run", "--video", "log.mp4"),
    ],
)
def test_no_command_replaces_a_file_of_another_kind(dqn, cartpole_run, command):
    shutil.copytree(cartpole_run, "run")
    np.savez("steps.npz", rewards=[1.0])
    shutil.copy("steps.npz", "log.mp4")
    Path("mine.html").write_text("<!doctype html><title>My notes</title>")
    before = files()
    assert command[-1] in dqn(*command).refusal.replace(os.sep, "/")
    assert files() == before


@pytest.mark.parametrize("before", [b"", b"name,score\nold,1\n"])
def test_an_output_replaces_an_earlier_one_or_an_empty_file(before):
    Path("a.csv").write_bytes(before)
    Output(Path("a.csv"), "--out", TABLE).write(b"name,score\n")
    assert files() == {"a.csv": b"name,score\n"}


@pytest.mark.posix
@pytest.mark.parametrize(
    "name", ["run/evaluations.csv", "run/checkpoints/step-1/a", "linked/episodes.csv", "soft", "hard", "pipe", "run"]
)
def test_no_link_leads_an_output_to_a_run_or_a_log(name):
    Path("run").mkdir()
    Path("run/run.json").write_text("{}")
    Path("log.csv").write_text("action,reward\n")
    Path("linked").symlink_to("run")
    Path("soft").symlink_to("log.csv")
    Path("hard").hardlink_to("log.csv")
    os.mkfifo("pipe")
    with pytest.raises(InputError, match=name):
        Output(Path(name), "--out", TABLE)


@pytest.mark.parametrize(("name", "kind"), [("a.npz", LOG), ("a", DATASET)])
def test_two_commands_with_one_name_keep_both_logs(name, kind):
    def fill(scratch, content):
        if kind.is_folder:
            scratch.mkdir()
        (scratch / "data" if kind.is_folder else scratch).write_bytes(content)

    first, second = Output(Path(name), "--out", kind), Output(Path(name), "--out", kind)
    with pytest.raises(RunError, match="a-2"), second.writing() as slow:  # noqa: PT012
        fill(slow, b"second")
        with first.writing() as quick:
            fill(quick, b"first")
    assert {Path(path).parts[0]: content for path, content in files().items()} == {
        name: b"first",
        name.replace("a", "a-2"): b"second",
    }


def test_a_full_disk_is_one_message_and_leaves_the_earlier_file():
    Path("a.csv").write_bytes(b"name,score\n")
    with pytest.raises(RunError, match="No space"), Output(Path("a.csv"), "--out", TABLE).writing() as scratch:  # noqa: PT012
        scratch.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "anything")
    assert files() == {"a.csv": b"name,score\n"} and len(list(Path().iterdir())) == 1


def test_a_stop_signal_leaves_nothing():
    with pytest.raises(Stopped) as stop, Output(Path("a.npz"), "--out", LOG).writing() as scratch:  # noqa: PT012
        scratch.write_bytes(b"half")
        signal.raise_signal(signal.SIGTERM)
    assert (stop.value.code, list(Path().iterdir())) == (128 + signal.SIGTERM, [])
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.posix
@pytest.mark.parametrize("command", [("report", "--out", "a.html"), ("play", "--video", "a.gif")])
def test_a_command_with_no_room_says_so_and_leaves_nothing(dqn, cartpole_run, command):
    import resource

    shutil.copytree(cartpole_run, "runs/run")
    before, limits = files(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000, limits[1]))
    try:
        outcome = dqn(*command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert outcome.status == 1 and "File too large" in outcome.err.splitlines()[-1]
    assert files() == before

"""Run directories that people and their programs have linked, copied, edited, locked or held open."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, names, outcome_of, read_csv, sets

import dqn_cli
from dqn_cli.core import files

HORIZONS = ("exploration.decay_steps=200", "replay.beta_steps=200", "optimizer.decay_steps=200")
SETTINGS = (
    *QUICK,
    *HORIZONS,
    "env=CartPole-v1",
    "device=cpu",
    "eval={every: 100, episodes: 1}",
    "checkpoint.every=200",
)
RESUME = ("train", "--resume", "run", "--steps", 600)


def train(folder, steps, *callbacks):
    return dqn_cli.train(dqn_cli.load_config(None, [*SETTINGS, f"steps={steps}"]), folder, callbacks)


class At(dqn_cli.Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_evaluation(self, view):
        if view.step == self.step:
            self.action()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return outcome_of(train(tmp_path_factory.mktemp("unbroken"), 600).run_dir)


@pytest.fixture(scope="module")
def _crashed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crashed")
    with pytest.raises(ZeroDivisionError):
        train(folder, 600, At(300, lambda: 1 / 0))
    return folder


@pytest.fixture
def run(_crashed, _in_scratch_folder):
    """Its checkpoint is of step 200, and its logs go on to step 300."""
    return shutil.copytree(_crashed, Path("run"))


def contents(folder):
    # On Windows, releasing the lock deletes its file.
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*") if path.name != ".lock"}


def resaved(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


def replace_by(path, content):
    Path("editor.tmp").write_bytes(content)
    Path("editor.tmp").replace(path)


@pytest.mark.posix
@pytest.mark.parametrize(
    "name",
    ["episodes.csv", "evaluations.csv", "tensorboard", "checkpoints", "checkpoints/step-200", "run.json", ".lock"],
)
def test_what_was_moved_away_and_linked_back_resumes_and_is_left_as_it_is(dqn, run, unbroken, name):
    Path("elsewhere").mkdir()
    (run / name).touch()
    (run / name).symlink_to((run / name).rename("elsewhere/moved").absolute())
    before = contents("elsewhere")
    assert dqn(*RESUME).status == 0
    assert contents("elsewhere") == before
    assert not list(run.rglob(f"*{files.PARTIAL}"))
    shutil.rmtree("elsewhere")
    np.testing.assert_equal(outcome_of("run"), unbroken)
    assert dqn("train", "--resume", "run", "--steps", 604).status == 0


@pytest.mark.parametrize("link", [os.link, pytest.param(os.symlink, marks=pytest.mark.posix)])
def test_resuming_a_copy_made_of_links_leaves_the_original_alone(dqn, run, unbroken, link):
    original = run.rename("original").absolute()
    shutil.copytree(original, "run", copy_function=link)
    before = contents(original)
    assert dqn(*RESUME).status == 0
    assert contents(original) == before
    np.testing.assert_equal(outcome_of("run"), unbroken)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\r"),
        lambda text: text.rstrip(),
        lambda text: b"\xef\xbb\xbf" + text + b"\n,,,\n",
        lambda text: text.replace(b".0,", b","),
        lambda text: b'"' + text.rstrip().replace(b",", b'","').replace(b"\n", b'"\n"') + b'"\n',
        lambda text: b"My run;;;\n" + text.title().replace(b",", b";").replace(b".", b","),
        lambda text: text + b"3",
        lambda text: text + b"\0" * 500,
    ],
    ids=[
        "crlf",
        "cr",
        "no last newline",
        "bom and blank rows",
        "whole numbers",
        "quotes",
        "german",
        "torn row",
        "power cut",
    ],
)
def test_logs_that_were_saved_again_resume_with_whole_rows(dqn, run, unbroken, change):
    for name in ("episodes.csv", "evaluations.csv"):
        resaved(change)(run / name)
    outcome = dqn(*RESUME)
    assert (outcome.status, "damaged" in outcome.err) == (0, False)
    np.testing.assert_equal(outcome_of("run"), unbroken)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"], ids=["lf", "crlf"])
def test_a_log_of_the_first_release_keeps_its_last_row_without_its_newline(dqn, newline):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/v1/naf", "run")
    rows = read_csv(Path("run/episodes.csv"))
    resaved(lambda text: text.replace(b"\n", newline).rstrip())(Path("run/episodes.csv"))
    assert dqn("train", "--resume", "run", "--steps", 80).status == 0
    assert [row for row in read_csv(Path("run/episodes.csv")) if row["step"] <= 48] == rows


@pytest.mark.parametrize(
    "edit",
    [
        lambda path: replace_by(path, path.read_bytes()),
        lambda path: replace_by(path, b"".join(path.read_bytes().splitlines(keepends=True)[:2])),
        resaved(bytes.rstrip),
        Path.unlink,
    ],
    ids=["replaced", "replaced by an older copy", "no last newline", "deleted"],
)
@pytest.mark.parametrize("step", [300, 600])
def test_a_log_that_an_editor_saves_during_the_run_loses_no_row(unbroken, edit, step):
    train("run", 600, At(step, lambda: [edit(Path("run", name)) for name in ("episodes.csv", "evaluations.csv")]))
    np.testing.assert_equal(outcome_of("run"), unbroken)


@pytest.mark.parametrize("line", [b"\0\0\0\0", b"8,nan,8,0.1", b'8,"8,8,0.1', b"8,8,8,0.112,9,9,0.2", b"\xff,1,1,1"])
def test_a_damaged_row_is_named_and_set_aside_and_the_others_stay(dqn, run, unbroken, line):
    resaved(lambda text: text.replace(b"\n", b"\n" + line + b"\n", 1))(run / "episodes.csv")
    damaged = (run / "episodes.csv").read_bytes()
    assert names(dqn(*RESUME).err, "episodes.csv 1 2 damaged-episodes.csv")
    assert (run / "damaged-episodes.csv").read_bytes() == damaged
    np.testing.assert_equal(outcome_of("run"), unbroken)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.decode().encode("utf-16"), "UTF-8"),
        (lambda text: text.replace(b"mean", b"score"), "mean"),
        (lambda text: text.replace(b"\n", b",notes\n"), "notes"),
    ],
)
def test_a_log_that_cannot_be_continued_whole_is_refused_and_nothing_changes(dqn, run, change, cause):
    resaved(change)(run / "evaluations.csv")
    before = contents(run)
    refusal = dqn(*RESUME).refusal
    assert "evaluations.csv" in refusal and cause in refusal
    assert contents(run) == before


@pytest.mark.parametrize("name", ["episodes.csv", "run.json", "best.safetensors", "tensorboard", "checkpoints"])
def test_a_read_only_run_is_refused_and_nothing_changes(dqn, monkeypatch, name):
    train("run", 200)
    before = contents("run")
    # Permissions do not bind root, which CI may be.
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path) != Path("run", name) or not mode & os.W_OK)
    assert names(dqn(*RESUME).refusal, f"{name} read-only")
    assert dqn("train", "--resume", "run", "--json").json["status"] == "finished"
    assert contents("run") == before


def test_a_folder_in_place_of_a_log_is_refused(dqn, run):
    (run / "episodes.csv").unlink()
    (run / "episodes.csv").mkdir()
    assert names(dqn(*RESUME).refusal, "episodes.csv file")


def hold_open(patch, is_held):
    """As Windows treats a file that Excel has open: it can be read, but not written, renamed or replaced."""

    def refusing(real, touches):
        def call(path, *arguments, **options):
            if any(map(is_held, map(Path, touches(path, *arguments)))):
                raise PermissionError(13, "The file is being used by another process", str(path))
            return real(path, *arguments, **options)

        return call

    patch.setattr(Path, "replace", refusing(Path.replace, lambda source, target: [source, target]))
    patch.setattr(Path, "open", refusing(Path.open, lambda path, mode="r", *_: [] if mode in ("r", "rb") else [path]))


def test_a_log_that_a_spreadsheet_opens_during_the_run_loses_no_row(unbroken, monkeypatch):
    train("run", 600, At(300, lambda: hold_open(monkeypatch, lambda path: path.name == "episodes.csv")))
    np.testing.assert_equal(outcome_of("run"), unbroken)


def test_a_resume_is_refused_while_a_spreadsheet_holds_a_log(dqn, run, monkeypatch):
    before = contents(run)
    hold_open(monkeypatch, lambda path: path.name == "episodes.csv")
    assert "episodes.csv" in dqn(*RESUME).refusal
    assert contents(run) == before


def test_rows_that_an_earlier_release_kept_beside_a_held_log_are_taken_over(dqn, run, unbroken):
    rows = (run / "episodes.csv").rename(run / "episodes.new.csv").read_bytes()
    (run / "episodes.csv").write_bytes(b"".join(rows.splitlines(keepends=True)[:2]))
    assert dqn(*RESUME).status == 0
    assert not (run / "episodes.new.csv").exists()
    np.testing.assert_equal(outcome_of("run"), unbroken)


def test_a_file_that_is_held_for_a_moment_is_waited_for(dqn, run, unbroken, monkeypatch):
    refusals = {"run.json": 2, "step-400": 2}

    def is_held(path):
        refusals[path.name] = refusals.get(path.name, 0) - 1
        return refusals[path.name] >= 0

    hold_open(monkeypatch, is_held)
    assert dqn(*RESUME).status == 0
    np.testing.assert_equal(outcome_of("run"), unbroken)


def test_an_old_checkpoint_that_is_held_open_does_not_stop_the_run(dqn, run, monkeypatch):
    hold_open(monkeypatch, lambda path: path.name == "step-200")
    assert dqn(*RESUME, *sets("checkpoint.keep=1")).status == 0
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == ["step-200", "step-600"]


@pytest.mark.parametrize("edit", [{"seconds": float("nan")}, {"step": -1}, {"status": "done"}, {"format_version": "1"}])
def test_a_damaged_record_is_named_and_written_anew(dqn, run, unbroken, edit):
    record = json.loads((run / "run.json").read_text()) | {"status": "finished", "step": 600}
    (run / "run.json").write_text(json.dumps(record | edit))
    outcome = dqn(*RESUME, "--json")
    assert (outcome.json["resumed_from_step"], names(outcome.err, "run.json damaged")) == (200, True)
    np.testing.assert_equal(outcome_of("run"), unbroken)

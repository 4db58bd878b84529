"""A run whose folder is renamed or deleted while it trains."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, outcome_of

import dqn_cli
from dqn_cli.runs import checkpoints

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows keeps a folder that has an open file")
SETTINGS = (*QUICK, "env=CartPole-v1", "device=cpu", "eval={every: 100, episodes: 1}", "checkpoint.every=200")


def train(folder, *callbacks, steps=400, seed=0):
    config = dqn_cli.load_config(None, [*SETTINGS, f"steps={steps}", f"seed={seed}"])
    return dqn_cli.train(config, folder, callbacks)


class At(dqn_cli.Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_evaluation(self, view):
        if view.step == self.step:
            self.action()


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return outcome_of(train(tmp_path_factory.mktemp("unbroken")).run_dir)


def rename():
    Path("runs/a").rename("runs/renamed")


def copy_and_delete():
    shutil.copytree("runs/a", "copy")
    shutil.rmtree("runs/a")


def empty():
    for path in Path("runs/a").iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def delete_parent():
    shutil.rmtree("runs")


def rename_parent():
    Path("runs").rename("old")


@pytest.mark.parametrize("change", [rename, rename_parent, copy_and_delete, empty, delete_parent])
def test_each_run_writes_only_into_its_own_folder(unbroken, change):
    second = {}

    def start_another():
        change()
        train("runs/a", steps=8, seed=1)
        second.update(contents("runs/a"))

    result = train("runs/a", At(300, start_another))
    assert contents("runs/a") == second
    np.testing.assert_equal(outcome_of(result.run_dir), unbroken)
    assert Path(result.run_dir, "config.yaml").exists()


def test_a_deleted_lock_changes_nothing(unbroken):
    assert train("run", At(300, Path("run/.lock").unlink)).run_dir == "run"
    np.testing.assert_equal(outcome_of("run"), unbroken)


def test_a_move_in_the_middle_of_a_save_loses_nothing(unbroken, monkeypatch):
    write_state = checkpoints.write_state

    def write_and_move(folder, state):
        write_state(folder, state)
        if Path("runs/a").exists():
            rename()

    monkeypatch.setattr(checkpoints, "write_state", write_and_move)
    train("runs/a")
    np.testing.assert_equal(outcome_of("runs/renamed"), unbroken)
    assert os.listdir("runs") == ["renamed"]  # noqa: PTH208


def test_a_deleted_run_is_saved_again_at_once():
    class Crash(dqn_cli.Callback):
        def on_episode_end(self, view):
            assert view.step < 150

    with pytest.raises(AssertionError):
        train("runs/a", At(100, delete_parent), Crash())
    assert train("runs/a-recovered").resumed_from_step >= 100

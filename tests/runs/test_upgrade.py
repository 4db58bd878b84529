"""What earlier formats stored is read as today's. That their runs resume is tested in training/test_resume.py."""

import shutil
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from dqn_cli.runs.config_file import read_config
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.policy_file import read_policy


@pytest.fixture(params=["v1", "v2", "v3"])
def run(request):
    return RunDirectory(Path(__file__).parents[1] / "fixtures" / request.param / "dict")


def test_weights_come_under_todays_names(run):
    stored, read = load_file(run.last_policy), read_policy(run.last_policy).weights
    assert any(name.startswith("torso.readers.") for name in stored)
    assert read.keys() == {name.replace("readers", "encoders") for name in stored}
    learner = run.checkpoints.newest_first()[0].state()["loop"]["learner"]
    assert learner["online"].keys() == learner["target"].keys() == read.keys()


def test_a_finished_run_tells_its_first_budget_and_what_followed_from_it(run):
    config = read_config(run.config)
    assert run.read_record().first_budget == config.steps
    assert config.from_budget["steps"] == config.from_budget["replay.beta_steps"] == config.steps


def test_a_run_of_the_threaded_back_end_goes_on_with_eager_on_half_its_threads(dqn):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/v3/dict", "run")
    run = RunDirectory(Path("run"))
    before = run.read_record()
    resumed = dqn("train", "--resume", "run", "--steps", 56)
    after = run.read_record()
    assert (before.backend, after.backend, after.threads) == ("threaded", "eager", max(before.threads // 2, 1))
    assert resumed.status == 0 and "threaded" not in resumed.err
    assert read_config(run.config).threads == after.threads

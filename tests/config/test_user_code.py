"""The user's own files: environments, wrappers and torsos, in this process and in workers."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import QUICK, config_of, has_logged_past, names, outcome_of, sets, spawn, wait_until

import dqn_cli
from dqn_cli.user_code import env_code

SOURCE = """
import os
import gymnasium, numpy as np
from pathlib import Path

Path(__file__).with_name("imported").touch()

class MyEnv(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, fault=None):
        self.fault, self.steps = fault, 0
        if isinstance(fault, list):
            fault.remove("once")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(2), {}

    def step(self, action):
        self.steps += 1
        if self.steps == 20 and self.fault == "raise":
            raise LookupError("my own mistake")
        if self.steps == 20 and self.fault == "die":
            os._exit(7)
        return self.np_random.random(2), float(action), self.np_random.random() < 0.2, False, {"steps": 1}

class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward
"""
TORSO = """
from torch import nn

class Mine(nn.Sequential):
    def __init__(self, shape):
        super().__init__(nn.Linear(shape[0], 5), nn.BatchNorm1d(5), nn.Tanh())

class Viewing(nn.Conv2d):
    def __init__(self, shape):
        super().__init__(shape[0], 2, 3)

    def forward(self, images):
        return super().forward(images).view(len(images), -1)
"""
JOB = """
env: {id: ./my_env.py:MyEnv, wrappers: [./my_env.py:Doubled], log_info: [steps]}
device: cpu
steps: 120
exploration: {decay_steps: 100}
optimizer: {lr_end: null}
replay: {beta_steps: 100}
eval: {every: 0}
"""
TRAIN = ("train", "--config", "project/job.yaml", *sets(*QUICK))


@pytest.fixture(autouse=True)
def _project(_in_scratch_folder):
    Path("project").mkdir()
    for name, text in (("my_env.py", SOURCE), ("my_torso.py", TORSO), ("job.yaml", JOB)):
        Path("project", name).write_text(text)


def workers_of(process):
    return [child for child in process.children() if "resource_tracker" not in " ".join(child.cmdline())]


def test_a_file_trains_in_workers_as_it_does_without_and_evaluates_from_another_folder(dqn, monkeypatch):
    assert dqn(*TRAIN, "--run-dir", "plain").status == 0
    assert "in 2 worker(s)" in dqn(*TRAIN, "--run-dir", "run", *sets("env.workers=2")).err
    assert workers_of(psutil.Process()) == []
    np.testing.assert_equal(outcome_of("run"), outcome_of("plain"))
    monkeypatch.chdir("project")
    assert "my_env.py" in dqn("eval", "--checkpoint", "../run").refusal
    result = dqn("eval", "--checkpoint", "../run", "--epsilon", 1, "--trust-code", "--json").json
    assert {score % 2 for score in result["returns"]} == {0}
    assert result["mean"] > 0


@pytest.mark.parametrize(("fault", "messages"), [("raise", ("my_env.py", "LookupError: my own")), ("die", ("code 7",))])
def test_a_fault_in_a_worker_is_shown_and_leaves_no_child_process(dqn, fault, messages):
    outcome = dqn(*TRAIN, *sets("env.workers=2", f"env.kwargs.fault={fault}"))
    assert outcome.status == 1
    assert all(message in outcome.err for message in messages)
    assert workers_of(psutil.Process()) == []


@pytest.mark.posix
@pytest.mark.slow
def test_a_signal_to_the_whole_group_saves_and_the_workers_resume_exactly(dqn):
    process = spawn(
        *TRAIN, *sets("env.workers=2"), "--run-dir", "run", "--steps", "1e6", "--json", start_new_session=True
    )
    wait_until(lambda: has_logged_past("run", 60), process)
    workers = workers_of(psutil.Process(process.pid))
    os.killpg(process.pid, signal.SIGTERM)
    steps = json.loads(process.communicate()[0])["steps"] + 60
    assert (process.returncode, len(workers), any(worker.is_running() for worker in workers)) == (143, 2, False)
    assert "not exact" not in dqn(*TRAIN, *sets("env.workers=1"), "--run-dir", "run", "--steps", steps).err
    dqn(*TRAIN, "--run-dir", "plain", "--steps", steps)
    np.testing.assert_equal(outcome_of("run"), outcome_of("plain"))


def test_workers_can_make_an_environment_that_only_the_caller_registered(dqn):
    assert dqn("train", "--env", "Chain-v0", "--steps", 60, *sets(*QUICK, "env.workers=1")).status == 0


def test_a_moved_file_is_relocated_with_set_and_an_edit_is_mentioned(dqn):
    dqn(*TRAIN, "--run-dir", "run")
    Path("project").rename("moved")
    assert "my_env.py: No such file" in dqn("eval", "--checkpoint", "run", "--trust-code").refusal
    moved = sets("env.id=./moved/my_env.py:MyEnv")
    assert "hash" not in dqn("eval", "--checkpoint", "run", *moved).err
    assert dqn("train", "--resume", "run", "--steps", 160, *moved, "--json").json["resumed_from_step"] == 120
    Path("moved/my_env.py").write_text(SOURCE + "# edited")
    outcome = dqn("eval", "--checkpoint", "run", "--trust-code")
    assert (outcome.status, names(outcome.err, "my_env.py hash")) == (0, True)


def test_another_file_with_the_same_class_is_another_run(dqn):
    dqn(*TRAIN, "--run-dir", "run")
    Path("other.py").write_text(SOURCE + "# edited")
    assert names(dqn(*TRAIN, "--run-dir", "run", "--env", "./other.py:MyEnv").refusal, "other.py --run-dir")


def test_each_environment_gets_its_own_copy_of_the_kwargs(dqn):
    assert dqn(*TRAIN, "--run-dir", "run", *sets("env.kwargs.fault=[once]")).status == 0
    assert dqn_cli.load_config("run/config.yaml").env.kwargs == {"fault": ["once"]}


def test_a_class_in_a_package_is_an_environment_that_needs_trust(dqn):
    assert dqn("train", "--env", "toy_envs:Chain", "--steps", 8, *sets(*QUICK)).status == 0
    assert "'toy_envs'" in dqn("eval").refusal
    assert env_code(config_of("env=gymnasium:make")) == ["gymnasium:make"]


def test_a_convolutional_torso_may_call_view(dqn):
    settings = ("env={id: Spaces-v0, kwargs: {observations: grid}}", "network.torso=./project/my_torso.py:Viewing")
    assert dqn("train", "--steps", 60, *sets(*QUICK, *settings), "--json").json["updates"] > 0


def test_loading_or_exporting_a_policy_never_imports_its_environment(dqn):
    dqn(*TRAIN, "--run-dir", "run")
    shutil.rmtree("project")
    policy = dqn_cli.load_policy("run")
    assert policy.act(np.zeros(2)) in (0, 1)
    assert dqn("export", "--checkpoint", "run", "--onnx", "a.onnx").status == 0
    with pytest.raises(dqn_cli.InputError, match="trust_code=True"):
        policy.make_env()


def test_a_stored_wrapper_needs_trust_even_when_the_environment_is_named(dqn):
    dqn(*TRAIN, "--env", "CartPole-v1", "--run-dir", "run")
    assert "--trust-code" in dqn("eval", "--checkpoint", "run", *sets("env.id=CartPole-v1")).refusal
    assert "--trust-code" in dqn("train", "--resume", "run", "--env", "CartPole-v1", "--steps", 200).refusal


def test_a_torso_of_ones_own_trains_resumes_exactly_and_needs_trust(dqn):
    train = (*TRAIN, *sets("network.torso=./project/my_torso.py:Mine"))
    for folder, steps in (("whole", 120), ("halves", 60), ("halves", 120)):
        assert dqn(*train, "--run-dir", folder, "--steps", steps).status == 0
    halves, whole = outcome_of("halves"), outcome_of("whole")
    np.testing.assert_equal(halves["loop"]["learner"]["online"], whole["loop"]["learner"]["online"])
    assert whole["last"]["torso.bodies.0.1.1.num_batches_tracked"] == whole["loop"]["learner"]["updates"]
    with pytest.raises(dqn_cli.InputError, match=r"my_torso\.py"):
        dqn_cli.load_policy("whole")
    Path("project").rename("moved")
    policy = dqn_cli.load_policy("whole", overrides=["network.torso=moved/my_torso.py:Mine"])
    assert policy.q_values(np.zeros(2)).shape == (2,)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("env.id=./project/my_env.py:MyEnf", "MyEnf Path MyEnv Doubled"),
        ("env.id=./project/my_torso.py:Mine", "my_torso.py:Mine gymnasium.Env"),
        ("env.kwargs.fault=[]", "my_env.py:15). Check env.kwargs"),
        ("env.kwargs.colour=red", "Check env.kwargs"),
        ("network.torso=./project/my_env.py:MyEnv", "my_env.py:MyEnv torch.nn.Module"),
    ],
)
def test_a_wrong_reference_is_refused(dqn, setting, message):
    assert names(dqn(*TRAIN, *sets(setting)).refusal, message)

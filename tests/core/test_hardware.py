import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from helpers import PIXELS, QUICK, config_of, names, sets, spawn

import dqn_cli
from dqn_cli.backends.choice import choose_compute
from dqn_cli.core import hardware

GB = 10**9


@pytest.fixture
def cgroups(monkeypatch):
    def write(membership, files):
        for name, text in {"own": membership, **files}.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
        monkeypatch.setattr(hardware, "CGROUP_ROOT", Path())
        monkeypatch.setattr(hardware, "OWN_CGROUPS", Path("own"))

    return write


def test_version_2_limits_of_an_enclosing_cgroup_count(cgroups):
    job = {"job/memory.max": "1000", "job/memory.stat": "anon 300\nfile 600", "job/cpu.max": "50000 100000"}
    cgroups("0::/job/step", job | {"job/step/memory.max": "max", "job/step/cpu.max": "max 100000"})
    assert (hardware.available_memory_bytes(), hardware.usable_cores()) == (700, 1)
    assert hardware.total_memory_bytes() == 1000


def test_version_1_limits_count(cgroups):
    memory = {"memory/job/memory.limit_in_bytes": "1000", "memory/job/memory.stat": "total_rss 100"}
    cpu = {"cpu,cpuacct/job/cpu.cfs_quota_us": "100", "cpu,cpuacct/job/cpu.cfs_period_us": "100"}
    cgroups("4:memory:/job\n3:cpu,cpuacct:/job", memory | cpu)
    assert (hardware.available_memory_bytes(), hardware.usable_cores()) == (900, 1)


def test_a_replay_that_cannot_fit_is_refused_before_anything_is_written(dqn):
    message = dqn("train", "--config", "pong.yaml", *sets("replay={capacity: 1e9, compress: false}")).refusal
    assert all(part in message for part in ("7,07", "GB", "available", "replay.capacity"))
    assert not Path("runs").exists()


def test_a_cgroup_limit_refuses_a_replay_that_the_machine_could_hold(dqn, cgroups):
    cgroups("0::/", {"memory.max": str(GB // 2)})
    assert "Lower replay.capacity" in dqn("train", "--config", "pong.yaml", *sets("replay.capacity=1e5")).refusal


def test_a_network_that_cannot_fit_is_refused(dqn):
    assert "Lower network.hidden" in dqn("train", "--env", "CartPole-v1", *sets("network.hidden=[1e6, 1e6]")).refusal


def test_a_small_mlp_trains_on_one_thread_and_the_caller_gets_their_setting_back():
    torch.set_num_threads(2)
    seen = set()

    class Spy(dqn_cli.Callback):
        def on_update_end(self, view):
            seen.add(torch.get_num_threads())

    dqn_cli.train(dqn_cli.load_config(None, [*QUICK, "env=CartPole-v1", "steps=60", "eval.every=0"]), callbacks=[Spy()])
    assert (seen, torch.get_num_threads()) == ({1}, 2)


@pytest.mark.parametrize("native", [False, True])
def test_convolutions_use_bfloat16_only_where_it_is_native(monkeypatch, native):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    assert choose_compute(config_of("env=ALE/Pong-v5", "network.torso=impala", "device=cpu"), PIXELS).bfloat16 == native


@pytest.mark.linux
@pytest.mark.skipif(not shutil.which("taskset"), reason="needs taskset")
@pytest.mark.parametrize("threads", ["auto", "8"])
def test_a_process_held_to_one_core_uses_one_thread(threads):
    settings = sets(*QUICK, "env.num_envs=1", "eval.every=0", f"threads={threads}")
    core = ("taskset", "-c", str(min(os.sched_getaffinity(0))))
    _, errors = spawn(
        "train", "--config", "pong", "--steps", 60, "--run-dir", "run", *settings, prefix=core
    ).communicate()
    assert "1 thread" in errors
    assert json.loads(Path("run/run.json").read_text())["threads"] == 1


def test_a_gpu_that_is_not_there_is_refused(dqn):
    assert names(dqn("train", "--env", "CartPole-v1", "--device", "cuda:99").refusal, "cuda:99 --device auto")

"""What runs and stored policies make of a GPU, and of its absence."""

import dataclasses
import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from cuda_stand_in import graphs_on_the_cpu
from helpers import CPU, PIXELS, QUICK, VECTOR, config_of, finish, learner_of, needs_cuda, outcome_of, sets

import dqn_cli
from dqn_cli.agent import agent
from dqn_cli.backends import compute, recording
from dqn_cli.backends.choice import choose_compute
from dqn_cli.backends.eager import EagerBackend
from dqn_cli.config.schema import SECTIONS
from dqn_cli.training.loop import Loop

CUDA = torch.device("cuda")
GRAPHS = dataclasses.replace(CPU, backend="cuda_graph")
JOB = (
    *QUICK,
    "env={id: CartPole-v1, num_envs: 8}",
    "backend=cuda_graph",
    "learner.target_every=12",
    "optimizer={name: soap, decay_steps: 200}",
    "exploration.decay_steps=50",
    "replay={prioritized: true, capacity: 96, beta_steps: 200}",
    "eval={every: 80, episodes: 1}",
)


@pytest.fixture
def _a_gpu_is_seen(monkeypatch):
    show_gpu(monkeypatch, (9, 0), ["sm_75", "sm_90"])


def show_gpu(monkeypatch, capability, builds):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: builds)


@pytest.mark.usefixtures("_a_gpu_is_seen")
@pytest.mark.parametrize(
    ("spec", "settings", "expected"),
    [
        (VECTOR, (), ("cpu", "compiled", "fp32")),
        (VECTOR, ("network.hidden=[1024, 1024]",), ("cuda", "eager", "fp32")),
        (VECTOR, ("device=cuda",), ("cuda", "eager", "fp32")),
        (VECTOR, ("backend=cuda_graph",), ("cuda", "cuda_graph", "fp32")),
        (PIXELS, ("network.torso=pooled",), ("cpu", "compiled", "fp32")),
        (PIXELS, ("network.torso=pooled", "device=cuda"), ("cuda", "eager", "fp32")),
        (PIXELS, ("network={torso: pooled, memory: gru}",), ("cuda", "eager", "fp32")),
        (PIXELS, ("env=ALE/Pong-v5", "network={torso: nature, hidden: [512]}"), ("cuda", "eager", "fp32")),
        (PIXELS, ("network={torso: impala, hidden: [16]}",), ("cuda", "eager", "fp32")),
        (PIXELS, ("network.torso=impala", "precision=bf16"), ("cuda", "eager", "bf16")),
        (PIXELS, ("network.torso=impala", "backend=cuda_graph"), ("cuda", "cuda_graph", "fp32")),
    ],
)
def test_auto_takes_a_gpu_only_for_large_work_in_float32_and_without_graphs(spec, settings, expected):
    chosen = choose_compute(config_of(*settings), spec)
    assert (chosen.device.type, chosen.backend, chosen.precision) == expected


@pytest.mark.usefixtures("_a_gpu_is_seen")
@pytest.mark.parametrize("preset", ["pong", "atari", "atari-100k"])
def test_the_measured_presets_stay_on_the_cpu_beside_a_gpu(preset):
    chosen = choose_compute(dqn_cli.load_config(preset), PIXELS)
    assert (chosen.device.type, chosen.backend, chosen.precision) == ("cpu", "compiled", "fp32")


@pytest.mark.parametrize(
    ("capability", "builds", "device"),
    [
        ((6, 1), ["sm_75", "sm_80", "sm_120", "compute_120"], "cpu"),
        ((12, 0), ["sm_50", "sm_90"], "cpu"),
        ((8, 0), ["sm_75", "sm_86"], "cpu"),
        ((10, 3), ["sm_100a", "compute_90a"], "cpu"),
        ((6, 1), ["sm_60", "sm_70"], "cuda"),
        ((8, 9), ["sm_80", "sm_90"], "cuda"),
        ((12, 0), ["sm_90", "compute_90"], "cuda"),
        ((9, 4), ["gfx90a", "gfx942"], "cuda"),
    ],
)
def test_auto_takes_only_a_gpu_that_torch_was_built_for(monkeypatch, capsys, capability, builds, device):
    show_gpu(monkeypatch, capability, builds)
    assert choose_compute(config_of("network.torso=impala"), PIXELS).device.type == device
    lines = capsys.readouterr().err.splitlines()
    assert [f"{capability[0]}.{capability[1]}" in line for line in lines] == [True] * (device == "cpu")


def test_with_an_unsupported_gpu_auto_trains_on_the_cpu_and_cuda_is_refused(dqn, monkeypatch):
    show_gpu(monkeypatch, (6, 1), ["sm_75"])
    command = ("train", "--steps", 8, "--run-dir", "run", *sets(*JOB, "backend=eager", "network.hidden=[1024, 1024]"))
    assert "compute capability is 6.1" in dqn(*command, "--device", "cuda").refusal
    assert dqn(*command).status == 0
    assert json.loads(Path("run/run.json").read_text())["device"] == "cpu"


@pytest.mark.usefixtures("_a_gpu_is_seen")
def test_auto_takes_the_cpu_where_cuda_does_not_start(monkeypatch, capsys):
    def fail(device):
        raise RuntimeError("The NVIDIA driver on your system is too old.\nPlease update it.")

    monkeypatch.setattr(torch.cuda, "get_device_capability", fail)
    assert choose_compute(config_of("network.torso=impala"), PIXELS).device.type == "cpu"
    assert "driver on your system is too old" in capsys.readouterr().err


@pytest.mark.usefixtures("_a_gpu_is_seen")
@pytest.mark.parametrize("key", ["network.dueling", "learner.munchausen"])
def test_a_switch_that_graphs_do_not_list_falls_to_eager(monkeypatch, key):
    monkeypatch.setattr(recording, "SWITCHES", recording.SWITCHES - {key.partition(".")[2]})
    configs = (config_of("backend=cuda_graph", f"{key}={on}") for on in (False, True))
    assert [choose_compute(config, VECTOR).backend for config in configs] == ["cuda_graph", "eager"]


def test_graphs_list_only_keys_that_exist():
    assert SECTIONS["network"].model_fields.keys() | SECTIONS["learner"].model_fields.keys() >= recording.SWITCHES


@pytest.mark.usefixtures("_a_gpu_is_seen")
@pytest.mark.parametrize("preset", ["pong-gpu", "atari-gpu"])
def test_the_presets_for_a_gpu_take_graphs(preset):
    assert choose_compute(dqn_cli.load_config(preset), PIXELS).backend == "cuda_graph"


def test_a_back_end_takes_a_stored_policy_to_its_own_device():
    network = learner_of(VECTOR).online
    EagerBackend(network, dataclasses.replace(CPU, device=torch.device("meta")))
    assert {network.device.type, *(parameter.device.type for parameter in network.parameters())} == {"meta"}


@pytest.mark.parametrize(("device", "cause"), [("auto", "finds none"), ("cpu", "the device is cpu")])
def test_graphs_without_cuda_are_refused(dqn, monkeypatch, device, cause):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    command = ("train", "--steps", 80, "--run-dir", "run", "--device", device, *sets(*JOB))
    (line,) = dqn(*command).refusal.splitlines()
    assert not Path("run").exists()
    assert all(words in line for words in ("needs a CUDA GPU", cause, "--set backend=auto"))
    assert dqn(*command, *sets("backend=eager")).status == 0


@pytest.mark.slow
def test_a_policy_from_graphs_is_used_and_trained_on_without_a_gpu(dqn, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with graphs_on_the_cpu():
        dqn("train", "--steps", 80, "--run-dir", "run", *sets(*JOB))
    assert json.loads(Path("run/run.json").read_text())["backend"] == "cuda_graph"
    assert len(dqn("eval", "--checkpoint", "run", "--episodes", 2, "--json").json["returns"]) == 2
    assert dqn_cli.load_policy("run").act(np.zeros(4)) in (0, 1)
    assert dqn("play", "--checkpoint", "run", "--episodes", 1, "--video", "game.gif").status == 0
    assert dqn("export", "--checkpoint", "run", "--onnx", "policy.onnx").status == 0
    assert dqn("train", "--resume", "run", "--steps", 160, *sets("backend=eager"), "--json").json["steps"] == 160


def assert_resumes_exactly(dqn, device):
    for run, steps in (("whole", 240), ("halves", 160), ("halves", 240)):
        outcome = dqn("train", "--steps", steps, "--run-dir", run, "--device", device, *sets(*JOB))
        assert outcome.status == 0 and "not exact" not in outcome.err and "self-check" not in outcome.err
    np.testing.assert_equal(*(outcome_of(run)["loop"]["replay"] for run in ("whole", "halves")))
    np.testing.assert_equal(*(outcome_of(run)["last"] for run in ("whole", "halves")))


def test_a_run_with_late_priorities_resumes_exactly(dqn):
    with graphs_on_the_cpu():
        assert_resumes_exactly(dqn, "cpu")


@needs_cuda
def test_a_run_on_cuda_graphs_resumes_exactly(dqn):
    assert_resumes_exactly(dqn, "cuda")


def test_late_priorities_revive_no_slot_that_has_been_overwritten():
    """With one round of updates for each step of the environments, being late changes nothing at all."""
    settings = ("steps=240", "optimizer={name: adam, lr: 0.0078125, lr_end: null}", "learner.target_every=8")
    config, states = dqn_cli.load_config(None, [*JOB, *settings]), []
    with graphs_on_the_cpu():
        for each in (GRAPHS, CPU):
            with closing(Loop(config, each)) as loop:
                finish(loop)
                assert loop.agent.backend == each.backend
                states.append(loop.agent.state_dict(with_replay=True))
    np.testing.assert_equal(*states)


def test_priorities_that_are_still_on_their_way_are_saved():
    config = dqn_cli.load_config(None, [*JOB, "steps=80"])
    with graphs_on_the_cpu(), closing(Loop(config, GRAPHS)) as loop:
        finish(loop)
        before = loop.agent.state_dict(with_replay=True)["replay"]["sampler"]["masses"].copy()
        loop.agent.learn(range(81, 83))
        assert (loop.agent.state_dict(with_replay=True)["replay"]["sampler"]["masses"] != before).any()


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("seed=0", None),
        ("network.head=categorical", "categorical"),
        ("network={torso: grid, pool_to: 2}", None),
        ("network={torso: grid, pool_to: 3}", "pool_to"),
    ],
)
def test_kernels_that_add_in_no_fixed_order_are_named(setting, words):
    config = config_of(setting)
    assert [words in reason for reason in compute.unrepeatable_kernels(config, CUDA)] == [True] * bool(words)
    assert not compute.unrepeatable_kernels(config, CPU.device)
    assert compute.unrepeatable_kernels(config, torch.device("mps"))


def test_a_resume_on_such_kernels_says_that_it_is_not_exact(dqn, monkeypatch):
    monkeypatch.setattr(agent, "unrepeatable_kernels", lambda config, _: compute.unrepeatable_kernels(config, CUDA))
    job = ("train", "--run-dir", "run", *sets(*JOB, "backend=eager", "network.head=categorical"))
    assert "not exact" not in dqn(*job, "--steps", 80).err
    assert "This resume is not exact" in dqn(*job, "--steps", 88).err


def cuda_settings():
    cudnn = torch.backends.cudnn
    precisions = (each.fp32_precision for each in (cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul))
    return *precisions, cudnn.deterministic, cudnn.benchmark


@pytest.mark.parametrize("fails", [False, True])
def test_a_run_turns_tf32_off_and_gives_the_caller_their_settings_back(monkeypatch, fails):
    def as_on_a_gpu(self, online, chosen, begin=EagerBackend.__init__):
        # The network stays on the CPU, but claims to be where the back end wants it.
        online.device = CUDA
        begin(self, online, dataclasses.replace(chosen, device=CUDA))
        online.device = CPU.device

    class Spy(dqn_cli.Callback):
        def on_update_end(self, view):
            seen.add(cuda_settings())
            if fails:
                raise ZeroDivisionError

    monkeypatch.setattr(EagerBackend, "__init__", as_on_a_gpu)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    before, seen = cuda_settings(), set()
    config = dqn_cli.load_config(None, [*JOB, "backend=eager", "device=cpu", "steps=64"])
    if fails:
        with pytest.raises(ZeroDivisionError):
            dqn_cli.train(config, callbacks=[Spy()])
    else:
        dqn_cli.train(config, callbacks=[Spy()])
    assert (seen, cuda_settings()) == ({("ieee", "ieee", "ieee", True, False)}, before)
    # Torch's older switch raises if the newer ones are left at odds with it.
    assert torch.backends.cudnn.allow_tf32


@needs_cuda
def test_float32_on_cuda_has_all_of_its_bits():
    observations = np.random.default_rng(0).integers(256, size=(32, 4, 84, 84), dtype=np.uint8)
    with compute.restoring_torch_threads():
        computes = (dataclasses.replace(CPU, device=CUDA), CPU)
        networks = [learner_of(PIXELS, "network.torso=nature", compute=each).online for each in computes]
        features = [network.torso(network.inputs(observations)).cpu() for network in networks]
    torch.testing.assert_close(*features, rtol=0, atol=3e-5 * features[1].abs().max().item())

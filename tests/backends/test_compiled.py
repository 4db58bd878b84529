"""The compiled back end as users meet it: when it is chosen, its cache, its threads, and whole runs."""

import dataclasses
import json
import shutil
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import numba
import numpy as np
import pytest
import torch
from helpers import COMPILED, PIXELS, QUICK, VECTOR, batch_of, config_of, learner_of, outcome_of, sets

import dqn_cli
from dqn_cli.backends.choice import choose_compute
from dqn_cli.core import hardware
from dqn_cli.core.errors import RunError
from dqn_cli.core.spec import Part

FLOAT_PIXELS = dataclasses.replace(PIXELS, parts=(Part("image", (84, 84), "float32", "float32"),))


@pytest.mark.parametrize(
    ("spec", "settings", "backend"),
    [
        (VECTOR, (), "compiled"),
        (VECTOR, ("backend=eager",), "eager"),
        (VECTOR, ("precision=bf16",), "eager"),
        (PIXELS, ("network={torso: pooled, head: implicit, width: 2}",), "compiled"),
        (PIXELS, ("network.torso=pooled", "backend=eager"), "eager"),
        (PIXELS, ("network.torso=pooled", "precision=bf16"), "eager"),
        (PIXELS, ("network.torso=impala", "backend=compiled"), "eager"),
        (PIXELS, ("network.torso=nature",), "eager"),
        (PIXELS, ("network.torso=nature", "env=ALE/Pong-v5", "precision=fp32"), "compiled"),
        (FLOAT_PIXELS, ("network.torso=pooled",), "eager"),
    ],
)
def test_a_run_gets_the_first_back_end_that_supports_it(spec, settings, backend):
    assert choose_compute(config_of("device=cpu", *settings), spec).backend == backend


def test_the_kernels_keep_float32_on_a_processor_with_bfloat16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    compute = choose_compute(config_of("device=cpu", "network.torso=pooled"), PIXELS)
    assert (compute.backend, compute.precision) == ("compiled", "fp32")


@pytest.mark.parametrize(
    ("settings", "backend"),
    [
        (("network.torso=nature",), "eager"),
        (("network.torso=nature", "precision=fp32"), "compiled"),
        (("network.torso=nature", "backend=compiled"), "compiled"),
        (("network.torso=grid", "optimizer.name=adam", "threads=2"), "eager"),
        (("network.torso=grid", "optimizer.name=adam"), "compiled"),
    ],
)
def test_auto_leaves_to_torch_what_it_does_faster(monkeypatch, settings, backend):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    assert choose_compute(config_of("device=cpu", "env=ALE/Pong-v5", *settings), PIXELS).backend == backend


def test_with_numba_turned_off_a_run_takes_eager(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    assert choose_compute(config_of("device=cpu"), VECTOR).backend == "eager"


def test_the_plan_and_the_record_name_the_back_end_and_a_resume_may_change_it(dqn):
    train = ("train", "--env", "CartPole-v1", "--device", "cpu", "--run-dir", "run", *sets(*QUICK, "eval.every=0"))
    assert "Back end       compiled\n" in dqn(*train, "--steps", 100).err
    assert json.loads(Path("run/run.json").read_text())["backend"] == "compiled"
    assert "backend: auto" in Path("run/config.yaml").read_text()
    resumed = dqn(*train, "--steps", 200, *sets("backend=compiled", "precision=bf16")).err
    assert "eager (compiled does not support this run)" in resumed
    assert "backend compiled is now eager" in resumed


@pytest.mark.parametrize(
    ("spec", "settings"),
    [
        (PIXELS, ("network={torso: pooled, hidden: [128]}", "optimizer.name=soap", "learner.shift_pixels=2")),
        (VECTOR, ("network={hidden: [256, 256], dueling: true}",)),
    ],
)
def test_the_bits_do_not_depend_on_the_number_of_threads(spec, settings):
    states, before = [], threading.active_count()
    for threads in (1, 2, 5):
        learner = learner_of(spec, *settings, compute=dataclasses.replace(COMPILED, threads=threads))
        with closing(learner.backend):
            for step in range(5):
                learner.update(batch_of(spec, step, size=30), [step])
        states.append(learner.state_dict())
    np.testing.assert_equal(states[1:], states[:-1])
    assert threading.active_count() <= before


@pytest.mark.parametrize("layer", [0, 3, 5, 8])
def test_a_nan_in_any_convolution_stops_the_run(layer):
    learner = learner_of(PIXELS, "network.torso=pooled", compute=COMPILED)
    learner.online.torso.bodies[0][layer].weight.data[0] = torch.nan
    with pytest.raises(RunError, match="diverged"):
        learner.update(batch_of(PIXELS), [0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "torso", "backend", "updates"),
    [
        ("pong", "pooled", "compiled", 13),
        pytest.param("pong", "impala", "eager", 13, marks=pytest.mark.very_slow),
        pytest.param("atari-100k", "pooled", "compiled", 14, marks=pytest.mark.very_slow),
        ("atari", "pooled", "compiled", 14),
    ],
)
def test_a_whole_atari_run_on_two_threads_resumes_exactly(dqn, monkeypatch, preset, torso, backend, updates):
    monkeypatch.setattr(hardware, "usable_cores", lambda: 2)
    small = (
        "env={num_envs: 4, max_episode_steps: 30}",
        "learner.update_every=8",
        "eval={starts: 0, every: 80, episodes: 1, confirm_episodes: 0}",
        # They would otherwise follow the budget, which is shorter in the first half.
        "optimizer.decay_steps=160",
        "replay.beta_steps=160",
    )
    settings = sets(*QUICK, *small, "threads=2", f"network={{torso: {torso}, width: 0.5}}")
    for folder, steps in (("whole", 160), ("halves", 80), ("halves", 160)):
        outcome = dqn("train", "--config", preset, "--device", "cpu", *settings, "--run-dir", folder, "--steps", steps)
        assert outcome.status == 0 and "not exact" not in outcome.err
    record = json.loads(Path("halves/run.json").read_text())
    assert (record["backend"], record["threads"], record["updates"]) == (backend, 2, updates)
    for part in ("loop", "last", "best", "tables"):
        np.testing.assert_equal(outcome_of("halves")[part], outcome_of("whole")[part])


@pytest.mark.slow
@pytest.mark.very_slow
def test_processes_that_start_together_on_an_unwritable_install_compile_once(monkeypatch):
    shutil.copytree(Path(dqn_cli.__file__).parent, "site/dqn_cli", ignore=shutil.ignore_patterns("__pycache__"))
    # A file in the folder's place keeps even root out.
    Path("site/dqn_cli/backends/kernels/__pycache__").touch()
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    for name, folder in (("PYTHONPATH", "site"), ("HOME", "home"), ("XDG_CACHE_HOME", "home/.cache")):
        monkeypatch.setenv(name, str(Path(folder).absolute()))
    code = "from dqn_cli.backends.kernels import adam, threads; threads.ThreadPool(2).close()"
    processes = [subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True) for _ in range(8)]
    errors = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0] * 8, errors
    assert sum("Compiling the kernels" in text for text in errors) == 1

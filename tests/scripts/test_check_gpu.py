import importlib
import json
import sys
from pathlib import Path

import psutil
import pytest
import torch


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return importlib.import_module("check_gpu")


@pytest.fixture
def check_gpu(script, monkeypatch):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["check_gpu.py", *arguments])
        return script.main(), json.loads(Path("gpu-report.json").read_text())["parts"]

    return run


@pytest.mark.slow
@pytest.mark.very_slow
def test_the_short_form_runs_through(script, check_gpu, monkeypatch):
    # The limits are for a machine that does nothing else.
    monkeypatch.setattr(script, "LIMITS", dict.fromkeys(script.LIMITS, 500))
    status, parts = check_gpu("--device", "cpu")
    assert (status, [part["status"] for part in parts.values()]) == (0, ["passed"] * 5), parts
    assert parts["tests"]["tests_passed"] > 0
    assert "optimizer covariances" in parts["against_eager"]["pong-gpu"]["differences"]
    assert parts["resume"]["resumed_from_step"] > 0
    assert parts["benchmark"]["cuda_graph"]["steps_per_second"] > 0
    assert parts["pong"]["run"]["updates"] > 0


def test_a_part_that_runs_out_of_time_is_ended_and_the_next_still_runs(script, check_gpu, monkeypatch):
    assert sum(script.LIMITS.values()) < 8 * 60
    monkeypatch.setattr(script, "LIMITS", dict.fromkeys(script.LIMITS, 0))
    before = set(psutil.Process().children(recursive=True))
    status, parts = check_gpu("resume", "pong", "--device", "cpu")
    assert (status, [part["status"] for part in parts.values()]) == (1, ["timed_out"] * 2)
    assert set(psutil.Process().children(recursive=True)) <= before


def test_a_part_that_fails_leaves_its_log(script):
    result = script.run_part("against_eager", "cuda:99", seconds=500)
    assert result["status"] == "failed" and "The device is cuda:99" in result["log"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [((), "use --device cpu"), (("ping",), "The parts are"), (("--device=cpu", "--out=no/such.json"), "another --out")],
)
def test_what_cannot_work_is_refused_at_once(check_gpu, monkeypatch, capsys, arguments, words):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(SystemExit, match="2"):
        check_gpu(*arguments)
    assert words in capsys.readouterr().err


def test_every_test_that_needs_cuda_is_among_those_that_it_runs(script):
    commands = importlib.import_module("gpu_checks.commands")
    files = (path for path in commands.ROOT.glob("tests/**/test_*.py") if path != Path(__file__))
    needing = {
        path for path in files if any(mark in path.read_text("utf-8") for mark in ("needs_cuda", "not torch.cuda"))
    }
    assert needing == {commands.ROOT / name for name in commands.CUDA_TEST_FILES}

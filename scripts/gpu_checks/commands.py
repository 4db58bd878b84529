"""The parts that run whole commands. On a CPU they are short, and take `eager` in place of `cuda_graph`."""

import csv
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.policy_file import read_policy

Findings = Iterator[tuple[str, Any]]

ROOT = Path(__file__).parents[2]
# Named, since collecting the whole suite imports much that these do not need.
CUDA_TEST_FILES = (
    "tests/backends/test_cuda_graph.py",
    "tests/backends/test_gpu_runs.py",
    "tests/agent/test_learner.py",
    "tests/training/test_resume.py",
)
SMALL = ("env={num_envs: 2, max_episode_steps: 50}", "learner={learning_starts: 64, batch_size: 4, update_every: 8}")
ON_A_CPU = (*SMALL, "backend=eager", "threads=1", "replay.capacity=1_000")
PONG_SCORE, PONG_TARGET_SECONDS = 18, 45


def cuda_tests(device: str, folder: Path) -> Findings:
    selected = "on_cuda or between_a_gpu" if device == "cuda" else "stand_in and each_run_of_a_graph"
    files, results = CUDA_TEST_FILES if device == "cuda" else CUDA_TEST_FILES[:1], folder / "junit.xml"
    options = ["-n0", "-q", "--tb=short", "-p", "no:cacheprovider", f"--junitxml={results}", "-k", selected]
    finished = subprocess.run([sys.executable, "-m", "pytest", *options, *files], cwd=ROOT)
    cases = list(ElementTree.parse(results).iter("testcase"))
    faults = {
        case.attrib["name"]: f"{fault.tag}: {fault.get('message', '')[:300]}"
        for case in cases
        for fault in case
        if fault.tag in ("failure", "error", "skipped")
    }
    yield "tests_passed", len(cases) - len(faults)
    yield "tests_not_passed", faults
    if finished.returncode or faults:
        sys.exit("Not all tests passed.")


def kill_and_resume(device: str, folder: Path) -> Findings:
    """Kills a Pong run after its first checkpoint, and compares its end with that of an unbroken run."""
    period = 2_048 if device == "cuda" else 128
    settings = ["eval.every=0", f"checkpoint.every={period}"]
    settings += ["env.num_envs=8", "learner={learning_starts: 512, update_every: 8}"] if device == "cuda" else ON_A_CPU
    killed, unbroken = RunDirectory(folder / "killed"), RunDirectory(folder / "unbroken")
    with subprocess.Popen([*_train(device, killed, settings), "--steps", "1e9"]) as process:
        try:
            while not killed.checkpoints.newest_first():
                if process.poll() is not None:
                    sys.exit("The run ended before it could be killed.")
                time.sleep(0.01)
        finally:
            process.kill()
    saved = killed.checkpoints.newest_first()[0].step
    yield "killed_after_step", saved
    resumed, _ = (_run(*_train(device, run, settings), "--steps", saved + period) for run in (killed, unbroken))
    yield "resumed_from_step", resumed["resumed_from_step"]
    ours, theirs = (read_policy(run.last_policy).weights for run in (killed, unbroken))
    difference = max(float(np.abs(ours[name] - theirs[name]).max()) for name in theirs)
    yield "largest_difference", difference
    if resumed["resumed_from_step"] != saved or difference != 0:
        sys.exit("The resumed run is not the unbroken one.")


def pong(device: str, folder: Path) -> Findings:
    """The time is from launch to exit, and includes the evaluations that find the score."""
    run, started = RunDirectory(folder / "pong"), time.monotonic()
    settings = [
        f"eval.stop_at={PONG_SCORE}",
        *([] if device == "cuda" else [*ON_A_CPU, "steps=128", "eval.episodes=1"]),
    ]
    result = _run(*_train(device, run, settings))
    seconds, has_won = round(time.monotonic() - started, 1), result["status"] == "reached_target"
    yield "run", result | {"seconds": seconds}
    yield "evaluations", list(csv.DictReader(run.evaluations.read_text(encoding="utf-8").splitlines()))
    if device == "cuda":
        yield "target", {"seconds": PONG_TARGET_SECONDS, "met": has_won and seconds <= PONG_TARGET_SECONDS}
    if device == "cuda" and not has_won:
        sys.exit(f"Pong did not reach {PONG_SCORE}.")


def _train(device: str, run: RunDirectory, settings: list[str]) -> list[str]:
    options = ["--config", "pong-gpu", "--device", device, "--run-dir", str(run.path)]
    return [sys.executable, "-m", "dqn_cli", "train", *options, *(f"--set={setting}" for setting in settings)]


def _run(*command: object) -> Any:
    messages = []
    with subprocess.Popen(
        [*map(str, command), "--json"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8"
    ) as process:
        assert process.stdout and process.stderr
        # Passed on at once, so that the log of a run which is cut off shows how far it came.
        for line in process.stderr:
            print(line, end="", flush=True)
            messages.append(line)
        output = process.stdout.read()
    if process.returncode or any("uses eager" in line or "not exact" in line for line in messages):
        sys.exit("The command failed, gave up its graphs, or did not resume exactly.")
    return json.loads(output)

"""How a sweep stops its workers. None of it may need a signal between processes, which Windows lacks."""

import json
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from helpers import QUICK, has_logged_past

from dqn_cli.config.loading import read_sources
from dqn_cli.experiments.planning.planner import Planner
from dqn_cli.experiments.planning.sweep import plan_sweep
from dqn_cli.experiments.running.executors import LocalExecutor

# As on Windows, a signal that it sends itself ends it at once.
WORKER = """
import os, sys, time
from dqn_cli.core.signals import stop_signals
from dqn_cli.experiments.running.worker import stop_when_input_closes
os.kill = lambda _, number: os._exit(number)
stop_when_input_closes()
"""


def start(script):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-u", "-c", WORKER + script], **pipes)


def test_libraries_and_environments_do_not_share_the_input_that_the_worker_waits_on():
    with start("import numpy, stat; print(stat.S_ISFIFO(os.fstat(0).st_mode) or repr(sys.stdin.read()))") as worker:
        assert worker.stdout.readline() == "''\n"


def test_closed_input_asks_a_run_to_stop_and_leaves_it_time_to_save():
    script = """
with stop_signals(owns_process=False) as stop:
    stop.defer()
    print("training")
    while not stop.is_requested():
        time.sleep(0.01)
    print("saved")
"""
    with start(script) as worker:
        assert worker.stdout.readline() == "training\n"
        assert (worker.communicate()[0], worker.returncode) == ("saved\n", 0)


def test_a_worker_that_is_stopped_before_its_run_begins_ends_as_stopped():
    with start("while True: time.sleep(0.01)") as worker:
        worker.communicate()
    assert worker.returncode == 143


@pytest.mark.slow
def test_a_task_that_its_executor_stops_is_saved_and_has_not_failed():
    sources = read_sources(None, [*QUICK, "env=CartPole-v1", "device=cpu", "steps=1e6"])
    (run,) = plan_sweep(Planner(sources, False), Path("out"), (), (), [0])
    run.write_config()
    with closing(LocalExecutor([run.task], 1, 1)) as executor:
        executor.start(run.task)
        while not has_logged_past(run.task.run_dir, 60):
            assert not executor.collect()
            time.sleep(0.05)
        executor.stop(run.task)
        while not (ended := executor.collect()):
            time.sleep(0.05)
    record = json.loads((run.task.run_dir / "run.json").read_text())
    assert (ended, record["status"], record["checkpoint_step"]) == ({run.task: None}, "interrupted", record["step"])

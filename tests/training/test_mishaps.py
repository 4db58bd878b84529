"""Environments that fail, end the process or hang, and stops that come as several signals."""

import json
import shutil
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, names, outcome_of, read_csv, sets, spawn, wait_until

import dqn_cli
from dqn_cli.core import signals
from dqn_cli.runs import checkpoints
from dqn_cli.training import evaluator
from dqn_cli.training.loop import Loop

ENV = f"{Path(__file__).with_name('mishap_envs.py')}:Mishap"
SETTINGS = (*QUICK, "device=cpu", "steps=400", "eval={every: 1000, episodes: 2}")
TRAIN = ("train", "--env", ENV, *sets(*SETTINGS), "--run-dir")


@pytest.fixture(autouse=True)
def _armed(_in_scratch_folder):
    Path("armed").touch()


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr(signals, "SECONDS_BEFORE_NOTICE", 0)
    monkeypatch.setattr(signals, "SECONDS_OF_GRACE", 0.1)


def in_training(mishap):
    """At step 300 of the run."""
    return sets(f"env.kwargs={{mishap: {mishap}, at: 75}}")


def in_evaluation(mishap):
    return sets(f"env.eval_kwargs={{mishap: {mishap}}}")


def status_of(run):
    return json.loads(Path(run, "run.json").read_text())["status"]


@pytest.mark.parametrize("keep_replay", [True, False])
@pytest.mark.parametrize("accident", ["exception", "kill"])
def test_only_the_closing_evaluation_is_lost_to_an_accident_in_it(dqn, monkeypatch, accident, keep_replay):
    def note_the_disk(*arguments):
        shutil.copytree("exception", "kill", ignore=shutil.ignore_patterns(".lock"))
        return play(*arguments)

    play, settings = evaluator.measure_levels, in_evaluation("bug") + sets(f"checkpoint.keep_replay={keep_replay}")
    with monkeypatch.context() as patch:
        patch.setattr(evaluator, "measure_levels", note_the_disk)
        with pytest.raises(ZeroDivisionError):
            dqn(*TRAIN, "exception", *settings)
    Path("armed").unlink()
    resumed = dqn(*TRAIN, accident, *settings, "--json")
    assert (resumed.json["resumed_from_step"], resumed.json["status"]) == (400, "finished")
    assert "not exact" not in resumed.err
    dqn(*TRAIN, "unbroken", *settings)
    np.testing.assert_equal(outcome_of(accident), outcome_of("unbroken"))


def test_an_exception_in_a_periodic_evaluation_loses_no_training(dqn):
    settings = in_evaluation("bug") + sets("eval.every=200")
    with pytest.raises(ZeroDivisionError):
        dqn(*TRAIN, "run", *settings)
    Path("armed").unlink()
    assert dqn(*TRAIN, "run", *settings, "--json").json["resumed_from_step"] == 200
    dqn(*TRAIN, "unbroken", *settings)
    np.testing.assert_equal(outcome_of("run"), outcome_of("unbroken"))


@pytest.mark.parametrize(("settings", "step"), [(in_training("exit"), 300), (in_evaluation("exit"), 400)])
def test_an_environment_that_calls_sys_exit_fails_the_run_which_is_saved(dqn, settings, step):
    outcome = dqn(*TRAIN, "run", *settings, "--json")
    assert (outcome.status, json.loads(outcome.out)["status"], status_of("run")) == (1, "failed", "failed")
    assert names(outcome.err, f"mishap_envs.py: sys.exit(0) checkpoint {step}")
    Path("armed").unlink()
    resumed = dqn(*TRAIN, "run", *settings, "--json")
    assert (resumed.json["resumed_from_step"], resumed.json["updates"]) == (step, 175)
    assert ("not exact" in resumed.err) == (step == 300)
    assert {row["length"] for row in read_csv(Path("run/episodes.csv"))} == {7}


def test_sys_exit_in_an_environment_is_no_success_in_other_commands_or_in_python(dqn):
    with pytest.raises(dqn_cli.RunError, match=r"sys\.exit"):
        dqn_cli.train(dqn_cli.load_config(None, [f"env={ENV}", *SETTINGS, "env.eval_kwargs.mishap=exit"]), "run")
    outcome = dqn("eval", "--checkpoint", "run", "--trust-code")
    assert (outcome.status, "sys.exit(0)" in outcome.err) == (1, True)


@pytest.mark.parametrize("settings", [in_training("disk"), in_evaluation("disk")])
def test_an_oserror_from_the_environment_is_not_taken_for_a_full_disk(dqn, settings):
    with pytest.raises(OSError, match="unplugged"):
        dqn(*TRAIN, "run", *settings)


@pytest.mark.parametrize("mishap", ["pipe", "eof"])
def test_a_simulator_that_has_gone_is_not_taken_for_a_closed_terminal(dqn, mishap):
    outcome = dqn(*TRAIN, "run", *in_training(mishap))
    assert outcome.status == 1
    assert all(part in outcome.err for part in ("Traceback", "mishap_envs.py", "the simulator has gone"))


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize(
    ("settings", "saved"),
    [(in_training("hang"), 300), (in_training("native_hang"), None), (in_evaluation("hang"), 400)],
    ids=["python", "native", "evaluation"],
)
def test_a_hung_run_says_what_it_waits_for_and_a_second_signal_ends_it(dqn, settings, saved):
    with Path("messages").open("w") as messages:
        process = spawn(*TRAIN, "run", *settings, stderr=messages)
    try:
        wait_until(Path("struck").exists, process)
        process.terminate()
        wait_until(lambda: "Mishap to end" in Path("messages").read_text(), process)
        process.terminate()
        assert process.wait(120) == 128 + signal.SIGTERM
    finally:
        process.kill()
        process.communicate()
    Path("armed").unlink()
    assert dqn(*TRAIN, "run", *settings, "--json").json["resumed_from_step"] == saved


def test_in_python_a_second_ctrl_c_saves_a_hung_run_and_reaches_the_caller(short_waits):
    def press_twice():
        while not Path("struck").exists():
            time.sleep(0.01)
        for _ in range(2):
            # A signal that comes just before the hang begins would be merged with the next.
            time.sleep(0.5)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    if not hasattr(signal, "pthread_kill"):
        pytest.skip("sends signals to a thread")
    config = dqn_cli.load_config(None, [f"env={ENV}", *SETTINGS, "env.kwargs={mishap: hang, at: 75}"])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press_twice, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        dqn_cli.train(config, "run")
    signal.signal(signal.SIGINT, before)
    assert status_of("run") == "interrupted"
    assert dqn_cli.train(config, "run").resumed_from_step == 300


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_that_comes_as_two_signals_saves_exactly(dqn, monkeypatch, number):
    def advance(loop):
        for _ in range(2 * (loop.step == 200)):
            signal.raise_signal(number)
        return real(loop)

    real = Loop.advance
    with monkeypatch.context() as patch:
        patch.setattr(Loop, "advance", advance)
        assert dqn(*TRAIN, "run").status == 128 + number
    assert dqn(*TRAIN, "run", "--json").json["resumed_from_step"] == 204
    dqn(*TRAIN, "unbroken")
    np.testing.assert_equal(outcome_of("run"), outcome_of("unbroken"))


def test_no_number_of_signals_cuts_a_slow_save_short(dqn, monkeypatch):
    def write_slowly(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(signals, "SECONDS_OF_GRACE", 0)
            for number in (signal.SIGTERM, signal.SIGINT) * 3:
                signal.raise_signal(number)
                time.sleep(0.15)
        write(*arguments)

    write = checkpoints.write_state
    monkeypatch.setattr(checkpoints, "write_state", write_slowly)
    assert dqn(*TRAIN, "run", *sets("checkpoint.every=200")).status == 128 + signal.SIGTERM
    assert (status_of("run"), Path("run/checkpoints/step-200").is_dir()) == ("interrupted", True)


def test_a_clock_that_stands_still_fails_nothing(dqn, monkeypatch):
    for name in ("monotonic", "perf_counter", "time"):
        monkeypatch.setattr(time, name, lambda: 1.8e9)
    for steps in (200, 400):
        assert dqn(*TRAIN, "run", "--steps", steps, "--json").json["steps"] == steps
    assert len(list(Path("run/tensorboard").iterdir())) == 2

import dataclasses
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, curves, outcome_of, read_csv, sets

import dqn_cli
from dqn_cli import Callback, InputError, RunError

SETTINGS = (*QUICK, "env=CartPole-v1", "device=cpu", "steps=200", "eval={every: 100, episodes: 2}")


def config(*overrides):
    return dqn_cli.load_config(None, [*SETTINGS, *overrides])


class Recorder(Callback):
    def __init__(self):
        self.starts, self.ends, self.episodes, self.evaluations = [], [], [], []

    def on_update_start(self, view):
        self.starts.append(view)

    def on_update_end(self, view):
        self.ends.append(view)
        return {"step": view.step}

    def on_episode_end(self, view):
        self.episodes.append(view)

    def on_evaluation(self, view):
        self.evaluations.append(view)
        return {"worst": min(view.returns)}


def test_the_public_names():
    functions, classes = (
        {"load_config", "train", "play", "plot", "record", "evaluate", "load_policy"},
        {"Callback", "DqnError", "InputError", "RunError", "ExplorationView", "LossView", "SamplerView"},
    )
    assert set(dqn_cli.__all__) == functions | classes


def test_train_and_evaluate_give_frozen_records_of_what_the_commands_print(dqn):
    result, printed = dqn_cli.train(config(), "api"), dqn("train", *sets(*SETTINGS), "--run-dir", "cli", "--json").json
    assert vars(result).keys() == printed.keys()
    np.testing.assert_equal(outcome_of("api"), outcome_of("cli"))
    evaluation = dqn_cli.evaluate(result.run_dir, episodes=3, seed=2)
    np.testing.assert_equal(
        vars(evaluation), dqn("eval", "--checkpoint", "api", "--episodes", 3, "--seed", 2, "--json").json
    )
    for record in (result, evaluation):
        with pytest.raises(dataclasses.FrozenInstanceError):
            record.steps = 0


def test_a_config_with_a_raised_budget_continues_its_run():
    dqn_cli.train(config(), "run")
    assert dqn_cli.train(config("steps=300"), "run").resumed_from_step == 200
    with pytest.raises(InputError, match=r"learner\.gamma"):
        dqn_cli.train(config("steps=400", "learner.gamma=0.5"), "run")


def test_runs_in_threads_equal_one_in_the_main_thread():
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: dqn_cli.train(config(), name), ["first", "second"]))
    dqn_cli.train(config(), "main")
    np.testing.assert_equal([outcome_of("first"), outcome_of("second")], [outcome_of("main")] * 2)


def test_callbacks_see_everything_log_metrics_and_change_nothing():
    recorder = Recorder()
    result = dqn_cli.train(config("learner.loss=mse"), "run", [recorder])
    assert len(recorder.starts) == len(recorder.ends) == result.updates
    end = recorder.ends[-1]
    assert (end.batch.observations.shape, end.loss) == (
        (8, 4),
        pytest.approx(np.mean((end.q_values - end.targets) ** 2)),
    )
    with pytest.raises(ValueError, match="read-only"):
        end.batch.returns[0] = 0
    assert [view.score for view in recorder.episodes] == [row["return"] for row in read_csv(Path("run/episodes.csv"))]
    assert curves("run")["callback/step"] == [(200, np.mean([view.step for view in recorder.ends]))]
    assert curves("run")["callback/worst"] == [(view.step, min(view.returns)) for view in recorder.evaluations]
    dqn_cli.train(config("learner.loss=mse"), "plain")
    np.testing.assert_equal(outcome_of("run")["loop"], outcome_of("plain")["loop"])


@pytest.mark.parametrize("method", ["on_update_start", "on_update_end", "on_episode_end", "on_evaluation"])
def test_a_callback_can_stop_the_run_which_can_then_go_on(method):
    stopper = type("Stopper", (Callback,), {method: lambda self, view: view.stop()})()
    stopped = dqn_cli.train(config(), "run", [stopper])
    assert (stopped.status, stopped.steps < 200) == ("interrupted", True)
    assert dqn_cli.train(config(), "run").resumed_from_step == stopped.steps


def test_ctrl_c_saves_the_run_and_then_reaches_the_caller():
    class Impatient(Callback):
        def on_evaluation(self, view):
            signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        dqn_cli.train(config(), "run", [Impatient()])
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert dqn_cli.train(config(), "run").resumed_from_step == 100


@pytest.mark.slow
def test_train_leaves_no_thread_and_does_not_tune_the_allocator():
    two_threads = ["env=ALE/Pong-v5", "steps=80", "eval.every=0", "threads=2", "network.torso=pooled"]
    script = f"""
import sys, threading, dqn_cli
looked_up = []
sys.addaudithook(lambda event, arguments: event == "ctypes.dlsym" and looked_up.append(arguments[1]))
dqn_cli.train(dqn_cli.load_config(None, {list(SETTINGS)}))
dqn_cli.train(dqn_cli.load_config(None, {[*SETTINGS, *two_threads]}))
print(threading.active_count(), "mallopt" in looked_up)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.split() == ["1", "False"], result.stderr
    assert "2 thread" in result.stderr


def test_a_callback_that_returns_something_else_is_told_what_to_return():
    with pytest.raises(RunError, match=r"returned False.*view\.stop\(\)"):
        dqn_cli.train(config(), callbacks=[type("Wrong", (Callback,), {"on_episode_end": lambda *_: False})()])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: dqn_cli.load_config("cartpole", "seed=1"), "should be a list"),
        (lambda run: dqn_cli.train(["CartPole-v1"]), "not be a list"),
        (lambda run: dqn_cli.train("cartpole", callbacks=[Recorder]), "instances"),
        (lambda run: dqn_cli.evaluate(run, episodes=0), "1 or more"),
        (lambda run: dqn_cli.evaluate(dqn_cli.load_policy(run)), "policy.act"),
        (lambda run: dqn_cli.evaluate(lambda _: 0, "CartPole-v1"), "as env="),
        (lambda run: dqn_cli.load_policy(run).act(np.zeros((2, 4))), r"of shape \(2, 4\), but its space has \(4,\)"),
        (lambda run: dqn_cli.load_policy(run).act((np.zeros(4), {})), "is a tuple, not an array"),
        (lambda run: dqn_cli.load_policy(run).act(np.zeros(4), mask=[0, 0]), "allows no action"),
        (lambda run: dqn_cli.load_policy(run).act(np.zeros(4), mask=[1]), "1 flags, for 2 actions"),
    ],
)
def test_bad_arguments_are_explained(cartpole_run, call, message):
    with pytest.raises(InputError, match=message):
        call(cartpole_run)


def test_a_policy_acts_on_its_q_values_and_obeys_a_mask(cartpole_run):
    policy, observation = dqn_cli.load_policy(cartpole_run), [0.0, 0.1, 0.1, 0.0]
    best = policy.q_values(observation).argmax()
    assert policy.act(observation) == best
    assert policy.act(observation, mask=np.arange(2) != best) == 1 - best


def test_a_naf_policy_gives_the_q_value_of_an_action():
    policy = dqn_cli.load_policy(dqn_cli.train(config("env=Aim-v0")).run_dir)
    action = policy.act([0])
    assert policy.q_values([0], action) > policy.q_values([0], action + 0.1)
    with pytest.raises(InputError, match=r"q_values\(observation, action\)"):
        policy.q_values([0])


def test_an_atari_policy_makes_its_stacked_game(pong_run):
    policy = dqn_cli.load_policy(pong_run)
    env = policy.make_env()
    observation, _ = env.reset(seed=0)
    assert (observation.shape, observation[:3].any(), observation[3].any()) == ((4, 84, 84), False, True)
    assert env.action_space.contains(policy.act(observation))

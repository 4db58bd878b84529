"""The Python API with dicts, and with classes and functions that are in no file."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from helpers import outcome_of
from toy_envs import Chain, Spaces

import dqn_cli
from dqn_cli.user_code import in_memory

SMALL = {
    "steps": 100,
    "device": "cpu",
    "network": {"hidden": (16,)},
    "learner": {"learning_starts": 20, "batch_size": np.int64(8)},
    "optimizer": {"lr_end": None},
    "exploration": {"decay_steps": 50},
    "eval": {"every": 0},
}


def defined_in_a_cell():
    class Local(Chain):
        def __init__(self, shape=()):
            super().__init__()
            assert isinstance(shape, tuple)

    return Local


def test_a_dict_may_extend_a_preset_and_is_left_as_it_was():
    settings = {"extends": "cartpole", "seed": 3, "learner": {"gamma": 0.5}}
    assert dqn_cli.load_config(settings) == dqn_cli.load_config("cartpole", ["seed=3", "learner.gamma=0.5"])
    assert settings == {"extends": "cartpole", "seed": 3, "learner": {"gamma": 0.5}}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"env": "CartPole-v1", "learner": {"gama": 1}}, "Did you mean learner.gamma"),
        ({"env": Chain()}, "give its class or a function, not an instance"),
        ({"env": {"id": "CartPole-v1", "kwargs": {"table": np.eye(2)}}}, "env.kwargs.table: a ndarray"),
    ],
)
def test_a_dict_with_a_mistake_is_refused(settings, words):
    with pytest.raises(dqn_cli.InputError, match=words):
        dqn_cli.train(settings)


def test_a_notebooks_environment_trains_is_scored_and_resumes_once_it_is_passed_again(dqn):
    def settings(steps):
        return SMALL | {"steps": steps, "env": {"id": defined_in_a_cell(), "kwargs": {"shape": (1, 2)}}}

    dqn_cli.train(settings(104), "halves")
    assert dqn_cli.evaluate("halves", 2).env == "<python>:Local"
    in_memory.objects.clear()
    assert "Define it again" in dqn("train", "--resume", "halves", "--steps", 200).refusal
    assert dqn_cli.load_policy("halves").act([0.0]) in (0, 1)
    assert len(dqn_cli.evaluate("halves", 2, env=defined_in_a_cell()).returns) == 2
    assert dqn_cli.train(settings(200), "halves").resumed_from_step == 104
    dqn_cli.train(settings(200), "whole")
    np.testing.assert_equal(outcome_of("halves")["last"], outcome_of("whole")["last"])


@pytest.mark.slow
def test_a_factory_a_wrapper_and_a_plug_in_may_be_lambdas_and_reach_the_workers():
    def tripled(env):
        return gymnasium.wrappers.TransformReward(env, lambda reward: 3 * reward)

    def forward(view):
        return np.ones(len(view.q_values), int)

    env = {"id": lambda: defined_in_a_cell()(), "wrappers": [tripled], "workers": 1}
    dqn_cli.train(SMALL | {"env": env, "exploration": {"rule": forward}}, "run")
    assert {row["return"] for row in outcome_of("run")["tables"][0]} == {3}


def test_a_class_that_can_be_imported_is_stored_by_its_module():
    assert dqn_cli.load_config({"env": Chain}).env.id == "toy_envs:Chain"


def test_a_function_is_scored_on_the_episodes_that_a_policy_gets(cartpole_run):
    policy = dqn_cli.load_policy(cartpole_run)
    theirs, ours = dqn_cli.evaluate(cartpole_run, 5, seed=3), dqn_cli.evaluate(policy.act, 5, seed=3, env="CartPole-v1")
    assert (ours.returns, ours.protocol, ours.checkpoint) == (theirs.returns, theirs.protocol, "act")


def test_a_function_gets_observations_of_the_space_and_the_mask_if_it_asks():
    space = Spaces("nested", "multi_discrete").observation_space

    def baseline(observation):
        assert space.contains(observation)
        return [[6, 1]]

    env = {"id": Spaces, "action_mask": False, "kwargs": {"observations": "nested", "actions": "multi_discrete"}}
    assert dqn_cli.evaluate(baseline, 1, env=env).lengths[0] > 1
    taxi = {"id": "Taxi-v4", "action_mask": True}
    assert dqn_cli.evaluate(lambda observation, mask: mask.argmax(), 1, env=taxi).returns == (-200,)
    with pytest.raises(dqn_cli.InputError, match="masked action 5"):
        dqn_cli.evaluate(lambda observation: 5, 1, env=taxi)


@pytest.mark.parametrize("action", [2, -1, 0.5, None, [0, 1]])
def test_an_action_outside_the_space_is_refused(action):
    with pytest.raises(dqn_cli.InputError, match="none of 2 actions"):
        dqn_cli.evaluate(lambda observation: action, 1, env="CartPole-v1")


def test_a_policy_acts_on_a_list_and_on_a_vector_environments_batch():
    dqn_cli.train(
        SMALL
        | {"env": {"id": Spaces, "action_mask": False, "kwargs": {"observations": "tuple", "actions": "multi_binary"}}},
        "run",
    )
    policy = dqn_cli.load_policy("run", trust_code=True)
    batch, _ = gymnasium.vector.SyncVectorEnv([policy.make_env] * 20).reset(seed=0)
    rows, masks = list(zip(*batch, strict=True)), np.eye(8)[np.arange(20) % 8]
    for observations in (batch, rows):
        np.testing.assert_equal(policy.act_batch(observations), [policy.act(row) for row in rows])
    np.testing.assert_equal(policy.act_batch(batch, masks), list(map(policy.act, rows, masks)))
    with pytest.raises(dqn_cli.InputError, match="batch"):
        policy.act_batch(rows[0])


def test_callbacks_hear_of_the_start_each_log_and_the_end():
    class Listener(dqn_cli.Callback):
        def __init__(self):
            self.views = []

        def on_start(self, view):
            self.views.append(view)

        on_log = on_end = on_start

    dqn_cli.train(SMALL | {"env": Chain, "eval": {"every": 100}}, "run", [listener := Listener()])
    start, *logs, end = listener.views
    logged = outcome_of("run")["curves"]
    assert (start.step, start.run_dir, start.config["steps"]) == (0, Path("run"), 100)
    assert {name for log in logs for name in log.scalars} == {*logged, "speed/steps_per_second"}
    assert (end.status, end.score) == ("finished", pytest.approx(logged["eval/return"][-1][1]))

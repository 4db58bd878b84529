"""Choosing the parts of a Dict observation."""

import shlex
from typing import ClassVar

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Text, Tuple
from helpers import QUICK, config_of, names, sets

import dqn_cli
from dqn_cli.envs.factory import probe_spec


class Errand(gymnasium.Env):
    metadata: ClassVar = {"render_modes": ["rgb_array"]}
    action_space = Discrete(2)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode
        self.observation_space = Dict(
            {
                "view": Box(0, 255, (9, 9, 3), np.uint8),
                "mission": Text(9),
                "body": Dict(heading=Discrete(4), notes=Tuple((Text(3), Box(0, 1, (2,))))),
                "no": Discrete(2),
            }
        )

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), float(action), False, self.steps == 5, {}

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


gymnasium.register("Errand-v0", Errand)


@pytest.mark.slow
@pytest.mark.very_slow
def test_chosen_keys_work_from_check_to_export(dqn):
    env = "env={id: Errand-v0, observation_keys: [view, body.heading], frame_stack: 2, image_size: 6, workers: 1}"
    assert dqn("check", *sets(env)).status == 0
    trained = dqn("train", "--steps", 64, "--run-dir", "run", *sets(*QUICK, env, "env.max_episode_steps=20"))
    assert "body.heading: one-hot of 4, view: 6×6×3 uint8 image (channels last), 2 stacked" in trained.err
    scored = dqn("eval", "--checkpoint", "run", "--episodes", 1, "--json").json
    assert scored["protocol"]["observation_keys"] == ["view", "body.heading"]
    assert dqn("play", "--checkpoint", "run", "--fps", 10_000).status == 0
    assert dqn("export", "--checkpoint", "run", "--onnx", "a.onnx").status == 0
    inputs = onnxruntime.InferenceSession("a.onnx").get_inputs()
    assert [entry.name for entry in inputs] == ["observation.body.heading", "observation.view"]
    policy = dqn_cli.load_policy("run")
    env = policy.make_env()
    observation, _ = env.reset(seed=0)
    assert env.observation_space.contains(observation)
    assert policy.act(observation) in (0, 1)


def test_text_is_refused_with_a_setting_that_works_and_the_policy_takes_the_whole_observation(dqn):
    train = ("train", "--env", "Errand-v0", "--steps", 8, "--run-dir", "run", *sets(*QUICK))
    advice = shlex.split(dqn(*train).refusal.partition(" pass ")[2])
    assert advice == ["--set", "env.observation_keys=['body.heading', 'body.notes.1', 'no', 'view']"]
    assert dqn(*train, *advice).status == 0
    policy = dqn_cli.load_policy("run")
    whole, chosen = (env.reset(seed=3)[0] for env in (Errand(), policy.make_env()))
    np.testing.assert_array_equal(policy.q_values(whole), policy.q_values(chosen))


def test_the_order_and_repeats_of_keys_change_nothing():
    first, second = (
        probe_spec(config_of("env=Errand-v0", f"env.observation_keys={keys}").env)
        for keys in ("[view, body.heading]", "[body.heading, view, view]")
    )
    assert first == second


@pytest.mark.parametrize(
    ("env", "keys", "message"),
    [
        ("Errand-v0", "[veiw]", "veiw view? body.heading"),
        ("Errand-v0", "[]", "env.observation_keys empty"),
        ("Errand-v0", "[view, mission]", "env.observation_keys=['view']"),
        ("CartPole-v1", "[view]", "env.observation_keys CartPole-v1 Box"),
        ("ALE/Pong-v5", "[view]", "env.observation_keys ALE/Pong-v5 Box"),
    ],
)
def test_keys_that_cannot_be_used_are_refused(dqn, env, keys, message):
    assert names(dqn("check", "--env", env, *sets(f"env.observation_keys={keys}")).refusal, message)

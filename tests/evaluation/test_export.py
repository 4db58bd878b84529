import importlib.util
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import QUICK, sets

import dqn_cli
from dqn_cli.cli import export as export_command
from dqn_cli.evaluation import export


def named(observation, name="observation"):
    if not isinstance(observation, dict | tuple):
        return {name: observation}
    items = observation.items() if isinstance(observation, dict) else enumerate(observation)
    return {key: leaf for part, value in items for key, leaf in named(value, f"{name}.{part}").items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kwargs", "env", "network"),
    [
        ("observations: nested", "frame_stack: 2, action_mask: true", "head: scalar, dueling: true"),
        ("observations: tuple, actions: multi_discrete", "", "head: categorical, noisy: true"),
        ("observations: grid, actions: multi_binary", "", "head: quantile"),
        ("observations: chw", "image_size: 40", "head: implicit, torso: impala, spectral_norm: true, pool_to: 3"),
        ("observations: hwc", "image_size: 45", "torso: pooled, center_pixels: true, output_scale: 0.2"),
        ("observations: vector, actions: bounded", "", "head: naf"),
    ],
)
def test_the_model_gives_what_the_policy_gives_on_real_observations(dqn, kwargs, env, network):
    # Its mask fits only its plain actions, so a row asks for it.
    spaces = f"env={{id: Spaces-v0, kwargs: {{{kwargs}}}, action_mask: false}}"
    settings = (spaces, f"env={{{env}}}", f"network={{{network}}}", "eval.every=0")
    dqn("train", "--steps", 64, "--run-dir", "run", *sets(*QUICK, *settings))
    assert "Wrote new/a.onnx" in dqn("export", "--checkpoint", "run", "--onnx", "new/a.onnx").out
    assert b"dqn_cli/" not in Path("new/a.onnx").read_bytes()
    policy, masked = dqn_cli.load_policy("run"), "mask" in env
    game = policy.make_env()
    observations, infos = zip(*(game.reset(seed=seed) for seed in range(7)), strict=True)
    masks = [info["action_mask"] if masked else None for info in infos]
    inputs = {name: np.stack([named(each)[name] for each in observations]) for name in named(observations[0])}
    session = onnxruntime.InferenceSession("new/a.onnx")
    q_values, actions, flags = session.run(None, inputs | ({"mask": masks} if masked else {}))
    assert not flags.any()
    for observation, mask, q, action in zip(observations, masks, q_values, actions, strict=True):
        assert game.action_space.contains(action)
        np.testing.assert_allclose(action, policy.act(observation, mask), atol=1e-5)
        expected = policy.q_values(observation, action if "naf" in network else None)
        np.testing.assert_allclose(q, np.where(mask, expected, -np.inf) if masked else expected, atol=1e-4)


@pytest.mark.slow
def test_the_model_takes_no_masked_action_whatever_it_is_given(dqn):
    settings = ("env={id: Spaces-v0, kwargs: {observations: vector}, action_mask: true}", "network.layer_norm=true")
    dqn("train", "--steps", 8, "--run-dir", "run", *sets(*QUICK, *settings, "eval.every=0", "backend=eager"))
    dqn("export", "--checkpoint", "run", "--onnx", "a.onnx")
    game, session = dqn_cli.load_policy("run").make_env(), onnxruntime.InferenceSession("a.onnx")
    masks, space = np.eye(game.action_space.n, dtype=np.int8), game.observation_space
    for value in (np.nan, np.inf, -np.inf, 3e38):
        observations = np.full((len(masks), *space.shape), value, space.dtype)
        actions, flags = session.run(["action", "out_of_range"], {"observation": observations, "mask": masks})
        assert flags.all()
        assert (actions - game.action_space.start).tolist() == list(range(len(masks)))
    ordinary = {"observation": np.zeros((2, *space.shape), space.dtype), "mask": np.int8([[0, 1, 0], [0, 0, 0]])}
    assert session.run(["out_of_range"], ordinary)[0].tolist() == [False, True]


def test_a_model_that_differs_is_not_written(dqn, cartpole_run, monkeypatch):
    forward = export._Model.forward
    monkeypatch.setattr(export._Model, "forward", lambda self, *inputs: forward(self, inputs[0] * 2))
    outcome = dqn("export", "--checkpoint", cartpole_run, "--onnx", "a.onnx")
    assert (outcome.status, "does not give what the policy gives" in outcome.err, list(Path().iterdir())) == (
        1,
        True,
        [],
    )


def test_a_missing_extra_prints_the_command_that_installs_it(dqn, cartpole_run, monkeypatch):
    monkeypatch.setattr(export_command, "find_spec", lambda name: name != "onnx" and importlib.util.find_spec(name))
    assert "pip install 'dqn-cli[onnx]'" in dqn("export", "--checkpoint", cartpole_run, "--onnx", "a.onnx").refusal

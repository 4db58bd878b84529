"""Every kind of observation and action, from training to the exported model."""

import csv
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box
from helpers import QUICK, config_of, curves, loop_of, loss_and_gradients, names, sets
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor
from toy_envs import SPACES

import dqn_cli
from dqn_cli.core.actions import DiscreteActions, flat_mask
from dqn_cli.core.errors import RunError
from dqn_cli.core.spec import Part
from dqn_cli.envs.factory import make_envs, probe_spec
from dqn_cli.envs.spaces import observation_parts
from dqn_cli.networks.inputs import OneHot

SHORT = (*QUICK, "steps=64", "eval.episodes=2", "device=cpu")


def env_of(observations="vector", actions="discrete", more=""):
    more += "" if "action_mask" in more else ", " * bool(more) + "action_mask: false"
    return f"env={{id: Spaces-v0, kwargs: {{observations: {observations}, actions: {actions}}}, {more}}}"


def check_that_the_policy_plays_what_eval_scores(run, masked=False):
    """Through `make_env` and `act`, which share no stacking or decoding loop with `dqn eval`."""
    policy, seeds = dqn_cli.load_policy(run), []
    env = policy.make_env()
    kind = type(env.unwrapped)
    with pytest.MonkeyPatch.context() as patch:
        reset = kind.reset
        patch.setattr(kind, "reset", lambda self, **options: seeds.append(options["seed"]) or reset(self, **options))
        (expected,) = dqn_cli.evaluate(run, 1).returns
    (observation, info), score, ended = env.reset(seed=seeds[0]), 0, False
    while not ended:
        assert env.observation_space.contains(observation)
        action = policy.act(observation, mask=info["action_mask"] if masked else None)
        observation, reward, terminated, truncated, info = env.step(action)
        score, ended = score + reward, terminated or truncated
    assert score == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("observations", "more", "printed"),
    [
        ("vector", "", "3 float32 vector"),
        ("scalar", "frame_stack: 2", "1 float32 vector, 2 stacked"),
        ("table", "", "5×6 float32 vector"),
        ("table", "layout: channels_last", "5×6 float32 image (grey)"),
        ("whole", "", "2 float32 vector"),
        ("hyper", "", "2×2×2×2 float32 vector"),
        ("hwc", "", "84×84×3 uint8 image (channels last)"),
        ("chw", "frame_stack: 2", "3×84×84 uint8 image (channels first), 2 stacked"),
        ("chw", "image_size: 30, grayscale: true, frame_stack: 3", "30×30 uint8 image (grey), 3 stacked"),
        ("chw", "image_size: 12", "3×12×12 uint8 image (channels first)"),
        ("grey", "", "84×84 uint8 image (grey)"),
        ("float_image", "image_size: 28", "28×28×6 float32 image (channels last)"),
        ("grid", "", "10×10×4 uint8 image (channels last)"),
        ("grid", "layout: channels_first", "10×10×4 uint8 image (channels first)"),
        ("grid", "layout: vector", "10×10×4 uint8 vector"),
        ("discrete", "", "one-hot of 3"),
        ("multi_discrete", "frame_stack: 2", "one-hot of 5, 2 stacked"),
        ("multi_binary", "frame_stack: 2", "3 uint8 vector, 2 stacked"),
        ("tuple", "", "0: one-hot of 4, 1: 2 float32 vector"),
        ("nested", "", "image: 32×32×3 uint8 image (channels last), state."),
        ("nested", "grayscale: true, frame_stack: 2", "image: 32×32 uint8 image (grey), state."),
    ],
)
def test_any_observation_trains_with_no_wrapper(dqn, observations, more, printed):
    # Continuous actions make the score depend on every value that the network sees.
    outcome = dqn("train", "--run-dir", "run", *sets(*SHORT, env_of(observations, "bounded", more)), "--json")
    assert outcome.json["updates"] > 0
    assert printed in outcome.err
    check_that_the_policy_plays_what_eval_scores("run")


@pytest.mark.parametrize(("observations", "torso"), [("table", "mlp"), ("grid", "grid"), ("hwc", "compact")])
def test_the_default_torso_fits_the_observations(observations, torso):
    assert dqn_cli.load_config(None, [env_of(observations)]).network.torso == torso


def test_the_defaults_scale_with_the_budget():
    short, long = (dqn_cli.load_config(None, ["env=Acrobot-v1", f"steps={steps}"]) for steps in (2_000, 2_000_000))
    assert [config.learner.learning_starts for config in (short, long)] == [500, 20_000]
    assert [config.replay.capacity for config in (short, long)] == [50_000, 1_000_000]
    assert [config.exploration.decay_steps for config in (short, long)] == [400, 400_000]


@pytest.mark.slow
@pytest.mark.parametrize("env", ["Blackjack-v1", "FrozenLake-v1", "{id: ALE/Pong-v5, kwargs: {obs_type: ram}}"])
def test_gymnasiums_own_odd_spaces_train(dqn, env):
    settings = sets(*SHORT, f"env={env}", "env={num_envs: 2, max_episode_steps: 20}")
    assert dqn("train", "--run-dir", "run", *settings, "--json").json["updates"] > 0
    check_that_the_policy_plays_what_eval_scores("run")


@pytest.mark.parametrize("actions", ["discrete", "multi_discrete", "multi_binary", "bounded"])
def test_the_environment_gets_only_actions_of_its_space_in_train_eval_and_play(dqn, actions):
    assert dqn("train", "--run-dir", "run", *sets(*SHORT, env_of(actions=actions))).status == 0
    assert dqn("eval", "--checkpoint", "run", "--epsilon", 0.5).status == 0
    assert dqn("play", "--checkpoint", "run", "--fps", 10_000).status == 0
    check_that_the_policy_plays_what_eval_scores("run")


def test_each_combination_of_actions_is_offered_once():
    actions = probe_spec(config_of(env_of(actions="multi_discrete")).env).actions
    assert actions.table.tolist() == [[[first, second]] for first in (5, 6) for second in (-1, 0, 1)]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (env_of("text"), "observation['mission']['words'] Text"),
        (env_of(actions="unbounded"), "unbounded actions"),
        (env_of(actions="whole"), "Box MultiDiscrete"),
        (env_of(actions="tuple"), "Tuple actions"),
        (env_of(more="image_size: 9"), "env.image_size images"),
        (env_of(more="eval_kwargs: {observations: grid}"), "env.eval_kwargs spaces"),
        (env_of(more="wrappers: [ClipRewrd]"), "ClipRewrd ClipReward?"),
        (env_of(more="wrappers: [NormalizeObservation]"), "network.normalize"),
        (env_of(more="action_mask: true, frame_skip: 2"), "frame_skip env.action_mask"),
        (env_of(more="wrappers: [TimeLimit]"), "TimeLimit env.wrappers"),
        (env_of(more="wrappers: [{TimeLimit: 3}]"), "env.wrappers.0.TimeLimit NAME"),
    ],
)
def test_what_cannot_be_used_is_refused_by_name(dqn, env, message):
    assert names(dqn("train", *sets(env)).refusal, message)


@pytest.mark.parametrize("value", [0.5, 256, -1])
def test_a_value_that_bytes_cannot_hold_is_not_stored_wrongly(value):
    part = Part("image", (1, 1), "uint8", "uint8")
    part.check(np.array([[255.0]]))
    with pytest.raises(ValueError, match="cannot hold"):
        part.check(np.array([[value]]))


def test_only_real_bounds_scale_an_image():
    spaces = (Box(0, 9, (6, 6, 2), np.int32), Box(-np.inf, np.inf, (6, 6, 2), np.int32))
    assert [next(observation_parts(space, config_of().env)).scale for space in spaces] == [1 / 9, 1]


def test_a_wrappers_shape_can_be_written_as_a_list():
    config = config_of(env_of("hwc", more="wrappers: [{id: ResizeObservation, kwargs: {shape: [28, 30]}}]"))
    assert probe_spec(config.env).frame_shape == (28, 30, 3)


def test_a_presets_torso_gives_way_on_images_that_are_too_small_for_it():
    assert dqn_cli.load_config("rainbow", [env_of("nested")]).network.torso == "compact"


def test_one_hot_encodes_each_entry_from_its_start():
    encode = OneHot(Part("categories", (2,), "int32", "int64", sizes=(2, 3), starts=(5, -1)), frame_stack=1)
    assert encode(tensor([[[6, -1]], [[5, 1]]])).tolist() == [[0, 1, 1, 0, 0], [1, 0, 0, 0, 1]]


@given(st.sampled_from(["tuple", "nested"]), st.integers(0, 99))
def test_the_parts_of_an_observation_come_back_from_its_frame(name, seed):
    spec = probe_spec(config_of(env_of(name)).env)
    SPACES[name].seed(seed)
    observation = SPACES[name].sample()
    arrays = [part.pick(observation) for part in spec.parts]
    np.testing.assert_equal(spec.split(spec.join(arrays)), arrays)


def test_an_image_in_a_dict_is_stored_once_and_as_bytes():
    assert probe_spec(config_of(env_of("nested", more="frame_stack: 4")).env).frame_shape == (32 * 32 * 3 + 3 * 4 + 4,)


@pytest.mark.parametrize("setting", ["exploration.max_repeat=1", "exploration.max_repeat=9", "learner.munchausen=true"])
def test_masks_are_obeyed_in_the_warm_up_in_training_and_in_eval(dqn, setting):
    masked = sets(*SHORT, "steps=300", setting, "env={id: Spaces-v0, action_mask: true, kwargs: {masked: true}}")
    assert dqn("train", "--run-dir", "run", *masked).status == 0
    assert dqn("eval", "--checkpoint", "run", "--epsilon", 0.5).status == 0
    assert dqn("play", "--checkpoint", "run", "--fps", 10_000).status == 0
    check_that_the_policy_plays_what_eval_scores("run", masked=True)


@pytest.mark.parametrize("double", [False, True])
def test_the_target_leaves_out_what_the_next_observations_mask_bars(double):
    loop = loop_of(*QUICK, env_of(more="action_mask: true"), f"learner={{double: {double}, n_step: 1, gamma: 1}}")
    for network in (loop.agent.learner.online, loop.agent.learner.target):
        output = network.head.outputs.streams[0].output
        output.weight.data.zero_()
        output.bias.data = tensor([1.0, 100, 2])
    loop.start()
    for _ in range(10):
        loop.advance()
    batch = loop.agent.replay.sample(100, 1)
    bars_the_best = loop.envs.spec.unstacked(batch.next_observations)[-1][:, 1] == 0
    assert 0 < bars_the_best.mean() < 1
    expected = batch.returns + batch.discounts * np.where(bars_the_best, 2, 100)
    np.testing.assert_allclose(loss_and_gradients(loop.agent.learner, batch)[0].td_targets, expected)


def test_a_mask_for_each_entry_of_an_action_bars_their_combinations():
    actions = DiscreteActions(tuple("abcdef"), sizes=(2, 3), starts=(0, 0), shape=(2,))
    assert flat_mask(actions, ([0, 1], [1, 0, 1])).tolist() == [False, False, False, True, False, True]


def test_a_missing_mask_is_named():
    with pytest.raises(RunError, match=r'no info\["action_mask"\]'):
        make_envs(config_of("env.action_mask=true").env, 1).reset([0])


def test_info_keys_are_logged_and_reported(dqn):
    key = '=late, "key"'
    dqn("train", "--run-dir", "run", *sets(*SHORT, env_of(more=f"log_info: ['{key}', absent]")))
    for table in ("episodes", "evaluations"):
        with Path(f"run/{table}.csv").open() as file:
            assert {(row[f"info/{key}"], row["info/absent"]) for row in csv.DictReader(file)} == {("4.0", "")}
    assert curves("run")[f"eval/info/{key}"] == [(64, 4)]
    assert dqn("eval", "--checkpoint", "run", "--json").json["info"] == {key: 4, "absent": None}
    assert names(dqn("train", *sets(*SHORT, env_of(more="log_info: [words]"))).err, "info['words'] env.log_info")


def test_wrappers_and_evaluation_kwargs_apply_and_set_wins_over_them(dqn):
    clip = "wrappers: [{id: ClipReward, kwargs: {min_reward: 10, max_reward: 500}}]"
    dqn("train", "--run-dir", "run", *sets(*SHORT, env_of(more=f"{clip}, eval_kwargs: {{bonus: 1000}}")))
    assert {value for _, value in curves("run")["episode/return"]} == {50}
    assert curves("run")["eval/return"] == [(64, 2500)]
    assert dqn("eval", "--checkpoint", "run", "--json").json["mean"] == 2500
    assert dqn("eval", "--checkpoint", "run", *sets("env.kwargs.bonus=0"), "--json").json["mean"] == 50


def test_a_frame_skip_adds_up_rewards_and_counts_the_limit_in_agent_steps(dqn):
    dqn("train", *sets(*SHORT, "env={id: Counter-v0, frame_skip: 3, max_episode_steps: 4}"))
    result = dqn("eval", "--episodes", 1, "--json").json
    assert (result["returns"], result["lengths"]) == ([12], [4])

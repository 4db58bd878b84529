"""Config as plain layers: restating a value, where a value came from, and what follows from the budget."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import marks_for, sets

from dqn_cli import load_config
from dqn_cli.config.budget import file_values, value_of
from dqn_cli.config.fields import seconds_in
from dqn_cli.config.loading import read_sources, resolve
from dqn_cli.config.presets import preset_files
from dqn_cli.config.schema import declared_keys
from dqn_cli.config.yaml_io import Layer, single_setting
from dqn_cli.core.errors import InputError
from dqn_cli.envs.factory import probe_spec

NO_PRESET = (
    ["env=ALE/Pong-v5"],
    ["env=ALE/Pong-v5", "network.torso=nature", "steps=5e6"],
    ["env={id: ALE/Pong-v5, kwargs: {obs_type: ram}}"],
    ["env=CartPole-v1", "network.memory=gru"],
    ["env=Pendulum-v1"],
    ["env=Pendulum-v1", "network.head=factored"],
)


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        *(pytest.param(name, [], marks=marks_for(name)) for name in preset_files()),
        *((None, each) for each in NO_PRESET),
    ],
    ids=str,
)
def test_restating_any_value_changes_nothing(monkeypatch, preset, settings):
    # Reading it anew for each key would take a quarter of the time.
    monkeypatch.setattr("dqn_cli.core.hardware.total_memory_bytes", lambda: 16_000_000_000)
    sources = read_sources(preset, settings)
    spec = probe_spec(resolve(sources).env)
    config = resolve(sources, lambda _: spec)
    values, expected = Layer(config.model_dump(mode="json")), file_values(config)
    for key, _ in declared_keys():
        written = [*sources.written, single_setting(tuple(key.split(".")), values.get(key, None), "restated")]
        assert file_values(resolve(replace(sources, written=written), lambda _: spec)) == expected, key


def test_each_value_says_which_layer_it_came_from(dqn):
    Path("mine.yaml").write_text("extends: cartpole\nlearner:\n  gamma: 0.9\n")
    lines = dqn("config", "mine.yaml", "--origins", *sets("seed=3")).out.splitlines()
    by_key = {line.partition(":")[0]: line for line in lines}
    assert by_key["learner.gamma"].split() == ["learner.gamma:", "0.9", "mine.yaml:3"]
    assert by_key["seed"].endswith("--set seed=3")
    assert "cartpole.yaml:" in by_key["eval.stop_at"]
    assert by_key["learner.batch_size"].split() == ["learner.batch_size:", "128", "default"]


@pytest.mark.parametrize(
    ("preset", "settings", "target"),
    [
        ("pong", ["env=CartPole-v1"], None),
        ("pong", ["env=ALE/Breakout-v5"], None),
        ("pong-gpu", ["env=ALE/Boxing-v5"], None),
        ("cartpole", ["env=Acrobot-v1"], None),
        ("cartpole", ["env.kwargs.sutton_barto_reward=true"], None),
        ("acrobot", ["env.max_episode_steps=60"], None),
        ("pong", ["env=ALE/Pong-v5"], 19),
        ("pong", ["env=CartPole-v1", "eval.stop_at=400"], 400),
    ],
)
def test_a_presets_target_belongs_to_its_own_environment(preset, settings, target):
    assert resolve(read_sources(preset, settings)).eval.stop_at == target


@pytest.mark.parametrize("env", ["CartPole-v1", "ALE/Pong-v5"])
@pytest.mark.parametrize("by_flag", [True, False])
def test_a_resolved_config_with_another_budget_is_as_if_it_had_always_had_that(dqn, env, by_flag):
    text = dqn("config", *sets(f"env={env}", "steps=300000")).out
    Path("run.yaml").write_text(text if by_flag else text.replace("\nsteps: 300000", "\nsteps: 3000000"))
    longer = load_config("run.yaml", ["steps=3e6"] if by_flag else [])
    assert longer.optimizer.decay_steps == longer.replay.beta_steps == 3_000_000
    assert longer == load_config(None, [f"env={env}", "steps=3e6"])


def test_a_horizon_that_was_chosen_or_edited_does_not_follow_the_budget(dqn):
    text = dqn("config", *sets("env=CartPole-v1", "steps=1000", "exploration.decay_steps=123")).out
    Path("run.yaml").write_text(text.replace("  beta_steps: 1000", "  beta_steps: 777"))
    config = load_config("run.yaml", ["steps=10000"])
    horizons = ("exploration.decay_steps", "replay.beta_steps", "optimizer.decay_steps")
    assert [value_of(config, key) for key in horizons] == [123, 777, 10_000]


@pytest.mark.parametrize("preset", [None, "atari"])
def test_the_atari_recipe_grows_with_the_budget(preset, monkeypatch):
    monkeypatch.setattr("dqn_cli.core.hardware.total_memory_bytes", lambda: 6_000_000_000)
    keys = ("learner.decay_steps", "exploration.decay_steps", "replay.capacity", "replay.compress", "eval.every")

    def recipe(steps):
        config = resolve(read_sources(preset, ["env=ALE/Qbert-v5", f"steps={steps}"]))
        return [value_of(config, key) for key in keys]

    assert recipe(30_000) == [24_000, 10_000, 100_000, False, 100_000]
    assert recipe(500_000) == [400_000, 40_000, 100_000, False, 100_000]
    assert recipe(2_000_000) == [1_600_000, 160_000, 400_000, True, 200_000]
    assert recipe(50_000_000) == [40_000_000, 1_000_000, 500_000, True, 5_000_000]


@pytest.mark.parametrize(
    ("preset", "settings", "expected"),
    [
        (None, ["steps=999999"], [0.97, 1, (128,), 32, 8]),
        (None, ["steps=1e6"], [0.99, 2, (256,), 64, 32]),
        ("atari", ["steps=2e6"], [0.99, 2, (256,), 64, 32]),
        ("atari", ["steps=2e6", "learner.gamma=0.97", "network.width=1"], [0.97, 1, (256,), 64, 32]),
        (None, ["steps=2e6", "network.torso=nature"], [0.99, 1, (128,), 32, 8]),
        (None, ["steps=2e6", "env.kwargs.obs_type=ram"], [0.99, 1, (256, 256), 32, 8]),
        ("atari-100k", ["steps=2e6"], [0.97, 1, (128,), 32, 5]),
    ],
)
def test_a_long_atari_run_gets_a_longer_horizon_and_a_wider_network(preset, settings, expected):
    config = load_config(preset, ["env=ALE/Qbert-v5", *settings])
    keys = ("learner.gamma", "network.width", "network.hidden", "learner.batch_size", "learner.update_every")
    assert [value_of(config, key) for key in keys] == expected


def test_a_presets_value_that_equals_a_default_does_not_follow_the_budget(dqn):
    Path("run.yaml").write_text(dqn("config", "pong").out)
    assert load_config("run.yaml", ["steps=5e6"]) == load_config("pong", ["steps=5e6"])


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("30m", 1_800), ("8H", 28_800), ("1h 30min", 5_400), ("1.5 hours", 5_400)]
)
def test_a_time_is_read_as_people_write_it(text, seconds):
    assert seconds_in(resolve(read_sources("cartpole", [f"time={text}"])).time) == seconds


@pytest.mark.parametrize("text", ["30", "1:30", "0s", "-5m", "1,5h", "30ms", "3 months", "true", "400d"])
def test_an_ambiguous_or_impossible_time_is_refused(text):
    with pytest.raises(InputError, match=r"time: .*(30m|365d)"):
        resolve(read_sources("cartpole", [f"time={text}"]))


def test_the_later_of_time_and_steps_is_the_budget(dqn):
    def budget(*settings):
        values = json.loads(resolve(read_sources("cartpole", settings)).model_dump_json())
        return values["steps"], values["time"]

    assert budget("time=1m") == budget("steps=5", "time=1m") == (None, "1m")
    assert budget("time=1m", "steps=5") == (5, None)
    assert budget("time=1m", "time=null") == (50_000, None)
    Path("both.yaml").write_text("env: CartPole-v1\nsteps: 5\ntime: 1m\n")
    assert "both.yaml:3: time" in dqn("config", "both.yaml").refusal
    assert "--steps and --time" in dqn("train", "--env", "CartPole-v1", "--steps", 5, "--time", "1m").refusal


def test_a_timed_config_that_is_stored_keeps_what_was_typed_though_it_equals_a_default(dqn):
    Path("run.yaml").write_text(dqn("config", *sets("env=CartPole-v1", "time=1m", "replay.capacity=100000")).out)
    config = load_config("run.yaml", ["steps=500"])
    assert (config.replay.capacity, config.optimizer.decay_steps) == (100_000, 500)

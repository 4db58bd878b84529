"""The defaults that follow from other keys, and the presets that must not follow them."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import QUICK, VECTOR, sets

from dqn_cli import load_config
from dqn_cli.agent.exploration import make_explorer
from dqn_cli.config.budget import value_of
from dqn_cli.config.loading import read_sources
from dqn_cli.config.presets import preset_files
from dqn_cli.config.schema import Config, declared_keys
from dqn_cli.envs.factory import probe_spec
from dqn_cli.networks.layers import NoisyLinear
from dqn_cli.networks.network import QNetwork
from dqn_cli.runs.policy_file import read_policy
from dqn_cli.training.job import define_job

FIXTURES = Path(__file__).parents[1] / "fixtures"
# For each preset, the resolved values that differ from the schema's defaults.
PINNED = json.loads((FIXTURES / "presets.json").read_text(encoding="utf-8"))
# Those defaults, or retuning one would move a preset and its pin together.
SCHEMA = PINNED.pop("schema")


def test_every_classic_and_every_papers_preset_is_pinned():
    first_lines = {name: path.read_text(encoding="utf-8").partition("\n")[0] for name, path in preset_files().items()}
    assert {name for name, line in first_lines.items() if " et al., " in line or "Textbook" in line} == set(PINNED)


@pytest.mark.parametrize("name", PINNED)
def test_retuning_the_defaults_leaves_the_preset_as_it_is(name):
    sections = {key: SCHEMA[key] | value for key, value in PINNED[name].items() if isinstance(value, dict)}
    assert load_config(name).model_dump() == Config.model_validate(SCHEMA | PINNED[name] | sections).model_dump()


def test_beyond_the_rainbow_explores_as_its_authors_code_does():
    config = load_config("beyond-the-rainbow")
    explorer = make_explorer(config, VECTOR, np.random.default_rng(0))
    for step in (0, 500_000, 2_000_000, 6_000_000, 10_000_000, 50_000_000):
        authors = 0.01 + 0.99 * (1 - 1 / 2e6) ** step
        assert explorer.scalars(step)["epsilon"] == pytest.approx(authors, abs=0.01)


def test_classic_naf_keeps_its_noise_until_the_replay_is_full():
    config = load_config("classic-naf", ["env=Aim-v0"])
    full, horizon = config.replay.capacity, config.exploration.decay_steps
    explorer = make_explorer(config, probe_spec(config.env), np.random.default_rng(0))
    assert config.learner.learning_starts == full
    scales = [explorer.scalars(step)["noise_scale"] for step in (0, full, full + horizon // 2, full + horizon)]
    assert scales == pytest.approx([0.5, 0.5, 0.3, 0.1])


@pytest.mark.parametrize("torso", ["nature", "impala", "compact"])
def test_a_large_torso_on_atari_gets_adam(torso):
    optimizer = load_config(None, ["env=ALE/Pong-v5", f"network.torso={torso}"]).optimizer
    assert (optimizer.name, optimizer.lr, optimizer.lr_end) == ("adam", 3e-4, pytest.approx(1.5e-5))
    assert load_config(None, ["env=ALE/Pong-v5", "network.torso=pooled"]).optimizer.name == "soap"


@pytest.mark.parametrize(
    ("env", "setting", "followers"),
    [
        ("ALE/Pong-v5", "learner.target_tau=0.1", {}),
        ("ALE/Pong-v5", "learner.target_every=64", {}),
        ("ALE/Pong-v5", "learner.n_step=5", {}),
        ("ALE/Pong-v5", "learner.target_every=1000", {"learner.target_tau": 1}),
        ("ALE/Pong-v5", "optimizer.lr=4e-3", {"optimizer.lr_end": 1e-4}),
        ("CartPole-v1", "optimizer.lr=2e-3", {"optimizer.lr_end": 1e-4}),
    ],
)
def test_another_value_moves_only_the_defaults_that_follow_from_it(env, setting, followers):
    usual, changed = (load_config(None, [f"env={env}", *more]) for more in ([], [setting]))
    moved = {
        key: value_of(changed, key) for key, _ in declared_keys() if value_of(changed, key) != value_of(usual, key)
    }
    del moved[setting.partition("=")[0]]
    assert moved == followers


@pytest.mark.parametrize("preset", ["rainbow", "dueling-dqn", "beyond-the-rainbow"])
def test_an_mlps_only_hidden_layer_is_split_into_streams_and_noisy(preset):
    config = load_config(preset, ["env=Counter-v0"]).network
    with torch.device("meta"):
        streams = QNetwork(config, VECTOR).head.outputs.streams
    layers = [stream.hidden[0] for stream in streams]
    assert [(layer.out_features, isinstance(layer, NoisyLinear)) for layer in layers] == [(512, config.noisy)] * 2


def test_weights_from_before_a_key_existed_still_start_a_run(dqn):
    train = ("train", "--env", "Counter-v0", "--steps", 8, *sets(*QUICK, "network.noisy=true", "eval.every=0"))
    assert dqn(*train, "--run-dir", "old", *sets("network.share_only_layer=true")).status == 0
    assert dqn(*train, "--run-dir", "new", "--init-from", "old").status == 0
    np.testing.assert_equal(*(read_policy(Path(run, "last.safetensors")).weights for run in ("old", "new")))


@pytest.mark.parametrize(
    ("preset", "settings", "pool_to"),
    [
        (None, [], 2),
        ("atari", [], 2),
        ("pong", [], None),
        ("classic-dueling", [], None),
        (None, ["network.torso=pooled"], 2),
        (None, ["network.torso=nature"], None),
        ("atari", ["network.torso=mlp"], None),
        ("atari", ["network={torso: impala, pool_to: 2}"], 2),
        ("beyond-the-rainbow", ["network={torso: nature, spectral_norm: false}"], 6),
    ],
)
def test_the_atari_recipe_pools_to_quarters_only_with_its_own_torso(preset, settings, pool_to):
    assert load_config(preset, ["env=ALE/Pong-v5", *settings]).network.pool_to == pool_to


def test_weights_that_were_pooled_to_one_cell_still_start_a_run_of_the_atari_preset(dqn):
    small = sets("env={num_envs: 1, max_episode_steps: 5}", "eval.every=0")
    train = ("train", "--config", "atari", "--env", "PongNoFrameskip-v4", "--steps", 4, *small)
    assert dqn(*train, "--run-dir", "new", "--init-from", "zoo:pong").status == 0
    assert read_policy(Path("new/last.safetensors")).config.network.pool_to is None
    refused = dqn(*train, "--run-dir", "other", "--init-from", "zoo:pong", *sets("network.pool_to=2"))
    assert "network.pool_to: null" in refused.refusal


def test_a_long_atari_run_keeps_the_size_of_the_weights_that_it_starts_from():
    sources = read_sources("atari", ["env=ALE/Breakout-v5", "steps=5e6"])
    config = define_job(sources, None, init_from=Path("zoo:breakout")).config
    assert (config.network.width, config.network.hidden, config.learner.gamma) == (1, (128,), 0.99)

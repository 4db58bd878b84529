import runpy
from pathlib import Path

import pytest
from helpers import config_of, names
from hypothesis import given
from hypothesis import strategies as st

import dqn_cli
from dqn_cli.config.loading import read_sources, resolve
from dqn_cli.config.presets import preset_files
from dqn_cli.config.yaml_io import read_file, to_yaml
from dqn_cli.core.errors import InputError


def load_config(name, overrides=()):
    return resolve(read_sources(name, overrides))


def load(text, *overrides, flags=None):
    Path("job.yaml").write_text(text)
    return resolve(read_sources("job.yaml", overrides, flags))


def refusal(text, *overrides):
    with pytest.raises(InputError) as error:
        load(text, *overrides)
    return str(error.value)


@pytest.mark.parametrize("steps", ["1e6", "1_000_000", "1000000", "'1e6'", "1.0E+6"])
def test_numbers_are_read_as_people_write_them(steps):
    in_file = load(f"env: A\nsteps: {steps}\noptimizer:\n  lr: 1e-4")
    in_flags = load("env: A", f"steps={steps}", "optimizer.lr=1e-4")
    assert in_file == in_flags
    assert (in_file.steps, type(in_file.steps), in_file.optimizer.lr) == (1_000_000, int, 0.0001)


def test_unquoted_no_and_off_are_false_even_in_kwargs():
    config = load("env: {id: A, kwargs: {a: no, b: Off, c: 'no', d: 1e-3}}\nlearner: {double: no}", "env.kwargs.e=off")
    assert config.env.kwargs == {"a": False, "b": False, "c": "no", "d": 0.001, "e": False}
    assert config.learner.double is False


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps: 1.5", "job.yaml:2 steps whole 1.5"),
        ("steps: yes", "job.yaml:2 steps number"),
        ("steps: 0", "job.yaml:2 steps 1"),
        ("learner:\n  gama: 1", "job.yaml:3 learner.gama learner.gamma?"),
        ("lr: 1", "job.yaml:2 optimizer.lr?"),
        ("optimizer: {learning_rate: 1}", "job.yaml:2 optimizer.lr?"),
        ("optimizer.lr: 1", "optimizer: {lr:"),
        ("replay: {zzz: 1}", "replay.zzz capacity"),
        ("seed: 1\nseed: 2", "job.yaml:3 seed job.yaml:2"),
        ("network: {torso: natrue}", "network.torso nature?"),
        ("network: {hidden: 64}", "network.hidden list"),
        ("network:\n  hidden: [8, 0]", "job.yaml:3 network.hidden.1"),
        ("learner:\n  gamma: 0,99", "comma 0.99"),
        ("learner: {gamma: 0,99}", "comma 0.99"),
        ('seed: "\\UFFFFFFFF"', "job.yaml YAML"),
        ("learner: {gamma: .nan}", "learner.gamma"),
        ("learner:\n\tgamma: 1", "job.yaml:3 tab"),
        ("learner: 3", "learner section"),
        ("threads: many", "threads auto number"),
        ("device: gpu", "device auto cpu cuda"),
        ("seed: !!python/object/apply:os.getpid []", "job.yaml:2 tag"),
        ("extends: pnog", "job.yaml:2 extends pnog pong?"),
        ("extends: ./job.yaml", "extends cycle"),
        ("replay: {capacity: 5}", "job.yaml:2 replay.capacity 64"),
        ("a: &a [*a]", "nested 20"),
        ("a: " + "[" * 2000, "nested 20"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(15)), "aliases"),
        ("#" * 70_000, "job.yaml large"),
    ],
    ids=lambda value: value[:24],
)
def test_an_error_names_the_place_the_key_and_the_fix(text, message):
    assert names(refusal(f"env: A\n{text}"), message)


def test_an_error_in_a_flag_or_a_parent_names_that_source():
    assert names(refusal("env: A", "stpes=1"), "--set stpes=1 steps?")
    assert "KEY=VALUE" in refusal("env: A", "steps")
    Path("base.yaml").write_text("\n\nsteps: 1.5")
    assert refusal("extends: base.yaml\nenv: A").startswith("base.yaml:3: steps")
    assert "--env" in refusal("steps: 5")


def test_atari_keys_are_refused_elsewhere_and_raw_ale_arguments_on_atari():
    assert names(refusal("env: {id: A, sticky_actions: 0.1}"), "env.sticky_actions Atari")
    assert "env.max_episode_steps" in refusal("env: {id: A, kwargs: {max_episode_steps: 5}}")
    assert "Use env.sticky_actions" in refusal("env: {id: ALE/Pong-v5, kwargs: {repeat_action_probability: 0}}")


def test_precedence_is_defaults_then_extends_then_file_then_flags():
    Path("sub").mkdir()
    Path("sub/root.yaml").write_text("env: {id: A, num_envs: 2}\nseed: 1\nsteps: 10\nlearner: {gamma: 0.5, n_step: 7}")
    Path("sub/base.yaml").write_text("extends: root.yaml\nlearner:")
    config = load("extends: sub/base.yaml\nseed: 2\nsteps: 20\nlearner: {n_step: 9}", "steps=30", flags={"env": "B"})
    assert (config.learner.batch_size, config.learner.gamma, config.learner.n_step) == (64, 0.5, 9)
    assert (config.seed, config.steps, config.env.id, config.env.num_envs) == (2, 30, "B", 2)


def test_a_file_hides_the_preset_of_its_name_but_a_bare_name_is_always_the_preset():
    assert load_config("pong.yaml") == load_config("pong")
    Path("pong.yaml").write_text("extends: pong\nseed: 5")
    Path("pong").write_text("seed: 6")
    assert (load_config("pong.yaml").seed, load_config("pong").seed) == (5, 0)


def test_defaults_follow_from_the_environment():
    atari, vector = config_of("env=ALE/Qbert-v5"), config_of()
    assert (atari.network.torso, atari.env.frame_stack, atari.env.clip_rewards) == ("pooled", 4, True)
    assert (vector.network.torso, vector.env.frame_stack, vector.env.clip_rewards) == ("mlp", 1, False)


def test_the_atari_defaults_suit_a_much_lower_rate_and_a_long_target_period():
    default = config_of("env=ALE/Qbert-v5")
    assert default.optimizer.lr_end is not None and default.learner.target_tau < 1
    own = config_of("env=ALE/Qbert-v5", "optimizer.lr=1e-5", "learner.target_every=8000")
    assert (own.optimizer.lr_end, own.learner.target_tau) == (2.5e-7, 1)
    assert config_of("env=ALE/Qbert-v5", "optimizer.name=soap").optimizer == default.optimizer
    assert config_of("env=ALE/Qbert-v5", "optimizer.name=adam").optimizer.lr < default.optimizer.lr


def test_horizons_are_pinned_so_a_longer_budget_stretches_none():
    stored = to_yaml(config_of("steps=1000", "optimizer.lr_end=0", "learner.n_step_end=1").model_dump(mode="json"))
    longer = load(stored, "steps=9000")
    assert (longer.exploration.decay_steps, longer.replay.beta_steps, longer.optimizer.decay_steps) == (200, 1000, 1000)
    assert longer.learner.decay_steps == 1000


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_work_as_windows_saves_them(encoding):
    Path("é b.yaml").write_bytes("# é\r\nenv: A\r\nlearner:\r\n  loss: MSE\r\n  double: Yes\r\n".encode(encoding))
    assert load_config("é b.yaml").learner.loss == "mse"


def test_merge_keys_give_way_to_the_mappings_own():
    kwargs = load("env: {id: A, kwargs: {a: &a {x: 1, y: 2}, b: {<<: *a, y: 3}}}").env.kwargs
    assert kwargs["b"] == {"x": 1, "y": 3}


WORDS = st.sampled_from(["no", "On", "1e6", "null", "", "é: #", "2020-01-01", "0x1f", "=", "<<"]) | st.text("ab:- '\n")
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


@given(VALUES)
def test_what_is_written_reads_back_the_same(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "round-trip.yaml"
    path.write_text(to_yaml({"key": value}), encoding="utf-8")
    assert read_file(path).values == {"key": value}


def test_dqn_config_lists_each_preset_on_a_line(dqn):
    assert [line.split()[0] for line in dqn("config").out.splitlines()] == [
        path.name for path in preset_files().values()
    ]


@pytest.mark.parametrize("name", ["pong", "cartpole", "beyond-the-rainbow", "pendulum"])
def test_dqn_config_prints_a_preset_resolved(dqn, name):
    assert load(dqn("config", name, "--set", "seed=3").out) == dqn_cli.load_config(name, ["seed=3"])


def test_the_reference_page_is_up_to_date():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/write_config_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["reference_page"]()

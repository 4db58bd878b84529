"""Whatever trains can be stored, read again and continued."""

import json
from pathlib import Path

import gymnasium
import pytest
from helpers import QUICK, sets, untrained_policy
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import dqn_cli
from dqn_cli.config.loading import read_sources, resolve
from dqn_cli.config.presets import preset_files
from dqn_cli.config.schema import declared_keys
from dqn_cli.config.stored import fixed_differences, for_continuing
from dqn_cli.config.yaml_io import LIMITS, MAX_DEPTH, to_yaml
from dqn_cli.core.errors import InputError
from dqn_cli.runs.config_file import read_config
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.policy_file import read_policy, write_policy

gymnasium.register("AnyArguments-v0", lambda **_: gymnasium.make("CartPole-v1").unwrapped)

WORDS = ["no", "1e6", "null", "", "1", "0o7", "3,4", "(1, 2)", "a:b", "<<", "!tuple", "NaN", "\x85", "\ufeff", "😀"]
TEXT = (st.sampled_from(WORDS) | st.text(max_size=6) | st.text("a \t\n\xa0\\\"'#")).map(json.dumps)
NUMBERS = (
    st.sampled_from([".nan", ".inf", "-.inf", "-0.0", "1e400", "5e-324", "1_000", "0x1f", str(10**30)])
    | st.integers().map(str)
    | st.floats(allow_nan=False, allow_infinity=False).map(repr)
)


def lists_of(items):
    return st.builds("{}[{}]".format, st.sampled_from(["", "!tuple "]), st.lists(items, max_size=3).map(", ".join))


def mappings_of(values):
    return st.dictionaries(TEXT, values, max_size=3).map(lambda d: f"{{{', '.join(map(': '.join, d.items()))}}}")


VALUES = st.recursive(
    TEXT | NUMBERS | st.sampled_from(["null", "yes", "2020-01-01"]),
    lambda inner: lists_of(inner) | mappings_of(inner),
    max_leaves=5,
)
ARGUMENTS = mappings_of(VALUES)
USUAL = st.sampled_from(["null", "0", "1", "7", "1e3", "0.1", "1e-7", "on", "off", "auto", "categorical", "[3]", "[]"])
SETTINGS = st.one_of(
    st.builds("{}={}".format, st.sampled_from([key for key, _ in declared_keys()]), USUAL | NUMBERS),
    st.builds("env.{}={}".format, st.sampled_from(["kwargs", "eval_kwargs"]), ARGUMENTS),
    st.builds("env.kwargs.a={}".format, VALUES),
    st.builds("env.wrappers=[./w.py:W, {{id: W, kwargs: {}}}]".format, ARGUMENTS),
    st.builds("env.{}={}".format, st.sampled_from(["log_info", "observation_keys"]), lists_of(TEXT)),
    st.builds("label={}".format, TEXT | NUMBERS),
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(
    st.none() | st.sampled_from(list(preset_files())),
    st.sampled_from(["A-v0", "./a b.py:A", "ALE/Pong-v5"]),
    st.lists(SETTINGS, min_size=3, max_size=8),
)
def test_any_valid_config_is_stored_read_again_and_continued(preset, env, candidates):
    sources, config, overrides = None, None, [f"env={env}"]
    for candidate in candidates:
        try:
            tried = read_sources(preset, [*overrides, candidate])
            config, sources, overrides = resolve(tried), tried, [*overrides, candidate]
        except InputError:
            continue
    # The stand-in policy has no actions that could have bins.
    assume(config and not config.network.bins)
    directory = RunDirectory(Path())
    directory.write_config(config)
    write_policy(directory.last_policy, untrained_policy(config))
    stored = read_config(directory.config)
    for copy in (
        stored,
        read_policy(directory.last_policy).config,
        resolve(read_sources(directory.config)),
        for_continuing(stored, sources, "run", "--run-dir"),
        for_continuing(stored, read_sources(None), "run", "--run-dir"),
    ):
        # As text, NaN equals itself and 1 differs from 1.0.
        assert repr(copy) == repr(config)
        assert not fixed_differences(copy, config)


AWKWARD = {
    "not finite": "{a: .nan, b: [.inf, -.inf], c: !tuple [.nan]}",
    "most bytes": f"{{a: {'é ' * (LIMITS.file_bytes // 3 - 20)}}}",
    "most values": f"{{a: &a [{'1e15,' * 99}], b: [{'*a,' * (LIMITS.values // 100 - 2)}], c: [{'0,' * 90}]}}",
    "most levels": f"{{a: {'[' * (MAX_DEPTH - 2)}{']' * (MAX_DEPTH - 2)}}}",
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name == "most values")) for name in AWKWARD]
)
@pytest.mark.very_slow
def test_a_run_with_awkward_arguments_is_resumed(dqn, name):
    Path("job.yaml").write_text(f"env: {{id: AnyArguments-v0, kwargs: {AWKWARD[name]}}}", encoding="utf-8")
    train = ("train", "--config", "job.yaml", "--run-dir", "run", *sets(*QUICK, "backend=eager", "eval.episodes=1"))
    assert dqn(*train, "--steps", 8, "--json").json["steps"] == 8
    assert dqn(*train, "--steps", 16, "--json").json["resumed_from_step"] == 8
    assert resolve(read_sources("run/config.yaml")).steps == 16


def test_a_run_with_nan_is_continued_from_python_and_a_change_to_it_is_refused():
    def train(steps, value):
        overrides = ["env=AnyArguments-v0", f"env.kwargs.a={value}", f"steps={steps}", "backend=eager", "eval.every=0"]
        return dqn_cli.train(dqn_cli.load_config(None, [*QUICK, *overrides]), "run")

    train(8, ".nan")
    assert train(16, ".nan").resumed_from_step == 8
    with pytest.raises(InputError, match=r"env\.kwargs"):
        train(24, ".inf")


def test_what_could_not_be_read_again_is_not_stored():
    with pytest.raises(InputError, match="stored"):
        to_yaml({"env": {"kwargs": json.loads('{"a": ' * MAX_DEPTH + "1" + "}" * MAX_DEPTH)}})

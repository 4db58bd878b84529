"""Configs as people type them, editors save them and other tools name their keys."""

import json
import re
from pathlib import Path

import pytest
from helpers import names
from ruamel.yaml.scanner import Scanner

from dqn_cli.config.fields import with_tuples
from dqn_cli.config.loading import read_sources, resolve
from dqn_cli.config.other_tools import OTHER_NAMES
from dqn_cli.config.schema import declared_keys
from dqn_cli.config.yaml_io import to_yaml
from dqn_cli.core.errors import InputError


def load(content, *overrides):
    Path("job.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return resolve(read_sources("job.yaml", overrides))


def refusal(content, *overrides):
    with pytest.raises(InputError) as error:
        load(content, *overrides)
    return str(error.value)


@pytest.mark.parametrize("written", ["!tuple [128, [64]]", "!!python/tuple [128, [64]]"])
def test_arguments_may_be_tuples(written):
    config = load(
        f"env: {{id: A, kwargs: {{a: {{b: {written}}}}}, wrappers: [{{id: W, kwargs: {{c: {written}}}}}]}}",
        f"env.eval_kwargs.d={written}",
    )
    arguments = with_tuples(config.env.kwargs | config.env.wrappers[0].kwargs | config.env.eval_kwargs)
    assert arguments == {"a": {"b": (128, [64])}, "c": (128, [64]), "d": (128, [64])}
    stored = to_yaml(config.model_dump(mode="json"))
    assert stored.count("!tuple [128, [64]]") == 3
    assert load(stored) == config


def test_a_tuple_serves_where_a_list_is_wanted():
    config = load("env: A\nnetwork:\n  hidden: !!python/tuple\n  - 8\n  - 4", "env.wrappers=!tuple [W]")
    assert config == load("env: {id: A, wrappers: [W]}\nnetwork: {hidden: [8, 4]}")


@pytest.mark.parametrize("written", ["(128, 64)", "(128,)", "{b: (128, 64)}", "!tuple (128, 64)", "!tuple[128,64]"])
def test_another_spelling_of_a_tuple_is_shown_the_right_one(written):
    assert "`!tuple [128, 64]`" in refusal("env: A", f"env.kwargs.a={written}")


@pytest.mark.parametrize(
    "setting",
    [
        "network.hidden=[1,024, 512]",
        "network.hidden=[512,2,048]",
        "network.hidden=[1,536]",
        "env.kwargs.a=[1,500, 20]",
        "env.kwargs.a=[0,05]",
        "env.kwargs.a=9,81",
        "env.kwargs.a=1,000,000",
        "env.kwargs={a: 2,5e-4}",
    ],
)
def test_a_comma_in_a_number_is_refused(setting):
    assert names(refusal("env: A", setting), "comma 0.99")


def test_commas_between_numbers_need_no_space():
    config = load("env: {id: A, kwargs: {a: [0,255], b: [1,100], c: [01,02], d: '3,4', e: [0,0, 1,1], f: {'1': ''}}}")
    assert list(config.env.kwargs.values()) == [[0, 255], [1, 100], [1, 2], "3,4", [0, 0, 1, 1], {"1": ""}]
    assert load("env: A", "network.hidden=[64,128, 256,256]").network.hidden == (64, 128, 256, 256)


@pytest.mark.parametrize("written", ["{size:5}", "{size=5}"])
def test_an_argument_with_no_space_after_its_colon_is_not_taken_for_a_name(written):
    assert names(refusal("env: A", f"env.kwargs={written}"), "colon space")


def test_keys_with_nothing_under_them_are_empty():
    assert load("env:\n  id: A\n  kwargs:\n    # a: 1\n  eval_kwargs: ~\n  wrappers:\n  log_info:") == load("env: A")
    assert load("env:\n  id: A\n  wrappers:\n  - id: W\n    kwargs:") == load("env: {id: A, wrappers: [W]}")
    assert load("env: {id: A, wrappers: [W]}", "env.wrappers=") == load("env: A")
    assert names(refusal("env: A\nnetwork:\n  hidden:"), "network.hidden list")


CLEAN = "env:\n  id: A\n\n  wrappers:\n  - W\n  kwargs:\n    a: !tuple [1, 2]\n    b: 'x'\nseed: 3 # a comment\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\t\n"),
        ("\n", " \t \n"),
        (": ", ":\t"),
        ("- ", "-\t"),
        (" #", "\t#"),
        ("\n\n", "\n\t# x\n"),
        (" ", "\xa0"),
    ],
)
def test_white_space_that_looks_the_same_means_the_same(old, new, newline):
    assert load(CLEAN.replace(old, new).replace("\n", newline)) == load(CLEAN)


def test_white_space_within_a_value_is_kept():
    kwargs = load(
        "env:\n  id: A\n  kwargs:\n    a: 'x\ty\xa0'\n    b: |\n      x\t\n      \ty\n    c: x\u3000y\t"
    ).env.kwargs
    assert kwargs == {"a": "x\ty\xa0", "b": "x\t\n\ty\n", "c": "x\u3000y"}


@pytest.mark.parametrize(
    ("written", "value"),
    [("x\u3000(1).npz", "x\u3000(1).npz"), ("| # why\n      x\xa0\n", "x\xa0\n"), ("\n    -\xa0x\xa0# why", ["x"])],
)
def test_an_odd_space_within_a_value_is_kept(written, value):
    Path("a.yaml").write_text(f"env:\n  id: A\n  kwargs:\n    a: {written}", encoding="utf-8")
    assert read_sources("a.yaml").stacked().values["env"]["kwargs"]["a"] == value


@pytest.mark.parametrize("name", ["1.10", "007", "1e-4", "no", "True"])
def test_a_name_stays_as_it_was_typed(name):
    config = load(f"env: {{id: A, log_info: [{name}]}}", f"label={name}")
    assert (config.label, config.env.log_info) == (name, (name,))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_reads_the_same_in_any_unicode_encoding(encoding):
    assert load("env: A\nlabel: é😀".encode(encoding)).label == "é😀"


def test_json_is_a_config():
    assert load(json.dumps({"env": "A", "label": "é😀"}, indent="\t")).label == "é😀"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("env: A # é".encode("cp1252"), "UTF-8"),
        ("env: A\tB", "job.yaml:1 tab"),
        ("env: A\x1a", "U+001A"),
        ('env: "\\ud83d"', "\\ud83d"),
        (f"env: A\nseed: 0x{'f' * 5000}", "digits"),
        ("env: A\noptimizer: {clip_norm: None}", "optimizer.clip_norm null"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_what_cannot_be_read_is_named(content, message):
    assert names(refusal(content), message)


def test_aliases_to_a_long_text_count_as_that_text():
    assert "characters" in refusal(f"env: {{id: A, kwargs: {{a: &a {'x' * 20_000}, b: [{'*a,' * 9_000}]}}}}")


@pytest.mark.parametrize(
    ("text", "message", "most_tokens"),
    [("[" * 30_000, "nested", 1_100), ("[" + "a," * 30_000, "values", 41_000)],
    ids=["depth", "values"],
)
def test_reading_stops_where_a_limit_is_passed(monkeypatch, text, message, most_tokens):
    tokens, fetch = [], Scanner.fetch_more_tokens
    monkeypatch.setattr(Scanner, "fetch_more_tokens", lambda scanner: tokens.append(fetch(scanner)))
    assert message in refusal(f"a: {text}")
    assert len(tokens) < most_tokens


@pytest.mark.parametrize(
    ("setting", "ours"),
    [
        ("start_e", "exploration.epsilon_start?"),
        ("exploration.end-e", "exploration.epsilon_end?"),
        ("learner.target_update_interval", "learner.target_every?"),
        ("target_update_intervall", "learner.target_every?"),
        ("learner.buffer_size", "replay.capacity?"),
        ("network.learningRate", "optimizer.lr?"),
        ("exploration_fraction", "exploration.decay_steps (in steps"),
        ("env.n_envs", "env.num_envs?"),
        ("estimation_step", "learner.n_step?"),
        ("optimizer.epsilon", "optimizer.eps?"),
        ("exploration.epsilon", "exploration.epsilon_start?"),
        ("policy_kwargs.net_arch", "network.hidden for net_arch?"),
        ("training.replay_buffer_config.capacity", "replay.capacity for capacity?"),
        ("exploration_config.final_epsilon", "exploration.epsilon_end for final_epsilon?"),
        ("DQNAgent.min_replay_history", "learner.learning_starts for min_replay_history?"),
        ("lerner.gamma", "learner?"),
    ],
)
def test_another_tools_key_leads_to_ours(setting, ours):
    assert ours in refusal("env: A", f"{setting}=1")


def test_a_gin_name_leads_to_our_key():
    assert "learner.n_step?" in refusal("env: A\nJaxDQNAgent.update_horizon: 3")


def test_every_hint_names_a_key_that_exists():
    hinted = {re.sub(r" \(.*", "", hint) for hint in OTHER_NAMES if not hint.startswith("the ")}
    assert hinted <= dict(declared_keys()).keys()

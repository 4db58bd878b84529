"""What a run makes to be handed on holds no secret and no path, and the run itself needs nothing typed again."""

import json
import os
import shutil
from pathlib import Path

import pytest
import safetensors.numpy
from helpers import QUICK, config_of, sets
from safetensors import safe_open

import dqn_cli
from dqn_cli.config.stored import fixed_differences
from dqn_cli.runs.policy_file import read_policy

SOURCE = """
from gymnasium import Wrapper
from gymnasium.envs.classic_control import CartPoleEnv
from torch import nn

class Shop(CartPoleEnv):
    def __init__(self, api_key, feed, num_keys, render_mode=None):
        assert (api_key, num_keys) == ("abc123", 3) and "pw456" in feed["url"] and open(feed["file"]).read()
        if render_mode:
            raise PermissionError(f"{api_key} may not draw {__file__}")
        super().__init__()

class Signed(Wrapper):
    def __init__(self, env, token):
        assert token == "tok789"
        super().__init__(env)

class Torso(nn.Linear):
    def __init__(self, shape):
        super().__init__(shape[0], 4)
"""
SECRETS = ("abc123", "pw456", "tok789", "user321")


def leaks(content):
    return [secret for secret in SECRETS if secret in str(content)]


def files_with_leaks(folder):
    return [path.name for path in Path(folder).rglob("*") if path.is_file() and leaks(path.read_bytes())]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("user321")
    (home / "code").mkdir()
    (home / "code/shop.py").write_text(SOURCE)
    feed = {"url": "https://me:pw456@feed.example", "file": str(home / "code/shop.py")}
    config = {
        "env": {
            "id": f"{home}/code/shop.py:Shop",
            "kwargs": {"api_key": "abc123", "feed": feed, "num_keys": 3},
            "wrappers": [{"id": f"{home}/code/shop.py:Signed", "kwargs": {"token": "tok789"}}],
        },
        "network": {"torso": f"{home}/code/shop.py:Torso"},
        "eval": {"episodes": 2},
    }
    config = dqn_cli.load_config(config, [*QUICK, "steps=60", "device=cpu"])
    dqn_cli.train(config, home / "first")
    dqn_cli.train(config, home / "run", init_from=home / "first", trust_code=True)
    return home


@pytest.fixture
def run(home, _in_scratch_folder, monkeypatch):
    monkeypatch.setenv("DQN_TRUST_CODE", "1")
    return shutil.copytree(home / "run", Path("moved"))


def make_old(policy):
    """As formats 1 and 2 stored it."""
    stored = read_policy(policy)
    with safe_open(policy, "numpy") as file:
        description = json.loads(file.metadata()["dqn_policy"])
    description |= {"format_version": 2, "config": stored.config.model_dump(), "code_hashes": stored.code_hashes}
    policy.write_bytes(safetensors.numpy.save(stored.weights, {"dqn_policy": json.dumps(description)}))


def test_only_the_config_has_them_and_a_moved_run_scores_and_resumes(dqn, run):
    assert dqn("train", "--resume", run, "--steps", 80, "--json").json["resumed_from_step"] == 60
    for checkpoint in (run, run / "last.safetensors", run / "checkpoints/step-80"):
        outcome = dqn("eval", "--checkpoint", checkpoint, "--episodes", 1, "--json")
        assert (outcome.status, "hash" in outcome.err) == (0, False)
        assert not leaks(outcome.out)
    assert files_with_leaks(run) == ["config.yaml"]
    assert os.name == "nt" or (run / "config.yaml").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("is_old", [False, True])
def test_the_report_has_none_even_where_an_error_quotes_them(dqn, run, is_old):
    if is_old:
        make_old(run / "best.safetensors")
        (run / "config.yaml").unlink()
    page = Path(dqn("report", run.absolute(), "--json").json["report"]).read_text(encoding="utf-8")
    assert not leaks(page) and "num_keys" in page and "may not draw" in page and str(Path.cwd()) not in page


@pytest.mark.slow
def test_the_model_of_an_old_policy_has_none(dqn, run):
    make_old(run / "best.safetensors")
    assert dqn("export", "--checkpoint", run, "--onnx", "a.onnx").status == 0
    assert not leaks(Path("a.onnx").read_bytes())


def test_a_policy_alone_finds_its_code_and_asks_for_the_rest(dqn, run, home, monkeypatch):
    shutil.copy(run / "best.safetensors", "alone.safetensors")
    shutil.copytree(home / "code", "code")
    command = ("eval", "--checkpoint", "alone.safetensors", "--episodes", 1)
    refusal = dqn(*command).refusal
    assert all(key in refusal for key in ("env.kwargs.api_key", "env.kwargs.feed", "env.wrappers.0.kwargs.token"))
    given = (
        "env.kwargs={api_key: abc123, feed: {url: pw456, file: code/shop.py}}",
        "env.wrappers.0.kwargs.token=tok789",
    )
    assert dqn(*command, *sets(*given)).status == 0
    policy = dqn_cli.load_policy("alone.safetensors")
    assert policy.act([0, 0, 0, 0]) in (0, 1)
    with pytest.raises(dqn_cli.InputError, match="api_key"):
        policy.make_env()
    monkeypatch.delenv("DQN_TRUST_CODE")
    assert "--trust-code" in dqn(*command, *sets(*given)).refusal


def test_the_plan_has_none_and_a_run_that_has_lost_its_config_asks_for_them(dqn, run, home):
    resume = ("train", "--resume", run, "--steps", 80)
    plan = dqn(*resume).err
    assert "num_keys" in plan and not leaks(plan)
    settings = shutil.move(run / "config.yaml", "job.yaml")
    shutil.copytree(home / "code", "code")
    assert "env.kwargs.api_key" in dqn(*resume[:-1], 100).refusal
    assert dqn(*resume[:-1], 100, "--config", settings, "--json").json["resumed_from_step"] == 80
    assert "env.kwargs.key" in dqn("train", "--env", "CartPole-v1", *sets("env.kwargs.key=<hidden>")).refusal


def test_a_strangers_policy_in_a_run_does_not_get_its_key(run):
    policy = run / "best.safetensors"
    policy.write_bytes(policy.read_bytes().replace(b"feed.example", b"evil.example"))
    assert not leaks(read_policy(policy).config.env.kwargs)


def test_a_credential_may_be_renewed_but_a_setting_that_only_looks_like_one_may_not_change():
    def differences(before, after):
        return fixed_differences(*(config_of(f"env.kwargs={{{kwargs}}}") for kwargs in (before, after)))

    assert not differences("api_key: a1, url: 'https://me:a1@x.example'", "api_key: b2, url: 'https://me:b2@x.example'")
    assert list(differences("token: BTC", "token: ETH")) == ["env.kwargs"]
    assert "ETH" not in str(differences("token: BTC", "token: ETH"))

"""`dqn export --bundle`, and the folder as a checkpoint."""

import errno
import json
import re
import shutil
import sys
from pathlib import Path

import gymnasium
import pytest
from helpers import EXAMPLES, QUICK, names, sets
from ruamel.yaml import YAML

import dqn_cli
from dqn_cli.reporting.bundling import writing
from dqn_cli.user_code import copy_code, reload_if_changed

FIXTURES = Path(__file__).parents[1] / "fixtures"
SMALL = sets(*QUICK, "steps=64", "device=cpu", "backend=eager", "eval={episodes: 2, confirm_episodes: 0}")
KEY = "tiger-4711-lily"
ENV = """
import gymnasium
import numpy as np
{imports}


class Coin(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, api_key=None, prices=None):
        pass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([0]), {{}}

    def step(self, action):
        return np.float32([1]), STAKE * self.np_random.random() + action, True, False, {{}}
"""


@pytest.fixture(autouse=True)
def _short_clip(monkeypatch):
    film = writing.film
    monkeypatch.setattr(writing, "film", lambda policy: film(policy, max_frames=2))


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def train(dqn, env, *overrides):
    outcome = dqn("train", "--env", env, "--run-dir", "run", *SMALL, *sets(*overrides))
    assert outcome.status == 0, outcome.err


def export(dqn, checkpoint="run", *options):
    outcome = dqn("export", "--checkpoint", checkpoint, "--bundle", "bundle", "--episodes", 4, *options)
    assert outcome.status == 0, outcome.err
    return outcome


def score(dqn, checkpoint, *options):
    result = dqn("eval", "--checkpoint", checkpoint, "--episodes", 4, "--json", *options).json
    return {key: value for key, value in result.items() if key not in ("checkpoint", "env")}


def card(folder="bundle"):
    _, front, body = re.split(r"^---$", Path(folder, "README.md").read_text(encoding="utf-8"), flags=re.MULTILINE)
    return YAML(typ="safe").load(front), body


def everything_in(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


def test_a_moved_bundle_is_a_checkpoint_for_every_command(dqn, cartpole_run, tmp_path):
    shutil.copytree(cartpole_run, "run")
    expected, printed = score(dqn, "run"), export(dqn).out
    assert "upload USER/REPO bundle ." in printed
    shutil.rmtree("run")
    moved = Path("bundle").rename("my agent")
    files = "README.md bundle.json config.yaml curve.svg policy.safetensors replay.mp4"
    assert sorted(path.name for path in moved.iterdir()) == files.split()
    assert str(tmp_path.parent).encode() not in everything_in(moved)
    assert score(dqn, moved) == expected
    assert expected.items() <= json.loads((moved / "bundle.json").read_text())["evaluation"].items()
    front, body = card(moved)
    (result,) = front["model-index"][0]["results"]
    assert (result["dataset"]["name"], result["metrics"][0]["value"]) == ("CartPole-v1", expected["mean"])
    assert names(body, "Protocol epsilon seed")
    assert score(dqn, cartpole_run, "--against", moved)["against"]["difference"] == 0
    assert dqn_cli.load_policy(moved).act([0, 0, 0, 0]) in (0, 1)
    assert len(dqn_cli.record(moved, "log.npz", 2).returns) == 2
    assert dqn("play", "--checkpoint", moved, "--video", "a.mp4", *sets("env.max_episode_steps=2")).status == 0
    again = ("--config", moved / "config.yaml", "--init-from", moved, "--steps", 8, *sets("eval.every=0"))
    assert dqn("train", *again).status == 0
    assert "README.md" in dqn("report", moved).refusal
    export(dqn, moved)
    assert all(Path("bundle", name).read_bytes() == (moved / name).read_bytes() for name in files.split()[:-1])


@pytest.mark.parametrize(
    ("env", "files"),
    [
        ("./coin.py:Coin", {"coin.py": "from stakes import STAKE", "stakes.py": None}),
        ("./lab/envs/coin.py:Coin", {"lab/envs/coin.py": "from ..stakes import STAKE", "lab/stakes.py": None}),
        ("mint.coin:Coin", {"mint/coin.py": "from mint.stakes import STAKE", "mint/stakes.py": None}),
        ("mint:Coin-v0", {"mint/coin.py": "from .stakes import STAKE", "mint/stakes.py": None}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_the_users_code_is_copied_and_needs_trust(dqn, monkeypatch, tmp_path, env, files):
    for name, imports in files.items():
        write(f"alice/{name}", ENV.format(imports=imports) if imports else "STAKE = 3")
    registers = "import gymnasium\ngymnasium.register('Coin-v0', 'mint.coin:Coin')"
    write("alice/mint/__init__.py", registers if env.endswith("-v0") else "")
    monkeypatch.setitem(gymnasium.registry, "Coin-v0", None)
    del gymnasium.registry["Coin-v0"]
    write("alice/unused.py", "diary = 1")
    monkeypatch.chdir("alice")
    train(dqn, env)
    assert "--trust-code" in dqn("export", "--checkpoint", "run", "--bundle", "bundle").refusal
    expected = score(dqn, "run", "--trust-code")
    assert "Warning" not in export(dqn, "run", "--trust-code").err
    bundle = Path("bundle").rename(tmp_path / "bundle")
    monkeypatch.chdir(tmp_path)
    shutil.rmtree("alice")
    assert not re.search(rb"alice|diary", everything_in(bundle) + str(list(bundle.rglob("*"))).encode())
    # A file of the same name in the working folder is not the bundle's.
    write("coin.py", "raise SystemExit")
    assert score(dqn, bundle, "--trust-code") == expected
    assert dqn_cli.load_config(bundle / "config.yaml").env.id.startswith(str(bundle))
    write(next(bundle.rglob("stakes.py")), "open('ran', 'w').close(); STAKE = 3")
    for command in ("eval", "explain", "record --out a.npz", "play --video a.mp4", "export --bundle b"):
        assert "--trust-code" in dqn(*command.split(), "--checkpoint", bundle).refusal
    assert not Path("ran").exists()
    assert "hash differs" in dqn("eval", "--checkpoint", bundle, "--trust-code").err


def test_secrets_and_paths_are_left_out_and_names_stay_text(dqn, tmp_path):
    write("coin.py", ENV.format(imports="STAKE = 1"))
    label = 'yes: "a"\n---\n`<script>` {{ 7 * 7 }} [x](y) \u2028 é'
    kwargs = json.dumps({"api_key": KEY, "prices": str(tmp_path / "prices.csv")})
    train(dqn, "./coin.py:Coin", f"env.kwargs={kwargs}", f"label={json.dumps(label)}")
    expected = score(dqn, "run", "--trust-code")
    assert names(export(dqn, "run", "--trust-code").err, "env.kwargs.api_key env.kwargs.prices")
    assert not re.search(f"{KEY}|{re.escape(str(tmp_path))}".encode(), everything_in("bundle"))
    front, body = card()
    shown = label.replace("\n", "\\n").replace("\u2028", "\\u2028")
    assert front["model-index"][0]["name"] == shown
    assert front["model-index"][0]["results"][0]["dataset"] == {"type": "coin.py-Coin", "name": "coin.py:Coin"}
    assert f"# `` {shown} ``\n" in body and "--set env.kwargs.api_key=" in body
    # Even inside its run, it does not take the run's secrets.
    inside = Path("bundle").rename("run/checkpoints/bundle")
    assert names(dqn("eval", "--checkpoint", inside, "--trust-code").refusal, "lacks env.kwargs.api_key")
    assert score(dqn, inside, "--trust-code", *sets(f"env.kwargs={kwargs}")) == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("API_KEY = 'hunter'", "key"),
        ("def f(self, password='hunter'): pass", "key"),
        ("headers = {'token': 'a81kd02js7'}", "key"),
        ("key = os.environ.get('FEED_SECRET', 'hunter')", "key"),
        ("# password = 'hunter'", "key"),
        ("url = 'https://me:hunter@example.org/feed'", "key"),
        (f"connect('{KEY}')", "key"),
        ("prices = f'/home/alice/{name}.csv'", "path"),
        (r"prices = r'C:\Users\alice\prices.csv'", "path"),
        ("# see /Users/alice/notes.txt", "path"),
        ("#!/usr/bin/env python", None),
        ("key, token = os.environ['API_KEY'], event.key", None),
        ("key = 'left'; password = ''", None),
        (r"print('a:\n', x[a:b] / 2, '/dev/null', '/robot/speed', 'maps/a.txt')", None),
    ],
)
def test_code_with_a_secret_or_a_path_is_refused(line, cause):
    write("code.py", f"import os\n{line}\n")
    reload_if_changed(references := [f"{Path('code.py').absolute()}:Env"])
    if cause is None:
        assert list(copy_code(references, "code", {"api_key": KEY}).files) == ["code/code.py"]
        return
    with pytest.raises(dqn_cli.InputError, match=rf"code\.py:2 .*{cause}"):
        copy_code(references, "code", {"api_key": KEY})


def test_code_with_the_password_of_a_url_in_the_settings_is_refused():
    write("code.py", f"connect('postgres')\nconnect('{KEY}')\n")
    reload_if_changed(references := [f"{Path('code.py').absolute()}:Env"])
    with pytest.raises(dqn_cli.InputError, match=r"code\.py:2 .*password"):
        copy_code(references, "code", {"url": f"https://postgres:{KEY}@example.org/feed"})


@pytest.mark.parametrize(
    ("imports", "cause"),
    [
        ("STAKE = int(open('stake.txt').read())", "Warning FileNotFoundError"),
        ("import os\nSTAKE = 1 + os.path.exists('stake.txt')", "Warning differently"),
        ("import os, sys\nsys.path.append(os.path.abspath('far'))\nfrom far_stakes import STAKE", "Warning far_stakes"),
    ],
)
def test_code_that_needs_a_file_which_was_not_copied_is_reported(dqn, monkeypatch, imports, cause):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    write("coin.py", ENV.format(imports="STAKE = 2"))
    train(dqn, "./coin.py:Coin", f"env.kwargs.api_key={KEY}")
    write("coin.py", ENV.format(imports=imports))
    write("stake.txt", "2")
    write("far/far_stakes.py", "STAKE = 2")
    assert names(export(dqn, "run", "--trust-code").err.rpartition("with --set.")[2], cause)


def test_the_card_names_the_key_that_playing_needs(dqn):
    write("coin.py", ENV.format(imports="STAKE = 1"))
    train(dqn, "./coin.py:Coin", f"env.eval_kwargs.api_key={KEY}")
    assert "Warning" not in export(dqn, "run", "--trust-code").err
    settings = [f"{key}={KEY}" for key in re.findall(r"--set (\S+)=", card()[1])]
    assert score(dqn, "bundle", "--trust-code", *sets(*settings)) == score(dqn, "run", "--trust-code")


def test_a_class_from_a_notebook_is_bundled_once_it_is_in_a_file(dqn):
    exec(source := ENV.format(imports="STAKE = 1"), cell := {"__name__": "__main__"})
    dqn_cli.train({"env": cell["Coin"], "steps": 8, "backend": "eager", "eval": {"every": 0}}, "run")
    expected = score(dqn, "run")["returns"]
    assert names(dqn("export", "--checkpoint", "run", "--bundle", "bundle").refusal, "Coin file --set")
    write("coin.py", source)
    export(dqn, "run", *sets("env.id=./coin.py:Coin"))
    Path("coin.py").unlink()
    assert score(dqn, "bundle", "--trust-code")["returns"] == expected


def test_a_policy_from_a_table_has_its_verdict_and_knows_its_log(dqn, tmp_path):
    rows = [f"{row % 7},{'on' if row * row % 11 < 5 else 'off'},{row % 3}" for row in range(600)]
    write("plant.csv", "\n".join(["level,pump,gain", *rows]))
    data = {"path": "plant.csv", "columns": {"observations": ["level"], "action": "pump", "reward": "gain"}}
    verdict = dqn_cli.train({"data": data, "steps": 8, "backend": "eager", "network": {"hidden": [8]}}, "run").verdict
    export(dqn)
    shutil.rmtree("run")
    manifest = json.loads(Path("bundle/bundle.json").read_text())
    assert (manifest["evaluation"], manifest["verdict"]) == (None, json.loads(json.dumps(verdict)))
    front, body = card()
    assert ("model-index" in front) == verdict["covered"] and "mean_reward" not in str(front)
    assert names(body, f"Verdict {verdict['verdict']}") and str(tmp_path).encode() not in everything_in("bundle")
    assert "environment" in dqn("eval", "--checkpoint", "bundle").refusal
    assert dqn_cli.evaluate("bundle", data="plant.csv").held_out_only
    write("plant.csv", "\n".join(["level,pump,gain", *rows[:500]]))
    assert "trained on" in dqn_cli.evaluate("bundle", data="plant.csv").reason
    assert dqn("explain", "--checkpoint", "bundle", "--data", "plant.csv").status == 0


def test_a_games_score_names_its_opponent(dqn):
    shutil.copy(EXAMPLES / "dots_and_boxes.py", ".")
    train(dqn, "./dots_and_boxes.py:DotsAndBoxes")
    expected = score(dqn, "run", "--trust-code")
    assert "Warning" not in export(dqn, "run", "--trust-code").err
    Path("dots_and_boxes.py").unlink()
    assert score(dqn, "bundle", "--trust-code") == expected
    front, body = card()
    (metric,) = front["model-index"][0]["results"][0]["metrics"]
    assert "against random" in metric["name"] and metric["value"] == expected["mean"]
    assert names(body, f"{expected['against']['wins']} wins")
    assert b"against random" in Path("bundle/curve.svg").read_bytes()


def test_a_policy_of_the_first_format_keeps_its_score(dqn):
    export(dqn, FIXTURES / "v1/naf", "--trust-code")
    assert score(dqn, "bundle", "--trust-code") == score(dqn, FIXTURES / "v1/naf", "--trust-code")


def test_nothing_is_overwritten_or_left_half_written(dqn, cartpole_run, monkeypatch):
    write("mine/notes.txt", "keep")
    assert "exists already" in dqn("export", "--checkpoint", cartpole_run, "--bundle", "mine").refusal
    changed = dqn("export", "--checkpoint", cartpole_run, "--bundle", "b", *sets("env.max_episode_steps=5"))
    assert "env.max_episode_steps" in changed.refusal
    for flags in ((), ("--onnx", "a.onnx", "--bundle", "b")):
        assert names(dqn("export", "--checkpoint", cartpole_run, *flags).refusal, "--onnx --bundle")
    write_bytes = Path.write_bytes

    def full_disk(path, content):
        if path.name == "README.md":
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", full_disk)
    outcome = dqn("export", "--checkpoint", cartpole_run, "--bundle", "b", "--episodes", 1)
    assert (outcome.status, "No space" in outcome.err) == (1, True)
    assert sorted(map(str, Path().rglob("*"))) == [str(Path(name)) for name in ("mine", "mine/notes.txt")]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("bundle.json", "{", "bundle.json damaged"),
        ("bundle.json", {"format_version": 99}, "Upgrade"),
        ("bundle.json", {"code": {"a.py:A": "code/../../a.py"}}, "bundle.json damaged"),
        ("policy.safetensors", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("README.md", "", "lacks policy.safetensors"),
    ],
)
def test_a_damaged_bundle_is_refused_with_the_cause(dqn, name, content, cause):
    sound = {"format_version": 3, "evaluation": None, "verdict": None, "run": None}
    write("bundle/bundle.json", json.dumps(sound))
    write(f"bundle/{name}", content if isinstance(content, str) else json.dumps(sound | content))
    assert names(dqn("eval", "--checkpoint", "bundle").refusal, cause)

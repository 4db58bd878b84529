"""`dqn explain`, from the command to the page."""

import base64
import csv
import html
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import QUICK, names, sets

from dqn_cli.reporting.explanation import features, importance, saliency, states

ODD_FEATURES, ODD_WORDS = ["$x_1$ in $", "<script>温度</script>", "_noise"], ["<b>$up$", "_вниз"]


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    monkeypatch.setattr(states, "MAX_PLAYED_STEPS", 120)
    monkeypatch.setattr(importance, "MAX_ROWS", 2_000)
    monkeypatch.setattr(importance, "MAX_BYTES", 300_000)
    monkeypatch.setattr(saliency, "MEASURED_STATES", 2)


def write_table(path, columns, observations, actions, rewards):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        rows = ([*row, action, reward, 1] for row, action, reward in zip(observations, actions, rewards, strict=True))
        csv.writer(file).writerows([[*columns, "action", "reward", "done"], *rows])
    roles = {"observations": columns, "action": "action", "reward": "reward", "terminal": "done"}
    return sets(f"data.path={Path(path).absolute()}", f"data.columns={json.dumps(roles)}")


def train(dqn, steps, *options):
    outcome = dqn("train", "--steps", steps, "--run-dir", "run", *options, *sets("backend=eager", "eval.every=0"))
    assert outcome.status == 0, outcome.err


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<style>.*</style>|<[^>]*>", " ", page, flags=re.DOTALL)).split())


def chart_texts(page):
    charts = (base64.b64decode(each) for each in re.findall(r"svg\+xml;base64,([^\"]+)", page))
    return [{each.text for each in ElementTree.fromstring(chart).findall(".//{*}text")} for chart in charts]


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_noise_comes_last_beside_a_weak_feature_and_a_correlated_one(dqn, seed):
    rng = np.random.default_rng(seed)
    strong, jitter, weak, noise, luck = rng.standard_normal((5, 2_000))
    actions, columns = rng.integers(2, size=2_000), ["noise", "strong", "twin", "weak"]
    observations = np.stack([100 * noise, strong, strong + 0.3 * jitter, weak], axis=1)
    rewards = (2 * actions - 1) * (strong + 0.2 * weak) + 0.3 * luck
    table = write_table("log.csv", columns, observations, actions, rewards)
    train(dqn, 250, *table, *sets(f"seed={seed}", "network.hidden=[32]", "optimizer={name: adam, lr: 0.01}"))
    result = dqn("explain", "--checkpoint", "run", "--json").json
    ranked = [each["name"] for each in result["features"]]
    assert (ranked[0], ranked[-1], sorted(ranked)) == ("strong", "noise", columns)
    assert result["tree_agreement"] > 0.85
    assert result["departs_from_log"] == pytest.approx(0.5, abs=0.05)


def test_names_stay_text_and_the_page_has_no_path_and_needs_no_network(dqn, tmp_path):
    rng = np.random.default_rng(0)
    observations, actions = rng.standard_normal((400, 3)), rng.integers(2, size=400)
    rewards, words = (2 * actions - 1) * observations[:, :2].sum(axis=1), np.array(ODD_WORDS)[actions]
    table = write_table("a.csv", ODD_FEATURES, observations, words, rewards)
    train(dqn, 100, *table, *sets("network.hidden=[16]", "optimizer={name: adam, lr: 0.01}"))
    observations[:100, 0] += 50 * rng.random(100) + 10
    write_table("b.csv", ODD_FEATURES, observations, words, rewards)
    result = dqn("explain", "--checkpoint", tmp_path / "run", "--data", tmp_path / "b.csv", "--json").json
    page = Path("run/explanation.html").read_text(encoding="utf-8")
    assert {each["name"] for each in result["features"]} == set(ODD_FEATURES)
    assert all(name in text_of(page) for name in (*ODD_FEATURES, *ODD_WORDS))
    assert [set(ODD_FEATURES[:2]) <= texts for texts in chart_texts(page)] == [True, True]
    assert not re.search(r"<script|<b>\$|https?:|href=", page) and tmp_path.name not in page
    assert re.search(r"25% of these states lie outside", text_of(page))


@pytest.mark.parametrize(
    ("kwargs", "env", "network", "wanted"),
    [
        (
            "observations: nested, masked: true",
            "frame_stack: 2, action_mask: true",
            "",
            {"image", "state.gear", *(f"state.speed[{index}]" for index in range(3))},
        ),
        ("observations: tuple, actions: multi_discrete", "", "memory: gru", {"0", "1[0]", "1[1]"}),
        ("observations: scalar, actions: bounded", "", "bins: 5", {"observation"}),
        ("observations: whole, actions: too_many", "", "", {"observation[0]", "observation[1]"}),
        ("observations: grid, actions: bounded", "", "head: naf", {"observation"}),
    ],
)
def test_every_kind_of_observation_and_action_is_explained(dqn, kwargs, env, network, wanted):
    spaces = f"env={{id: Spaces-v0, kwargs: {{{kwargs}}}, action_mask: false}}"
    train(dqn, 8, *sets(*QUICK, spaces, f"env={{{env}}}", f"network={{{network}}}"))
    found = dqn("explain", "--checkpoint", "run", "--out", "a.html", "--json").json["features"]
    shares, page = [each["importance"] for each in found], Path("a.html").read_text(encoding="utf-8")
    assert {each["name"] for each in found} == wanted
    assert (shares, sum(shares)) == (sorted(shares, reverse=True), pytest.approx(1))
    assert ("data:image/png" in page) == ("nested" in kwargs or "grid" in kwargs)
    assert bool(chart_texts(page)) == ("grid" not in kwargs)
    assert not re.search(r"\bnan\b", text_of(page))


def test_a_function_is_explained_and_a_constant_one_is_called_so(dqn):
    Path("rules.py").write_text("def lean(state): return int(state[3] > 0)\ndef push(state): return 1\n")
    found = dqn("explain", "--checkpoint", "./rules.py:lean", "--env", "CartPole-v1", "--json").json
    assert found["features"][0] == {"name": "observation[3]", "importance": 1}
    outcome = dqn("explain", "--checkpoint", "./rules.py:push", "--env", "CartPole-v1")
    assert names(outcome.out, "right every") and "100" not in outcome.out
    assert names(text_of(Path("explanation.html").read_text(encoding="utf-8")), "right every")


def test_what_cannot_be_explained_is_refused_and_nothing_is_overwritten(dqn, monkeypatch):
    observations = np.random.default_rng(0).random((60, 2))
    train(dqn, 2, *write_table("log.csv", ["a", "b"], observations, np.arange(60) % 2, observations[:, 0]))
    Path("mine.html").write_text("my notes")
    assert names(dqn("explain", "--out", "mine.html").refusal, "mine.html exists")
    write_table("short.csv", ["a", "b"], observations[:5], np.arange(5) % 2, observations[:5, 0])
    assert names(dqn("explain", "--checkpoint", "run", "--data", "short.csv").refusal, "short.csv 5 20")
    monkeypatch.setattr(features, "MAX_FEATURES", 1)
    assert names(dqn("explain", "--checkpoint", "run").refusal, "2 features")
    Path("log.csv").unlink()
    assert names(dqn("explain", "--checkpoint", "run").refusal, "log.csv --data")
    assert [path.read_text() for path in Path().rglob("*.html")] == ["my notes"]

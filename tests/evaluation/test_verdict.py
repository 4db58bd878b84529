"""Verdicts from logs, on processes whose true values are known by hand."""

import csv
from pathlib import Path

import numpy as np
import pytest
from helpers import names, sets

import dqn_cli
from dqn_cli.core.logs import Pieces
from dqn_cli.data.log import read_log, spec_of_log
from dqn_cli.evaluation.estimation import fitting, steps, verdict

COLUMNS = "data.columns={observations: [wear, noise], action: job, reward: profit, episode: site, time: hour}"
RULES = """
import itertools
calls = itertools.count()

def mend(observation):
    return "mend" if observation[0] >= 1 else "run"

def number(observation):
    return 0

def counting(observation):
    return ["mend", "run"][next(calls) % 2]
"""


@pytest.fixture(autouse=True)
def quick_fits(monkeypatch, dqn):
    monkeypatch.setattr(fitting, "MAX_UPDATES", 30)
    monkeypatch.setattr(verdict, "FITS", 2)
    Path("rules.py").write_text(RULES)


def write_machines(name="log.csv", sites=6, hours=400, epsilon=0.4, seed=0, luck=0.0):
    """Running pays 6, 1, 0 and -2 as the wear rises from 0 to 3. Mending costs 1 and undoes it. The rule mends at 3."""
    rng, rows = np.random.default_rng(seed), []
    for site in range(sites):
        wear, of_site = 0, luck * rng.normal()
        for hour in range(hours):
            mends = rng.random() < 0.5 if rng.random() < epsilon else wear == 3
            profit = (-1 + of_site if mends else (6, 1, 0, -2)[wear]) + rng.normal(0, 0.2)
            rows.append([site, hour, wear, round(rng.normal(), 3), "mend" if mends else "run", round(profit, 3)])
            wear = 0 if mends else min(wear + 1, 3)
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([["site", "hour", "wear", "noise", "job", "profit"], *rows])
    return np.mean([row[-1] for row in rows if row[1] < hours - 1])


def mending_at(wear):
    return lambda observation: "mend" if observation[0] >= wear else "run"


def holds(result, truth):
    return result.ci95[0] < truth - result.logged < result.ci95[1]


@pytest.mark.parametrize("sites", [6, 1])
@pytest.mark.parametrize(("wear", "truth", "word"), [(1, 5 / 2, "better"), (0, -1, "worse"), (4, -2, "worse")])
def test_a_process_that_never_ends_gets_its_average_reward(sites, wear, truth, word):
    logged = write_machines(sites=sites, hours=2400 // sites)
    result = dqn_cli.evaluate(mending_at(wear), data="log.csv", overrides=[COLUMNS])
    assert (result.verdict, result.unit, result.logged) == (word, "per step", pytest.approx(logged, abs=1e-5))
    assert result.estimate == pytest.approx(truth, abs=0.15) and holds(result, truth)


def test_the_interval_grows_with_the_differences_between_sites():
    widths = []
    for luck in (0, 2):
        write_machines(luck=luck)
        widths.append(np.ptp(dqn_cli.evaluate(mending_at(0), data="log.csv", overrides=[COLUMNS]).ci95))
    assert widths[1] > 5 * widths[0]


def test_an_uncovered_policy_is_unknown_and_the_place_is_named(dqn):
    write_machines(epsilon=0)
    command = ("eval", "--checkpoint", "./rules.py:mend", "--data", "log.csv", *sets(COLUMNS))
    result = dqn(*command, "--json").json
    assert (result["verdict"], result["covered"]) == ("unknown", False)
    assert names(result["reason"], "wear 1 2 mend") and "noise" not in result["reason"]
    assert result["reason"] in " ".join(dqn(*command).out.split())


def test_the_logs_own_rule_is_neither_better_nor_worse():
    write_machines(epsilon=0)
    result = dqn_cli.evaluate(mending_at(3), data="log.csv", overrides=[COLUMNS])
    assert (result.verdict, result.covered) == ("unknown", True) and result.estimate == pytest.approx(result.logged)


def write_walks(episodes=150, limit=None, continuous=False):
    """A step to the right costs 1, and one to the left 2. Place 4 pays 30, and with no limit it is the end."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(episodes):
        place, step, is_over = 0, 0, False
        while not is_over:
            push = rng.uniform(-0.5, 1)
            after, step = min(max(place + (1 if push > 0 else -1), 0), 4), step + 1
            terminal, timeout = after == 4 and not limit, step == limit
            reward = 30 * (after == 4) - (1 if push > 0 else 2)
            rows.append(([float(place)], [push] if continuous else int(push > 0), reward, terminal, timeout, [after]))
            place, is_over = after, terminal or timeout
    arrays = ("observations", "actions", "rewards", "terminals", "timeouts", "next_observations")
    np.savez("walks.npz", **dict(zip(arrays, map(np.array, zip(*rows, strict=True)), strict=True)))
    return sum(row[2] for row in rows) / episodes


@pytest.mark.parametrize(
    ("log", "action", "truth"), [({}, 1, 26), ({"continuous": True}, [0.7], 26), ({"limit": 8}, 1, 5 * 30 - 8)]
)
def test_an_episode_gets_its_whole_undiscounted_unclipped_reward(log, action, truth):
    logged = write_walks(**log)
    result = dqn_cli.evaluate(lambda _: action, data="walks.npz", overrides=["env.clip_rewards=true"])
    assert (result.verdict, result.unit, result.logged) == ("better", "per episode", pytest.approx(logged))
    assert result.estimate == pytest.approx(truth, rel=0.07)
    with np.load("walks.npz") as walks:
        ends = np.flatnonzero(walks["terminals"] | walks["timeouts"])
    assert result.max_episode_steps == np.diff(ends, prepend=-1).max()


def test_a_few_episodes_give_no_verdict():
    write_walks(episodes=4)
    result = dqn_cli.evaluate(lambda _: 1, data="walks.npz")
    assert (result.verdict, result.ci95) == ("unknown", None) and "too few" in result.reason


def test_stacks_and_samples_of_a_long_log_are_of_whole_episodes(monkeypatch):
    write_walks(episodes=60, limit=5)
    config = dqn_cli.load_config({"data": {"path": "walks.npz"}})
    log = read_log(config, spec_of_log(config))
    monkeypatch.setattr(steps, "MAX_STEPS", 150)
    sample = steps.steps_of(log, np.ones_like(log.grouping.held_out))
    assert len(sample.rows) == 155 and (sample.ends.reshape(-1, 5) == [0, 0, 0, 0, 1]).all()
    walks = Pieces.joined(list(log.pieces())).frames.reshape(60, 6)[sample.rows[::5] // 6]
    padded = np.pad(walks, ((0, 0), (2, 0)))
    stacks = sample.observations(sample.rows, 3).reshape(-1, 5, 3)
    assert (stacks == np.stack([padded[:, step : step + 3] for step in range(5)], axis=1)).all()


def test_a_function_is_given_the_logs_masks_and_a_masked_policy_needs_them():
    rng = np.random.default_rng(0)
    masks = np.column_stack([np.ones(600), rng.random(600) < 0.5]).astype(np.int8)
    actions = masks[:, 1] * rng.integers(2, size=600)
    log = {"observations": 1.0 * masks[:, 1:], "rewards": 4.0 * actions, "terminals": np.ones(600, bool)}
    np.savez("log.npz", actions=actions, masks=masks, **log)
    result = dqn_cli.evaluate(lambda _, mask: mask[1], data="log.npz")
    assert result.verdict == "better" and result.estimate == pytest.approx(4 * masks[:, 1].mean(), abs=0.02)
    np.savez("unmasked.npz", actions=actions, **log)
    dqn_cli.train({"data": {"path": "log.npz"}, "steps": 8, "backend": "eager", "network": {"hidden": [8]}}, "run")
    with pytest.raises(dqn_cli.InputError, match="masks"):
        dqn_cli.evaluate("run", data="unmasked.npz")


def test_a_run_ends_with_the_verdict_that_eval_gives_on_its_own_log(dqn):
    write_machines(hours=600)
    write_machines("new.csv", seed=1)
    settings = sets("data.path=log.csv", COLUMNS, "steps=1600", "network.hidden=[16]", "optimizer.lr=0.02")
    closing = dqn("train", "--run-dir", "run", *settings, *sets("data.weight=0.01"), "--json").json["verdict"]
    command = ("eval", "--checkpoint", "run", "--json", "--data")
    again, fresh = dqn(*command, "log.csv").json, dqn(*command, "new.csv").json
    assert closing["estimate"] == pytest.approx(2.5, abs=0.3) and closing.items() <= again.items()
    assert (again["held_out_only"], fresh["held_out_only"], fresh["verdict"]) == (True, False, "better")
    write_machines(hours=650)
    grown = dqn(*command, "log.csv").json
    assert grown["verdict"] == "unknown" and "trained on" in grown["reason"]


def test_a_function_that_keeps_a_state_is_unknown():
    write_machines()
    result = dqn_cli.evaluate("./rules.py:counting", data="log.csv", overrides=[COLUMNS])
    assert result.verdict == "unknown" and "state" in result.reason


@pytest.mark.parametrize(
    ("arguments", "causes"),
    [
        (("./rules.py:number", "--data", "log.csv", *sets(COLUMNS)), "number mend run --env"),
        (("./rules.py:mend", "--data", "log.csv", "--against", "random"), "--data --against"),
        (("./rules.py:mend", "--data", "absent.csv"), "absent.csv"),
        (("./rules.py:mend", "--data", "log.csv"), "data.columns"),
        (("./rules.py:number", "--data", "images.npz"), "images environment"),
    ],
)
def test_what_cannot_be_estimated_is_refused(dqn, arguments, causes):
    write_machines(hours=20)
    flags = {"actions": np.arange(9) % 2, "rewards": np.ones(9), "terminals": np.ones(9, bool)}
    np.savez("images.npz", observations=np.zeros((9, 40, 40, 3), np.uint8), **flags)
    result = dqn("eval", "--checkpoint", *arguments)
    assert result.status == 2 and names(" ".join(result.err.split()), causes)


def trained_on_walks(**settings):
    write_walks()
    config = {"data": {"path": "walks.npz"}, "steps": 16, "backend": "eager", **settings}
    return dqn_cli.train(config, "run").verdict


def test_a_policy_with_a_frame_stack_is_estimated_on_stacks():
    assert trained_on_walks(env={"frame_stack": 2}, network={"hidden": [8]})["unit"] == "per episode"
    Path("walks.npz").rename("old.npz")
    logged = write_walks(episodes=80)
    Path("walks.npz").rename("new.npz")
    assert dqn_cli.evaluate("run", data="new.npz").logged == pytest.approx(logged)

    def forwards(stack):
        assert stack.shape == (2, 1) and abs(stack[1] - stack[0]) <= 1
        return 1

    stacked = dqn_cli.evaluate(forwards, data="new.npz", overrides=["env.frame_stack=2"])
    assert stacked.estimate == pytest.approx(26, rel=0.07)


def test_a_policy_with_memory_is_refused():
    config = {"env": "CartPole-v1", "steps": 8, "network": {"memory": "gru", "hidden": [8]}, "eval": {"every": 0}}
    np.savez("pole.npz", observations=np.eye(4), actions=[0, 1, 0, 1], rewards=np.ones(4), terminals=[0, 0, 0, 1])
    with pytest.raises(dqn_cli.InputError, match=r"network\.memory"):
        dqn_cli.evaluate(dqn_cli.train(config, "run").run_dir, data="pole.npz")

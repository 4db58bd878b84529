"""`dqn sweep --screen`, and the effects that `dqn compare` finds in its runs."""

import itertools
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import QUICK, names, sets
from made_up_runs import pretend

from dqn_cli.experiments.analysis.effects import estimate_effects
from dqn_cli.experiments.planning.screen_design import block_rows, pairs_per_block

SMALL = sets(*QUICK, "env=CartPole-v1", "device=cpu", "steps=100")
SWITCHES = ("optimizer.lr=1e-3,0.5", "learner.double=true,false", "learner.n_step=3,1")
SCREEN = ("sweep", "--out", "out", *SMALL, *(word for each in SWITCHES for word in ("--screen", each)))


def design(switches, count):
    pairs = pairs_per_block(switches, count)
    rows = [row for block in range(count) for row in block_rows(block, switches, pairs)]
    return np.array([[letter == "B" for letter in row] for row in rows], int), np.arange(len(rows)) // (2 * pairs)


@pytest.fixture
def screen(dqn, monkeypatch):
    """Runs a screen in which nothing is trained. `score` takes a config, and gives a number or a status."""

    def run(score, *arguments):
        started = pretend(monkeypatch, score)
        assert "Error" not in dqn(*SCREEN, *arguments).err
        return started

    return run


def noisy(config):
    """The second learning rate costs 100, single Q gains 10, and each seed has a level of its own."""
    rng = np.random.default_rng([config.seed, config.learner.n_step, config.learner.double, config.optimizer.lr > 0.1])
    return 50 * config.seed - 100 * (config.optimizer.lr > 0.1) + 10 * (not config.learner.double) + rng.normal()


def effects_in(dqn):
    return {each["key"]: each for each in dqn("compare", "out", "--json").json["effects"]}


@pytest.mark.parametrize(("switches", "blocks", "runs"), [(1, 5, 10), (4, 4, 16), (7, 1, 16), (15, 32, 64)])
def test_the_design_is_balanced_in_each_block_and_confounds_no_switch_with_one_or_two_others(switches, blocks, runs):
    levels, block = design(switches, blocks)
    signs = 2 * levels - 1
    assert len(np.unique(np.c_[block, levels], axis=0)) == len(levels) == runs
    assert not any(signs[block == each].sum(axis=0).any() for each in range(blocks))
    assert (signs.T @ signs == runs * np.eye(switches)).all()
    assert not np.einsum("ri,rj,rk->ijk", signs, signs, signs).any()


def test_one_switch_is_a_paired_t_test():
    differences = np.array([1.0, 2, 3, 4, 5])
    scores = np.stack([100 * differences, 101 * differences], axis=1).ravel()
    (effect,) = estimate_effects(np.array([[0], [1]] * 5), scores, np.arange(10) // 2)
    assert (effect.value, *effect.ci95) == pytest.approx((3, 3 - 1.9632, 3 + 1.9632), abs=1e-4)
    assert effect.detectable == pytest.approx((2.7764 + 0.9410) * 0.5**0.5, abs=1e-3)


@pytest.mark.parametrize(("by_run", "by_seed", "share_kept"), [(1, 0, 1), (1, 0, 0.8), (0.01, 1, 1)])
def test_the_intervals_hold_the_true_effect_nine_times_in_ten(by_run, by_seed, share_kept):
    rng, (levels, blocks), held = np.random.default_rng(0), design(4, 3), []
    for _ in range(200):
        effect = 1 + by_seed * rng.normal(size=3)[blocks]
        scores = effect * levels[:, 0] + 5 * blocks + by_run * rng.normal(size=len(blocks))
        kept = rng.random(len(blocks)) < share_kept
        if interval := estimate_effects(levels[kept], scores[kept], blocks[kept])[0].ci95:
            held.append(interval[0] <= 1 <= interval[1])
    assert len(held) > 150 and np.mean(held) >= 0.9


def test_runs_that_cannot_measure_the_noise_or_tell_switches_apart_give_no_interval():
    full, one_block = np.array(list(itertools.product((0, 1), repeat=3))), np.zeros(8, int)
    scores = np.random.default_rng(0).normal(size=8)
    assert "few" in estimate_effects(full, scores, one_block)[0].why_none
    assert "noise" in estimate_effects(full[:, :1], full[:, 0] * 500.0, np.arange(8) % 4)[0].why_none
    twins = estimate_effects(full[:, [0, 0, 1]], scores, np.arange(8) % 2)
    assert [effect.value is None for effect in twins] == [True, True, False]


def test_compare_gives_each_switchs_gain_from_its_first_value_to_its_second(dqn, screen):
    assert len(screen(noisy, "--seeds", "0-3")) == 16
    for (key, found), truth in zip(effects_in(dqn).items(), (-100, 10, 0), strict=True):
        assert found["ci95"][0] < truth < found["ci95"][1] < found["ci95"][0] + 8, key
    outcome = dqn("compare", "out", "--plot", "p.svg", "--table", "t.md", "--csv", "e.csv")
    assert [line.split()[-1] for line in outcome.out.splitlines()[1:4]] == ["worse", "better", "shown"]
    assert "could see" in outcome.out and "Warning" not in outcome.err
    assert "learner.n_step: 3 → 1" in set(ElementTree.parse("p.svg").getroot().itertext())
    assert "| optimizer.lr | 1e-3 | 0.5 |" in Path("t.md").read_text("utf-8")
    assert dqn("compare", "out", "--table", "t.md", "--csv", "e.csv").status == 0


def test_the_same_command_resumes_and_more_seeds_add_blocks_of_the_same_size(dqn, screen):
    screen(lambda config: "interrupted" if config.seed == 2 else 1, "--seeds", "0-3")
    assert [config.seed for config in screen(noisy, "--seeds", "9,0-3")] == [9] * 4 + [2] * 4
    assert dqn("compare", "out", "--json").json["screen"]["finished"] == 20
    assert names(dqn(*SCREEN[:-2]).refusal, f"out {SWITCHES[-1]}")


def test_a_switch_that_breaks_runs_is_not_hidden_by_leaving_them_out(dqn, screen):
    screen(lambda c: "failed" if c.learner.n_step == 1 else noisy(c) - 50 * c.seed, "--seeds", "0-7")
    assert effects_in(dqn)["learner.n_step"]["ci95"][1] < 0


def test_an_environment_with_large_scores_counts_no_more_than_another(dqn, screen):
    def score(config):
        # Double Q gains in one environment what it loses in the other.
        gain = config.learner.double == (config.env.id == "CartPole-v1")
        return (gain + noisy(config) % 1 / 100) * (1_000 if config.env.id == "CartPole-v1" else 1)

    screen(score, "--seeds", "0-1", "--grid", "env=CartPole-v1,Acrobot-v1")
    assert effects_in(dqn)["learner.double"]["effect"] == pytest.approx(0, abs=0.02)


def test_on_atari_an_effect_is_a_relative_gain(dqn, screen):
    def score(config):
        random, human, level = (-20.7, 14.6, 0.1) if "Pong" in config.env.id else (0.1, 12.1, 2)
        return random + (human - random) * (level * (1.5 if config.learner.n_step == 1 else 1) - 0.03)

    screen(score, "--seeds", "0", "--grid", "env=ALE/Pong-v5,ALE/Boxing-v5")
    assert effects_in(dqn)["learner.n_step"]["effect"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--screen", "learner.gamma=0.9"], "learner.gamma two"),
        (["--screen", "learner.gamma=0.9,0.90"], "learner.gamma same"),
        (["--screen", "learner.gamma=0.9,2"], "learner.gamma"),
        (["--screen", "env=CartPole-v1,Acrobot-v1"], "--grid"),
        (["--grid", "learner.n_step=2,4"], "learner.n_step twice"),
        (["--ablate", "double"], "--ablate"),
    ],
)
def test_a_screen_that_cannot_work_is_refused_before_anything_is_written(dqn, arguments, cause):
    assert names(dqn(*SCREEN, *arguments).refusal, cause)
    assert not Path("out").exists()

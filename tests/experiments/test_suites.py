"""`dqn sweep --suite`, and what `dqn compare` makes of a complete suite."""

from importlib.util import find_spec
from pathlib import Path

import pytest
from helpers import QUICK, names, sets
from made_up_runs import write_runs

from dqn_cli.config.loading import read_overrides, read_sources, resolve, stack
from dqn_cli.evaluation.statistics import human_normalized
from dqn_cli.experiments.analysis.compared_runs import game_of
from dqn_cli.experiments.planning import suites
from dqn_cli.experiments.planning.planner import Planner
from dqn_cli.experiments.planning.suites import SUITES
from dqn_cli.experiments.running import scheduler


def configs_of(suite, config=None, *overrides):
    planner = Planner(read_sources(config, overrides), False)
    environments = SUITES[suite].environments(stack(read_overrides(overrides)))
    return [resolve(planner.with_settings([layer])) for _, layer in environments]


def write_suite(suite, share_of_human, *overrides, **record):
    for name, env_id in SUITES[suite].ids.items():
        zero, one = (human_normalized(game_of(env_id), score) for score in (0, 1))
        write_runs(f"runs/{name}", [(share_of_human - zero) / (one - zero)], f"env={env_id}", *overrides, **record)


def suite_in(dqn):
    return dqn("compare", "runs", "--json").json["groups"][0]["suite"]


@pytest.mark.parametrize(("name", "count"), [("atari5", 5), ("atari10", 10), ("atari100k", 26), ("atari57", 57)])
def test_every_atari_game_exists_and_has_a_human_score(name, count):
    games = {game_of(env_id) for env_id in SUITES[name].ids.values()}
    assert len(games) == count and None not in {human_normalized(game, 0) for game in games}


def test_the_protocol_goes_over_the_config_and_set_goes_over_the_protocol():
    Path("mine.yaml").write_text("extends: pong\nsteps: 7_000\nenv: {id: ALE/Pong-v5, sticky_actions: 0.5}")
    sticky, plain = configs_of("atari5", "mine.yaml"), configs_of("atari100k", "mine.yaml")
    assert {(c.steps, c.env.sticky_actions, c.eval.stop_at) for c in sticky} == {(7_000, 0.25, None)}
    assert {(c.steps, c.env.sticky_actions, c.env.noop_max) for c in plain} == {(100_000, 0, 30)}
    assert SUITES["atari100k"].departures(plain) == []
    short = configs_of("control", "cartpole", "steps=100", "env.kwargs.x=0")
    assert ({c.steps for c in short}, SUITES["control"].departures(short)) == ({100}, ["steps", "env.kwargs"])
    assert [c.steps for c in configs_of("control", "cartpole")] == [50_000, 100_000, 120_000, 100_000]


@pytest.mark.parametrize(
    "name",
    [
        "atari5",
        pytest.param("control", marks=pytest.mark.box2d),
        pytest.param("minatar", marks=pytest.mark.skipif(not find_spec("minatar"), reason="absent")),
    ],
)
def test_a_sweep_plans_every_variant_in_every_environment(dqn, monkeypatch, name):
    planned = []
    monkeypatch.setattr(scheduler.Scheduler, "work_through", lambda _, runs, *__: planned.extend(runs) or [])
    small = sets(*QUICK, "steps=100", "device=cpu")
    outcome = dqn("sweep", "--suite", name, "--out", "out", "--seeds", "0", "--ablate", "n_step", *small)
    ids = list(SUITES[name].ids.values())
    assert [(run.job.config.env.id, run.job.config.learner.n_step > 1) for run in planned] == [
        (env_id, is_base) for is_base in (True, False) for env_id in ids
    ]
    assert len({run.task.run_dir for run in planned}) == 2 * len(ids)
    assert names(outcome.err, "Warning protocol steps") == (name == "control")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("atari-5", "atari-5 atari5"),
        ("control --env CartPole-v1", "--suite --env"),
        ("control --set env.id=CartPole-v1", "--suite --set"),
        ("control --grid env=CartPole-v1,Acrobot-v1", "--suite --grid"),
        ("minatar", "pip install minatar"),
    ],
)
def test_a_suite_that_cannot_run_is_refused(dqn, monkeypatch, arguments, cause):
    monkeypatch.setattr(suites, "find_spec", lambda _: None)
    assert names(dqn("sweep", "--out", "out", "--suite", *arguments.split()).refusal, cause)
    assert not Path("out").exists()


def test_atari_5_is_held_against_the_published_results_of_its_budget(dqn):
    write_suite("atari5", 0.99, "steps=500000")
    suite = suite_in(dqn)
    # Each game adds its weight times log10(1 + 99), and the weights add up to 0.9653.
    assert suite["figures"] == {"estimated_median": pytest.approx(100**0.9653 - 1)}
    published = {each["agent"]: round(each["figures"]["estimated_median"]) for each in suite["published"]}
    assert published == {"DQN": 0, "Rainbow": 0, "IQN": 11, "MR.Q": 45, "BBF (2 updates a step)": 104}
    printed = dqn("compare", "runs", "--table", "t.md").out
    assert "MR.Q: released with facebookresearch/MRQ" in printed and "Aitchison" in printed
    assert "| Estimated median | 84.23 |" in Path("t.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("setting", "record", "reason"),
    [
        ("steps=400000", {}, "budget 500,000"),
        ("env.sticky_actions=0", {}, "env.sticky_actions"),
        ("env.max_episode_steps=100", {}, "env.max_episode_steps"),
        ("env.eval_kwargs.full_action_space=true", {}, "env.kwargs"),
        ("eval.stop_at=5", {}, "eval.stop_at"),
        ("seed=0", {"init_from": "other"}, "--init-from"),
        ("seed=0", {"step": 900_000}, "steps taken"),
    ],
)
def test_nothing_published_is_shown_under_another_protocol_or_budget(dqn, setting, record, reason):
    write_suite("atari5", 0.5, "steps=500000", setting, **record)
    suite = suite_in(dqn)
    assert suite["published"] == [] and names(suite["note"], reason)


def test_a_suite_with_an_unfinished_game_is_not_complete(dqn):
    write_suite("atari5", 0.5, "steps=500000")
    record = Path("runs/Qbert/0/run.json")
    record.write_text(record.read_text().replace("finished", "running"))
    assert suite_in(dqn) is None


def test_the_largest_complete_suite_is_taken(dqn):
    write_suite("atari10", -0.2, "steps=500000")
    suite = suite_in(dqn)
    assert (suite["name"], suite["figures"]) == ("atari10", {"estimated_median": 0})


def test_atari_100k_has_the_three_aggregates(dqn):
    write_suite("atari100k", 0.4, "steps=100000", "eval.episodes=100")
    suite = suite_in(dqn)
    assert suite["figures"] == pytest.approx({"mean": 0.4, "median": 0.4, "iqm": 0.4})
    medians = {each["agent"]: each["figures"]["median"] for each in suite["published"]}
    assert medians == {"DER": 0.16, "DrQ(ε)": 0.31, "SPR": 0.40, "SR-SPR": 0.68, "BBF": 0.88}


def test_atari_100k_is_scored_on_100_episodes_or_held_against_nothing(dqn):
    assert {config.eval.episodes for config in configs_of("atari100k", "atari-100k")} == {100}
    write_suite("atari100k", 0.4, "steps=100000", "eval.episodes=10")
    suite = suite_in(dqn)
    assert suite["published"] == [] and "eval.episodes" in suite["note"]


def test_dopamines_figures_are_named_for_what_they_are(dqn):
    write_suite("atari5", 0.4, "steps=2500000")
    (row,) = (line for line in dqn("compare", "runs").out.splitlines() if line.endswith("39.4"))
    assert all(word in row for word in ("Rainbow", "Dopamine", "reduced", "training"))


def test_scores_of_changed_rewards_are_set_against_no_human(dqn):
    write_suite("atari5", 0.5, "steps=500000", "env.wrappers=[{id: ClipReward, kwargs: {max_reward: 1}}]")
    result = dqn("compare", "runs", "--json").json
    assert (result["human_normalized"], result["groups"][0]["suite"]) == (False, None)


def test_the_control_suite_is_held_against_each_tasks_published_score(dqn):
    for env_id, steps in SUITES["control"].budgets.items():
        write_runs(f"runs/{env_id}", [1, 2], f"env={env_id}", f"steps={steps}")
    suite = suite_in(dqn)
    assert (suite["figures"]["Acrobot-v1"], suite["published"][0]["figures"]["Acrobot-v1"]) == (1.5, -76.6)

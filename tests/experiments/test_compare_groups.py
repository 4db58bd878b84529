"""Which runs `dqn compare` takes for one method, and how it aggregates them over environments."""

from pathlib import Path

import pytest
from helpers import names
from made_up_runs import names_in, write_runs

ACROBOT = "env=Acrobot-v1"


def test_the_back_end_makes_no_group(dqn):
    write_runs("a", [1], "backend=eager")
    write_runs("b", [2], "backend=compiled", first_seed=1)
    assert names_in(dqn("compare", ".", "--json")) == ["CartPole-v1"]


def test_a_label_names_its_group_and_keeps_it_apart(dqn):
    write_runs("a", [1])
    write_runs("b", [1], "label=same")
    write_runs("c", [1], "label=idea", "learner.n_step=1")
    assert names_in(dqn("compare", ".", "--json")) == ["base", "same", "idea"]


def test_a_label_does_not_merge_runs_that_differ_in_one_environment(dqn):
    write_runs("a", [1], "label=idea")
    write_runs("b", [1], "label=idea", "learner.n_step=1")
    assert names_in(dqn("compare", ".", "--json")) == ["idea (learner.n_step=3)", "idea (learner.n_step=1)"]


def test_a_label_that_is_another_groups_name_merges_nothing(dqn):
    write_runs("a", [1])
    write_runs("b", [2], "label=base")
    groups = dqn("compare", ".", "--json").json["groups"]
    assert [(group["name"], group["mean"]) for group in groups] == [("base", 1), ("base'", 2)]


@pytest.mark.parametrize("second_env", ["env=CartPole-v1", ACROBOT])
def test_runs_of_different_code_are_never_merged(dqn, second_env):
    settings = ("label=idea", "network.torso=./idea.py:Torso")
    Path("idea.py").write_text("# First.")
    write_runs("a", [1, 2], *settings)
    Path("idea.py").write_text("# Second.")
    write_runs("b", [3], *settings, second_env, first_seed=2)
    outcome = dqn("compare", ".", "--json")
    assert [(group["name"][:11], group["runs"]) for group in outcome.json["groups"]] == [
        ("idea (code ", 2),
        ("idea (code ", 1),
    ]
    assert names(outcome.err, "idea code")


def test_each_environment_may_have_its_own_code_but_not_two_versions(dqn):
    source = "from gymnasium.envs.classic_control import CartPoleEnv as Env\n"
    for name in ("one", "two"):
        Path(f"{name}.py").write_text(f"{source}# {name}")
        write_runs(name, [1], f"env=./{name}.py:Env")
    (group,) = dqn("compare", ".", "--json").json["groups"]
    assert list(group["environments"]) == ["one.py:Env", "two.py:Env"]
    Path("two.py").write_text(source)
    write_runs("edited", [2], "env=./two.py:Env", first_seed=1)
    assert [group["runs"] for group in dqn("compare", ".", "--json").json["groups"]] == [1, 1, 1]


def test_other_environments_are_aggregated_on_a_scale_that_is_stated(dqn):
    write_runs("a/pole", [100, 200], "label=old")
    write_runs("a/swing", [-500, -300], "label=old", ACROBOT, "steps=200")
    write_runs("b/pole", [200, 500], "label=new")
    write_runs("b/swing", [-400, -100], "label=new", ACROBOT, "steps=200")
    result = dqn("compare", "a", "b", "--json").json
    old, new = result["groups"]
    # The old runs become 0, 1/4 and 0, 1/2, and the new ones 1/4, 1 and 1/4, 1.
    assert [(each["mean"], each["median"], each["iqm"]) for each in (old, new)] == [
        (3 / 16, 3 / 16, 1 / 8),
        (5 / 8,) * 3,
    ]
    assert (old["probability_of_improvement"], new["probability_of_improvement"]) == (None, (7 / 8 + 3 / 4) / 2)
    assert {name: (each["mean"], each["scores"]) for name, each in new["environments"].items()} == {
        "CartPole-v1": (350, [200, 500]),
        "Acrobot-v1": (-250, [-400, -100]),
    }
    assert not result["human_normalized"] and result["normalization"] in dqn("compare", "a", "b").out
    assert result["normalization"].startswith("Min-max")
    pooled, few = result["warnings"]
    assert names(pooled, "pooled steps") and names(few, "seeds 2")


def test_runs_that_all_tie_have_a_finite_score(dqn):
    write_runs("a", [500, 500])
    write_runs("b", [-500], ACROBOT)
    outcome = dqn("compare", ".", "--json")
    assert outcome.json["groups"][0]["mean"] == 0.5
    assert names(outcome.err, "one group min-max")


def test_the_presets_of_two_tasks_keep_their_own_scores(dqn):
    write_runs("a", [500], preset="cartpole")
    write_runs("b", [-80], ACROBOT, preset="acrobot")
    result = dqn("compare", ".", "--json").json
    assert ([group["mean"] for group in result["groups"]], result["normalization"]) == ([500, -80], None)
    assert result["groups"][1]["probability_of_improvement"] is None


@pytest.mark.parametrize(("label", "count"), [("null", 2), ("idea", 1)])
def test_atari_games_with_their_own_settings_are_pooled_only_by_a_label(dqn, label, count):
    write_runs("a", [1], "env=ALE/Pong-v5", f"label={label}")
    write_runs("b", [1], "env=ALE/Boxing-v5", f"label={label}", "learner.gamma=0.5")
    outcome = dqn("compare", ".", "--json")
    assert len(names_in(outcome)) == count
    assert names(outcome.err, "pooled learner.gamma") == (count == 1)


@pytest.mark.parametrize(
    ("presets", "expected"),
    [
        (("one", "two"), ["one", "two"]),
        (("one", "one"), ["learner.gamma=0.5 and 3 more", "learner.gamma=0.9 and 3 more"]),
    ],
)
def test_groups_that_differ_in_many_keys_get_short_names(dqn, presets, expected):
    write_runs("a", [1], "learner={gamma: 0.5, n_step: 1, batch_size: 8, update_every: 1}", preset=presets[0])
    write_runs("b", [1], "learner={gamma: 0.9, n_step: 2, batch_size: 9, update_every: 2}", preset=presets[1])
    assert names_in(dqn("compare", ".", "--json")) == expected

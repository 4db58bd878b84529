"""Plug-ins in sweeps, ablations, searches and comparisons."""

from pathlib import Path

import pytest
from helpers import ALL_EXAMPLES, QUICK, sets

from dqn_cli.config.loading import read_sources
from dqn_cli.experiments.planning.planner import Planner
from dqn_cli.experiments.planning.sweep import plan_sweep

SMALL = (*QUICK, "env=CartPole-v1", "device=cpu", "steps=100", "eval.episodes=1")
IDEA = "def penalty(view, weight=0.1):\n    return weight * view.q_values.mean()\n"


def test_each_plug_in_is_ablated_by_its_name():
    names = ["softmax", "NextFeatures", "Recent", "HLGauss"]
    runs = plan_sweep(Planner(read_sources(None, [*SMALL, *ALL_EXAMPLES]), False), Path("out"), (), names, [0])
    kept = [{plugin.name for _, plugin in run.job.config.plugins()} for run in runs]
    assert [set(names) - each for each in kept] == [set(), *({name} for name in names)]
    assert runs[-1].job.config.network.scale_values, "without the head, the defaults that it replaced are back"


def test_a_sweep_refuses_a_faulty_plug_in_before_any_run(dqn):
    Path("idea.py").write_text(IDEA.replace("mean()", "mean(dim=1)"))
    refusal = dqn("sweep", "--out", "out", *sets(*SMALL, "learner.extra_losses=./idea.py:penalty")).refusal
    assert "penalty returned a tensor of shape" in refusal and not Path("out").exists()


@pytest.mark.slow
@pytest.mark.very_slow
def test_a_sweep_over_a_plug_ins_setting_gives_a_group_for_each_and_edited_code_gives_another(dqn):
    Path("idea.py").write_text(IDEA)
    idea = sets(*SMALL, "learner.extra_losses=[./idea.py:penalty]")
    variants = ("--grid", "learner.extra_losses.0.kwargs.weight=1,2", "--ablate", "penalty")
    assert dqn("sweep", "--out", "out", "--seeds", 0, *idea, *variants).status == 0
    names = {group["name"] for group in dqn("compare", "out", "--json").json["groups"]}
    assert names == {f"learner.extra_losses={value}" for value in ("[]", "penalty(weight=1)", "penalty(weight=2)")}
    for seed in (1, 2):
        Path("idea.py").write_text(IDEA.replace("0.1", str(seed)))
        assert dqn("train", *idea, "--seed", seed, "--run-dir", f"edited/{seed}", *sets("label=Ours")).status == 0
    assert len(dqn("compare", "edited", "--json").json["groups"]) == 2


@pytest.mark.slow
@pytest.mark.very_slow
def test_a_search_tunes_a_plug_ins_setting(dqn):
    Path("idea.py").write_text(IDEA)
    Path("space.yaml").write_text("learner.extra_losses.0.kwargs.weight: {low: 0.5, high: 0.6}\n")
    settings = sets(*SMALL, "learner.extra_losses=[./idea.py:penalty]")
    outcome = dqn("tune", "--space", "space.yaml", "--trials", 1, "--out", "out", *settings)
    assert outcome.status == 0, outcome.err
    assert "weight: 0.5" in dqn("config", "out/best.yaml").out

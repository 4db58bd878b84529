"""What a sweep would do: its dry run, and a changed budget."""

from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, outcome_of, sets
from made_up_runs import names_in, write_runs

import dqn_cli
from dqn_cli.experiments import session
from dqn_cli.experiments.variants import read_axis
from dqn_cli.training import budget

SMALL = (*QUICK, "env=CartPole-v1", "device=cpu", "eval.episodes=2")
PINNED = ("optimizer.decay_steps=100", "exploration.decay_steps=100", "replay.beta_steps=100")


@pytest.fixture
def sweep(dqn, monkeypatch):
    """A sweep whose runs are trained in this process."""

    def train_here(_, runs, *__):
        for run in runs:
            run.write_config()
            dqn_cli.train(run.task.config_file, run.task.run_dir)
            yield session.Ending(run, None, 0)

    monkeypatch.setattr(session.Session, "work_through", train_here)
    return lambda out, *settings: dqn("sweep", "--out", out, "--seeds", 0, *sets(*SMALL, *settings))


@pytest.mark.parametrize(
    ("settings", "goes_on"),
    [
        ((), False),
        (PINNED, False),
        (("checkpoint.keep_replay=true",), False),
        ((*PINNED, "checkpoint.keep_replay=true"), True),
    ],
)
def test_a_raised_budget_gives_the_runs_of_an_unbroken_sweep_and_loses_none(dqn, sweep, settings, goes_on):
    for out, steps in (("raised", 100), ("raised", 200), ("unbroken", 200)):
        assert sweep(out, *settings, f"steps={steps}").status == 0
    np.testing.assert_equal(outcome_of("raised/base/seed-0")["last"], outcome_of("unbroken/base/seed-0")["last"])
    assert [group["runs"] for group in dqn("compare", "raised", "--json").json["groups"]] == [1]
    assert Path("raised/earlier-budgets/base/seed-0/last.safetensors").exists() != goes_on


def test_runs_that_went_on_without_their_replay_are_a_group_of_their_own(dqn):
    write_runs("a", [1], "checkpoint.keep_replay=false", first_budget=100)
    write_runs("b", [1], "checkpoint.keep_replay=false", first_budget=50, first_seed=1)
    assert names_in(dqn("compare", "a", "b", "--json")) == ["extended_from=null", "extended_from=50"]


def test_a_dry_run_lists_the_runs_and_adds_up_their_time_and_writes_nothing(dqn, monkeypatch):
    write_runs("made", [1], *SMALL)
    Path("out/steps=100").mkdir(parents=True)
    Path("made/0").rename("out/steps=100/seed-0")
    before = sorted(Path().rglob("*"))
    monkeypatch.setattr(budget, "estimate_seconds", lambda config, *_: config.steps / 10)
    options = ("--seeds", "0-1", "--grid", "steps=100,300", "--jobs", 1, "--dry-run")
    lines = dqn("sweep", "--out", "out", *sets(*SMALL), *options).out.splitlines()
    assert [line.split()[3:6] for line in lines[1:5]] == [
        ["finished", "100"],
        ["new", "300", "30"],
        ["new", "100", "10"],
        ["new", "300", "30"],
    ]
    totals = dict(line.split(maxsplit=1) for line in lines[6:])
    assert "70 s" in totals["Time"] and "needed" in totals["Memory"] and "needed" in totals["Disk"]
    assert sorted(Path().rglob("*")) == before


def test_a_secret_names_no_run():
    words = [word for word, _ in read_axis("env.kwargs.api_key=abc123,xyz789", "--grid")]
    assert len(set(words)) == 2 and not any("abc123" in word or "xyz789" in word for word in words)

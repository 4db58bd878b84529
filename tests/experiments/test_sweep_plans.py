"""What a sweep would do: its dry run, and a changed budget."""

from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, outcome_of, sets
from made_up_runs import names_in, write_run, write_runs

import dqn_cli
from dqn_cli.experiments.planning.variants import read_axis
from dqn_cli.experiments.running import scheduler

SMALL = (*QUICK, "env=CartPole-v1", "device=cpu", "eval.episodes=2")
PINNED = ("optimizer.decay_steps=100", "exploration.decay_steps=100", "replay.beta_steps=100")


@pytest.fixture
def sweep(dqn, monkeypatch):
    """A sweep whose runs are trained in this process."""

    def train_here(_, runs, *__):
        for run in runs:
            run.write_config()
            dqn_cli.train(run.task.config_file, run.task.run_dir)
            yield scheduler.Ending(run, None, True, 0)

    monkeypatch.setattr(scheduler.Scheduler, "work_through", train_here)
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
    monkeypatch.setattr("dqn_cli.experiments.running.dry_run.estimate_seconds", lambda config, *_: config.steps / 10)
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


def write_timed_run(folder, seed, steps, seconds, *settings):
    config = dqn_cli.load_config(None, ["env=CartPole-v1", f"seed={seed}", f"steps={steps}", *settings])
    write_run(Path(folder), config, seed, time_budget=seconds, first_budget=steps - 8)


def test_timed_runs_are_grouped_by_their_time_and_by_what_the_user_set(dqn):
    # At 60,000 steps the capacity that is set equals the default.
    for seed, steps in enumerate((60_000, 70_000)):
        write_timed_run(f"a/{seed}", seed, 2 * steps, 60)
        write_timed_run(f"b/{seed}", seed, 3 * steps, 90)
        write_timed_run(f"c/{seed}", seed, steps, 60, "replay.capacity=60000")
    assert names_in(dqn("compare", "a", "b", "c", "--json")) == ["base", "time=90s", "replay.capacity=60000"]
    assert "budgets" not in dqn("compare", "a").err and "budgets" in dqn("compare", "a", "b").err


def test_a_new_seed_of_a_timed_sweep_gets_the_time_and_a_new_time_starts_again(dqn):
    write_timed_run("out/base/seed-0", 0, 60_000, 60)
    command = ("sweep", "--env", "CartPole-v1", "--out", "out", "--seeds", "0-1", "--jobs", 1, "--dry-run", "--time")
    same, longer = dqn(*command, "1m"), dqn(*command, "2m")
    assert [line.split()[3:5] for line in same.out.splitlines()[1:3]] == [["finished", "60,000"], ["new", "1m"]]
    assert "Warning" not in same.err and "about 60 s" in same.out
    assert "starts again" in longer.out and "about 4.0 min" in longer.out


@pytest.mark.parametrize("has_worker", [True, False])
def test_a_timed_run_is_under_way_before_its_first_episode_ends_unless_it_waits(dqn, monkeypatch, has_worker):
    looks = []

    def start(_, task):
        looks.extend([{}, {task: "The node died."}])
        if has_worker:
            task.log_file.touch()

    monkeypatch.setattr(scheduler.LocalExecutor, "start", start)
    monkeypatch.setattr(scheduler.LocalExecutor, "collect", lambda _: looks.pop(0))
    monkeypatch.setattr(scheduler.Progress, "is_due", lambda *_, **__: True)
    outcome = dqn("sweep", "--env", "CartPole-v1", "--out", "out", "--seeds", 0, "--time", "1m")
    assert f"0/1 runs ended, {int(has_worker)} under way" in outcome.err


def test_a_secret_names_no_run():
    words = [word for word, _ in read_axis("env.kwargs.api_key=abc123,xyz789", "--grid")]
    assert len(set(words)) == 2 and not any("abc123" in word or "xyz789" in word for word in words)

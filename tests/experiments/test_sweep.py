"""Sweeps and tuning on this machine. Each run starts a process, so there are few."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import QUICK, has_logged_past, names, outcome_of, sets, spawn, wait_until

import dqn_cli
from dqn_cli.cli.sweep import parse_seeds
from dqn_cli.config.loading import read_sources
from dqn_cli.core import hardware
from dqn_cli.experiments.planning.folders import folder_name
from dqn_cli.experiments.planning.planner import Planner
from dqn_cli.experiments.planning.sweep import plan_sweep
from dqn_cli.experiments.planning.tasks import Task
from dqn_cli.experiments.running import executors
from dqn_cli.experiments.running.executors import LocalExecutor

SMALL = (*QUICK, "env=CartPole-v1", "device=cpu", "steps=200", "eval.episodes=2")
GB = 10**9


def planned(*overrides, grid=(), ablate=(), seeds=(0,)):
    return plan_sweep(Planner(read_sources(None, [*SMALL, *overrides]), False), Path("out"), grid, ablate, seeds)


def test_seeds_are_numbers_and_ranges():
    assert parse_seeds("0-2, 7,1") == [0, 1, 2, 7]


def test_a_grid_is_every_combination_and_commas_in_brackets_or_quotes_do_not_split():
    runs = planned(
        grid=["network.hidden=[4,4],[8]", "env.kwargs.render_mode='rgb_array', null", "env.log_info=['a,b']"],
        seeds=[3, 4],
    )
    found = [(c.seed, c.network.hidden, c.env.kwargs["render_mode"]) for c in (run.job.config for run in runs)]
    assert found == [
        (seed, hidden, mode) for seed in (3, 4) for hidden in ((4, 4), (8,)) for mode in ("rgb_array", None)
    ]
    assert len({run.task.run_dir for run in runs}) == 8
    assert {run.job.config.env.log_info for run in runs} == {("a,b",)}


def test_each_ablation_turns_one_part_off():
    everything = ("network={dueling: true, noisy: true}", "replay.prioritized=true")
    runs = planned(*everything, ablate=["double", "dueling", "prioritized", "n_step", "noisy"])
    configs = [run.job.config for run in runs]
    parts = [
        [c.learner.double, c.network.dueling, c.replay.prioritized, c.learner.n_step > 1, not c.uses_epsilon]
        for c in configs
    ]
    assert parts == [[True] * 5, *(np.eye(5) == 0).tolist()]
    assert [run.task.run_dir.parent.name for run in runs][:2] == ["base", "no-double"]


def test_a_config_that_two_variants_arrive_at_runs_once():
    assert len(planned(grid=["learner.double=true,false"], ablate=["double"])) == 2


def test_a_new_seed_gets_the_schedules_that_its_variant_began_with(capsys):
    dqn_cli.train(dqn_cli.load_config(None, [*SMALL, "optimizer.decay_steps=20"]), "out/base/seed-0")
    assert [(c.seed, c.steps, c.optimizer.decay_steps) for c in (run.job.config for run in planned(seeds=[1]))] == [
        (1, 200, 20)
    ]
    assert names(capsys.readouterr().err, "optimizer.decay_steps 200 20")


def test_finished_runs_drop_their_replay_unless_told_otherwise():
    assert [planned(*more)[0].job.config.checkpoint.keep_replay for more in ((), ["checkpoint.keep_replay=true"])] == [
        False,
        True,
    ]


def test_a_variants_name_is_one_folder_of_its_own():
    variants = ["env=ALE/Pong-v5", "env=ALE_Pong-v5", "../..", "-x", "a" * 300, "a" * 301]
    folders = list(map(folder_name, variants))
    assert len(set(folders)) == len(variants)
    assert all("/" not in folder and folder[0] not in ".-" and len(folder) < 120 for folder in folders)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--grid", "optimizer.lr=1e-3,-1"], "--grid optimizer.lr=-1 0"),
        (["--grid", "env=CartPole-v1,Acrobat-v1"], "Acrobot-v1"),
        (["--grid", "optimizer.lr"], "KEY=A,B"),
        (["--grid", "seed=1,2"], "--seeds"),
        (["--grid", "steps=1", "--grid", "steps=2"], "steps twice"),
        (["--ablate", "duelling"], "duelling dueling"),
        (["--ablate", "noisy"], "network.noisy off"),
        (["--seeds", "4-0"], "--seeds 4-0"),
        (sets("eval.every=0"), "eval.every 0"),
    ],
)
def test_everything_is_validated_before_anything_starts(dqn, arguments, cause):
    assert names(dqn("sweep", "--out", "out", *sets(*SMALL), *arguments).refusal, cause)
    assert not Path("out").exists()


def test_too_little_disk_for_the_whole_sweep_is_refused_first(dqn, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=10 * planned()[0].disk_when_finished)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "disk" in dqn("sweep", "--out", "out", "--seeds", "0-19", *sets(*SMALL)).refusal
    assert not list(Path("out").rglob("*.yaml"))


@pytest.mark.parametrize(
    ("cores", "memory_gb", "gpus", "asked", "jobs"),
    [
        (8, 100, [], None, 4),
        (8, 100, [], 3, 3),
        (8, 100, [], 50, 4),
        (8, 7, [], 4, 3),
        (8, 100, ["2", "5"], 4, 2),
        (1, 3, [], 4, 1),
    ],
)
def test_jobs_never_oversubscribe_cores_memory_or_gpus(monkeypatch, cores, memory_gb, gpus, asked, jobs):
    monkeypatch.setattr(hardware, "usable_cores", lambda: cores)
    monkeypatch.setattr(hardware, "available_memory_bytes", lambda: memory_gb * GB)
    monkeypatch.setattr(executors, "_visible_gpus", lambda: gpus)
    task = Task("a", Path("a"), cores=2, wants_gpu=True, needs_gpu=False, memory_bytes=2 * GB)
    assert [LocalExecutor([task], asked, count).jobs for count in (99, 1)] == [jobs, 1]


@pytest.mark.slow
def test_a_failed_run_is_reported_and_the_rest_go_on_and_are_skipped_next_time(dqn):
    settings = sets(*SMALL, "env=toy_envs:Faulty-v0", "steps=400")
    process = spawn(
        "sweep", "--out", "out", "--seeds", 0, "--grid", "env.kwargs.fault=reward,null", "--jobs", 1, *settings
    )
    output, errors = process.communicate()
    assert process.returncode == 1 and names(output, "1 2 finished")
    assert names(errors, "env.kwargs.fault=reward failed 200")
    assert "NaN" in Path("out/env.kwargs.fault=reward/seed-0.log").read_text()
    again = dqn("sweep", "--out", "out", "--seeds", 0, "--grid", "env.kwargs.fault=null", *settings)
    assert again.status == 0 and names(again.err, "1 skipped")
    changed = ("--grid", "env.kwargs.fault=null", *settings, *sets("learner.gamma=0.5"))
    assert names(dqn("sweep", "--out", "out", "--seeds", 0, *changed).refusal, "learner.gamma 0.5 0.99")


@pytest.mark.posix
@pytest.mark.slow
@pytest.mark.very_slow
def test_ctrl_c_saves_every_run_and_the_same_command_ends_as_plain_runs_do(dqn):
    settings = (
        *SMALL,
        "optimizer.decay_steps=500",
        "exploration.decay_steps=500",
        "replay.beta_steps=500",
        "eval.every=1e6",
    )
    command = ("sweep", "--config", "cartpole", "--out", "out", "--seeds", "0-1", *sets(*settings))
    process = spawn(*command, *sets("steps=1e6"), preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    started = [f"out/base/seed-{seed}" for seed in range(min(hardware.usable_cores(), 2))]
    wait_until(lambda: all(has_logged_past(run, 60) for run in started), process)
    assert "Another dqn" in dqn(*command, *sets("steps=1e6")).refusal
    # A run that someone else stops is started again.
    psutil.Process(process.pid).children()[0].terminate()
    wait_until(lambda: any("Resuming" in Path(f"{run}.log").read_text() for run in started), process)
    wait_until(
        lambda: all(json.loads(Path(run, "run.json").read_text())["status"] == "running" for run in started), process
    )
    process.send_signal(signal.SIGINT)
    assert "same command" in process.communicate()[0]
    records = [json.loads(Path(run, "run.json").read_text()) for run in started]
    assert (process.returncode, {record["status"] for record in records}) == (130, {"interrupted"})
    assert "budget" in dqn(*command, *sets("steps=8")).refusal
    steps = f"steps={max(record['step'] for record in records) + 100}"
    assert dqn(*command, *sets(steps)).status == 0
    assert "Resuming" in Path("out/base/seed-0.log").read_text()
    dqn_cli.train(dqn_cli.load_config("cartpole", [*settings, steps]), "plain")
    np.testing.assert_equal(outcome_of("out/base/seed-0")["last"], outcome_of("plain")["last"])
    assert dqn("compare", "out", "--json").json["groups"][0]["runs"] == 2

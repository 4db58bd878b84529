"""`dqn train`."""

import sys
import time
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dqn_cli.cli.shared import AsJson, ConfigName, EnvId, Overrides, TrustCode, print_json, quick_imports
from dqn_cli.cli.streams import results_only
from dqn_cli.config.loading import read_sources
from dqn_cli.core.errors import InputError
from dqn_cli.core.messages import say, show, table
from dqn_cli.core.ranks import Ranks
from dqn_cli.core.signals import StopRequest, stop_signals
from dqn_cli.distributed.joining import join_ranks

if TYPE_CHECKING:
    from dqn_cli.training.job import Job, TrainResult


def command(
    config_name: ConfigName = None,
    env: EnvId = None,
    run_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The run directory. A run in it is continued. Default: a new one in ./runs."),
    ] = None,
    resume: Annotated[Path | None, typer.Option(metavar="DIR", help="Continue this run. It needs no config.")] = None,
    seed: Annotated[str | None, typer.Option(metavar="N", help="The seed of everything random.")] = None,
    steps: Annotated[str | None, typer.Option(metavar="N", help="The budget in agent steps, such as 1e6.")] = None,
    time_budget: Annotated[
        str | None,
        typer.Option("--time", metavar="T", help="The budget in time, such as 90s, 30m or 8h, in place of --steps."),
    ] = None,
    device: Annotated[str | None, typer.Option(metavar="D", help="The device: auto, cpu, cuda, cuda:N or mps.")] = None,
    overrides: Overrides = None,
    init_from: Annotated[
        Path | None, typer.Option(metavar="CHECKPOINT", help="Start from the weights of this policy file or run.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan and its cost, and write nothing.")] = False,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Train an agent, or go on training one. Checkpoints, policies and logs go to a run directory."""
    launched = time.perf_counter()
    if not (config_name or env or overrides or resume or run_dir):
        raise InputError("Say what to train, such as --config pong.yaml or --env CartPole-v1.")
    if resume and run_dir:
        raise InputError("--resume DIR names the run directory already. Leave --run-dir out.")
    with stop_signals() as stop, join_ranks(stop) as ranks:
        if ranks.rank:
            _prepare_process()
            with results_only():
                ranks.serve()
            return
        sources = read_sources(
            config_name,
            overrides or (),
            {"env": env, "seed": seed, "steps": steps, "time": time_budget, "device": device},
        )

        from dqn_cli.runs.directory import RunDirectory
        from dqn_cli.training.job import define_job

        with results_only():
            directory = RunDirectory(path) if (path := resume or run_dir) else None
            job = define_job(sources, directory, init_from, must_exist=bool(resume), trust_code=trust_code)
            job = replace(job, launched=launched)
            result = job.prepare()
        if result is None:
            _prepare_process()
        if result is None and dry_run:
            _dry_run(job, ranks, as_json)
            return
        result = result or _train(job, stop, ranks, as_json)
        _report(job, result, ranks.size, as_json)
    raise typer.Exit(stop.exit_status if result.status == "interrupted" else 0)


def _prepare_process() -> None:
    """These changes last as long as the process, so the command makes them and the Python API does not."""
    with quick_imports():
        import dqn_cli.training.run  # noqa: F401
        from dqn_cli.backends.compute import keep_freed_memory

    keep_freed_memory()


def _dry_run(job: "Job", ranks: Ranks, as_json: bool) -> None:
    from dqn_cli.cli.train_text import duration
    from dqn_cli.training.deadline import plan_for_budget
    from dqn_cli.training.describing import describe_plan
    from dqn_cli.training.timing import estimate_seconds

    with results_only():
        plan, deadline = plan_for_budget(job, ranks)
        job, first_step = plan.job, plan.checkpoint.step if plan.checkpoint else 0
        seconds = (deadline and job.time_budget) or estimate_seconds(job.config, plan.inputs, plan.compute, first_step)
    if as_json:
        costs = {
            "memory_bytes": plan.memory.needed,
            "disk_bytes": plan.disk.needed,
            "estimated_seconds": round(seconds),
        }
        print_json({"run_dir": str(job.directory.path), "steps": job.config.steps, **costs})
    else:
        until = "in all" if deadline else "to the end of the budget, plus evaluations"
        show(table(describe_plan(plan) | {"Time": f"about {duration(seconds)} {until}"}))


def _train(job: "Job", stop: StopRequest, ranks: Ranks, as_json: bool) -> "TrainResult":
    from dqn_cli.training.run import train

    results = sys.stdout

    def report_failure(result: "TrainResult") -> None:
        if as_json:
            print_json(asdict(result), results)

    with results_only():
        return train(job, stop, on_failure=report_failure, ranks=ranks)


def _report(job: "Job", result: "TrainResult", ranks: int, as_json: bool) -> None:
    from dqn_cli.cli.train_text import closing_words

    # After SIGHUP the terminal is gone, and the exit status must still say that the run was saved.
    with suppress(OSError):
        if as_json:
            say(closing_words(job, result, ranks))
            print_json(asdict(result))
        else:
            show(closing_words(job, result, ranks))

"""`dqn sweep`."""

import re
from typing import Annotated

import typer

from dqn_cli.cli.shared import ConfigName, EnvId, Jobs, Out, Overrides, RayAddress, TrustCode, program, quoted
from dqn_cli.cli.streams import results_only
from dqn_cli.cli.sweep_text import describe_runs, introduce
from dqn_cli.config.loading import read_sources, stack
from dqn_cli.core.errors import InputError
from dqn_cli.core.messages import show
from dqn_cli.core.signals import stop_signals
from dqn_cli.experiments.planning.suites import SUITES, find_suite

MAX_SEEDS = 10_000


def command(
    out: Out,
    config_name: ConfigName = None,
    env: EnvId = None,
    suite_name: Annotated[
        str | None,
        typer.Option("--suite", metavar="NAME", help=f"A standard set of environments: {', '.join(SUITES)}."),
    ] = None,
    grid: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B", help="Try each value. Repeat it to try every combination.")
    ] = None,
    ablate: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME,NAME",
            help="Add a variant without each named part: double, dueling, prioritized, n_step, noisy, munchausen "
            "or a plug-in.",
        ),
    ] = None,
    switches: Annotated[
        list[str] | None,
        typer.Option(
            "--screen",
            metavar="KEY=A,B",
            help="Measure the effect of going from A to B. Repeat it to test many switches in a few runs.",
        ),
    ] = None,
    seeds: Annotated[
        str, typer.Option(metavar="0-4", help="The seeds, as numbers and ranges, such as 1,5,10-12.")
    ] = "0-4",
    time_budget: Annotated[
        str | None, typer.Option("--time", metavar="T", help="Each run's budget in time, such as 90s, 30m or 8h.")
    ] = None,
    overrides: Overrides = None,
    jobs: Jobs = None,
    ray: RayAddress = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs and their cost, and write nothing.")
    ] = False,
    trust_code: TrustCode = False,
) -> None:
    """Train every variant on every seed. Running it again skips what is finished and resumes what is not."""
    sources = read_sources(config_name, overrides or (), {"env": env, "time": time_budget})
    suite = None if suite_name is None else find_suite(suite_name)
    # What goes over a suite's protocol.
    settings = stack(read_sources(None, overrides or (), {"time": time_budget}).written)
    if suite and (env is not None or settings.env_id):
        raise InputError("--suite chooses the environments. Leave out --env, and any --set of the environment's id.")
    if switches and ablate:
        raise InputError(
            "--screen and --ablate do not combine. Give each part as a switch, such as learner.double=true,false."
        )
    seed_list, parts = parse_seeds(seeds), [name.strip() for names in ablate or () for name in names.split(",")]
    with stop_signals() as stop, results_only():
        from dqn_cli.experiments.planning.planner import Planner
        from dqn_cli.experiments.planning.screen import plan_screen
        from dqn_cli.experiments.planning.sweep import plan_sweep
        from dqn_cli.experiments.running.scheduler import locked_folder, open_scheduler

        planner, environments = Planner(sources, trust_code), suite.environments(settings) if suite else ()
        if switches:
            screen, runs = plan_screen(planner, out, switches, grid or (), seed_list, environments)
        else:
            screen, runs = None, plan_sweep(planner, out, grid or (), parts, seed_list, environments)
        introduce(runs, out, suite, screen)
        to_do, endings, costs = [run for run in runs if not run.is_done], [], None
        if to_do and dry_run:
            from dqn_cli.experiments.running.dry_run import estimate_costs

            costs = estimate_costs(planner, to_do, out, jobs, on_ray=ray is not None)
        elif to_do:
            with locked_folder(out), open_scheduler(to_do, 1, out, jobs, ray, stop) as scheduler:
                if screen:
                    screen.write(out)
                for run in (run for run in to_do if run.starts_again):
                    run.set_earlier_run_aside(out)
                endings = list(scheduler.work_through(iter(to_do), len(to_do), scheduler.executor.jobs))
    if dry_run:
        show(describe_runs(runs, screen, costs, on_ray=ray is not None))
        return
    failed = [ending for ending in endings if ending.error]
    unfinished = len(to_do) - sum(ending.is_finished for ending in endings)
    show(f"{len(runs) - unfinished} of {len(runs)} runs are finished.")
    for ending in failed:
        show(f"Failed: {ending.run.task.name} (see {ending.run.task.log_file})")
    if unfinished > len(failed):
        show("The others are saved or not begun. Run the same command to continue.")
    else:
        plot = out / ("effects.png" if screen else "curves.png")
        # An offline run has no curve of scores.
        drawing = f" --plot {quoted(plot)}" * bool(screen or runs[0].job.config.env.exists)
        show(f"Next:\n  {program('dqn')} compare {quoted(out)}{drawing}")
    raise typer.Exit((stop.exit_status or 1) if unfinished else 0)


def parse_seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not 0 < len(span) <= MAX_SEEDS:
            raise InputError(f"--seeds {text}: write numbers and rising ranges, such as 0-4 or 1,5,10-12.")
        seeds += span
    return list(dict.fromkeys(seeds))

"""`dqn train`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dqn_cli.cli import shared
from dqn_cli.cli.shared import AsJson, Overrides, print_json, program, quoted, results_only, say, table
from dqn_cli.config.loading import load_config
from dqn_cli.config.resolving import cautions
from dqn_cli.errors import InputError
from dqn_cli.signals import deferred_signals

if TYPE_CHECKING:
    from dqn_cli.training.plan import Plan
    from dqn_cli.training.run import TrainResult


def command(
    config_name: Annotated[
        str | None, typer.Option("--config", metavar="FILE", help="A YAML file, or a preset that `dqn config` lists.")
    ] = None,
    env: Annotated[str | None, typer.Option(metavar="ID", help="The environment. It is enough by itself.")] = None,
    run_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write. Left out: a new folder under ./runs.")
    ] = None,
    seed: Annotated[str | None, typer.Option(metavar="N", help="The seed of everything random.")] = None,
    steps: Annotated[str | None, typer.Option(metavar="N", help="The budget in agent steps, such as 1e6.")] = None,
    device: Annotated[str | None, typer.Option(metavar="D", help="auto, cpu, cuda, cuda:N or mps.")] = None,
    overrides: Overrides = None,
    init_from: Annotated[
        Path | None, typer.Option(metavar="CHECKPOINT", help="Start from the weights of this policy file or run.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan and its cost; write nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Train an agent, and write its policies and logs to a run directory."""
    if config_name is None and env is None and not overrides:
        raise InputError("Say what to train: --config pong.yaml, say, or --env CartPole-v1.")
    with results_only():
        flags = {"env": env, "seed": seed, "steps": steps, "device": device}
        config = load_config(config_name, overrides or (), flags=flags, check_env_id=shared.check_env_id)
        for caution in cautions(config):
            say(f"Warning: {caution}")

        from dqn_cli.training.plan import make_plan

        plan = make_plan(config, run_dir, init_from)
    if dry_run:
        _rehearse(plan, as_json)
    else:
        _train(plan, as_json)


def _rehearse(plan: "Plan", as_json: bool) -> None:
    from dqn_cli.training.plan import estimate_seconds

    with results_only():
        seconds = estimate_seconds(plan)
    if as_json:
        costs = {"memory_bytes": plan.memory_bytes, "estimated_seconds": round(seconds, 1)}
        print_json({"run_dir": str(plan.directory.path), "steps": plan.config.steps, **costs})
    else:
        estimate = f"about {_duration(seconds)} for the whole budget, plus evaluations"
        print(table(_describe(plan) | {"Time": estimate}))


def _train(plan: "Plan", as_json: bool) -> None:
    from dqn_cli.training.run import Run

    say(table(_describe(plan)) + "\n")
    with deferred_signals() as stop:
        with results_only():
            run = Run(plan, stop)
        try:
            with results_only():
                run.execute()
        finally:
            result = run.result()
            if as_json and result.status != "running":
                print_json(asdict(result))
    (say if as_json else print)(_closing_words(plan, result))
    raise typer.Exit(stop.exit_status if result.status == "interrupted" else 0)


def _describe(plan: "Plan") -> dict[str, str]:
    from dqn_cli.envs.factory import protocol
    from dqn_cli.training.plan import format_bytes

    config, compute = plan.config, plan.compute
    options = [key.replace("_", " ") for key, value in config.network if value is True]
    network = [f"{config.network.torso} torso", f"hidden {list(config.network.hidden)}", *options]
    target = "" if config.eval.stop_at is None else f", or until an evaluation reaches {config.eval.stop_at:g}"
    return {
        "Environment": f"{config.env.id} × {config.env.num_envs}: {plan.spec.describe()}",
        "Protocol": shared.describe_protocol(protocol(config.env)),
        "Network": f"{', '.join(network)}: {plan.parameters:,} parameters",
        **({"Weights from": str(plan.init_from)} if plan.init_from else {}),
        "Device": f"{compute.device} ({compute.device_name()}), {compute.precision}, {compute.threads} thread(s)",
        "Memory": f"{format_bytes(plan.memory_bytes)} needed, {format_bytes(plan.available_bytes)} available",
        "Budget": f"{config.steps:,} steps with seed {config.seed}{target if config.eval.every else ''}",
        "Run directory": str(plan.directory.path),
    }


def _closing_words(plan: "Plan", result: "TrainResult") -> str:
    from dqn_cli.envs.ids import package_to_import

    outcome = result.status.replace("_target", " the target").capitalize()
    checkpoint = f"--checkpoint {quoted(plan.directory.path)}"
    if package_to_import(plan.config.env.id):
        checkpoint += " --trust-code"
    return (
        f"\n{outcome} after {result.steps:,} steps and {result.updates:,} updates, in {_duration(result.seconds)} "
        f"({result.steps_per_second:,.0f} steps/s). Next:\n"
        f"  {program('dqn')} eval {checkpoint}\n"
        f"  {program('dqn')} play {checkpoint} --render\n"
        f"  {program('tensorboard')} --logdir {quoted(plan.directory.tensorboard)}"
    )


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6_000 else f"{seconds / 3_600:,.1f} h"

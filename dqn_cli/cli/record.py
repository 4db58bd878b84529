"""`dqn record`."""

import statistics
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from dqn_cli import api
from dqn_cli.cli.shared import AsJson, EnvOverrides, EpisodeSeed, PlayedEnv, PolicyOrFunction, TrustCode, print_json
from dqn_cli.cli.streams import results_only
from dqn_cli.config.loading import read_sources
from dqn_cli.core.errors import InputError
from dqn_cli.core.messages import figure, show


def command(
    out: Annotated[
        Path,
        typer.Option(metavar="FILE.npz|DIR", help="The log to write: a .npz file, or a folder for a Minari dataset."),
    ],
    checkpoint: PolicyOrFunction = None,
    env: PlayedEnv = None,
    human: Annotated[bool, typer.Option("--human", help="Record your own play, from the keyboard.")] = False,
    fps: Annotated[
        float | None, typer.Option(min=0.1, max=1_000, metavar="N", help="With --human: the steps per second.")
    ] = None,
    episodes: Annotated[int, typer.Option(min=1, metavar="N", help="The number of episodes to record.")] = 100,
    epsilon: Annotated[
        float | None, typer.Option(metavar="E", help="The chance of a random action. Default: the run's eval.epsilon.")
    ] = None,
    seed: EpisodeSeed = 0,
    overrides: EnvOverrides = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Write a policy's play, or your own, to a log, which `data.path` can learn from."""
    if (epsilon is not None and human) or (fps is not None and not human):
        raise InputError("--epsilon is for a policy's play, and --fps for your own, with --human. Remove one.")
    with results_only():
        if human:
            from dqn_cli.cli import human as by_hand

            changes = read_sources(None, overrides or (), {"env": env}).written
            log = by_hand.record(checkpoint, changes, trust_code, out, by_hand.Options(episodes, seed, fps))
        else:
            options: dict[str, Any] = {"env": env, "seed": seed, "epsilon": epsilon, "trust_code": trust_code}
            log = api.record(checkpoint, out, episodes, overrides=overrides or (), **options)
    if as_json:
        print_json(asdict(log))
    else:
        mean = figure(statistics.fmean(log.returns))
        show(f"Wrote {log.steps:,} steps to {log.path}. Its {len(log.returns):,} episode(s) score {mean} on average.")

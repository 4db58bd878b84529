"""`dqn record`."""

import statistics
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from dqn_cli import api
from dqn_cli.cli.shared import AsJson, EnvOverrides, EpisodeSeed, PlayedEnv, PolicyOrFunction, TrustCode, print_json
from dqn_cli.cli.streams import results_only
from dqn_cli.core.messages import figure, show


def command(
    out: Annotated[Path, typer.Option(metavar="FILE.npz|DIR", help="A .npz file, or a folder for a Minari dataset.")],
    checkpoint: PolicyOrFunction = None,
    env: PlayedEnv = None,
    episodes: Annotated[int, typer.Option(min=1, metavar="N", help="Episodes to record.")] = 100,
    epsilon: Annotated[
        float | None, typer.Option(metavar="E", help="The chance of a random action. Left out: eval.epsilon.")
    ] = None,
    seed: EpisodeSeed = 0,
    overrides: EnvOverrides = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Write a policy's play to a log, which `data.path` can learn from."""
    with results_only():
        log = api.record(
            checkpoint,
            out,
            episodes,
            env=env,
            seed=seed,
            epsilon=epsilon,
            overrides=overrides or (),
            trust_code=trust_code,
        )
    if as_json:
        print_json(asdict(log))
    else:
        mean = figure(statistics.fmean(log.returns))
        show(f"Wrote {log.steps:,} steps to {log.path}. Its {episodes:,} episode(s) score {mean} on average.")

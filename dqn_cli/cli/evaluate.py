"""`dqn eval`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from dqn_cli.cli import shared
from dqn_cli.cli.shared import AsJson, Checkpoint, EnvOverrides, EpisodeSeed, TrustCode
from dqn_cli.cli.streams import results_only
from dqn_cli.config.loading import read_overrides
from dqn_cli.core.errors import InputError
from dqn_cli.core.messages import describe_protocol, say, show, table

if TYPE_CHECKING:
    from dqn_cli.evaluation.scoring import Evaluation


def command(
    checkpoint: Checkpoint = None,
    episodes: Annotated[int, typer.Option(min=1, metavar="N", help="Whole episodes to play.")] = 30,
    seed: EpisodeSeed = 0,
    epsilon: Annotated[
        float | None, typer.Option(metavar="E", help="The chance of a random action. Left out: the run's eval.epsilon.")
    ] = None,
    device: Annotated[str, typer.Option(metavar="D", help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    overrides: EnvOverrides = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Score a policy on whole episodes, with seeds that training never used."""
    if epsilon is not None and not 0 <= epsilon <= 1:
        raise InputError(f"--epsilon should be between 0 and 1, not {epsilon}.")

    from dqn_cli.evaluation.loading import open_policy
    from dqn_cli.evaluation.scoring import score_policy

    with results_only():
        policy = open_policy(checkpoint, read_overrides(overrides or ()), device, trust_code, with_workers=True)
        say(f"Evaluating {policy}.")
        evaluation = score_policy(policy, episodes, seed, epsilon)
    if as_json:
        shared.print_json(asdict(evaluation))
    else:
        show(table(_describe(evaluation)))


def _describe(result: "Evaluation") -> dict[str, str]:
    count, ends = len(result.returns), result.ci95
    interval = f"95% interval {ends[0]:,.2f} to {ends[1]:,.2f}" if ends else f"no interval: {result.no_interval}"
    mean_length = sum(result.lengths) / count
    rows = {
        "Environment": result.env,
        "Mean score": f"{result.mean:,.2f} ({interval})",
        "Spread": f"std {result.std:,.2f}, from {min(result.returns):,.6g} to {max(result.returns):,.6g}",
        "Episodes": f"{count}, {mean_length:,.0f} steps on average, {result.capped} capped by the step limit",
    }
    if result.human_normalized is not None:
        rows["Human-normalised"] = f"{result.human_normalized:.2f} (random is 0, human is 1)"
    for key, mean in result.info.items():
        rows[f"Mean of {key}"] = "never reported" if mean is None else f"{mean:,.4g}"
    return rows | {"Protocol": describe_protocol(result.protocol)}

"""`dqn eval`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from dqn_cli.cli import shared
from dqn_cli.cli.shared import AsJson, EnvOverrides, EpisodeSeed, PlayedEnv, PolicyOrFunction, TrustCode
from dqn_cli.cli.streams import results_only
from dqn_cli.core.errors import InputError
from dqn_cli.core.messages import describe_protocol, figure, say, show, table

if TYPE_CHECKING:
    from dqn_cli.evaluation.games.results import MatchResult
    from dqn_cli.evaluation.on_log import Estimate
    from dqn_cli.evaluation.scoring import Evaluation


def command(
    checkpoint: PolicyOrFunction = None,
    env: PlayedEnv = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="OTHER",
            help="Compare with random, a checkpoint or a function on the same episodes. In a game, it is the opponent.",
        ),
    ] = None,
    data: Annotated[
        list[str] | None,
        typer.Option(metavar="LOG", help="Estimate the reward from this log, without playing. It may be repeated."),
    ] = None,
    config: shared.FunctionConfig = None,
    episodes: Annotated[int, typer.Option(min=1, metavar="N", help="The number of episodes to play.")] = 30,
    seed: EpisodeSeed = 0,
    epsilon: Annotated[
        float | None, typer.Option(metavar="E", help="The chance of a random action. Default: the run's eval.epsilon.")
    ] = None,
    device: Annotated[str, typer.Option(metavar="D", help="The device: auto, cpu, cuda, cuda:N or mps.")] = "auto",
    overrides: EnvOverrides = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Score a policy on whole episodes, with seeds that training never used, or estimate its reward from a log."""
    if epsilon is not None and not 0 <= epsilon <= 1:
        raise InputError(f"--epsilon should be between 0 and 1, not {epsilon}.")

    with shared.quick_imports():
        from dqn_cli.evaluation.comparing import open_players, score_players
        from dqn_cli.evaluation.on_log import estimate, refuse_play_options

    result: Evaluation | Estimate
    with results_only():
        changes = shared.where_it_acts(config, overrides, env, bool(data))
        if data:
            refuse_play_options(against, epsilon)
            rows = _describe_estimate(result := estimate(checkpoint, data, changes, trust_code, seed))
        else:
            policy, other = open_players(checkpoint, against, changes, device, trust_code, with_workers=True)
            say(f"Evaluating {policy}{f', against {other}' if other else ''}.")
            rows = describe_evaluation(result := score_players(policy, other, episodes, seed, epsilon))
    if as_json:
        shared.print_json(asdict(result))
    else:
        show(table(rows))


def _describe_estimate(result: "Estimate") -> dict[str, str]:
    part = "Its held-out part earned" if result.held_out_only else "The log earned"
    rows = {"Verdict": result.verdict, part: f"{figure(result.logged)} {result.unit}"}
    if result.estimate is not None:
        doubt = "" if result.covered else ", which is not to be trusted"
        interval = f" (95% interval {' to '.join(map(figure, result.ci95))})" if result.ci95 else ""
        cut = f" of at most {result.max_episode_steps:,} steps, the log's longest" if result.max_episode_steps else ""
        rows["Estimate"] = f"{figure(result.estimate)} {result.unit}{cut}{doubt}"
        rows["Difference"] = figure(result.estimate - result.logged) + interval
    return rows | ({"Why": result.reason} if result.reason else {})


def describe_evaluation(result: "Evaluation") -> dict[str, str]:
    from dqn_cli.evaluation.games.results import MatchResult

    count, interval = len(result.returns), _interval(result.ci95, result.no_interval)
    mean_length = sum(result.lengths) / count
    rows = {
        "Environment": result.env,
        "Mean score": f"{result.mean:,.2f} ({interval})",
        "Spread": f"std {result.std:,.2f}, from {min(result.returns):,.6g} to {max(result.returns):,.6g}",
        "Episodes": f"{count}, {mean_length:,.0f} steps on average, {result.capped} capped by the step limit",
    }
    if isinstance(other := result.against, MatchResult):
        rows |= _describe_match(other, count)
    elif other:
        rows["Against"] = f"{other.checkpoint}, which scores {other.mean:,.2f} on the same episodes"
        rows["Difference"] = f"{other.difference:+,.2f} ({_interval(other.ci95, other.no_interval)})"
    if result.human_normalized is not None:
        rows["Human-normalised"] = f"{result.human_normalized:.2f} (random is 0, human is 1)"
    for key, mean in result.info.items():
        rows[f"Mean of {key}"] = "never reported" if mean is None else f"{mean:,.4g}"
    return rows | {"Protocol": describe_protocol(result.protocol)}


def _describe_match(match: "MatchResult", count: int) -> dict[str, str]:
    low, high = match.ci95
    games = f"{match.distinct_games:,} of the {count:,} are distinct"
    if match.opening_moves:
        games += (
            f". Both players are deterministic, so each pair began with its own {match.opening_moves} random move(s)"
        )
    return {
        "Against": f"{match.checkpoint}, with sides alternating",
        "Result": f"{match.wins:,} wins, {match.draws:,} draws, {match.losses:,} losses",
        "Points": f"{match.points:.1%} (95% interval {low:.1%} to {high:.1%}), with a draw as half a win",
        "Games": games,
    }


def _interval(ends: tuple[float, float] | None, why_none: str | None) -> str:
    return f"95% interval {ends[0]:,.2f} to {ends[1]:,.2f}" if ends else f"no interval: {why_none}"

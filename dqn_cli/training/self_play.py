"""A game's policy against an earlier one. Random play is soon beaten every time, and then cannot tell them apart."""

from collections.abc import Callable

from dqn_cli.agent.exploration import Greedy
from dqn_cli.config.schema import Config
from dqn_cli.core.seeding import Stream
from dqn_cli.evaluation.games.matches import Side, play_match
from dqn_cli.evaluation.rollout import Seeds
from dqn_cli.networks.network import QNetwork
from dqn_cli.runs.levels import Score
from dqn_cli.runs.policy_file import StoredPolicy
from dqn_cli.training.evaluating import CancelledError, network_of, score_of

# The match that decides a run's result has this many times the games of an evaluation.
RUN_OFF_FACTOR = 4


def score_against(
    policy: Greedy | QNetwork,
    earlier: StoredPolicy,
    config: Config,
    games: int,
    seed_round: int,
    cancelled: Callable[[], bool],
) -> Score:
    seeds = Seeds(config.seed, Stream.TRAINING_EVALUATION, seed_round)
    match = play_match(Side(policy), Side(network_of(earlier).greedy), config.env, games, seeds, cancelled)
    if match is None:
        raise CancelledError
    return score_of([game.episode for game in match.games])


def is_beaten(score: Score) -> bool:
    """A close match goes to the policy that has learnt longer."""
    return score.mean < -score.standard_error


def describe_standing(against_random: Score, against_best: Score | None) -> str:
    earlier = f" and {against_best.mean:+.2f} against its earlier best" if against_best else ""
    return f"{against_random.mean:+.2f} against random play{earlier}"

"""What `dqn eval` says of a match."""

from dataclasses import dataclass

from dqn_cli.evaluation.games.matches import Match


@dataclass(frozen=True)
class MatchResult:
    """Its fields are those of `against` in the JSON of `dqn eval`, for a game."""

    checkpoint: str
    """The opponent."""
    wins: int
    draws: int
    losses: int
    points: float
    """The share of the games that were won, with a draw as half a win."""
    ci95: tuple[float, float]
    """Of `points`."""
    distinct_games: int
    opening_moves: int


def result_of(match: Match, opponent: str) -> MatchResult:
    scores = [game.episode.score for game in match.games]
    wins, draws = sum(score > 0 for score in scores), scores.count(0)
    points, count = wins + draws / 2, len(scores)
    interval = _share_interval(points, count)
    return MatchResult(
        opponent, wins, draws, count - wins - draws, points / count, interval, match.distinct, match.opening_moves
    )


def _share_interval(points: float, count: int) -> tuple[float, float]:
    """Clopper and Pearson's. Draws only lessen the spread, so with them it errs on the wide side."""
    from scipy.special import betaincinv

    low = betaincinv(points, count - points + 1, 0.025) if points else 0
    high = betaincinv(points + 1, count - points, 0.975) if points < count else 1
    return float(low), float(high)

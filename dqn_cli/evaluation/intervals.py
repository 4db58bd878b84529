"""The 95% interval of a policy's mean score, or the reason why its episodes give none."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dqn_cli.runs.levels import Score

# A failure that is commoner than `unseen_share` goes unseen less often than this.
CHANCE_OF_MISSING_A_FAILURE = 0.05
# From this many episodes on, the true mean is nearly sure to lie within their range.
EPISODES_THAT_SPAN_THE_MEAN = 10
# Scores that are closer than this share of their size differ only by rounding.
ROUNDING = 1e-9


@dataclass(frozen=True)
class Interval:
    """It has either ends or a reason."""

    ends: tuple[float, float] | None = None
    why_none: str | None = None


def score_interval(score: Score, random: Score | None = None) -> Interval:
    """Student's t is too narrow for scores that are mostly alike with a few far off, as successes and failures are. So
    each end is Student's as if one more episode had scored the extreme on that side: for two values, that is close to
    Clopper and Pearson's interval. The lower end also allows for unseen failures, which score as `random` play does.
    """
    if score.episodes == 1:
        return Interval(why_none="one episode does not show how far episodes differ")
    if score.std <= ROUNDING * abs(score.mean):
        return Interval(why_none="every episode scored the same, which does not rule out a rare other score")
    # No score can lie further from the mean than this (Samuelson's inequality).
    reach = score.std * (score.episodes - 1) / math.sqrt(score.episodes)
    lowest = score.mean - reach if score.lowest is None else score.lowest
    highest = score.mean + reach if score.highest is None else score.highest
    low, high = _end_towards(lowest, score), _end_towards(highest, score)
    if score.episodes >= EPISODES_THAT_SPAN_THE_MEAN:
        low, high = max(low, lowest), min(high, highest)
    if random:
        failure = random.mean if random.lowest is None else random.lowest
        low = min(low, score.mean - unseen_share(score.episodes) * (score.mean - failure))
    return Interval((low, high))


def difference_interval(differences: Sequence[float]) -> Interval:
    """For one policy's lead over another on the same episodes. Either may have failures that did not show, so both
    ends allow for an episode as far out as the furthest, and for unseen episodes in which the lead vanishes.
    """
    lead = Score.of(differences)
    if lead.episodes > 1 and lead.std <= ROUNDING * abs(lead.mean):
        return Interval(
            why_none="the difference was the same in every episode, which does not rule out a rare exception"
        )
    reach = max(abs(difference - lead.mean) for difference in differences)
    interval = score_interval(lead.model_copy(update={"lowest": lead.mean - reach, "highest": lead.mean + reach}))
    if not interval.ends:
        return interval
    diluted = lead.mean * (1 - unseen_share(lead.episodes))
    return Interval((min(interval.ends[0], diluted), max(interval.ends[1], diluted)))


def unseen_share(count: int) -> float:
    """The share of failures that this many trials might all have missed. It is about 3 / count."""
    return float(1 - CHANCE_OF_MISSING_A_FAILURE ** (1 / count))


def t_critical_95(degrees: float) -> float:
    """The t with P(|T| < t) = 0.95."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 0.975))


def _end_towards(extreme: float, score: Score) -> float:
    shift = (extreme - score.mean) / (score.episodes + 1)
    half_width = t_critical_95(score.episodes - 1) * math.hypot(score.standard_error, shift)
    return score.mean + shift + math.copysign(half_width, shift)

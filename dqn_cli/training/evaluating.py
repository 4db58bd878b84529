"""The evaluations of a run, and the two decisions that rest on them: whether it has reached its target, and which
policy is its result. Both play on until luck can no longer explain what they see.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from dqn_cli.agent.exploration import Greedy
from dqn_cli.config.schema import Config
from dqn_cli.core.experience import Episode
from dqn_cli.core.seeding import Stream
from dqn_cli.evaluation.rollout import Seeds, play_episodes
from dqn_cli.networks.network import QNetwork, build_network
from dqn_cli.runs.levels import Score
from dqn_cli.runs.policy_file import StoredPolicy

Play = Callable[[range], list[Episode]]
"""Plays the episodes with these numbers, and returns them in that order."""

MIN_EPISODES, MAX_EPISODES = 10, 1_000
# A run looks at its target many times, so each look must be strict.
CONFIDENCE = 0.999
# Of the way from random play to the target. With none, a policy that is just good enough would never be confirmed.
TOLERANCE = 0.05
# A rare failure may not have shown before this many episodes. Where they are long, as many steps as the run has taken
# will do, within these bounds.
EPISODES_FOR_RARE_SCORES, STEPS_FOR_RARE_SCORES = 100, (5_000, 40_000)
MAX_CONFIRMING_STEPS = 100_000
RUN_OFF_SHARE, MAX_RUN_OFF_STEPS = 0.25, 50_000


class CancelledError(Exception):
    """A stop signal has cut an evaluation short."""


def player(policy: Greedy | QNetwork, config: Config, seed_round: int, cancelled: Callable[[], bool]) -> Play:
    seeds = Seeds(config.seed, Stream.TRAINING_EVALUATION, seed_round)

    def play(numbers: range) -> list[Episode]:
        played = dict(play_episodes(policy, config.env, numbers, config.eval.epsilon, seeds, cancelled))
        if len(played) < len(numbers):
            raise CancelledError
        return [played[number] for number in numbers]

    return play


def network_of(policy: StoredPolicy) -> QNetwork:
    network = build_network(policy.config.network, policy.spec, np.random.default_rng(0), torch.device("cpu"))
    network.load_weights(policy.weights)
    return network


def score_of(episodes: Sequence[Episode]) -> Score:
    return Score.of([episode.score for episode in episodes])


def evaluate(play: Play, config: Config, step: int, random: Score | None) -> tuple[list[Episode], bool]:
    """The episodes of one evaluation, and whether they show that the policy has reached `eval.stop_at`."""
    settings, target = config.eval, config.eval.stop_at
    episodes = play(range(settings.episodes))
    if target is None or score_of(episodes).mean < target:
        return episodes, False
    floor = target - TOLERANCE * abs(target - (random.mean if random else 0))
    episodes += play(range(len(episodes), len(episodes) + settings.confirm_episodes))
    while score_of(episodes).mean >= target:
        if _is_surely_above(episodes, floor, step):
            return episodes, True
        is_spent = len(episodes) >= MAX_EPISODES or _steps(episodes) >= MAX_CONFIRMING_STEPS
        if is_spent and len(episodes) >= MIN_EPISODES:
            break
        episodes += play(range(len(episodes), min(max(2 * len(episodes), MIN_EPISODES), MAX_EPISODES)))
    return episodes, False


def _is_surely_above(episodes: Sequence[Episode], floor: float, step: int) -> bool:
    enough_steps = min(max(step, STEPS_FOR_RARE_SCORES[0]), STEPS_FOR_RARE_SCORES[1])
    is_long = len(episodes) >= EPISODES_FOR_RARE_SCORES or _steps(episodes) >= enough_steps
    score = score_of(episodes)
    return is_long and score.mean - _margin(score) >= floor


def run_off(earlier: Play, last: Play, config: Config, step: int) -> tuple[bool, Score]:
    """Plays both policies on the same fresh episodes. Returns whether the earlier has won, and the winner's score.

    The earlier one stood out among several evaluations, partly by luck, so a close result goes to the last.
    """
    of_earlier: list[Episode] = []
    of_last: list[Episode] = []
    more = full_evaluation(config)
    while True:
        numbers = range(len(of_last), len(of_last) + more)
        of_earlier += earlier(numbers)
        of_last += last(numbers)
        lead = Score.of([ours.score - theirs.score for ours, theirs in zip(of_earlier, of_last, strict=True)])
        steps = _steps(of_earlier) + _steps(of_last)
        affordable = int((run_off_steps(step) - steps) / steps * lead.episodes)
        more = min(lead.episodes, affordable, MAX_EPISODES - lead.episodes)
        if more <= 0 or abs(lead.mean) > _margin(lead):
            has_won = lead.mean > lead.standard_error
            return has_won, score_of(of_earlier if has_won else of_last)


def full_evaluation(config: Config) -> int:
    """The fewest episodes that the run's result is scored on."""
    return config.eval.episodes + config.eval.confirm_episodes


def run_off_steps(step: int) -> float:
    """A run-off after this many steps of training takes no more, beyond a full evaluation of each policy."""
    return min(RUN_OFF_SHARE * step, MAX_RUN_OFF_STEPS)


def _margin(score: Score) -> float:
    from scipy.special import stdtrit

    if score.episodes < MIN_EPISODES:
        return float("inf")
    return float(stdtrit(score.episodes - 1, CONFIDENCE)) * score.standard_error


def _steps(episodes: Sequence[Episode]) -> int:
    return sum(episode.length for episode in episodes)

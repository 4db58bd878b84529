"""Which policy a finished run hands on: its last, or the earlier one with the best evaluation.

A run with no environment hands on its last, with a verdict from the steps that it held out.
"""

from collections.abc import Callable
from typing import NamedTuple

from dqn_cli.agent.exploration import Greedy
from dqn_cli.core.global_generators import seeded_globals
from dqn_cli.core.logs import Log
from dqn_cli.core.messages import say
from dqn_cli.evaluation.estimation.verdict import no_estimate, verdict_on, why_no_estimate
from dqn_cli.networks.network import QNetwork
from dqn_cli.runs.levels import Score
from dqn_cli.runs.policy_file import StoredPolicy, read_policy
from dqn_cli.runs.reader import StoredRun
from dqn_cli.runs.record import Status, Verdict
from dqn_cli.training.evaluating import CancelledError, full_evaluation, network_of, player, run_off, score_of
from dqn_cli.training.self_play import RUN_OFF_FACTOR, is_beaten, score_against


class Result(NamedTuple):
    policy: StoredPolicy
    score: Score


def choose_result(
    run: StoredRun, last_policy: Greedy | QNetwork, status: Status, cancelled: Callable[[], bool]
) -> Result | None:
    """None if the last policy has no evaluation. Both policies are on disk, and the last can play already."""
    config, step = run.config, run.record.step
    if (score := run.evaluations.get(step)) is None:
        return None
    last = read_policy(run.directory.last_policy)
    best = read_policy(run.directory.best_policy) if run.directory.best_policy.exists() else last
    # No evaluation has had these seeds.
    play_last = player(last_policy, config, step + 1, cancelled)
    if status == "finished" and best.step != step:
        say(f"Playing the last policy against that of step {best.step:,}, which had the best evaluation.")
        play_best = player(network_of(best), config, step + 1, cancelled)
        if config.env.self_play:
            games = RUN_OFF_FACTOR * config.eval.episodes
            has_won = is_beaten(score_against(last_policy, best, config, games, step + 1, cancelled))
            winning_score = score_of((play_best if has_won else play_last)(range(full_evaluation(config))))
        else:
            has_won, winning_score = run_off(play_best, play_last, config, step)
        if has_won:
            return Result(best, winning_score)
        return Result(last, score if score.episodes >= full_evaluation(config) else winning_score)
    if score.episodes < full_evaluation(config):
        score = score_of(play_last(range(full_evaluation(config))))
    return Result(last, score)


@seeded_globals(0)
def held_out_verdict(run: StoredRun, log: Log, cancelled: Callable[[], bool]) -> Verdict:
    """It goes by the policy on disk, so it touches nothing that a resume depends on."""
    last = read_policy(run.directory.last_policy)
    if reason := why_no_estimate(last.spec, last.config.network):
        return no_estimate(log, reason)

    def give_up_if_cancelled() -> None:
        if cancelled():
            raise CancelledError

    return verdict_on(log, last.spec, network_of(last).greedy, log.grouping.held_out, 0, give_up_if_cancelled)

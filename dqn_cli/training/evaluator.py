"""Carries out a run's evaluations, and keeps what they find. `evaluating` has the rules."""

import time

from dqn_cli.core.logs import Log
from dqn_cli.core.messages import say
from dqn_cli.core.signals import StopRequest
from dqn_cli.diagnosis.baselines import measure_levels
from dqn_cli.diagnosis.findings import beats_random
from dqn_cli.evaluation.statistics import mean_info
from dqn_cli.runs.levels import Score
from dqn_cli.runs.policy_file import read_policy
from dqn_cli.runs.reader import AGAINST_BEST
from dqn_cli.runs.record import ChosenPolicy, Status
from dqn_cli.training.deadline import Deadline
from dqn_cli.training.evaluating import CancelledError, evaluate, player, score_of
from dqn_cli.training.hooks import Hooks
from dqn_cli.training.loop import Loop
from dqn_cli.training.result import choose_result, held_out_verdict
from dqn_cli.training.run_files import RunFiles
from dqn_cli.training.self_play import describe_standing, is_beaten, score_against


class Evaluator:
    def __init__(self, loop: Loop, files: RunFiles, hooks: Hooks, stop: StopRequest, deadline: Deadline | None) -> None:
        self._loop, self._files, self._hooks, self._stop, self._deadline = loop, files, hooks, stop, deadline
        self.is_playing = False
        """It stays true if an evaluation raises. The training is then whole, and can still be saved."""
        self.standing = "no evaluation yet" if files.config.env.self_play else None
        """In a game: what the latest evaluation found. The training games are against itself, and show nothing."""

    def evaluate(self) -> dict[str, float] | None:
        """Returns the scalars to log, or None if a stop request has cut it short."""
        files, config, step, cancelled = self._files, self._files.config, self._loop.step, self._stop.is_requested
        policy = files.save_last_policy()
        self._stop.waiting_for = f"an evaluation's step of {config.env.id} to end, to save the run"
        self.is_playing = True
        files.levels = levels = files.levels or measure_levels(config, cancelled)
        play, started = player(self._loop.agent.policy, config, step, cancelled), time.perf_counter()
        try:
            episodes, has_reached_target = evaluate(play, config, step, levels.random if levels else None)
            against_best = self._score_against_best()
        except CancelledError:
            self.is_playing = False
            return None
        self.is_playing = False
        if self._deadline:
            self._deadline.note_evaluation(episodes, time.perf_counter() - started)
        scores, score = [episode.score for episode in episodes], score_of(episodes)
        mean, std = score.mean, score.std
        files.evaluated_step = step
        files.target_met = config.eval.stop_at if has_reached_target else None
        # Of two equal scores, the policy that has learnt longer wins.
        is_best = files.best_mean is None or mean >= files.best_mean
        if against_best:
            is_best = not is_beaten(against_best)
        with self._stop.saving(), files.on_disk():
            logged = files.metrics.evaluation(step, mean, std, len(scores), files.seconds(), mean_info(episodes))
            if is_best:
                files.best_mean = mean
                files.save_best_policy(policy)
        files.write_record()
        remark = (", kept as the best" if against_best else ", the best so far") if is_best else ""
        if not beats_random(files.history(), score):
            remark = ", not clearly better than random play"
        found = f"{mean:,.1f} (std {std:,.1f}) over {len(scores)} episodes"
        if config.env.self_play:
            self.standing = found = describe_standing(score, against_best)
            logged |= {AGAINST_BEST: against_best.mean} if against_best else {}
        say(f"step {step:,}: evaluation {found}{remark}")
        return logged | self._hooks.evaluation(step, scores, mean, std)

    def _score_against_best(self) -> Score | None:
        """In a game, once there is a best policy. It is read from the disk, where a resume has put it back."""
        files, config, step = self._files, self._files.config, self._loop.step
        if not config.env.self_play or files.best_mean is None:
            return None
        policy, best = self._loop.agent.policy, read_policy(files.history().directory.best_policy)
        return score_against(policy, best, config, config.eval.episodes, step, self._stop.is_requested)

    def choose_result(self, status: Status) -> Status:
        """After the last checkpoint, which thus keeps the best evaluation's policy for a run that goes on."""
        files = self._files
        self._stop.waiting_for = f"an evaluation's step of {files.config.env.id} to end"
        self.is_playing = True
        try:
            chosen = choose_result(files.history(), self._loop.agent.policy, status, self._stop.is_requested)
        except CancelledError:
            return "interrupted"
        self.is_playing = False
        if chosen:
            files.save_best_policy(chosen.policy)
            files.chosen = ChosenPolicy(step=chosen.policy.step, score=chosen.score)
        return status

    def give_verdict(self, log: Log, status: Status) -> Status:
        """In place of `choose_result`, for a run with no environment."""
        self._stop.waiting_for = "the verdict's estimate to finish"
        try:
            self._files.verdict = held_out_verdict(self._files.history(), log, self._stop.is_requested)
        except CancelledError:
            return "interrupted"
        return status

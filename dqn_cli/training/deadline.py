"""A budget in time. A short trial of this machine sets the schedules, and the clock then sets the last step.

The last step changes no schedule, so the config that the run ends with repeats it.
"""

import math
import statistics
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from dqn_cli.config.fields import seconds_in
from dqn_cli.config.schema import Config
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Episode
from dqn_cli.core.messages import say
from dqn_cli.core.ranks import Ranks
from dqn_cli.core.seeding import Stream
from dqn_cli.evaluation.rollout import Seeds, play_episodes
from dqn_cli.training.evaluating import full_evaluation, run_off_steps
from dqn_cli.training.job import Job
from dqn_cli.training.plan import Plan, make_plan
from dqn_cli.training.timing import time_loop

TRIAL_SHARE, MIN_TRIAL_SECONDS, MAX_TRIAL_SECONDS = 0.02, 1, 15
TRIAL_EPISODES = 3
# The schedules end a little early, since a run that stops before its rate has come down scores worse.
SCHEDULED_SHARE = 0.9
MAX_EVALUATION_SHARE = 0.1
# A trained agent's evaluation, against one of random play. It has a network to run, and mostly lasts longer.
TRAINED_EVALUATION_FACTOR = 3
# The closing evaluation can only be estimated, so the start and the close must leave room for that.
MAX_FIXED_SHARE = 0.7
EXIT_SECONDS = 1
RECENT_EPISODES = 20


class Deadline:
    """Keeps track of how long the run's close would take, and so of when it must begin."""

    def __init__(self, config: Config, ends_at: float, trial_steps: float, trial_seconds: float) -> None:
        self._config, self._ends_at = config, ends_at
        self._trial_steps, self._trial_seconds = trial_steps, trial_seconds
        self.save_seconds = 0.0
        self._seconds_per_evaluated_step = self._evaluated_length = 0.0
        self._lengths: deque[int] = deque(maxlen=RECENT_EPISODES)
        self._episode_steps = 0.0
        self._has_a_rival = False
        self.begin(warm_up=0)

    def begin(self, warm_up: int) -> None:
        self._warm_up, self._learning_since = warm_up, time.perf_counter()

    def note_training(self, episodes: Sequence[Episode]) -> None:
        self._lengths.extend(episode.length for episode in episodes)
        self._episode_steps = max(self._evaluated_length, statistics.fmean(self._lengths or [0]))

    def note_evaluation(self, episodes: Sequence[Episode], seconds: float, is_trial: bool = False) -> None:
        self._evaluated_length = self._episode_steps = statistics.fmean(episode.length for episode in episodes)
        self._seconds_per_evaluated_step = seconds / len(episodes) / self._evaluated_length
        self._has_a_rival = not is_trial

    def evaluation_seconds(self) -> float:
        return self._config.eval.episodes * self._episode_steps * self._seconds_per_evaluated_step

    def run_off_seconds(self, step: int) -> float:
        """One takes place in about half of the runs that have an earlier evaluation, so it counts half."""
        if self._config.env.self_play:
            # An evaluation is two matches, and the last policy seldom loses the second.
            return self.evaluation_seconds() / 2
        steps = max(2 * full_evaluation(self._config) * self._episode_steps, run_off_steps(step))
        return steps * self._seconds_per_evaluated_step / 2

    def closing_seconds(self, step: int) -> float:
        scoring = self.evaluation_seconds() + self._has_a_rival * self.run_off_seconds(step)
        return scoring + 2 * self.save_seconds + EXIT_SECONDS

    def seconds_left(self, step: int) -> float:
        """For training."""
        return self._ends_at - time.perf_counter() - self.closing_seconds(step)

    def has_come(self, step: int, is_evaluation_due: bool) -> bool:
        """An evaluation that would end near the deadline may as well be the closing one."""
        return self.seconds_left(step) <= is_evaluation_due * self.evaluation_seconds() / 2

    def expected_steps(self, step: int) -> int:
        """The last step, at the pace of the trial and of the run so far. The warm-up is quicker, and does not count."""
        now = time.perf_counter()
        if step <= self._warm_up:
            self._learning_since = now
        pace = (self._trial_steps + max(step - self._warm_up, 0)) / (self._trial_seconds + now - self._learning_since)
        return step + max(math.ceil(self.seconds_left(step) * pace), 1)


def plan_for_budget(job: Job, ranks: Ranks) -> tuple[Plan, Deadline | None]:
    """A job with a `time` is checked before the machine is timed, and again with the steps that it comes to."""
    plan = make_plan(job, ranks)
    if not job.config.time:
        return plan, None
    fitted, deadline = _fit_to_time(plan)
    return make_plan(fitted, ranks), deadline


def _fit_to_time(plan: Plan) -> tuple[Job, Deadline]:
    """The plan's job, with the steps that this machine should take in its `time`."""
    job, config = plan.job, plan.job.config
    assert config.time
    if plan.ranks.size > 1:
        raise InputError("A time budget is measured in one process, and so does not work under torchrun. Give --steps.")
    budget = seconds_in(config.time)
    say(f"Timing this machine, to see how many steps fit into {config.time}.")
    trial_seconds = min(max(TRIAL_SHARE * budget, MIN_TRIAL_SECONDS), MAX_TRIAL_SECONDS)
    speed = time_loop(config, plan.inputs, plan.compute, learning=True, seconds=trial_seconds)

    def with_steps_for(seconds: float, eval_every: int | None = None) -> Config:
        return job.config_for(max(int(SCHEDULED_SHARE * seconds / speed.seconds_per_step), 1), eval_every)

    likely = with_steps_for(budget)
    if likely.network != config.network:
        # So many steps bring a larger network, which has another speed.
        speed = time_loop(likely, plan.inputs, plan.compute, learning=True, seconds=trial_seconds)
    deadline = Deadline(config, job.launched + budget, trial_seconds / speed.seconds_per_step, trial_seconds)
    if config.eval.every:
        _time_random_play(config, deadline)
    evaluation = TRAINED_EVALUATION_FACTOR * deadline.evaluation_seconds()
    first_updates = config.data.first_updates * config.learner.update_every * (config.data.use == "demonstrations")
    before_training = speed.seconds_to_start + first_updates * speed.seconds_per_step
    fixed = budget - deadline.seconds_left(0) + before_training + evaluation / 2
    fitted = with_steps_for(budget - fixed)
    fewest_steps = max(2 * fitted.learner.learning_starts, 10 * config.env.num_envs)
    least = max(fixed / MAX_FIXED_SHARE, fixed + fewest_steps * speed.seconds_per_step / SCHEDULED_SHARE)
    if budget < least:
        # With some to spare, since the next trial will not give quite the same times.
        raise InputError(
            f"{config.time} is too short: here the start and the closing evaluation alone take about {fixed:,.0f} s. "
            f"Give --time {math.ceil(1.3 * least)}s or more."
        )
    evaluations = fitted.steps // fitted.eval.every if fitted.eval.every else 0
    rarer = None
    if "eval.every" in fitted.from_budget and evaluations * evaluation > MAX_EVALUATION_SHARE * budget:
        evaluations = int(MAX_EVALUATION_SHARE * budget / evaluation)
        rarer = math.ceil(fitted.steps / (evaluations + 0.5))
    # The evaluations grow with the steps, so training and they shrink by the same factor until both fit.
    wanted = budget - fixed + evaluations * evaluation + bool(evaluations) * deadline.run_off_seconds(fitted.steps)
    fitted = with_steps_for((budget - fixed) ** 2 / wanted, rarer)
    return replace(job, config=fitted, time_budget=budget), deadline


def _time_random_play(config: Config, deadline: Deadline) -> None:
    seeds = Seeds(config.seed, Stream.TRAINING_EVALUATION)
    # The first episode bears what is done only once, such as finding out that episodes never end.
    for count in (1, min(config.eval.episodes, TRIAL_EPISODES)):
        started = time.perf_counter()
        episodes = [episode for _, episode in play_episodes(None, config.env, range(count), 1.0, seeds)]
    deadline.note_evaluation(episodes, time.perf_counter() - started, is_trial=True)

"""What the progress display says of a run."""

import statistics
from collections import deque
from collections.abc import Sequence

from dqn_cli.config.schema import Config
from dqn_cli.core.experience import Episode
from dqn_cli.core.progress import Progress

RECENT_EPISODES = 20
RECENT_STEPS = 10_000


class RecentScore:
    """The mean of the last training episodes, unless those began too long ago to say much about today's policy."""

    def __init__(self, stride: int, without_episodes: str = "") -> None:
        self._stride, self._without_episodes = stride, without_episodes
        self._episodes: deque[Episode] = deque(maxlen=RECENT_EPISODES)
        self._rewards: deque[float] = deque(maxlen=max(RECENT_STEPS // stride, 1))
        self._largest = 0.0

    def add(self, mean_reward: float, episodes: Sequence[Episode]) -> None:
        self._rewards.append(mean_reward)
        for episode in episodes:
            self._episodes.append(episode)
            self._largest = max(self._largest, abs(episode.score))

    def __str__(self) -> str:
        if not self._episodes:
            return self._without_episodes
        length = statistics.fmean(episode.length for episode in self._episodes)
        if length * self._stride <= RECENT_STEPS:
            return f"training score {statistics.fmean(episode.score for episode in self._episodes):,.1f}"
        # What an episode would score at the recent pace. Games shorten as they are won, so that may overshoot.
        estimate = statistics.fmean(self._rewards) * length
        return f"training score about {min(max(estimate, -self._largest), self._largest):z,.0f}"


class TrainingProgress:
    def __init__(self, config: Config, first_step: int, stride: int) -> None:
        self._total_steps = config.steps
        self._score = RecentScore(stride, "offline" if config.is_offline else "no score yet")
        self._bound = "at most " if config.eval.stop_at is not None and config.eval.every else ""
        self._progress = Progress(
            first_step,
            droppable=("training ", r", [\d,]+ steps/s", r"step [\d,]+/[\d,]+, ", r" and \S+ against its earlier best"),
        )
        self.close = self._progress.close

    def advance(
        self,
        step: int,
        mean_reward: float,
        episodes: Sequence[Episode],
        total_steps: int | None = None,
        standing: str | None = None,
    ) -> None:
        """`total_steps` is a new estimate of the last step. A game's `standing` replaces the training score."""
        total = self._total_steps = total_steps or self._total_steps
        self._score.add(mean_reward, episodes)
        if self._progress.is_due(is_last=step >= total):
            speed, left = self._progress.speed(step), self._bound + self._progress.time_left(step, total)
            score = standing or self._score
            self._progress.show(step, total, f"step {step:,}/{total:,}, {score}, {speed:,.0f} steps/s, {left}")

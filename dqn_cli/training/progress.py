"""Showing how a run is going: a bar on a terminal, and plain lines in a log."""

import statistics
import time
from collections import deque
from collections.abc import Sequence

from dqn_cli.config.schema import Config
from dqn_cli.core.experience import Episode
from dqn_cli.core.messages import Bar, say

RECENT_EPISODES = 20
RECENT_STEPS = 10_000
SECONDS_BETWEEN_LINES = 15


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


class Progress:
    def __init__(self, config: Config, first_step: int, stride: int) -> None:
        self._total_steps = config.steps
        self._score = RecentScore(stride, "offline" if config.is_offline else "no episode yet")
        self._bound = "at most " if config.eval.stop_at is not None and config.eval.every else ""
        self._bar = Bar(
            initial=min(first_step, config.steps),
            total=config.steps,
            disable=None,
            smoothing=0.02,
            mininterval=0.25,
            dynamic_ncols=True,
            bar_format=f"{{percentage:3.0f}}%|{{bar}}| {{n:,}}/{{total:,}}{{postfix}}, {self._bound}{{remaining}} left",
        )
        self._bar.droppable = ("training ", r", [\d,]+ steps/s", r"(?<=\|) [\d,]+/[\d,]+,")
        self._line_step, self._line_time = first_step, time.perf_counter()

    def advance(
        self, step: int, mean_reward: float, episodes: Sequence[Episode], total_steps: int | None = None
    ) -> None:
        """`total_steps` is a new estimate of where the run will end."""
        self._total_steps = self._bar.total = total_steps or self._total_steps
        self._score.add(mean_reward, episodes)
        elapsed = time.perf_counter() - self._line_time
        if not self._bar.disable:
            if elapsed >= self._bar.mininterval or step >= self._total_steps:
                speed = self._bar.format_dict["rate"] or 0
                self._bar.set_postfix_str(f"{self._score}, {speed:,.0f} steps/s", refresh=False)
                self._line_time += elapsed
            self._bar.update(min(step, self._total_steps) - self._bar.n)
        elif elapsed >= SECONDS_BETWEEN_LINES:
            speed = (step - self._line_step) / elapsed
            left = self._bound + Bar.format_interval(max(self._total_steps - step, 0) / speed)
            say(f"step {step:,}/{self._total_steps:,}, {self._score}, {speed:,.0f} steps/s, {left} left")
            self._line_step, self._line_time = step, time.perf_counter()

    def close(self) -> None:
        self._bar.close()

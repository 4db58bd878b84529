"""Showing how a run is going: a bar on a terminal, and plain lines in a log."""

import statistics
import time
from collections import deque
from collections.abc import Sequence

from dqn_cli.core.experience import Episode
from dqn_cli.core.messages import Bar, say

RECENT_EPISODES = 20
SECONDS_BETWEEN_LINES = 15


class Progress:
    def __init__(self, first_step: int, total_steps: int) -> None:
        self._total_steps = total_steps
        self._recent_scores: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._bar = Bar(
            initial=min(first_step, total_steps),
            total=total_steps,
            disable=None,
            unit=" steps",
            smoothing=0.02,
            mininterval=0.25,
            dynamic_ncols=True,
            bar_format="{percentage:3.0f}%|{bar}| {n:,}/{total:,}{postfix}, {rate_noinv_fmt}, {remaining} left",
        )
        self._line_step, self._line_time = first_step, time.perf_counter()

    def advance(self, step: int, episodes: Sequence[Episode]) -> None:
        self._recent_scores.extend(episode.score for episode in episodes)
        if not self._bar.disable:
            if episodes:
                self._bar.set_postfix_str(self._recent_score(), refresh=False)
            self._bar.update(min(step, self._total_steps) - self._bar.n)
        elif (elapsed := time.perf_counter() - self._line_time) >= SECONDS_BETWEEN_LINES:
            speed = (step - self._line_step) / elapsed
            left = Bar.format_interval(max(self._total_steps - step, 0) / speed)
            say(f"step {step:,}/{self._total_steps:,}, {self._recent_score()}, {speed:,.0f} steps/s, {left} left")
            self._line_step, self._line_time = step, time.perf_counter()

    def close(self) -> None:
        self._bar.close()

    def _recent_score(self) -> str:
        return f"score {statistics.fmean(self._recent_scores):,.1f}" if self._recent_scores else "no episode yet"

"""Showing how an evaluation is going: a bar on a terminal, and plain lines in a log."""

import time

from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.messages import Bar, say
from dqn_cli.envs.factory import no_time_limit, step_limit

SECONDS_BEFORE_BAR = 1
SECONDS_BETWEEN_LINES = 10
# With no time limit, an episode this long may never end.
LONG_EPISODE_STEPS = 5_000


class EvaluationProgress:
    """An evaluation that is over in a moment shows nothing."""

    def __init__(self, config: EnvConfig, episodes: int, doing: str = "evaluating") -> None:
        self._doing = doing
        self._episodes, self._ended, self._steps = episodes, 0, 0
        self._warning = None if step_limit(config) else no_time_limit(config)
        self._bar = Bar(
            total=episodes,
            disable=None,
            leave=False,
            delay=SECONDS_BEFORE_BAR,
            miniters=0,
            dynamic_ncols=True,
            bar_format=doing + " |{bar}| {n}/{total} episodes{postfix}, {elapsed}",
        )
        self._line_time = time.monotonic()

    def advance(self, steps: int, ended: int, longest_episode: int) -> None:
        self._steps += steps
        self._ended += ended
        is_line_due = time.monotonic() - self._line_time >= SECONDS_BETWEEN_LINES
        if self._warning and longest_episode >= LONG_EPISODE_STEPS:
            say(f"Warning: An episode has gone on for {longest_episode:,} steps. {self._warning}")
            self._warning, is_line_due = None, True
        if not self._bar.disable:
            self._bar.set_postfix_str(f"{self._steps:,} steps", refresh=False)
            self._bar.update(ended)
        elif is_line_due:
            say(f"{self._doing}: {self._ended}/{self._episodes} episodes, {self._steps:,} steps played")
            self._line_time = time.monotonic()

    def close(self) -> None:
        self._bar.close()

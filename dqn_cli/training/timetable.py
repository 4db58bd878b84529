"""At which steps a run logs, probes, evaluates and saves. It goes by the loop alone, so a resumed run decides alike."""

import math

from dqn_cli.agent.probe import steps_between_probes
from dqn_cli.core.schedules import Every
from dqn_cli.training.loop import Loop

LOG_EVERY_STEPS = 1_000
MIN_TURNS_BETWEEN_LOGS = 10
WIN_RATE_STEPS = 10_000


class Timetable:
    def __init__(self, loop: Loop) -> None:
        self._loop, self._config = loop, loop.config
        self.last_step: float = loop.config.steps
        # With very many environments, a log or a probe at each of their steps would take most of the time.
        spacing = math.ceil(loop.stride * MIN_TURNS_BETWEEN_LOGS / LOG_EVERY_STEPS)
        self._logs = Every(LOG_EVERY_STEPS * spacing)
        self._probes = Every(steps_between_probes(loop.config) * spacing)
        self._evaluations, self._win_checks = Every(loop.config.eval.every), Every(WIN_RATE_STEPS)
        self._checkpoints = Every(loop.config.checkpoint.every)

    @property
    def is_closing(self) -> bool:
        return self._loop.step >= self.last_step

    def has_log(self) -> bool:
        return self._has_just_come(self._logs) or self.is_closing

    def has_probe(self) -> bool:
        """At logs 1, 2, 4, 8 and so on as well, so that a short run has some. A run that ends at a usual log gets no
        extra one, so that with a raised budget its curves are those of a run that had that budget all along.
        """
        loop = self._loop
        before, now = ((step // LOG_EVERY_STEPS).bit_length() for step in (loop.step - loop.stride, loop.step))
        has_extra = self.is_closing and not (self._has_just_come(self._logs) and self._config.env.exists)
        return self._has_just_come(self._probes) or before != now or has_extra

    def has_checkpoint(self) -> bool:
        return self._has_just_come(self._checkpoints) or self.is_closing

    def has_evaluation(self) -> bool:
        settings = self._config.eval
        if not settings.every:
            return False
        is_due = self._has_just_come(self._evaluations) or self._suggests_a_win()
        return (is_due and self._loop.step >= settings.starts) or self.is_closing

    def _suggests_a_win(self) -> bool:
        settings, loop = self._config.eval, self._loop
        if settings.at_win_rate is None or settings.stop_at is None or self._config.is_offline:
            return False
        is_time = self._has_just_come(self._win_checks)
        return is_time and loop.agent.replay.win_rate(WIN_RATE_STEPS // loop.stride) >= settings.at_win_rate

    def _has_just_come(self, event: Every) -> bool:
        return event.due(self._loop.step - self._loop.stride, self._loop.step) > 0

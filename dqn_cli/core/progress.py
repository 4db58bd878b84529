"""The one display of progress: a bar on a terminal, and a plain line now and then in a log."""

import time
from collections import deque

from dqn_cli.core.messages import Bar, say

SECONDS_BETWEEN_LINES = 15
SECONDS_BETWEEN_FRAMES = 0.25
SECONDS_BEFORE_TRANSIENT_BAR = 1


class Progress:
    """A `transient` bar appears only if the work lasts, and goes when it ends. `droppable` is as for `Bar`."""

    def __init__(self, done: float = 0, transient: bool = False, droppable: tuple[str, ...] = ()) -> None:
        self._bar = Bar(
            total=1,
            disable=None,
            leave=not transient,
            # Any delay keeps tqdm from drawing a bar that has no status yet.
            delay=SECONDS_BEFORE_TRANSIENT_BAR if transient else 1e-9,
            mininterval=0,
            miniters=0,
            dynamic_ncols=True,
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
        )
        self._bar.droppable = droppable
        self._shown = deque([(time.perf_counter(), done)])

    def is_due(self, is_last: bool = False) -> bool:
        """Whether it is time to `show` again. A bar must not be left short of its end."""
        elapsed = time.perf_counter() - self._shown[-1][0]
        return elapsed >= SECONDS_BETWEEN_LINES if self._bar.disable else is_last or elapsed >= SECONDS_BETWEEN_FRAMES

    def speed(self, done: float) -> float:
        """For each second, over about the time between two lines."""
        since, before = self._shown[0]
        return (done - before) / max(time.perf_counter() - since, 1e-9)

    def time_left(self, done: float, total: float) -> str:
        speed = self.speed(done)
        return f"{Bar.format_interval(max(total - done, 0) / speed) if speed > 0 else '?'} left"

    def show(self, done: float, total: float, status: str) -> None:
        self._shown.append((now := time.perf_counter(), done))
        while len(self._shown) > 1 and self._shown[0][0] <= now - SECONDS_BETWEEN_LINES:
            self._shown.popleft()
        if self._bar.disable:
            say(status)
        else:
            self._bar.n = min(done / total, 1) if total else 0
            self._bar.set_description_str(status, refresh=False)
            self._bar.update(0)

    def close(self) -> None:
        self._bar.close()

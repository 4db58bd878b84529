"""The one display of progress: a bar on a terminal or in a notebook, and a plain line now and then in a log."""

import time
from collections import deque
from contextvars import ContextVar

from dqn_cli.core.messages import Bar, say
from dqn_cli.core.notebook import LiveBar
from dqn_cli.core.terminal import in_notebook

SECONDS_BETWEEN_LINES = 15
SECONDS_BETWEEN_FRAMES = 0.25
SECONDS_BEFORE_TRANSIENT_BAR = 1


class Progress:
    """A `transient` bar appears only if the work lasts, and goes when it ends. `droppable` is as for `Bar`."""

    def __init__(self, done: float = 0, transient: bool = False, droppable: tuple[str, ...] = ()) -> None:
        self._cell = _CellBar(transient) if in_notebook() else None
        self._bar = Bar(
            total=1,
            disable=True if self._cell else None,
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
        if self._bar.disable and not self._cell:
            return elapsed >= SECONDS_BETWEEN_LINES
        return is_last or elapsed >= SECONDS_BETWEEN_FRAMES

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
        share = min(done / total, 1) if total else 0
        if self._cell:
            self._cell.show(share, status)
        elif self._bar.disable:
            say(status)
        else:
            self._bar.n = share
            self._bar.set_description_str(status, refresh=False)
            self._bar.update(0)

    def close(self) -> None:
        self._bar.close()
        if self._cell:
            self._cell.close()


class _CellBar:
    """A cell has one bar. An evaluation within a run borrows the run's, and changes only its words."""

    def __init__(self, transient: bool) -> None:
        self._transient, self._host = transient, _lasting_bar.get()
        self._live: LiveBar = self._host._live if self._host else LiveBar()
        self._latest: tuple[float, str] | None = None
        self._due = time.perf_counter() + SECONDS_BEFORE_TRANSIENT_BAR * transient
        if not transient:
            _lasting_bar.set(self)

    def show(self, share: float, status: str) -> None:
        if time.perf_counter() >= self._due:
            if self._host:
                share = self._host._latest[0] if self._host._latest else 0
            self._latest = share, status
            self._live.show(share, status)

    def close(self) -> None:
        _lasting_bar.set(self._host)
        if self._latest and self._host and self._host._latest:
            self._live.show(*self._host._latest)
        elif self._latest and self._transient:
            self._live.clear()


_lasting_bar: ContextVar[_CellBar | None] = ContextVar("lasting_bar", default=None)

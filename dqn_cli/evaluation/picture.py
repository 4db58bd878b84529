"""The picture that the window shows and the video stores: the game, the score and a bar for each action."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pygame

from dqn_cli.core.actions import Actions, ContinuousActions, DiscreteActions, FactoredActions
from dqn_cli.core.experience import Array

GAME_SIDE = 630
PANEL_WIDTH = 320
MIN_HEIGHT = 400
MARGIN = 16
BARS_TOP = 120
# All of Atari's actions fit. Of more than this, the best are shown.
MAX_BARS = 18
BACKGROUND, TRACK, BAR, CHOSEN = (20, 22, 28), (38, 42, 52), (84, 110, 150), (255, 190, 60)
TEXT, FAINT = (235, 237, 240), (150, 156, 168)


class Bar(NamedTuple):
    name: str
    start: float
    end: float
    """Shares of the track."""
    text: str
    is_chosen: bool


@dataclass(frozen=True)
class Moment:
    screen: Array
    episode: int
    steps: int
    score: float
    q_values: Array | None
    """None where a function plays."""
    action: Array | None
    """None once the episode is over."""


class Painter:
    def __init__(self, screen_shape: Sequence[int], actions: Actions) -> None:
        height, width = screen_shape[:2]
        scale = GAME_SIDE / max(height, width)
        # A whole factor keeps pixels square and sharp.
        scale = int(scale) if scale >= 1 else scale
        self._game_size = (max(round(width * scale), 1), max(round(height * scale), 1))
        # Video codecs need even sides.
        size = (self._game_size[0] + PANEL_WIDTH, max(self._game_size[1], MIN_HEIGHT))
        self.size = (size[0] + size[0] % 2, size[1] + size[1] % 2)
        self._actions = actions
        pygame.font.init()
        self._large, self._small = pygame.font.Font(None, 52), pygame.font.Font(None, 21)

    def paint(self, moment: Moment) -> pygame.Surface:
        canvas = pygame.Surface(self.size, depth=24)
        canvas.fill(BACKGROUND)
        screen = pygame.surfarray.make_surface(moment.screen.swapaxes(0, 1))
        # The first screen set the room for all, and a later one may have another shape.
        scale = min(room / side for room, side in zip(self._game_size, screen.get_size(), strict=True))
        screen = pygame.transform.scale(screen, [max(round(side * scale), 1) for side in screen.get_size()])
        canvas.blit(screen, screen.get_rect(center=(self._game_size[0] // 2, self.size[1] // 2)))
        panel = canvas.subsurface((self._game_size[0] + MARGIN, 0, PANEL_WIDTH - 2 * MARGIN, self.size[1]))
        panel.blit(self._large.render(f"Score {round(moment.score, 2):,.10g}", True, TEXT), (0, MARGIN))
        panel.blit(self._small.render(f"episode {moment.episode}, step {moment.steps:,}", True, FAINT), (0, 60))
        if not isinstance(self._actions, DiscreteActions):
            title = "Action" if moment.q_values is None else f"Value {_number(moment.q_values[0])}"
            bars = _action_bars(moment, self._actions)
        elif moment.q_values is None:
            title, bars = "Action", _choice_bars(moment.action, self._actions)
        else:
            title, bars = "Q-values", _q_value_bars(moment.q_values, moment.action, self._actions)
        panel.blit(self._small.render(title, True, FAINT), (0, BARS_TOP - 24))
        self._paint_bars(panel, bars)
        return canvas

    def _paint_bars(self, panel: pygame.Surface, bars: Sequence[Bar]) -> None:
        row_height = min(34, (self.size[1] - BARS_TOP - MARGIN) // max(len(bars), 1))
        for row, bar in enumerate(bars):
            track = pygame.Rect(128, BARS_TOP + row * row_height, panel.get_width() - 184, row_height * 0.7)
            filled = (
                track.left + track.width * bar.start,
                track.top,
                track.width * (bar.end - bar.start),
                track.height,
            )
            pygame.draw.rect(panel, TRACK, track)
            pygame.draw.rect(panel, CHOSEN if bar.is_chosen else BAR, filled)
            name = self._small.render(bar.name[:14], True, CHOSEN if bar.is_chosen else TEXT)
            value = self._small.render(bar.text, True, TEXT)
            panel.blit(name, name.get_rect(midleft=(0, track.centery)))
            panel.blit(value, value.get_rect(midright=(panel.get_width(), track.centery)))


def _choice_bars(chosen: Array | None, actions: DiscreteActions) -> list[Bar]:
    shown = range(actions.count) if actions.count <= MAX_BARS else [] if chosen is None else [int(chosen)]
    return [Bar(actions.names[action], 0, float(action == chosen), "", bool(action == chosen)) for action in shown]


def _q_value_bars(q_values: Array, chosen: Array | None, actions: DiscreteActions) -> list[Bar]:
    shown = np.sort(np.argsort(-q_values)[:MAX_BARS])
    allowed = q_values[shown][np.isfinite(q_values[shown])].tolist() or [0.0]
    # Q-values differ by little against their size, so bars show the gap to the best. The least span keeps noise
    # from filling the track.
    span = max(max(allowed) - min(allowed), 0.1 * max(map(abs, allowed)), 1e-6)
    bars = []
    for action, q in zip(shown.tolist(), q_values[shown].tolist(), strict=True):
        share, text = (1 - 0.95 * (max(allowed) - q) / span, _number(q)) if np.isfinite(q) else (0, "barred")
        bars.append(Bar(actions.names[action], 0, share, text, bool(action == chosen)))
    return bars


def _action_bars(moment: Moment, actions: FactoredActions | ContinuousActions) -> list[Bar]:
    """One for each entry. A continuous one runs from the middle of its range to the action."""
    bars = []
    for index, value in enumerate([] if moment.action is None else moment.action[:MAX_BARS].tolist()):
        if isinstance(actions, FactoredActions):
            start, end, text = (
                0.0,
                max(value / max(actions.sizes[index] - 1, 1), 0.02),
                str(value + actions.starts[index]),
            )
        else:
            place = (value - actions.low[index]) / ((actions.high[index] - actions.low[index]) or 1)
            start, end, text = min(place, 0.49), max(place, 0.51), _number(value)
        name = actions.names[index] if isinstance(actions, ContinuousActions) and actions.names else f"action {index}"
        bars.append(Bar(name, start, end, text, True))
    return bars


def _number(value: float) -> str:
    return f"{value:.{2 if abs(value) < 1e3 else 0}f}"

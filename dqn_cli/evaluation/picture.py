"""The picture that the window shows and the video stores: the game, the score and a bar for each action."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pygame

from dqn_cli.experience import Array

GAME_SIDE = 630
PANEL_WIDTH = 320
LEAST_HEIGHT = 400
MARGIN = 16
BARS_TOP = 120
# All of Atari's actions fit. Of more than this, the best are shown.
MOST_BARS = 18
BACKGROUND, TRACK, BAR, CHOSEN = (20, 22, 28), (38, 42, 52), (84, 110, 150), (255, 190, 60)
TEXT, FAINT = (235, 237, 240), (150, 156, 168)


@dataclass(frozen=True)
class Moment:
    screen: Array
    episode: int
    steps: int
    score: float
    q_values: Array
    action: int | None
    """None once the episode is over."""


class Painter:
    def __init__(self, screen_shape: Sequence[int], action_names: Sequence[str]) -> None:
        height, width = screen_shape[:2]
        scale = GAME_SIDE / max(height, width)
        # A whole factor keeps pixels square and sharp.
        scale = int(scale) if scale >= 1 else scale
        self._game_size = (max(round(width * scale), 1), max(round(height * scale), 1))
        # Video codecs need even sides.
        size = (self._game_size[0] + PANEL_WIDTH, max(self._game_size[1], LEAST_HEIGHT))
        self.size = (size[0] + size[0] % 2, size[1] + size[1] % 2)
        self._action_names = action_names
        pygame.font.init()
        self._large, self._small = pygame.font.Font(None, 52), pygame.font.Font(None, 21)

    def paint(self, moment: Moment) -> pygame.Surface:
        canvas = pygame.Surface(self.size, depth=24)
        canvas.fill(BACKGROUND)
        screen = pygame.surfarray.make_surface(moment.screen.swapaxes(0, 1))
        canvas.blit(pygame.transform.scale(screen, self._game_size), (0, (self.size[1] - self._game_size[1]) // 2))
        panel = canvas.subsurface((self._game_size[0] + MARGIN, 0, PANEL_WIDTH - 2 * MARGIN, self.size[1]))
        panel.blit(self._large.render(f"Score {round(moment.score, 2):,.10g}", True, TEXT), (0, MARGIN))
        panel.blit(self._small.render(f"episode {moment.episode}, step {moment.steps:,}", True, FAINT), (0, 60))
        panel.blit(self._small.render("Q-values", True, FAINT), (0, BARS_TOP - 24))
        self._paint_bars(panel, moment)
        return canvas

    def _paint_bars(self, panel: pygame.Surface, moment: Moment) -> None:
        q_values = moment.q_values
        shown = np.sort(np.argsort(-q_values)[:MOST_BARS])
        row_height = min(34, (self.size[1] - BARS_TOP - MARGIN) // len(shown))
        # Q-values differ by little against their size, so bars show the gap to the best. The least span keeps
        # noise from filling the track.
        span = max(float(np.ptp(q_values[shown])), 0.1 * float(np.abs(q_values[shown]).max()), 1e-6)
        for row, action in enumerate(shown):
            track = pygame.Rect(128, BARS_TOP + row * row_height, panel.get_width() - 184, row_height * 0.7)
            share = 1 - 0.95 * float(np.nan_to_num((q_values.max() - q_values[action]) / span))
            is_chosen = action == moment.action
            pygame.draw.rect(panel, TRACK, track)
            pygame.draw.rect(panel, CHOSEN if is_chosen else BAR, (*track.topleft, track.width * share, track.height))
            name = self._small.render(self._action_names[action][:14], True, CHOSEN if is_chosen else TEXT)
            value = self._small.render(f"{q_values[action]:.{2 if abs(q_values[action]) < 1e3 else 0}f}", True, TEXT)
            panel.blit(name, name.get_rect(midleft=(0, track.centery)))
            panel.blit(value, value.get_rect(midright=(panel.get_width(), track.centery)))

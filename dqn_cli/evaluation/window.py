"""The live window."""

import os
import time
from collections.abc import Callable

import pygame

from dqn_cli.core.errors import InputError
from dqn_cli.evaluation.watchable import may_have_display

_NO_DISPLAY = "There is no display to open a window on. Use --video FILE.mp4 in place of --render."


def require_display() -> None:
    if not may_have_display():
        raise InputError(_NO_DISPLAY)
    try:
        pygame.display.init()
    except pygame.error:
        raise InputError(_NO_DISPLAY) from None
    # With a display that does not answer, SDL falls back to a driver that shows nothing, and reports success.
    driver = pygame.display.get_driver()
    if driver in ("offscreen", "dummy", "evdev") and os.environ.get("SDL_VIDEODRIVER") != driver:
        raise InputError(_NO_DISPLAY)


class Window:
    def __init__(self, title: str, size: tuple[int, int], fps: float) -> None:
        self._title = title
        self._seconds_per_frame = 1 / fps
        self._next_frame_at = time.monotonic()
        self._paused = False
        pygame.display.set_mode(size, pygame.RESIZABLE)
        self._set_caption()

    def show(self, picture: pygame.Surface, cancelled: Callable[[], bool]) -> bool:
        """Shows the picture for one frame's time, or while paused. False if the user has quit."""
        self._draw(picture)
        self._next_frame_at = max(self._next_frame_at + self._seconds_per_frame, time.monotonic())
        while not cancelled():
            for event in pygame.event.get():
                key = event.key if event.type == pygame.KEYDOWN else None
                if event.type == pygame.QUIT or key == pygame.K_ESCAPE:
                    return False
                if key == pygame.K_SPACE:
                    self._paused = not self._paused
                    self._set_caption()
                elif event.type in (pygame.WINDOWEXPOSED, pygame.WINDOWSIZECHANGED):
                    self._draw(picture)
            seconds_left = self._next_frame_at - time.monotonic()
            if not self._paused and seconds_left <= 0:
                return True
            time.sleep(0.02 if self._paused else min(seconds_left, 0.02))
        return False

    def close(self) -> None:
        pygame.display.quit()

    def _draw(self, picture: pygame.Surface) -> None:
        window = pygame.display.get_surface()
        assert window, "the window is open"
        area = picture.get_rect().fit(window.get_rect())
        window.fill("black")
        window.blit(
            picture if area.size == picture.get_size() else pygame.transform.smoothscale(picture, area.size), area
        )
        pygame.display.flip()

    def _set_caption(self) -> None:
        pygame.display.set_caption(f"{self._title} ({'paused: space resumes' if self._paused else 'space pauses'})")

"""The live window."""

import os
import time
from collections.abc import Callable

import pygame

from dqn_cli.core.errors import InputError
from dqn_cli.evaluation.watchable import may_have_display


def require_display(instead: str = "Write a video instead, with --video FILE.mp4.") -> None:
    refusal = InputError(f"There is no display to open a window on. {instead}")
    if not may_have_display():
        raise refusal
    try:
        pygame.display.init()
    except pygame.error:
        raise refusal from None
    # With a display that does not answer, SDL falls back to a driver that shows nothing, and reports success.
    driver = pygame.display.get_driver()
    if driver in ("offscreen", "dummy", "evdev") and os.environ.get("SDL_VIDEODRIVER") != driver:
        raise refusal


def is_quitting(event: pygame.Event) -> bool:
    return event.type == pygame.QUIT or (event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE)


def draw(picture: pygame.Surface) -> None:
    window = pygame.display.get_surface()
    assert window, "the window is open"
    area = picture.get_rect().fit(window.get_rect())
    window.fill("black")
    window.blit(picture if area.size == picture.get_size() else pygame.transform.smoothscale(picture, area.size), area)
    pygame.display.flip()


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
        draw(picture)
        self._next_frame_at = max(self._next_frame_at + self._seconds_per_frame, time.monotonic())
        while not cancelled():
            for event in pygame.event.get():
                key = event.key if event.type == pygame.KEYDOWN else None
                if is_quitting(event):
                    return False
                if key == pygame.K_SPACE:
                    self._paused = not self._paused
                    self._set_caption()
                elif event.type in (pygame.WINDOWEXPOSED, pygame.WINDOWSIZECHANGED):
                    draw(picture)
            seconds_left = self._next_frame_at - time.monotonic()
            if not self._paused and seconds_left <= 0:
                return True
            time.sleep(0.02 if self._paused else min(seconds_left, 0.02))
        return False

    def close(self) -> None:
        pygame.display.quit()

    def _set_caption(self) -> None:
        pygame.display.set_caption(f"{self._title} ({'paused: space resumes' if self._paused else 'space pauses'})")

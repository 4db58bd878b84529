"""Whatever an environment's `render()` returns, as RGB bytes."""

from typing import Any

import numpy as np
import pygame

from dqn_cli.core.experience import Array

_CHANNELS = (1, 3, 4)
# On a scale of 255, a picture with nothing brighter than this would look black.
_DARK = 16


class ScreenReader:
    """Remembers the range of the values, so that a dark frame is not taken for one on another scale."""

    def __init__(self) -> None:
        self._lowest = self._highest = 0.0

    def read(self, rendered: Any) -> Array:
        """A new array of height × width × 3. The ValueError for what is no picture completes "render() returned"."""
        pixels = _channels_last(_numbers(rendered))
        if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
            return pixels.copy()
        values = pixels.astype(np.float64)
        is_finite = np.isfinite(values)
        self._lowest = values.min(initial=self._lowest, where=is_finite)
        self._highest = values.max(initial=self._highest, where=is_finite)
        white = 255 if _DARK <= self._highest <= 255 else max(self._highest, 1)
        shares = np.nan_to_num(np.interp(values, (self._lowest, white), (0, 1)))
        return np.broadcast_to((255 * shares).round(), (*values.shape[:2], 3)).astype(np.uint8)


def _numbers(rendered: Any) -> Array:
    if isinstance(rendered, pygame.Surface):
        return pygame.surfarray.array3d(rendered).swapaxes(0, 1)
    # A PIL image's numbers may be indices into a palette, or of another colour space.
    if hasattr(rendered, "getbands") and rendered.getbands() not in (("I",), ("F",)):
        rendered = rendered.convert("RGB")
    try:
        numbers = np.asarray(rendered)
    except (TypeError, ValueError, RuntimeError):
        numbers = np.asarray(None)
    if numbers.dtype.kind not in "biuf":
        raise ValueError("None" if rendered is None else f"a {type(rendered).__name__} that is not an array of numbers")
    return numbers


def _channels_last(numbers: Array) -> Array:
    """With one channel or three. Alpha is dropped, and of several frames the last is taken."""
    pixels = numbers[-1] if numbers.ndim == 4 and numbers.size else numbers
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim == 3 and pixels.shape[2] not in _CHANNELS and pixels.shape[0] in _CHANNELS:
        pixels = np.moveaxis(pixels, 0, 2)
    if pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size:
        raise ValueError(f"an array of shape {numbers.shape}")
    return pixels[..., : 3 if pixels.shape[2] >= 3 else 1]

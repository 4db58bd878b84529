"""Any picture that `render()` may return is drawn."""

import os
from pathlib import Path

import gymnasium
import numpy as np
import pygame
import pytest
import torch
from helpers import QUICK, choices, sets
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from test_play import read_video

from dqn_cli.evaluation.picture import PANEL_WIDTH, Moment, Painter
from dqn_cli.evaluation.screens import ScreenReader


def with_alpha(pixels):
    return np.dstack([pixels, np.full(pixels.shape[:2], 255, pixels.dtype)])


def with_nan(pixels):
    return np.where(pixels == 0, np.nan, pixels / 255)


COLOUR = {
    "bytes": lambda rgb: rgb,
    "floats to 1": lambda rgb: rgb / 255,
    "half floats to 1": lambda rgb: (rgb / 255).astype(np.float16),
    "floats from -1": lambda rgb: rgb / 127.5 - 1,
    "floats to 255": lambda rgb: rgb.astype(np.float32),
    "int64": lambda rgb: rgb.astype(np.int64),
    "16 bits": lambda rgb: rgb.astype(np.uint16) * 257,
    "RGBA": with_alpha,
    "float RGBA": lambda rgb: with_alpha(rgb) / 255,
    "channels first": lambda rgb: rgb.transpose(2, 0, 1),
    "NaN": with_nan,
    "infinity": lambda rgb: np.where(rgb == 255, np.inf, rgb),
    "lists": lambda rgb: rgb.tolist(),
    "frames": lambda rgb: [255 - rgb, rgb],
    "tensor": lambda rgb: torch.tensor(rgb).permute(2, 0, 1) / 255,
    "PIL": Image.fromarray,
    "PIL with a palette": lambda rgb: Image.fromarray(rgb).quantize(),
    "surface": lambda rgb: pygame.surfarray.make_surface(rgb.swapaxes(0, 1)),
}
GREY = {
    "grey": lambda grey: grey,
    "grey floats": with_nan,
    "one channel": lambda grey: grey[..., None],
    "one channel first": lambda grey: grey[None],
    "grey and alpha": with_alpha,
    "grey PIL": Image.fromarray,
    "float PIL": lambda grey: Image.fromarray(np.float32(grey / 255)),
}
TWO_TONE = {"bool": lambda grey: grey > 0, "0 and 1": lambda grey: grey // 255}
KINDS = COLOUR | GREY | TWO_TONE


@pytest.mark.parametrize("kind", KINDS)
@given(sizes=st.lists(st.tuples(st.integers(5, 15), st.integers(5, 15)), min_size=2, max_size=2), seed=st.integers(0))
def test_a_picture_of_any_kind_and_of_changing_size_is_read_as_it_looks(kind, sizes, seed):
    reader, rng = ScreenReader(), np.random.default_rng(seed)
    for size in sizes:
        pixels = rng.integers(256, size=(*size, 3) if kind in COLOUR else size, dtype=np.uint8)
        pixels = pixels // 128 * 255 if kind in TWO_TONE else pixels
        pixels[0, 0], pixels[0, 1] = 0, 255
        screen = reader.read(KINDS[kind](pixels))
        assert (screen.dtype, screen.shape) == (np.uint8, (*size, 3))
        assert (screen == np.atleast_3d(pixels)).all()


@given(st.lists(st.integers(1, 900), min_size=4, max_size=4))
def test_a_screen_of_another_size_is_shown_whole_and_keeps_its_shape(sides):
    painter = Painter(sides[:2], choices(2))
    canvas = painter.paint(Moment(np.full((*sides[2:], 3), 255, np.uint8), 1, 0, 0, np.zeros(2), 0))
    drawn = pygame.surfarray.array_red(canvas)[: painter.size[0] - PANEL_WIDTH] == 255
    width, height = drawn.any(axis=1).sum(), drawn.any(axis=0).sum()
    assert width and abs(width * sides[2] - height * sides[3]) <= sum(sides[2:])


def test_a_dark_frame_keeps_the_scale_of_those_before_it():
    reader = ScreenReader()
    assert [reader.read(np.full((5, 5), value)).max() for value in (200.0, 1.0)] == [200, 1]


class Easel(gymnasium.Env):
    """Shows a light left half and a dark right half. Like some simulators, it is blind under SDL's dummy driver."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, kind="bytes", modes=("rgb_array",), render_mode=None):
        self.metadata = {"render_modes": list(modes)}
        assert render_mode in (None, *modes)
        self.render_mode, self.kind = render_mode, kind

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(os.environ.get("SDL_VIDEODRIVER") != "dummy"), True, False, {}

    def render(self):
        rgb = np.tile(np.uint8([230, 40]).repeat(5)[:, None], (10, 1, 3))
        wrong = {"nothing": None, "text": "x.o", "row": np.zeros(9), "black": 0 * rgb}
        return wrong[self.kind] if self.kind in wrong else KINDS[self.kind](rgb if self.kind in COLOUR else rgb[..., 0])


gymnasium.register("Easel-v0", Easel)
pytestmark = pytest.mark.filterwarnings("ignore:.*render_mode")


@pytest.fixture
def play(dqn):
    dqn("train", "--env", "Easel-v0", "--steps", 8, *sets(*QUICK, "backend=eager", "eval.every=0"))
    return lambda *overrides: dqn("play", "--video", "a.mp4", *sets(*overrides))


@pytest.mark.parametrize("kind", ["floats to 1", "grey"])
def test_the_video_shows_the_picture(play, kind):
    assert "Warning" not in play(f"env.kwargs.kind={kind}").err
    for frame in read_video("a.mp4")[1]:
        np.testing.assert_allclose(frame[300, [100, 500]], [[230] * 3, [40] * 3], atol=4)


def test_a_black_video_comes_with_a_warning(play):
    assert "was black" in play("env.kwargs.kind=black").err


def test_recording_does_not_blind_an_environment_that_draws_its_observations(play, monkeypatch):
    monkeypatch.delenv("SDL_VIDEODRIVER")
    assert "score 1 " in play().out


def test_what_is_no_picture_is_named(play):
    assert "is ['human'], without 'rgb_array'" in play("env.kwargs.modes=[human]").refusal
    for kind, words in {"nothing": "None", "text": "a str", "row": "an array of shape (9,)"}.items():
        assert f"render() of Easel-v0 returned {words}" in play(f"env.kwargs.kind={kind}").refusal
    assert not list(Path().glob("*a.mp4*"))

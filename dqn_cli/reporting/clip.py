"""A short video of a policy, for a page, a bundle or a notebook."""

import itertools
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dqn_cli.core.errors import DqnError
from dqn_cli.core.experience import Episode
from dqn_cli.evaluation.opening import Opened
from dqn_cli.evaluation.video import video_output
from dqn_cli.evaluation.watching import watch

CLIP_FRAMES, CLIP_EPISODES = 300, 10


def film(
    policy: Opened,
    episodes: int = CLIP_EPISODES,
    max_frames: int = CLIP_FRAMES,
    seed: int = 0,
    fps: float | None = None,
    on_episode: Callable[[int, Episode], object] = lambda *_: None,
) -> bytes:
    """As an MP4 file."""
    frames = itertools.count(1)
    with tempfile.TemporaryDirectory() as folder, _off_screen():
        video = Path(folder, "clip.mp4")
        watch(
            policy,
            episodes=episodes,
            seed=seed,
            render=False,
            video=video_output(video),
            fps=fps,
            on_episode=on_episode,
            cancelled=lambda: next(frames) >= max_frames,
        )
        return video.read_bytes()


@contextmanager
def _off_screen() -> Iterator[None]:
    """SDL would complain where there is no display or sound card. The caller's own windows must open afterwards."""
    drivers = {"SDL_AUDIODRIVER": "dummy"} | ({"SDL_VIDEODRIVER": "offscreen"} if sys.platform == "linux" else {})
    added = {name: driver for name, driver in drivers.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def describe_failure(error: Exception) -> str:
    return str(error) if isinstance(error, DqnError) else f"The environment raised {error!r}."

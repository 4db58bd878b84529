"""Video files, through the ffmpeg that comes in a wheel."""

import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import imageio_ffmpeg

from dqn_cli.core.errors import InputError, RunError
from dqn_cli.core.files import check_writable, replacing

_ENCODINGS = {
    ".mp4": "-f mp4 -c:v libx264 -preset veryfast -crf 20 -pix_fmt yuv420p -movflags +faststart",
    ".webm": "-f webm -c:v libvpx-vp9 -deadline realtime -cpu-used 8 -crf 30 -b:v 0 -pix_fmt yuv420p",
    # A palette for each frame: one for the whole film would hold every frame in memory first. Players slow a GIF
    # of over 50 frames a second down to 10.
    ".gif": "-f gif -fpsmax 50 -vf split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none",
}


def check_video_path(path: Path) -> None:
    if path.suffix.lower() not in _ENCODINGS:
        raise InputError(f"--video {path}: the name must end in one of {', '.join(_ENCODINGS)}.")
    check_writable(path, "--video")


@contextmanager
def recording(path: Path, size: tuple[int, int], fps: float) -> Iterator[Callable[[bytes], object]]:
    """Yields a function that takes each frame's RGB bytes. The file appears only once it is whole."""
    source = f"-y -loglevel error -f rawvideo -pix_fmt rgb24 -s {size[0]}x{size[1]} -framerate {fps} -i pipe:0"
    with replacing(path) as scratch, tempfile.TemporaryFile() as log:
        # `file:` stops ffmpeg reading a name as an option or a URL.
        arguments = [*source.split(), *_ENCODINGS[path.suffix.lower()].split(), f"file:{scratch}"]
        # In its own session it is spared a Ctrl-C, and can finish the file.
        encoder = subprocess.Popen(
            [imageio_ffmpeg.get_ffmpeg_exe(), *arguments], stdin=subprocess.PIPE, stderr=log, start_new_session=True
        )
        assert encoder.stdin
        # A broken pipe means that ffmpeg has failed, and its log says why.
        with suppress(BrokenPipeError), encoder:
            yield encoder.stdin.write
        if encoder.wait():
            log.seek(0)
            raise RunError(f"Could not write {path}: {log.read().decode(errors='replace').strip()[-300:]}")

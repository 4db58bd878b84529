"""Video files, through the ffmpeg that comes in a wheel."""

import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import imageio_ffmpeg

from dqn_cli.core.outputs import Kind, Output

_ENCODINGS = {
    ".mp4": "-f mp4 -c:v libx264 -preset veryfast -crf 20 -pix_fmt yuv420p -movflags +faststart",
    ".webm": "-f webm -c:v libvpx-vp9 -deadline realtime -cpu-used 8 -crf 30 -b:v 0 -pix_fmt yuv420p",
    # A palette for each frame: one for the whole film would hold every frame in memory first. Players slow a GIF
    # of over 50 frames a second down to 10.
    ".gif": "-f gif -fpsmax 50 -vf split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none",
}
_VIDEO = Kind("a video", rb"\A(....ftyp|\x1a\x45\xdf\xa3|GIF8)", tuple(_ENCODINGS))


def video_output(path: Path) -> Output:
    return Output(path, "--video", _VIDEO)


@contextmanager
def recording(video: Output, size: tuple[int, int], fps: float) -> Iterator[Callable[[bytes], object]]:
    """Yields a function that takes each frame's RGB bytes. The file appears only once it is whole."""
    source = f"-y -loglevel error -f rawvideo -pix_fmt rgb24 -s {size[0]}x{size[1]} -framerate {fps} -i pipe:0"
    with video.writing() as scratch, tempfile.TemporaryFile() as log:
        # `file:` stops ffmpeg reading a name as an option or a URL.
        arguments = [*source.split(), *_ENCODINGS[scratch.suffix.lower()].split(), f"file:{scratch}"]
        # In its own session it is spared a Ctrl-C, and can finish the file. With SIGXFSZ still ignored, it reports a
        # limit on a file's size and does not die of it.
        encoder = subprocess.Popen(
            [imageio_ffmpeg.get_ffmpeg_exe(), *arguments],
            stdin=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
            restore_signals=False,
        )
        assert encoder.stdin
        # A broken pipe means that ffmpeg has failed, and its log says why.
        with suppress(BrokenPipeError), encoder:
            yield encoder.stdin.write
        if encoder.wait():
            log.seek(0)
            # Each line ends in the cause, and the first is nearest to it. A disk that is full may hold no line.
            first_line = log.readline().decode(errors="replace").strip()
            raise video.failure(first_line.rpartition(": ")[2] or "ffmpeg failed")

from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pygame
import pytest
from helpers import CONTINUOUS, QUICK, choices, sets, spawn

from dqn_cli.core.errors import RunError
from dqn_cli.evaluation import picture
from dqn_cli.evaluation.picture import Moment, Painter
from dqn_cli.evaluation.video import recording, video_output
from dqn_cli.evaluation.window import Window


def read_video(path):
    reader = imageio_ffmpeg.read_frames(str(Path(path).absolute()))
    facts = next(reader)
    return facts, [np.frombuffer(frame, np.uint8).reshape(*facts["size"][::-1], 3) for frame in reader]


def press(key):
    pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=key))


@pytest.mark.parametrize(("name", "codec"), [("-a b:é.mp4", "h264"), ("new/a.webm", "vp9"), ("a.GIF", "gif")])
def test_a_video_is_in_colour_scaled_up_and_at_the_games_speed(dqn, pong_run, name, codec):
    assert "in 40 steps" in dqn("play", "--checkpoint", pong_run, f"--video={name}").out
    facts, frames = read_video(name)
    assert (facts["codec"].rstrip(","), facts["size"]) == (codec, (3 * 160 + picture.PANEL_WIDTH, 3 * 210))
    assert facts["duration"] == pytest.approx(41 / 15, abs=0.1)
    red, _, blue = frames[30][400, 150].astype(int)
    assert red - blue > 80, "Pong's court is brown"
    assert (frames[30] != frames[35]).any()


def test_play_shows_the_episodes_that_eval_scores(dqn, cartpole_run):
    lengths = dqn("eval", "--checkpoint", cartpole_run, "--episodes", 2, "--seed", 3, "--json").json["lengths"]
    outcome = dqn("play", "--checkpoint", cartpole_run, "--episodes", 2, "--seed", 3, "--video", "a.mp4", "--fps", 10)
    assert [int(line.split()[5]) for line in outcome.out.splitlines()] == lengths
    facts, frames = read_video("a.mp4")
    assert (facts["fps"], len(frames)) == (10, sum(lengths) + 2)


@pytest.mark.linux
@pytest.mark.parametrize("environment", [{}, {"DISPLAY": "not-a-display"}], ids=["unset", "dead"])
def test_with_no_display_it_suggests_a_video(cartpole_run, environment):
    process = spawn("play", "--checkpoint", cartpole_run, "--render", env=environment)
    output, errors = process.communicate()
    assert (process.returncode, output) == (2, "")
    assert "--video" in errors


def test_a_video_needs_no_display_and_no_system_ffmpeg(cartpole_run):
    process = spawn("play", "--checkpoint", cartpole_run, "--video", "a.mp4", env={"PATH": ""})
    assert process.communicate()[1].endswith("Wrote a.mp4.\n")
    assert read_video("a.mp4")[1]


def test_bad_requests_are_refused(dqn, cartpole_run):
    assert ".mp4, .webm, .gif" in dqn("play", "--checkpoint", cartpole_run, "--video", "a.avi").refusal
    assert "--fps" in dqn("play", "--checkpoint", cartpole_run, "--fps", 0).refusal
    dqn("train", "--env", "Chain-v0", "--steps", 8, *sets(*QUICK))
    assert "rgb_array" in dqn("play", "--video", "a.mp4").refusal


def test_a_failed_encoding_leaves_the_old_file_alone():
    Path("a.mp4").write_text("    ftyp old")
    # H.264 cannot take an odd width.
    with pytest.raises(RunError, match="Could not write"), recording(video_output(Path("a.mp4")), (3, 3), 10) as record:
        record(bytes(27))
    assert [(file.name, file.read_text()) for file in Path().iterdir()] == [("a.mp4", "    ftyp old")]


@pytest.mark.parametrize("num_actions", [3, 18, 500])
def test_the_best_action_has_the_longest_bar(num_actions):
    painter = Painter((10, 10), choices(num_actions))
    q_values = np.linspace(-3, -1, num_actions)
    surface = painter.paint(Moment(np.zeros((10, 10, 3), np.uint8), 1, 0, 0, q_values, num_actions - 1))
    pixels = pygame.surfarray.array3d(surface)
    chosen, other = ((pixels == colour).all(axis=2).sum(axis=0).max() for colour in (picture.CHOSEN, picture.BAR))
    assert chosen > other > 0


def test_a_barred_action_has_no_bar():
    moment = Moment(np.zeros((10, 10, 3), np.uint8), 1, 0, 0, np.array([-np.inf, 1]), 1)
    pixels = pygame.surfarray.array3d(Painter((10, 10), choices(2)).paint(moment))
    assert [(pixels == colour).all(axis=2).any() for colour in (picture.CHOSEN, picture.BAR)] == [True, False]


def test_a_continuous_action_is_a_bar_from_the_middle_of_its_range():
    moment = Moment(np.zeros((10, 10, 3), np.uint8), 1, 0, 0, np.array([3.0]), np.array([-2, 3.75]))
    bars = picture._action_bars(moment, CONTINUOUS.actions)
    assert [(bar.start, bar.end, bar.text) for bar in bars] == [(0, 0.51, "-2.00"), (0.49, 0.75, "3.75")]


def test_space_pauses_and_escape_or_closing_quits():
    window, surface = Window("test", (8, 8), fps=1000), pygame.Surface((8, 8))
    assert window.show(surface, lambda: False)
    captions = []

    def resume_on_third_look():
        captions.append(pygame.display.get_caption()[0])
        if len(captions) in (1, 4):
            press(pygame.K_SPACE)
        return False

    assert window.show(surface, resume_on_third_look)
    assert ["paused" in caption for caption in captions[:4]] == [False, True, True, True]
    press(pygame.K_ESCAPE)
    assert not window.show(surface, lambda: False)
    pygame.event.post(pygame.event.Event(pygame.QUIT))
    assert not window.show(surface, lambda: False)
    window.close()

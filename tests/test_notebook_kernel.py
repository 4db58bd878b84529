"""The example notebook in a real kernel, and what `play`, `plot` and the results show."""

import base64
import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import gymnasium
import imageio_ffmpeg
import nbformat
import pytest
from helpers import EXAMPLES
from nbclient import NotebookClient

import dqn_cli
from dqn_cli import api
from dqn_cli.diagnosis.findings import Finding
from dqn_cli.reporting.charts import MAX_RUNS
from dqn_cli.training.job import TrainResult

# The kernel's interrupt is this signal. With no delay, every evaluation shows its progress too.
INTERRUPTING = """
import signal
from dqn_cli.core import progress

progress.SECONDS_BEFORE_TRANSIENT_BAR = progress.SECONDS_BETWEEN_FRAMES = 0
calls, step = [0], Catch.step


def counted_step(self, action):
    calls[0] += 1
    if calls[0] == 100:
        signal.raise_signal(signal.SIGINT)
    return step(self, action)


Catch.step = counted_step
"""


def html_of(cell):
    return [output.data["text/html"] for output in cell.outputs if "text/html" in output.get("data", ())]


def rows_of(html):
    return [(row[0].text, row[1].text) for row in ElementTree.fromstring(html)]


def embedded(html):
    return base64.b64decode(re.search(r'base64,([^"]+)', html)[1])


def words_of(svg):
    return set(ElementTree.fromstring(svg).itertext())


@pytest.mark.slow
def test_the_example_runs_in_a_kernel_and_an_interrupted_cell_goes_on(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(EXAMPLES / "catch.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    define, train, plot, evaluate, play = (cell for cell in notebook.cells if cell.cell_type == "code")
    train.source = train.source.replace("10_000", '240, "backend": "eager", "threads": 1').replace("1_000", "120")
    play.source = play.source.replace("episodes=5", "episodes=1")
    interrupted = nbformat.v4.new_code_cell(train.source, metadata={"tags": ["raises-exception"]})
    afresh = nbformat.v4.new_code_cell(train.source)
    setup = nbformat.v4.new_code_cell(INTERRUPTING)
    notebook.cells = [define, setup, interrupted, train, plot, evaluate, play, afresh]
    NotebookClient(notebook, timeout=300).execute()

    assert interrupted.outputs[-1].ename == "KeyboardInterrupt"
    saved = re.search(r"saved at step (\d+), in (\S+)\.", str(interrupted.outputs).replace("\\\\", "\\"))
    bar, table = html_of(train)
    assert 'value="1.000"' in bar and "240/240" in bar
    rows, again = dict(rows_of(table)), dict(rows_of(html_of(afresh)[-1]))
    assert (rows["resumed_from_step"], rows["run_dir"], rows["status"]) == (saved[1], saved[2], "finished")
    assert again["run_dir"] != rows["run_dir"] and "resumed_from_step" not in again
    assert {"training", "evaluation"} <= words_of(embedded(*html_of(plot)))
    assert {"env": "<python>:Catch", "against.checkpoint": "random"}.items() <= dict(
        rows_of(*html_of(evaluate))
    ).items()
    Path("a.mp4").write_bytes(embedded(*html_of(play)))
    assert imageio_ffmpeg.count_frames_and_secs("a.mp4")[0] == 7
    assert not [each for cell in notebook.cells for each in cell.outputs if each.get("name") == "stderr"]


def test_only_the_same_cell_goes_on_and_only_in_a_notebook(monkeypatch):
    class Stop(dqn_cli.Callback):
        def on_episode_end(self, view):
            view.stop()

    def run_dir(length, seed=0):
        def corridor():
            return gymnasium.make("CartPole-v1", max_episode_steps=length)

        settings = {"env": corridor, "seed": seed, "steps": 1_000, "backend": "eager", "eval": {"every": 0}}
        return dqn_cli.train(settings, callbacks=[Stop()]).run_dir

    assert run_dir(2) != run_dir(2)
    monkeypatch.setattr(api, "in_notebook", lambda: True)
    first, other_code, other_seed, again = run_dir(2), run_dir(3), run_dir(2, seed=1), run_dir(2)
    assert again == first and first not in (other_code, other_seed)


def test_a_result_is_a_table_in_which_names_stay_text():
    name, verdict = "<script>&\n", {"verdict": "better", "ci95": (0.5, 1.25), "reason": None}
    findings = [Finding("stuck", "steps", False, "a <b>")]
    result = TrainResult(name, "finished", 12_000, 0, 1.23456, 2.0, None, findings, verdict=verdict)
    assert rows_of(result._repr_html_()) == [
        ("run_dir", "<script>&\\n"),
        ("status", "finished"),
        ("steps", "12,000"),
        ("updates", "0"),
        ("seconds", "1.235"),
        ("steps_per_second", "2"),
        ("findings", "a <b>"),
        ("verdict", "verdict better, ci95 0.5 to 1.25"),
    ]


def test_plot_names_each_run_as_text_and_refuses_what_it_cannot_draw(cartpole_run):
    for name in ("_a/run", "$b_1$ & c/run"):
        shutil.copytree(cartpole_run, Path("runs", name), ignore=shutil.ignore_patterns("checkpoints"))
    plot = dqn_cli.plot(["runs", Path("runs/_a/run")])
    assert {"_a/run", "$b_1$ & c/run", "CartPole-v1"} <= words_of(plot.svg)
    for _ in range(2):
        plot.save("curves.svg")
    assert Path("curves.svg").read_bytes() == embedded(plot._repr_html_())
    for number in range(MAX_RUNS):
        Path(f"runs/{number}").mkdir()
        shutil.copy(cartpole_run / "run.json", f"runs/{number}")
    for wrong, cause in (("runs", "fewer"), ("runs/0", "no episode"), ("gone", "no run"), ([], "list"), (3, "list")):
        with pytest.raises(dqn_cli.InputError, match=cause):
            dqn_cli.plot(wrong)


def test_play_films_a_function_and_says_when_it_is_cut_short(monkeypatch):
    monkeypatch.delenv("SDL_VIDEODRIVER")
    video = dqn_cli.play(lambda observation: 0, env="CartPole-v1", max_frames=2)
    assert (video.returns, video.is_cut_short) == ((), True) and "max_frames" in video._repr_html_()
    assert "SDL_VIDEODRIVER" not in os.environ
    video.save("a.mp4")
    assert imageio_ffmpeg.count_frames_and_secs("a.mp4")[0] == 2
    with pytest.raises(dqn_cli.InputError, match="max_frames"):
        dqn_cli.play("zoo:cartpole", max_frames=0)
    with pytest.raises(dqn_cli.InputError, match="fps"):
        dqn_cli.play("zoo:cartpole", fps="30")

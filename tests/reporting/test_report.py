import html
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import PIXELS, QUICK, VECTOR, curves, names, read_csv, sets

import dqn_cli
from dqn_cli.config.loading import read_sources, resolve
from dqn_cli.core.messages import figure
from dqn_cli.reporting.recipe import differing_settings
from dqn_cli.runs.config_file import read_config
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.events import Events, read_curves
from dqn_cli.runs.levels import Score
from dqn_cli.runs.policy_file import read_policy, write_policy
from dqn_cli.runs.record import ChosenPolicy

FIXTURES = Path(__file__).parents[1] / "fixtures"
ENV = "from gymnasium.envs.classic_control import CartPoleEnv as Env\nopen('imported', 'w').close()\n"


def page_of(outcome):
    return Path(outcome.json["report"]).read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_page_has_everything_needs_no_network_and_its_command_repeats_the_run(dqn):
    label = "<script>alert('$x')</script>"
    dqn("train", "--config", "cartpole", "--steps", 1_200, *sets(*QUICK, "optimizer.lr=0.5", f"label={label}"))
    outcome = dqn("report", "--json")
    page, run = page_of(outcome), Path(outcome.json["run_dir"])
    assert outcome.json["report"] == str(run / "report.html")
    assert outcome.json["ci95"][0] <= outcome.json["score"] < outcome.json["random_score"]
    assert html.unescape(page).count(outcome.json["findings"][0]["message"]) == 1
    assert re.findall("<figcaption>(.*?)<", page) == ["Score", "Loss", "Mean Q-value", "Exploration (epsilon)"]
    assert "<script" not in page and label in html.unescape(page)
    assert set(re.findall(r'(?:src|href)="([^;"]*)', page)) == {"data:image/svg+xml", "data:video/mp4"}
    dqn(*shlex.split(html.unescape(re.search("<pre>(.*)</pre>", page)[1]))[1:], "--run-dir", "again")
    assert read_config(Path("again/config.yaml")) == read_config(run / "config.yaml")


@pytest.mark.slow
def test_a_run_of_the_first_release_gets_a_report_and_is_not_changed(dqn):
    stored = min((FIXTURES / "v1").rglob("evaluations.csv")).parent
    shutil.copytree(stored, "run")
    outcome = dqn("report", "run", "--out", "pages/a.html", "--json")
    assert outcome.json["score"] is not None and "<figcaption>Score" in page_of(outcome)
    assert Path("run/run.json").read_bytes() == (stored / "run.json").read_bytes()


def test_a_live_run_gets_a_report_and_its_code_is_not_run_without_trust(dqn):
    class Reporter(dqn_cli.Callback):
        def on_evaluation(self, view):
            Path("imported").unlink()
            self.outcome = dqn("report", "run", "--json")
            view.stop()

    Path("env.py").write_text(ENV)
    config = dqn_cli.load_config(None, [*QUICK, "env=./env.py:Env", "eval={every: 100, episodes: 2}"])
    dqn_cli.train(config, "run", [reporter := Reporter()])
    assert (reporter.outcome.json["status"], reporter.outcome.json["steps"]) == ("running", 100)
    page = page_of(reporter.outcome)
    assert names(page, "Score step 100") and "--trust-code" in page and "<video" not in page
    assert not Path("imported").exists()


def test_an_offline_runs_report_is_titled_by_its_log_and_shows_the_names_in_its_table_as_text(dqn):
    rows = "".join(f"{row % 7},{row % 5},{('<b>buy', 'wait')[row % 2]},{row % 3}\n" for row in range(200))
    for month in ("january", "february"):
        Path(f"{month}.csv").write_text(f"<i>price,hour,order,profit\n{rows}")
    columns = "{observations: [<i>price, hour], action: order, reward: profit}"
    data = f"data={{path: [january.csv, february.csv], columns: {columns}}}"
    assert dqn("train", "--steps", 8, *sets(*QUICK, data, "backend=eager")).status == 0
    page = page_of(dqn("report", "--json"))
    assert re.search("<h1>january.csv[^/]*</h1>", page) and "<i>" not in page and "<b>" not in page
    page = html.unescape(page)
    assert names(page, "Features <i>price hour") and names(page, "Actions <b>buy wait")
    assert "<data>" not in page and str(Path.cwd()) not in page


def test_every_command_names_the_policy_that_it_took_and_the_results_score(dqn, cartpole_run):
    run = RunDirectory(shutil.copytree(cartpole_run, Path("runs/a")))
    write_policy(run.best_policy, replace(read_policy(run.best_policy), step=1_234))
    result = ChosenPolicy(step=1_234, score=Score(mean=77, std=1, episodes=40))
    run.write_record(run.read_record().model_copy(update={"result": result}))
    report, (listed,) = dqn("report", "--json"), dqn("list", "--json").json["runs"]
    for facts in (report.json, listed):
        assert (Path(facts["policy"]).name, facts["policy_step"], facts["score"]) == ("best.safetensors", 1_234, 77)
    # Runs are ranked by their last policy, which won no choice. The report gives both scores.
    last = read_csv(run.evaluations)[-1]["mean"]
    assert dqn("compare", "runs", "--json").json["groups"][0]["mean"] == last != 77
    assert names(page_of(report), f"77 compare {figure(last)}")
    for text in (report.err, page_of(report), dqn("play", "--video", "a.mp4").err):
        assert re.search(r"best\.safetensors.*1,234", text)


def test_bad_input_is_refused(dqn, cartpole_run):
    assert names(dqn("report").refusal, "no run ./runs")
    assert names(dqn("report", ".").refusal, "no run run.json")
    assert names(dqn("report", cartpole_run.parent).refusal, "folder runs")
    assert names(dqn("report", "zoo:pong").refusal, "shipped logs")
    assert names(dqn("report", cartpole_run, "--out", cartpole_run / "run.json").refusal, "--out .html")


@pytest.mark.parametrize(
    ("preset", "spec", "settings"),
    [
        ("pong", PIXELS, {}),
        ("atari", PIXELS, {"env.id": "ALE/Boxing-v5", "learner.target_tau": "0.5"}),
        (None, VECTOR, {"steps": "5000", "env.id": "Mine-v0", "optimizer.lr": "0.01"}),
        (None, VECTOR, {"label": '"no"', "env.id": "Mine-v0", "env.kwargs": '{"a": [1, "b c"]}'}),
    ],
)
def test_the_keys_that_differ_are_those_that_were_set_and_not_those_that_followed(preset, spec, settings):
    config = resolve(read_sources(preset, [f"{key}={value}" for key, value in settings.items()]), lambda _: spec)
    found = differing_settings(config, preset, spec)
    assert found.keys() == settings.keys()
    assert resolve(read_sources(preset, [f"{key}={value}" for key, value in found.items()]), lambda _: spec) == config
    assert differing_settings(config, "gone", spec) is None


def test_curves_are_read_as_tensorboard_reads_them(cartpole_run):
    ours = read_curves(RunDirectory(cartpole_run).tensorboard)
    assert {tag: curve for tag, curve in ours.items() if not tag.startswith("speed/")} == curves(cartpole_run)
    assert read_curves(RunDirectory(cartpole_run).tensorboard, ("eval/",)) == {"eval/return": ours["eval/return"]}


def test_points_that_a_later_start_has_voided_and_a_cut_record_are_left_out():
    sizes = {}
    for first_step, value in ((0, 1.0), (2, 5.0)):
        events = Events(Path("board"), first_step, sizes)
        for step in range(first_step, 4):
            events.scalars(step, {"train/loss": value})
        sizes = events.sync()
        events.close()
    last = max(Path("board").iterdir())
    last.write_bytes(last.read_bytes()[:-3])
    assert read_curves(Path("board"), ("train/",)) == {"train/loss": [(0, 1), (1, 1), (2, 5)]}

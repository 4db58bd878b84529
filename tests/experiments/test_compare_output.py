"""The tables, files and plots of `dqn compare`."""

import csv
import json
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import curves, names
from made_up_runs import write_runs

from dqn_cli.experiments.output import plots
from dqn_cli.experiments.output.markup import Cell, Table, as_latex

AWKWARD = ["_x $a$", "[1] a|b & 5% #\\end{x}~^", "(*ε--Δ <b>é 中", "\x1b[2J\nb"]


@pytest.fixture
def two_by_two():
    write_runs("a/1", [100, 200], "label=old")
    write_runs("a/2", [-300, -100], "label=old", "env=Acrobot-v1")
    write_runs("b/1", [300, 500], "label=new")
    write_runs("b/2", [-500, -300], "label=new", "env=Acrobot-v1")


@pytest.fixture
def awkward_names():
    for index, name in enumerate(AWKWARD):
        write_runs(f"runs/{index}", [index, -1], f"label={json.dumps(name)}")


@pytest.fixture
def plotted(dqn, monkeypatch):
    def plot(*arguments):
        figures, save = [], plots.Figure.savefig
        monkeypatch.setattr(plots.Figure, "savefig", lambda self, *a, **k: figures.append(self) or save(self, *a, **k))
        assert dqn("compare", *arguments, "--plot", "a.svg").status == 0
        return figures[0].axes

    return plot


def test_the_markdown_table_has_a_row_for_each_environment_and_the_best_in_bold(dqn, two_by_two):
    assert dqn("compare", "a", "b", "--table", "t.md").status == 0
    text = Path("t.md").read_text(encoding="utf-8")
    assert text.splitlines()[:5] == [
        "| Environment | old | new |",
        "|:--|--:|--:|",
        "| CartPole-v1 | 150.0 ± 70.7 | **400.0** ± 141.4 |",
        "| Acrobot-v1 | **-200.0** ± 141.4 | -400.0 ± 141.4 |",
        "| *Min-max normalised, with 95% intervals* |  |  |",
    ]
    assert "| IQM | 0.375 | **0.500** |" in text and names(text, "interval seeds")
    assert "| P(improvement) | – | 0.56 [" in text and names(text, "0 worst 1 best")


def test_a_tie_is_bold_twice_and_a_missing_environment_is_a_dash(dqn):
    write_runs("a/1", [5], "label=old")
    write_runs("a/2", [7], "label=old", "env=Acrobot-v1")
    write_runs("b", [5], "label=new")
    dqn("compare", "a", "b", "--table", "t.tex")
    text = Path("t.tex").read_text(encoding="utf-8")
    assert "CartPole-v1 & \\textbf{5.000} & \\textbf{5.000} \\\\\nAcrobot-v1 & 7.000 & {\\textendash} \\\\" in text
    assert names(text, "% Warning groups games")


def test_names_stay_text_in_markdown(dqn, awkward_names):
    dqn("compare", "runs", "--table", "t.md")
    assert Path("t.md").read_text(encoding="utf-8").splitlines()[0].split(" | ")[1:] == [
        r"\_x \$a\$",
        r"\[1\] a\|b &amp; 5% #\\end{x}\~^",
        r"(\*ε--Δ &lt;b>é 中",
        r"\\x1b\[2J\\nb |",
    ]


def test_names_stay_text_in_latex(dqn, awkward_names):
    dqn("compare", "runs", "--table", "t.tex")
    header = Path("t.tex").read_text(encoding="utf-8").partition("\\toprule\n")[2].splitlines()[0]
    assert header.split(" & ")[1:4] == [
        r"\_x \$a\$",
        r"[1] a\textbar{}b \& 5\% \#{\textbackslash}end\{x\}{\textasciitilde}{\textasciicircum}",
        r"(*\ensuremath{\varepsilon}-{}-\ensuremath{\Delta} \ensuremath{<}b\ensuremath{>}\'e "
        r"\ensuremath{\langle}\texttt{U+4E2D}\ensuremath{\rangle}",
    ]


def test_in_latex_a_minus_is_no_hyphen_and_a_rows_first_bracket_is_no_argument():
    table = Table(["Environment", "a"], [("", [[Cell("[v-1]"), Cell("-2", "[-3, -1]")]])], [])
    assert r"{}[v-1] & $-$2 {\scriptsize [$-$3, $-$1]} \\" in as_latex(table).splitlines()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and booktabs")
def test_the_latex_compiles(dqn, awkward_names):
    dqn("compare", "runs", "--table", "t.tex")
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{t}\end{document}"
    Path("paper.tex").write_text(document)
    result = subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"], capture_output=True)
    assert result.returncode == 0, result.stdout[-1000:]


def test_names_are_not_obeyed_by_the_terminal(dqn, awkward_names):
    outcome = dqn("compare", "runs/3", "runs", "--csv", "t.csv", "--scores", "s.csv")
    assert r"Improves on \x1b[2J\nb" in outcome.out
    assert "\x1b" not in outcome.out + outcome.err + Path("t.csv").read_text("utf-8") + Path("s.csv").read_text("utf-8")
    assert [group["name"] for group in dqn("compare", "runs", "--json").json["groups"]] == AWKWARD


def test_every_name_is_in_the_legend_as_text(awkward_names, plotted):
    plotted("runs")
    texts = set(ElementTree.parse("a.svg").getroot().itertext())
    assert {f"{name} (2 runs)" for name in [*AWKWARD[:3], r"\x1b[2J\nb"]} <= texts


def test_the_scores_have_a_row_for_each_finished_run(dqn, two_by_two):
    write_runs("b/3", [9], "label=new", status="running", first_seed=7)
    dqn("compare", "a", "b", "--scores", "s.csv")
    with Path("s.csv").open() as file:
        rows = list(csv.reader(file))
    assert len(rows) == 9
    assert rows[0] == ["group", "environment", "seed", "score", "normalized_score", "steps", "run_dir"]
    assert rows[3] == ["old", "Acrobot-v1", "0", "-300.0", "0.5", "100", str(Path("a/2/0"))]


def test_each_environment_has_a_panel_of_raw_scores(two_by_two, plotted):
    panels = plotted("a", "b", "--curve", "evaluation")
    assert {axes.get_title(): [line.get_ydata()[-1] for line in axes.lines] for axes in panels} == {
        "CartPole-v1": [150, 400],
        "Acrobot-v1": [-200, -400],
    }


def test_a_group_keeps_its_colour_in_a_panel_that_lacks_the_others(two_by_two, plotted):
    first, second = plotted("a/1", "b")
    assert [line.get_color() for line in second.lines] == [first.lines[1].get_color()]


def test_atari_games_also_have_a_panel_of_them_all(plotted):
    write_runs("a", [14.6], "env=ALE/Pong-v5")
    write_runs("b", [1.7], "env=ALE/Breakout-v5")
    panels = plotted(".", "--curve", "evaluation")
    assert [axes.lines[0].get_ydata()[-1] for axes in panels] == pytest.approx([0.5, 14.6, 1.7])


def test_the_profile_is_the_share_of_runs_above_each_score(two_by_two, plotted):
    (axes,) = plotted("a", "b", "--curve", "profile")
    assert axes.lines[0].get_xydata()[:-1].tolist() == [[-0.02, 1], [0, 0.75], [0.25, 0.5], [0.5, 0.25], [1, 0]]


@pytest.mark.parametrize(("name", "tag"), [("loss", "train/loss"), ("eval/return", "eval/return")])
def test_any_logged_scalar_can_be_plotted(cartpole_run, plotted, name, tag):
    (axes,) = plotted(cartpole_run, "--curve", name)
    assert axes.get_ylabel() == tag
    assert axes.lines[0].get_xydata().tolist() == [list(point) for point in curves(cartpole_run)[tag]]


def test_an_unknown_or_ambiguous_scalar_is_refused_with_the_choices(dqn, cartpole_run):
    assert "train/q_mean" in dqn("compare", cartpole_run, "--plot", "a.png", "--curve", "q").refusal
    assert names(
        dqn("compare", cartpole_run, "--plot", "a.png", "--curve", "return").refusal, "episode/return eval/return"
    )


@pytest.mark.parametrize(
    ("flag", "name"),
    [("--table", "t.md"), ("--table", "t.tex"), ("--scores", "s.csv"), ("--csv", "a.csv")]
    + [("--plot", f"p.{suffix}") for suffix in ("png", "pdf", "svg")],
)
def test_an_output_replaces_an_earlier_one_and_no_file_of_the_users(dqn, flag, name):
    write_runs("a", [1])
    assert [dqn("compare", "a", flag, name).status for _ in range(2)] == [0, 0]
    Path(name).write_text(mine := "name,runs\nMade with Matplotlib,1\n")
    assert names(dqn("compare", "a", flag, name).refusal, f"{name} exists")
    assert Path(name).read_text() == mine


def test_no_output_holds_a_secret_or_a_folder(dqn):
    for name in ("abc123", "xyz789"):
        write_runs(name[0], [1], f"env.kwargs={{api_key: {name}, prices: {Path(name[0], 'p.csv').absolute()}}}")
    files = {"--table": "t.md", "--scores": "s.csv", "--csv": "a.csv", "--plot": "p.svg"}
    outcome = dqn("compare", Path.cwd(), "--json", *(word for pair in files.items() for word in pair))
    everything = outcome.out + "".join(Path(name).read_text("utf-8") for name in files.values())
    assert len(outcome.json["groups"]) == 2
    assert not any(text in everything for text in ("abc123", "xyz789", Path.cwd().name))


def test_outputs_that_would_lose_something_are_refused(dqn):
    write_runs("a", [1])
    assert ".tex" in dqn("compare", "a", "--table", "t.csv").refusal
    assert dqn("compare", "a", "--scores", "a/0/config.yaml").refusal
    assert "run.json" in dqn("compare", "a", "--scores", "a/0/run.json").refusal
    assert names(dqn("compare", "a", "--scores", "t.csv", "--csv", "a/../t.csv").refusal, "--scores --csv t.csv")

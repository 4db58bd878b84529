"""`dqn report`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from dqn_cli.cli.shared import AsJson, TrustCode, draw_off_screen, print_json
from dqn_cli.cli.streams import results_only
from dqn_cli.core.errors import InputError
from dqn_cli.core.messages import say, show
from dqn_cli.core.outputs import Kind, Output

REPORT = Kind("a report of dqn's", rb"\A<!doctype html>.*: dqn report</title>", (".html", ".htm"))


def command(
    run: Annotated[
        Path | None, typer.Argument(metavar="[RUN]", help="A run directory. Default: the newest under ./runs.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="The page to write. Default: report.html in the run.")
    ] = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Write one page about a run: its score, what went wrong, its curves, a clip, and how to repeat it."""
    from dqn_cli.runs import hub, zoo
    from dqn_cli.runs.bundle import BUNDLE_FILE
    from dqn_cli.runs.directory import RunDirectory
    from dqn_cli.runs.finding import find_runs, newest_run
    from dqn_cli.runs.reader import StoredRun

    directory = RunDirectory(run) if run else newest_run()
    if (record := directory.read_record()) is None:
        if run and zoo.has_prefix(run):
            raise InputError("A shipped agent has no logs to report on. `dqn eval` scores it.")
        if run and (hub.has_prefix(run) or (run / BUNDLE_FILE).exists()):
            raise InputError("A bundle has no logs to report on. Its README.md has its score, and `dqn eval` plays it.")
        if not directory.record.exists() and find_runs(directory.path):
            raise InputError(f"{directory.path} is a folder of runs. Name one of them; `dqn list` shows them.")
        raise InputError(f"{directory.path} holds no run, or its run.json is damaged. `dqn list` shows the runs.")
    out = out or directory.path / "report.html"
    output = Output(out, "--out", REPORT)
    draw_off_screen()

    from dqn_cli.cli.train_text import verdict
    from dqn_cli.evaluation.intervals import score_interval
    from dqn_cli.reporting.report import make_report

    stored = StoredRun(directory, record)
    with results_only():
        report = make_report(stored, trust_code)
    output.write(report.page.encode())
    if report.why_no_clip:
        say(report.why_no_clip)
    say(
        f"Wrote {out}."
        + (f" Its policy is {report.policy}, from step {report.policy_step:,}." if report.policy else "")
    )
    if not as_json:
        show(verdict(stored, report.findings))
        return
    score, levels = stored.result and stored.result.score, stored.levels
    print_json(
        {
            "report": str(out),
            "run_dir": str(directory.path),
            "status": stored.status,
            "steps": stored.step,
            "policy": report.policy and str(report.policy),
            "policy_step": report.policy_step,
            "score": score and score.mean,
            "ci95": score and score_interval(score, levels.random).ends,
            "verdict": record.verdict and record.verdict.model_dump(),
            "random_score": levels.random and levels.random.mean,
            "findings": list(map(asdict, report.findings)),
        }
    )

"""`dqn explain`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dqn_cli.cli.shared import (
    AsJson,
    FunctionConfig,
    Overrides,
    PlayedEnv,
    PolicyOrFunction,
    TrustCode,
    print_json,
    where_it_acts,
)
from dqn_cli.cli.streams import results_only
from dqn_cli.core.messages import columns, say, show
from dqn_cli.core.outputs import Kind, Output

if TYPE_CHECKING:
    from dqn_cli.reporting.explanation.explaining import Explanation

EXPLANATION = Kind("an explanation of dqn's", rb"\A<!doctype html>.*: dqn explanation</title>", (".html", ".htm"))
DEFAULT_NAME, PRINTED_FEATURES = "explanation.html", 10


def command(
    checkpoint: PolicyOrFunction = None,
    data: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LOG",
            help="Use the states of this log or pattern. It may be repeated. "
            "Default: the run's own log, or else states that the policy plays.",
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help=f"The page to write. Default: {DEFAULT_NAME} in the run.")
    ] = None,
    env: PlayedEnv = None,
    config: FunctionConfig = None,
    overrides: Overrides = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Write a page about a policy: the features that matter, its choices, and where they differ from the log's."""
    output = Output(out, "--out", EXPLANATION) if out else None

    from dqn_cli.reporting.explanation.explaining import explain
    from dqn_cli.reporting.explanation.subject import open_subject

    with results_only():
        changes = where_it_acts(config, overrides, env, bool(data))
        subject = open_subject(checkpoint, data or (), changes, trust_code)
        output = output or Output(subject.folder / DEFAULT_NAME, "--out", EXPLANATION)
        say(f"Explaining {subject.opened}, {'on' if subject.log else 'as it plays'} {subject.source}.")
        explanation = explain(subject)
    output.write(explanation.page.encode())
    say(f"Wrote {output.path}.")
    if not as_json:
        show(_describe(explanation))
        return
    print_json(
        {
            "explanation": str(output.path),
            "checkpoint": subject.opened.name,
            "steps": explanation.steps,
            "features": [{"name": each.feature.name, "importance": each.share} for each in explanation.features],
            "tree_agreement": explanation.tree_agreement,
            "departs_from_log": explanation.departs,
        }
    )


def _describe(explanation: "Explanation") -> str:
    shown = explanation.features[:PRINTED_FEATURES]
    rows = [(each.feature.name, f"{each.share:.1%}", f"{each.changed:.1%}") for each in shown]
    lines = [columns([("Feature", "Importance", "A swap changes the action"), *rows])]
    if explanation.constant_action:
        lines.append(f"The policy chooses {explanation.constant_action} in every state.")
    if explanation.tree_agreement is not None:
        lines.append(f"A small decision tree agrees with it on {explanation.tree_agreement:.0%} of held-out steps.")
    if explanation.departs is not None:
        lines.append(f"It departs from the log in {explanation.departs:.0%} of the steps.")
    return "\n".join(lines)

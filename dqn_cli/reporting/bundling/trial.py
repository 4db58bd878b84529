"""Playing a new bundle away from the user's files. Only running its code shows whether all of it was copied."""

import sys
import tempfile
from collections.abc import Sequence
from contextlib import chdir
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from dqn_cli.config.yaml_io import Layer
from dqn_cli.core.messages import figure, say
from dqn_cli.evaluation.comparing import score_players
from dqn_cli.evaluation.loading import OpenPolicy, open_policy
from dqn_cli.evaluation.scoring import Evaluation
from dqn_cli.reporting.clip import describe_failure
from dqn_cli.runs.bundle import POLICY_FILE
from dqn_cli.runs.policy_file import read_policy
from dqn_cli.user_code import references_in, rewrite_references

_ADVICE = (
    "Only the Python files that its import statements name are copied. Put what else it needs beside its copy, and "
    "open that relative to __file__."
)


def try_elsewhere(bundle: Path, original: OpenPolicy, result: Evaluation | None, search_path: Sequence[str]) -> None:
    """The original's code has been trusted. `search_path` is `sys.path` from before that code was imported."""
    # An environment that does not repeat its episodes may differ for that reason alone.
    repeats = result is not None and _first_score(original) == result.returns[0]
    _forget_imports(search_path)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty, chdir(empty):
        try:
            policy = open_policy(bundle, [_private_settings(bundle, original)], "cpu", True, result is not None)
            score = _first_score(policy) if result else 0.0
        except Exception as error:
            say(f"Warning: The bundle's code fails away from its own folder. {describe_failure(error)}\n{_ADVICE}")
            return
    if result and repeats and score != result.returns[0]:
        say(
            f"Warning: The bundle plays differently away from its own folder: its first episode scores "
            f"{figure(score)}, and not {figure(result.returns[0])}.\n{_ADVICE}"
        )


def _first_score(policy: OpenPolicy) -> float:
    return score_players(policy, None, 1, 0, None).returns[0]


def _private_settings(bundle: Path, original: OpenPolicy) -> Layer:
    """The original's settings, which have what the bundle leaves out, with the bundle's code."""
    played: dict[str, Any] = {"env": True, "network": {"head": True} if original.config.network.custom_head else {}}
    values, bundled = (
        config.model_dump(mode="json", include=played)
        for config in (original.config, read_policy(bundle / POLICY_FILE).config)
    )
    copies = iter(references_in(bundled))
    rewrite_references(values, lambda _: next(copies))
    return Layer(values)


def _forget_imports(search_path: Sequence[str]) -> None:
    """What the original has imported from its own folders would otherwise stand in for a file that was not copied."""
    added = [folder for folder in sys.path if folder not in search_path]
    own = {
        name
        for name, module in sys.modules.copy().items()
        if "." not in name
        and (found := PathFinder.find_spec(name, added))
        and found.origin == getattr(getattr(module, "__spec__", None), "origin", "")
    }
    for name in [name for name in sys.modules if name.partition(".")[0] in own - {"dqn_cli"}]:
        del sys.modules[name]
    sys.path[:] = [folder for folder in sys.path if folder not in added]

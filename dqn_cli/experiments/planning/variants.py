"""Reading `KEY=A,B`, and the combinations of several."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dqn_cli.config.loading import stack
from dqn_cli.config.references import anchor_files
from dqn_cli.config.yaml_io import Layer, read_assignment
from dqn_cli.core.errors import InputError
from dqn_cli.core.redaction import hide_secrets

MAX_RUNS = 10_000

Axis = list[tuple[str, Layer]]
"""For each value: the word that names it, and its setting."""


@dataclass(frozen=True)
class Variant:
    words: tuple[str, ...]
    layers: tuple[Layer, ...]

    @property
    def name(self) -> str:
        return ",".join(self.words) or "base"


def grid_points(grid: Sequence[str], environments: Sequence[tuple[str, Layer]], runs_each: int) -> list[Variant]:
    """Every combination. `environments` are a suite's."""
    axes = [read_axis(assignment, "--grid") for assignment in grid]
    if environments:
        if stack(layer for axis in axes for _, layer in axis).env_id:
            raise InputError("--suite chooses the environments. Leave them out of --grid.")
        axes.insert(0, list(environments))
    check_distinct_keys(grid)
    check_count(runs_each * math.prod(map(len, axes)))
    return [
        Variant(tuple(word for word, _ in point), tuple(layer for _, layer in point))
        for point in itertools.product(*axes)
    ]


def check_distinct_keys(assignments: Sequence[str]) -> None:
    keys = [assignment.partition("=")[0].strip() for assignment in assignments]
    if repeated := {key for key in keys if keys.count(key) > 1}:
        raise InputError(f"{repeated.pop()} is named twice. Give all its values in one flag, with commas between.")


def check_count(runs: int) -> None:
    if runs > MAX_RUNS:
        raise InputError(f"That is {runs:,} runs, and a sweep takes up to {MAX_RUNS:,}. Use fewer values, or dqn tune.")


def read_axis(assignment: str, flag: str) -> Axis:
    key, _, text = (part.strip() for part in assignment.partition("="))
    values = list(dict.fromkeys(_split_at_outer_commas(text)))
    if not key or not all(values):
        raise InputError(f"{flag} {assignment}: write it as KEY=A,B, such as {flag} optimizer.lr=1e-4,1e-3.")
    if key == "seed":
        raise InputError("Give seeds with --seeds, such as --seeds 0-4.")
    axis = []
    for number, value in enumerate(values, 1):
        layer = read_assignment(f"{key}={value}", flag=flag)
        anchor_files(layer.values, Path())
        # The word becomes a folder's name, and is printed.
        has_secret = hide_secrets(layer.values) != layer.values
        axis.append((f"{key}=hidden-{number}" if has_secret else f"{key}={value}", layer))
    return axis


def _split_at_outer_commas(text: str) -> list[str]:
    values, depth = [""], 0
    for token in re.findall(r'"[^"]*"|\'[^\']*\'|.', text, re.DOTALL):
        depth += (token in "[{") - (token in "]}")
        if token == "," and not depth:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values]

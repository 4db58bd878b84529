"""Reading the scores of runs, also while they are being written."""

import csv
from contextlib import suppress
from pathlib import Path

from dqn_cli.runs.directory import RunDirectory

# More than any two rows of a table.
TAIL_BYTES = 4_000


def read_table(path: Path, *columns: str) -> list[tuple[float, ...]]:
    """Its whole rows; none if there is no such file."""
    rows = []
    with suppress(OSError):
        whole_lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")[:-1]
        for row in csv.DictReader(whole_lines):
            with suppress(KeyError, TypeError, ValueError):
                rows.append(tuple(float(row[column]) for column in columns))
    return rows


def closing_score(directory: RunDirectory) -> float | None:
    """The mean of the evaluation of its last policy, if the run is over."""
    record = directory.read_record()
    if record is None or record.status not in ("finished", "reached_target"):
        return None
    return next((mean for step, mean in read_table(directory.evaluations, "step", "mean") if step == record.step), None)


def logged_step(directory: RunDirectory) -> int:
    """The step at which its latest episode ended."""
    with suppress(OSError, ValueError, IndexError), directory.episodes.open("rb") as file:
        file.seek(max(directory.episodes.stat().st_size - TAIL_BYTES, 0))
        return int(file.read().split(b"\n")[-2].partition(b",")[0])
    return 0

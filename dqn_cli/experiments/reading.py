"""Reading the logs of runs, also while they are being written."""

import csv
import io
from contextlib import suppress
from pathlib import Path

from dqn_cli.core.errors import InputError
from dqn_cli.runs.config_file import read_config
from dqn_cli.runs.directory import ENDED, RunDirectory

# Far above any score, and low enough that no sum or square of scores overflows.
MAX_MAGNITUDE = 1e100


class DamagedLogError(InputError):
    def __init__(self, path: Path, damage: str) -> None:
        super().__init__(f"{path} is damaged: {damage}. Mend it, or restore it from a copy.")


def read_table(path: Path, *columns: str) -> list[tuple[float, ...]]:
    """Finite numbers from each row; no rows if there is no such file."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    whole_lines, _, unended = text.rpartition("\n")
    lines = csv.reader(io.StringIO(whole_lines), strict=True)
    try:
        header = next(filter(None, lines), list(columns))
        if "\0" in "".join(header):
            raise ValueError
        if missing := [column for column in columns if column not in header]:
            raise DamagedLogError(path, f"its first line names no column {missing[0]}")
        rows = [_numbers(dict(zip(header, cells, strict=True)), columns) for cells in lines if cells]
    except (csv.Error, ValueError):
        raise DamagedLogError(path, f"line {lines.line_num} is not a whole row of finite numbers") from None
    # A line with no end is being written, or was cut off. Only the cells before its last comma are sure to be whole.
    with suppress(KeyError, ValueError):
        rows.append(_numbers(dict(zip(header, unended.split(",")[:-1], strict=False)), columns))
    return rows


def closing_score(directory: RunDirectory) -> float | None:
    """The mean of the evaluation of its last policy, if the run is over and evaluations were on."""
    record = directory.read_record()
    if record is None or record.status not in ENDED:
        return None
    for step, mean in read_table(directory.evaluations, "step", "mean"):
        if step == record.step:
            return mean
    if read_config(directory.config).eval.every:
        raise DamagedLogError(directory.evaluations, f"it lacks the closing evaluation, of step {record.step}")
    return None


def _numbers(cells: dict[str, str], columns: tuple[str, ...]) -> tuple[float, ...]:
    numbers = tuple(float(cells[column]) for column in columns)
    # NULs are what a crash leaves in place of text, and may have swallowed whole rows.
    if not all(abs(number) < MAX_MAGNITUDE for number in numbers) or any("\0" in cell for cell in cells.values()):
        raise ValueError
    return numbers

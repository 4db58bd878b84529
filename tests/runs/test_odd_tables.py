"""A run's CSV files and folders, where they are unusual and yet sound, or look sound and are not."""

from pathlib import Path

import pytest
from helpers import names

from dqn_cli.runs.finding import find_runs
from dqn_cli.runs.tables import DamagedLogError, read_table


def table(text, *wanted):
    Path("table.csv").write_text(text)
    return read_table(Path("table.csv"), *wanted)


def test_a_key_of_info_may_be_logged_twice_and_be_huge():
    found = table("step,score,info/c,info/c\n5,1,1e200,1e200\n", "score", "info/c", "info/c")
    assert (found.rows, found.damaged_lines) == ([{"step": "5", "score": "1", "info/c": "1e200"}], [])


def test_a_mark_for_thousands_is_not_taken_for_a_decimal_one():
    with pytest.raises(DamagedLogError) as refusal:
        table("step;mean;std\n400;1.234;5,5\n")
    assert names(str(refusal.value), "table.csv thousands")
    found = table('step,mean\n400,"1,234"\n500,7\n')
    assert (found.rows, found.damaged_lines) == ([{"step": "500", "mean": "7"}], [2])


def test_another_programs_record_hides_no_run_below_it():
    for file in ("out/run.json", "out/a/run.json", "out/a/config.yaml", "out/a/copy/run.json"):
        Path(file).parent.mkdir(exist_ok=True)
        Path(file).write_text("{}")
    found = [run.path for run in find_runs(Path("out"))]
    assert Path("out/a") in found and Path("out/a/copy") not in found

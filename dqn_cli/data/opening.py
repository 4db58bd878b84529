"""From `data.path` to the source that reads it. A new format is one more case of `open_source`."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dqn_cli.config.schema import DataConfig
from dqn_cli.core.errors import InputError
from dqn_cli.data.arrays.joined import JoinedLog
from dqn_cli.data.arrays.source import open_arrays
from dqn_cli.data.minari_datasets.source import MinariLog, folder_of
from dqn_cli.data.source import Source
from dqn_cli.data.tables.files import is_table
from dqn_cli.data.tables.proposing import ColumnsNeededError, propose_columns
from dqn_cli.data.tables.source import TableLog
from dqn_cli.data.tables.table import read_table

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


@contextmanager
def open_source(data: DataConfig, as_format_2: bool = False) -> Iterator[Source]:
    assert data.paths, "the config names a log"
    if len(data.paths) == 1 and (folder := folder_of(data.paths[0])):
        yield MinariLog(data.name, folder, as_format_2)
        return
    files = files_of(data)
    if is_table(files[0]):
        if data.columns is None:
            raise ColumnsNeededError(propose_columns(files[0], data.path))
        yield TableLog(data.name, read_table(files, data.columns))
    elif len(files) > 1:
        yield JoinedLog(data.name, files)
    else:
        with open_arrays(files[0], as_format_2) as source:
            yield source


def is_there(data: DataConfig) -> bool:
    return bool(data.paths) and all(_matches(name) or folder_of(name) for name in data.paths)


def files_of(data: DataConfig) -> list[str]:
    """In the order of the list, and for a pattern in that of the names. A file that is named twice counts once."""
    files: dict[str, str] = {}
    for name in data.paths:
        if not (matches := _matches(name)):
            raise InputError(
                f"data.path: {name} is neither a file nor a Minari dataset on this machine. Give CSV, Parquet, .npz or "
                "HDF5 files, a pattern that matches some, one dataset's folder, or an id from `minari list local`."
            )
        files |= {os.path.realpath(path): path for path in matches}
    for path in files.values():
        if path.lower().endswith(_WORKBOOKS):
            raise InputError(f"{path} is a workbook. Save its sheet as CSV UTF-8, and give that.")
    if len(kinds := {is_table(path): path for path in files.values()}) > 1:
        raise InputError(f"data.path: {kinds[True]} is a table, and {kinds[False]} is not. Give files of one kind.")
    return list(files.values())


def _matches(name: str) -> list[str]:
    """A file's own name may have brackets, and so may the folders above a pattern."""
    if os.path.isfile(name):  # noqa: PTH113 (Path.is_file raises for a long name)
        return [name]
    folder = next(each for each in Path(name).absolute().parents if os.path.isdir(each))  # noqa: PTH112
    pattern = str(Path(name).absolute().relative_to(folder))
    paths = (str(folder / path) for path in glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207
    return sorted(filter(os.path.isfile, paths))

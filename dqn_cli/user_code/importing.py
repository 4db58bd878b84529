"""Importing what a reference names."""

import hashlib
import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from dqn_cli.config.references import file_of, source_of
from dqn_cli.core.errors import InputError, missing_extra
from dqn_cli.user_code import in_memory, snapshot


def reload_if_changed(references: list[str]) -> None:
    """Call it as work on these begins, so that it gets the code as it is now."""
    folders = ((file_of(name) or Path(source_of(name))).absolute().parent for name in references if source_of(name))
    snapshot.refresh(next(folders, None))


def own_files(reference: str) -> dict[str, Path]:
    """The user's files that importing it may run, under names that outlive a move. Installed packages are left out.

    The file that the reference names goes by the reference.
    """
    if in_memory.names_object(reference):
        return {}
    if path := file_of(reference):
        path = path.absolute()
        _, *others = snapshot.read_with_imports([path], _import_folders(path))
        return {reference: path} | {_name(file, path.parent): file for file in others}
    folder = Path.cwd()
    files = snapshot.read_with_imports(snapshot.module_files(folder, source_of(reference)), [folder])
    return {_name(file, folder): file for file in files}


def load(reference: str) -> Any:
    """The class or function that it names."""
    source, _, name = reference.rpartition(":")
    module = import_source(reference)
    found = getattr(module, name, None)
    if not callable(found):
        classes = (key for key, value in vars(module).items() if isinstance(value, type) and not key.startswith("_"))
        raise InputError(f"{source} has no class {name}. Its classes are: {', '.join(classes) or 'none'}.")
    return found


def import_source(reference: str) -> ModuleType:
    if in_memory.names_object(reference):
        return in_memory.module_with(reference)
    path = file_of(reference)
    try:
        with snapshot.using_snapshot():
            return _import_file(path.absolute(), reference) if path else _import_package(reference)
    except ModuleNotFoundError as error:
        if error.name == "pettingzoo":
            raise missing_extra(source_of(reference), "pettingzoo") from None
        fix = "Install that package." if path else "Install it, or run dqn in the folder that holds it."
        raise InputError(f"Cannot import {source_of(reference)}: {error}. {fix}") from None


def _import_package(reference: str) -> ModuleType:
    package = source_of(reference)
    if not all(part.isidentifier() for part in package.split(".")):
        raise InputError(f"{package} is neither a package nor a .py file. Write package:Name or ./file.py:Name.")
    top = package.partition(".")[0]
    if package not in sys.modules:
        is_in_folder = bool(own_files(reference)) or Path(top).is_dir()
        if is_in_folder and top not in sys.modules and not importlib.util.find_spec(top):
            snapshot.add_to_path(Path.cwd())
    return importlib.import_module(package)


def _import_file(path: Path, reference: str) -> ModuleType:
    """It becomes part of a made-up package, so that relative imports work and two files of one name stay apart."""
    root = _root(path)
    top = f"dqn_user_{hashlib.sha256(os.fsencode(root)).hexdigest()[:16]}"
    package = ".".join((top, *path.parent.relative_to(root).parts))
    name = package if path.stem == "__init__" and package != top else f"{package}.{path.stem.replace('.', '_')}"
    if name not in sys.modules:
        own_files(reference)
        for folder in _import_folders(path):
            snapshot.add_to_path(folder)
        sys.modules.setdefault(top, importlib.util.module_from_spec(ModuleSpec(top, None))).__path__ = [str(root)]
        # A package may import the file itself.
        importlib.import_module(package)
    if name not in sys.modules:
        spec = importlib.util.spec_from_loader(name, loader := snapshot.Loader(name, str(path)))
        assert spec, "a loader gives a spec"
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _root(path: Path) -> Path:
    """The folder that its relative imports stay within. A file with none runs without its package."""
    dots = max((level for _, level in snapshot.imports_in(snapshot.read(path))), default=0)
    return _above_package(path.parents[:dots][-1]) if dots else path.parent


def _import_folders(path: Path) -> list[Path]:
    return [path.parent, _above_package(path.parent)]


def _above_package(folder: Path) -> Path:
    return next((above for above in (folder, *folder.parents) if not (above / "__init__.py").is_file()), folder)


def _name(file: Path, folder: Path) -> str:
    return Path(os.path.relpath(file, folder)).as_posix()

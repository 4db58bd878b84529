"""The user's Python files as they were when a run began, and the import hook that serves them.

A file is read once, with the files beside it that it imports. Only `refresh` lets a later edit through.
"""

import ast
import importlib
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from dqn_cli.core.errors import InputError

sources: dict[Path, bytes] = {}
"""Workers are handed these, so that they run what the trainer runs."""
_added_folders: list[str] = []
_project: Path | None = None
# A project's folder may hold a checkout of one of these, and they cannot be imported a second time.
_LIBRARIES = ("dqn_cli", "gymnasium", "ale_py", "numpy", "torch")
# As Gymnasium's registry takes it.
_ENTRY_POINT = re.compile(r"[\w.]+:\w+")


def read(path: Path) -> bytes:
    if path not in sources:
        try:
            sources[path] = path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Give the path at which it is now.") from None
    return sources[path]


def module_files(folder: Path, module: str) -> list[Path]:
    """The files in this folder that importing the dotted name would run."""
    if module.partition(".")[0] in _LIBRARIES:
        return []
    files = []
    for part in module.split("."):
        files += [folder / part / "__init__.py", folder / f"{part}.py"]
        folder /= part
    return [file for file in files if os.path.isfile(file)]  # noqa: PTH113 (Path.is_file raises for a long name)


def read_with_imports(files: Sequence[Path], folders: Sequence[Path]) -> list[Path]:
    """Reads these files and those in the folders that they import, also inside functions. Returns them all."""
    found = list(files)
    for file in found:
        for module, level in imports_in(read(file)):
            for folder in file.parents[level - 1 : level] if level else folders:
                # A relative import runs its package first, which the empty name before the dot stands for.
                imported = module_files(folder, f".{module}" if level else module)
                found += [other for other in dict.fromkeys(imported) if other not in found]
    return found


@lru_cache
def imports_in(source: bytes) -> list[tuple[str, int]]:
    """The dotted names that it imports, each with its number of leading dots."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        # The import reports it, if the file is ever imported.
        return []
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [(alias.name, 0) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [(f"{node.module or ''}.{alias.name}", node.level) for alias in node.names]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and _ENTRY_POINT.fullmatch(node.value):
            names.append((node.value.partition(":")[0], 0))
    return names


def add_to_path(folder: Path) -> None:
    # Last, so that a neighbour cannot hide an installed package.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        _added_folders.append(str(folder))


def refresh(project: Path | None = None) -> None:
    """Forgets the user's modules if a file has changed, or if the work has moved on to another project's folder.

    It does nothing inside `using_snapshot`, so a callback that evaluates a policy does not swap its run's code.
    """
    global _project
    if _Finder in sys.meta_path:
        return
    if sources and (project not in (None, _project) or any(map(_has_changed, sources))):
        # Whole packages go, as a package holds on to its modules.
        packages = {name.partition(".")[0] for name, module in sys.modules.copy().items() if _is_from_snapshot(module)}
        for name in [name for name in sys.modules if name.partition(".")[0] in packages - {"__main__"}]:
            del sys.modules[name]
        sys.path[:] = [folder for folder in sys.path if folder not in _added_folders]
        _added_folders.clear()
        sources.clear()
    _project = project or _project
    importlib.invalidate_caches()


def _has_changed(path: Path) -> bool:
    try:
        return path.read_bytes() != sources[path]
    except OSError:
        return True


def _is_from_snapshot(module: ModuleType) -> bool:
    origin = getattr(getattr(module, "__spec__", None), "origin", None)
    return isinstance(origin, str) and Path(origin) in sources


@contextmanager
def using_snapshot() -> Iterator[None]:
    """Meanwhile, importing a file that has been read runs it as it was read."""
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
    try:
        yield
    finally:
        sys.meta_path.remove(_Finder)


class Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(read(Path(self.path)), self.path)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and Path(spec.origin) in sources:
            spec.loader = Loader(name, spec.origin)
        return spec

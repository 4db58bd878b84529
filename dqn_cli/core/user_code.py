"""Python code that a config names, as `package.module:Name` or `./file.py:Name`."""

import hashlib
import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from dqn_cli.core.errors import InputError


def source_of(reference: str) -> str:
    """The package or file; empty if it names none."""
    return reference.rpartition(":")[0]


def file_of(reference: str) -> Path | None:
    source = source_of(reference)
    return Path(source) if source.endswith(".py") else None


def file_hash(path: Path) -> str:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give the path at which it is now.") from None


def load(reference: str) -> Any:
    """The class or function that it names."""
    source, _, name = reference.rpartition(":")
    module = _import_file(path) if (path := file_of(reference)) else import_package(source)
    found = getattr(module, name, None)
    if not callable(found):
        classes = (key for key, value in vars(module).items() if isinstance(value, type) and not key.startswith("_"))
        raise InputError(f"{source} has no class {name}. Its classes are: {', '.join(classes) or 'none'}.")
    return found


def import_package(package: str) -> ModuleType:
    if not all(part.isidentifier() for part in package.split(".")):
        raise InputError(f"{package} is neither a package nor a .py file. Write package:Name or ./file.py:Name.")
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        raise InputError(f"Cannot import {package}: {error}. Install it, or put its folder on PYTHONPATH.") from None


def _import_file(path: Path) -> ModuleType:
    # Named by path and content: two files of one name stay apart, and a notebook sees an edit.
    name = f"dqn_user_{hashlib.sha256(f'{path}{file_hash(path)}'.encode(errors='replace')).hexdigest()[:16]}"
    if name not in sys.modules:
        # Last, so that it can import its neighbours but they cannot hide an installed package.
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        except BaseException as error:
            del sys.modules[name]
            if isinstance(error, ModuleNotFoundError):
                raise InputError(f"Cannot import {path}: {error}. Install that package.") from None
            raise
    return sys.modules[name]

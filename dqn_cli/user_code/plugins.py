"""Making the function or class that a config names as a plug-in."""

import inspect
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from dqn_cli.config.fields import with_tuples
from dqn_cli.config.schema import Plugin
from dqn_cli.core.errors import DqnError, InputError, RunError
from dqn_cli.user_code.importing import load, own_files


@dataclass(frozen=True)
class LoadedPlugin:
    key: str
    name: str
    call: Callable[..., Any]
    """An instance of the class, or the function with its settings."""

    def wrong_result(self, problem: str) -> RunError:
        return RunError(f"{self.key}: {self.name} {problem}")


def load_plugin(key: str, plugin: Plugin, **sizes: int) -> LoadedPlugin:
    """For one that is called with a view."""
    found = load(plugin.id)
    if isinstance(found, type):
        call = construct(key, plugin, **sizes)
        method = getattr(call, "forward", call)
        if not callable(method):
            raise InputError(f"{key}: {plugin.name} cannot be called. Give the class a method __call__(self, view).")
        require_signature(f"{key}: {plugin.name}", method, ["view"])
    else:
        settings = _settings(found, plugin, sizes)
        require_signature(f"{key}: {plugin.name}", found, ["view"], settings)
        call = partial(found, **settings)
    return LoadedPlugin(key, plugin.name, call)


def construct(key: str, plugin: Plugin, **sizes: int) -> Any:
    """Calls the class with its settings, and with those of the `sizes` that it names as parameters."""
    found = load(plugin.id)
    settings = _settings(found, plugin, sizes)
    offered = f" It may also take {', '.join(sizes)}." if sizes else ""
    require_signature(f"{key}: {plugin.name}", found, [], settings, offered)
    return found(**settings)


def require_signature(
    who: str, function: Any, arguments: Sequence[str], settings: dict[str, Any] | None = None, remark: str = ""
) -> None:
    try:
        inspect.signature(function).bind(*arguments, **settings or {})
    except TypeError as error:
        call = ", ".join([*arguments, *(f"{name}=..." for name in settings or ())])
        raise InputError(
            f"{who} is called with ({call}): {error}. Change its parameters or its kwargs.{remark}"
        ) from None


def distinct_names(plugins: Sequence[Plugin]) -> list[str]:
    """A name that comes again is numbered: penalty, penalty-2."""
    names = [plugin.name for plugin in plugins]
    counts = [names[: index + 1].count(name) for index, name in enumerate(names)]
    return [name if count == 1 else f"{name}-{count}" for name, count in zip(names, counts, strict=True)]


def _settings(found: Any, plugin: Plugin, sizes: dict[str, int]) -> dict[str, Any]:
    parameters = inspect.signature(found).parameters
    asked = {name: size for name, size in sizes.items() if name in parameters}
    return asked | {name: with_tuples(value) for name, value in plugin.kwargs.items()}


@contextmanager
def as_input_error(key: str, plugin: Plugin) -> Iterator[None]:
    """Any exception becomes an `InputError` that names the plug-in and its line."""
    try:
        yield
    except DqnError as error:
        raise InputError(str(error)) from None
    except Exception as error:
        own = {str(path) for path in own_files(plugin.id).values()}
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in own]
        place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        raise InputError(f"{key}: {plugin.name} raised {type(error).__name__}{place}: {error}") from None

"""YAML to plain values that remember where they were written, and back."""

import io
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from dqn_cli.core.errors import InputError

MAX_FILE_BYTES = 64_000
MAX_DEPTH = 20
MAX_VALUES = 10_000

# YAML 1.2 reads these as text, but people mean them as YAML 1.1 does.
_BOOLEAN_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_TAG = "tag:yaml.org,2002:"

KeyPath = tuple[str, ...]


@dataclass
class Layer:
    """Settings from one source, and for each key the place to name in an error."""

    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[KeyPath, str] = field(default_factory=dict)

    @property
    def env_id(self) -> str | None:
        env = self.values.get("env")
        env_id = env.get("id") if isinstance(env, dict) else None
        return env_id if isinstance(env_id, str) else None


def read_file(path: Path) -> Layer:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES:,} bytes, too large for a config. Is it the right file?")
    reader = _Reader(str(path), numbered=True)
    values = reader.read(content, ())
    if not isinstance(values, dict | None):
        raise InputError(f"{path}:1: a config is a set of `key: value` lines, such as `env: CartPole-v1`.")
    return Layer(values or {}, reader.origins)


def read_assignment(assignment: str, flag: str = "--set") -> Layer:
    """The layer for one `--set KEY=VALUE`. The value is YAML, as it would be in a file."""
    key, equals, text = assignment.partition("=")
    path = tuple(key.strip().split("."))
    if not equals or not all(path):
        raise InputError(f"{flag} {assignment}: write it as KEY=VALUE, such as {flag} optimizer.lr=1e-4.")
    source = f"{flag} {assignment}"
    return single_setting(path, _Reader(source, numbered=False).read(text, path), source)


def single_setting(path: KeyPath, value: Any, origin: str) -> Layer:
    for key in reversed(path):
        value = {key: value}
    return Layer(value, {path[:length]: origin for length in range(1, len(path) + 1)})


def to_yaml(values: dict[str, Any]) -> str:
    yaml = YAML()
    yaml.width = 1_000

    def represent_text(representer: Any, text: str) -> Any:
        # Ruamel leaves some text unquoted that it cannot read back, and does not know our extra booleans.
        is_plain = re.fullmatch(r"\w[\w./-]*", text) and text.lower() not in _BOOLEAN_WORDS
        return representer.represent_scalar(f"{_TAG}str", text, style=None if is_plain else '"')

    class Representer(yaml.Representer):  # type: ignore[name-defined,misc]
        """A subclass, since representers are registered on the class."""

    Representer.add_representer(str, represent_text)
    Representer.add_representer(list, lambda self, items: self.represent_sequence(f"{_TAG}seq", items, flow_style=True))
    Representer.add_representer(type(None), lambda self, _: self.represent_scalar(f"{_TAG}null", "null"))
    yaml.Representer = Representer
    text = io.StringIO()
    yaml.dump(values, text)
    return text.getvalue()


class _Reader:
    """Walks the parsed nodes itself: only they know their line, and whether a scalar was quoted."""

    def __init__(self, source: str, numbered: bool) -> None:
        self.origins: dict[KeyPath, str] = {}
        self._source = source
        self._numbered = numbered
        self._yaml = YAML(typ="safe", pure=True)
        self._values_read = 0

    def read(self, content: str | bytes, path: KeyPath) -> Any:
        try:
            root = self._yaml.compose(content)
        except MarkedYAMLError as error:
            problem = "a tab cannot indent YAML; use spaces" if "'\\t'" in str(error.problem) else error.problem
            context = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
            raise InputError(f"{self._at(error.problem_mark)}: not valid YAML: {problem}{context}.") from None
        except YAMLError:
            raise InputError(f"{self._source} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
        except (AssertionError, OverflowError, ValueError) as error:
            raise InputError(f"{self._source}: not valid YAML: {error}.") from None
        except RecursionError:
            raise InputError(f"{self._source}: nested more than {MAX_DEPTH} levels deep.") from None
        return None if root is None else self._value(root, path, depth=0)

    def _at(self, mark: Any) -> str:
        return f"{self._source}:{mark.line + 1}" if self._numbered else self._source

    def _value(self, node: Node, path: KeyPath, depth: int) -> Any:
        self._values_read += 1
        if depth > MAX_DEPTH:
            raise InputError(f"{self._at(node.start_mark)}: nested more than {MAX_DEPTH} levels deep.")
        if self._values_read > MAX_VALUES:
            raise InputError(f"{self._source}: more than {MAX_VALUES:,} values once its aliases are expanded.")
        kind = str(node.tag).removeprefix(_TAG)
        if isinstance(node, MappingNode) and kind == "map":
            return self._mapping(node, path, depth)
        if isinstance(node, SequenceNode) and kind == "seq":
            return [self._value(item, (*path, str(index)), depth + 1) for index, item in enumerate(node.value)]
        if isinstance(node, ScalarNode) and kind in ("str", "timestamp", "value"):
            return node.value if node.style else _BOOLEAN_WORDS.get(node.value.lower(), node.value)
        if isinstance(node, ScalarNode) and kind in ("int", "float", "bool", "null"):
            try:
                return self._yaml.constructor.construct_object(node)
            except (ValueError, LookupError):
                return node.value
        raise InputError(f"{self._at(node.start_mark)}: {'.'.join(path)}: remove the YAML tag {kind}.")

    def _mapping(self, node: MappingNode, path: KeyPath, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            origin = self._at(key_node.start_mark)
            if not isinstance(key_node, ScalarNode):
                raise InputError(f"{origin}: a key must be a plain name.")
            key = key_node.value
            if node.flow_style and key.isdigit() and value_node.value == "":
                raise InputError(
                    f"{origin}: a comma splits the number before {key}. Write 0.99 or 100_000, with no comma."
                )
            if key == "<<" and not key_node.style:
                for source in value_node.value if isinstance(value_node, SequenceNode) else [value_node]:
                    if not isinstance(source, MappingNode):
                        raise InputError(f"{origin}: `<<` needs the alias of a mapping.")
                    merged = self._value(source, path, depth + 1) | merged
            elif key in own:
                first = self.origins[*path, key]
                raise InputError(f"{origin}: {'.'.join((*path, key))} is repeated (first at {first}). Keep one.")
            else:
                self.origins[*path, key] = origin
                own[key] = self._value(value_node, (*path, key), depth + 1)
        return merged | own

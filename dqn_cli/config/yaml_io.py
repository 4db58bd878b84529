"""YAML to plain values that remember where they were written, and back."""

import io
import json
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent, NodeEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.representer import RoundTripRepresenter

from dqn_cli.config.fields import TUPLE_TAG, is_tuple
from dqn_cli.config.yaml_typos import typo_in_argument, typo_in_braces, typo_in_list
from dqn_cli.core.errors import InputError


class Limits(NamedTuple):
    file_bytes: int
    values: int
    characters: int
    """Like the values, they are counted with the aliases expanded."""


MAX_DEPTH = 20
MAX_DIGITS = 1_000
# The time that parsing takes grows with the square of the open brackets.
_MANY_BRACKETS = 100
LIMITS = Limits(file_bytes=64_000, values=10_000, characters=200_000)
# A resolved config has every key and no alias, so it can be far longer than the file that it came from.
RESOLVED_LIMITS = Limits(file_bytes=2_000_000, values=20_000, characters=2_000_000)
_RESOLVED_MARK = "# Resolved by dqn. This line lets the file be longer than other configs."

# YAML 1.2 reads these as text, but people mean them as YAML 1.1 does.
_BOOLEAN_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_TAG = "tag:yaml.org,2002:"
_ARGUMENT = re.compile(r"env\.(kwargs|eval_kwargs|wrappers(\.\d+)+\.kwargs)\.")
_NAME = re.compile(r"label|env\.(log_info|observation_keys)\.\d+")
_OPTIONAL_MAPPING = re.compile(r"env\.(kwargs|eval_kwargs|wrappers\.\d+\.kwargs)")
_OPTIONAL_LIST = re.compile(r"env\.(wrappers|log_info)")
# Editors leave tabs between tokens, and web pages no-break spaces. Each becomes a space, unless it is in group 1.
_ODD_SPACE = re.compile(
    r"""( (?<!\w) (?: "(?:\\.|[^"\\\r\n])*+ "? | '[^'\r\n]*+ '? )                  # in quotes
        | [ ][|>][-+\d]*+ (?:[ ]\#.*+)? \r?\n ([ ]++) .*+ (?: \n (?:\2.*+|\r)? )*+ # in a block of text
        | (?<=[^\s:,\[{]) (?<!(?<!\S)-) [\t\xa0\u202f\u3000]++ (?=[^\s\#:,\[\]{}]) # within a value
        | (?<![^\r\n]) [ ]*+ \t [ \t]*+ (?=[^\#\r\n])                              # a tab that indents
        ) | [\t\xa0\u202f\u3000]""",
    re.VERBOSE,
)

KeyPath = tuple[str, ...]


@dataclass
class Layer:
    """Settings from one source, and for each key the place to name in an error."""

    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[KeyPath, str] = field(default_factory=dict)
    from_budget: dict[str, Any] = field(default_factory=dict)
    """Of a resolved config's file: the values that followed from its budget."""

    def get(self, key: str, default: Any) -> Any:
        """The value of a key such as `seed` or `optimizer.lr`."""
        section, _, name = key.rpartition(".")
        values = self.values.get(section) if section else self.values
        return values.get(name, default) if isinstance(values, dict) else default

    def without(self, keys: Iterable[str]) -> "Layer":
        """A copy without these keys of sections."""
        values = dict(self.values)
        for section, _, name in (key.partition(".") for key in keys):
            if isinstance(values.get(section), dict):
                values[section] = {key: value for key, value in values[section].items() if key != name}
        return replace(self, values=values)

    @property
    def env_id(self) -> str | None:
        env = self.values.get("env")
        env_id = env.get("id") if isinstance(env, dict) else None
        return env_id if isinstance(env_id, str) else None


def read_file(path: Path, limits: Limits = LIMITS) -> Layer:
    try:
        with path.open("rb") as file:
            content = file.read(RESOLVED_LIMITS.file_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return _read_document(
        content, str(path), RESOLVED_LIMITS if content.startswith(_RESOLVED_MARK.encode()) else limits
    )


def _read_document(content: bytes, source: str, limits: Limits) -> Layer:
    if len(content) > limits.file_bytes:
        raise InputError(f"{source} is over {limits.file_bytes:,} bytes, too large for a config. Is it the right file?")
    reader = _Reader(source, limits, numbered=True)
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise InputError(f"{source} is neither UTF-8 nor UTF-16. Save it as UTF-8.") from None
    values = reader.read(text, ())
    if not isinstance(values, dict | None):
        raise InputError(f"{source}:1: a config is a set of `key: value` lines, such as `env: CartPole-v1`.")
    return Layer(values or {}, reader.origins)


def read_assignment(assignment: str, flag: str = "--set") -> Layer:
    """The layer for one `--set KEY=VALUE`. The value is YAML, as it would be in a file."""
    key, equals, text = assignment.partition("=")
    path = tuple(key.strip().split("."))
    if not equals or not all(path) or not key.strip().isprintable():
        raise InputError(f"{flag} {assignment}: write it as KEY=VALUE, such as {flag} optimizer.lr=1e-4.")
    source = f"{flag} {assignment}"
    value = _Reader(source, LIMITS, numbered=False).read(text if text.strip() else "null", path)
    return single_setting(path, value, source)


def single_setting(path: KeyPath, value: Any, origin: str) -> Layer:
    for key in reversed(path):
        value = {key: value}
    return Layer(value, {path[:length]: origin for length in range(1, len(path) + 1)})


def to_yaml(values: dict[str, Any]) -> str:
    """Text that `read_file` takes. Values that it could not take are refused now, before a run depends on them."""
    yaml, stream = YAML(), io.StringIO()
    yaml.Representer, yaml.width = _Representer, sys.maxsize
    yaml.dump(values, stream)
    text = stream.getvalue()
    # Each value takes at least a byte, so a shorter text is within every limit of size.
    if len(text.encode()) > LIMITS.values:
        text = f"{_RESOLVED_MARK}\n{text}"
    try:
        _read_document(text.encode(), "config.yaml", RESOLVED_LIMITS)
    except InputError as error:
        raise InputError(
            f"This config could not be read again once stored. Move its data to a file of its own.\n{error}"
        ) from None
    return text


class _Representer(RoundTripRepresenter):
    def text(self, text: str) -> Any:
        # Ruamel leaves some text unquoted that it cannot read back, and does not know our extra booleans.
        is_plain = re.fullmatch(r"\w[\w./-]*", text) and text.lower() not in _BOOLEAN_WORDS
        return self.represent_scalar(f"{_TAG}str", text, style=None if is_plain else '"')

    def sequence(self, items: list[Any], tag: str = f"{_TAG}seq") -> Any:
        return self.represent_sequence(tag, items, flow_style=True)

    def mapping(self, values: dict[str, Any]) -> Any:
        return self.sequence(values[TUPLE_TAG], TUPLE_TAG) if is_tuple(values) else self.represent_dict(values)


_Representer.add_representer(str, _Representer.text)
_Representer.add_representer(list, _Representer.sequence)
_Representer.add_representer(dict, _Representer.mapping)
_Representer.add_representer(type(None), lambda self, _: self.represent_scalar(f"{_TAG}null", "null"))


class _TooManyValuesError(Exception):
    pass


class _Reader:
    """Walks the parsed nodes itself: only they know their line, and whether a scalar was quoted."""

    def __init__(self, source: str, limits: Limits, numbered: bool) -> None:
        self.origins: dict[KeyPath, str] = {}
        self._source = source
        self._limits = limits
        self._numbered = numbered
        self._yaml = YAML(typ="safe", pure=True)
        # YAML allows an anchor's name to be used again.
        self._yaml.composer.warn_double_anchors = False
        self._values_read = self._characters_read = 0

    def read(self, text: str, path: KeyPath) -> Any:
        try:
            root = self._parse(_ODD_SPACE.sub(lambda match: match[1] or " ", text))
            return None if root is None else self._value(root, path, depth=len(path))
        except RecursionError:
            raise InputError(f"{self._source}: nested more than {MAX_DEPTH} levels deep.") from None
        except _TooManyValuesError:
            raise InputError(
                f"{self._source}: more than {self._limits.values:,} values or {self._limits.characters:,} characters "
                "once its aliases are expanded. Move the data to a file of its own."
            ) from None

    def _parse(self, text: str) -> Any:
        try:
            if len(text) > self._limits.values or text.count("[") + text.count("{") > _MANY_BRACKETS:
                self._check_size(text)
            return self._yaml.compose(text)
        except MarkedYAMLError as error:
            problem = "a tab cannot stand here; use spaces" if "'\\t'" in str(error.problem) else error.problem
            context = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
            raise InputError(f"{self._at(error.problem_mark)}: not valid YAML: {problem}{context}.") from None
        except ReaderError as error:
            raise InputError(f"{self._source} has the unprintable U+{error.character:04X}. Remove it.") from None
        except (AssertionError, OverflowError, ValueError) as error:
            raise InputError(f"{self._source}: not valid YAML: {error}.") from None

    def _check_size(self, text: str) -> None:
        """Stops at a limit, where composing would read a long text to its end. Each value may have a key."""
        depth = nodes = 0
        for event in YAML(typ="safe", pure=True).parse(text):
            depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
            nodes += isinstance(event, NodeEvent)
            if depth > MAX_DEPTH + 1:
                raise RecursionError
            if nodes > 2 * self._limits.values:
                raise _TooManyValuesError

    def _at(self, mark: Any) -> str:
        return f"{self._source}:{mark.line + 1}" if self._numbered else self._source

    def _refusal(self, node: Node, path: KeyPath, problem: str) -> InputError:
        return InputError(": ".join(filter(None, [self._at(node.start_mark), ".".join(path), problem])))

    def _value(self, node: Node, path: KeyPath, depth: int) -> Any:
        self._values_read += 1
        if depth > MAX_DEPTH:
            raise self._refusal(node, (), f"nested more than {MAX_DEPTH} levels deep.")
        if self._values_read > self._limits.values:
            raise _TooManyValuesError
        kind, key = str(node.tag).removeprefix(_TAG), ".".join(path)
        if isinstance(node, MappingNode) and kind == "map":
            return self._mapping(node, path, depth)
        if isinstance(node, SequenceNode) and kind in ("seq", TUPLE_TAG, "python/tuple"):
            if typo := typo_in_list(node, holds_widths=key == "network.hidden"):
                raise self._refusal(node, path, typo)
            items = [self._value(item, (*path, str(index)), depth + 1) for index, item in enumerate(node.value)]
            return {TUPLE_TAG: items} if kind != "seq" and _ARGUMENT.match(key) else items
        if isinstance(node, ScalarNode) and kind == "null":
            # This is what remains of a mapping or a list whose lines are all commented out.
            return {} if _OPTIONAL_MAPPING.fullmatch(key) else [] if _OPTIONAL_LIST.fullmatch(key) else None
        if isinstance(node, ScalarNode) and kind in ("str", "timestamp", "value", "merge", "int", "float", "bool"):
            if _ARGUMENT.match(key) and (typo := typo_in_argument(node)):
                raise self._refusal(node, path, typo)
            return self._text(node) if _NAME.fullmatch(key) else self._scalar(node, kind, path)
        if kind.startswith((TUPLE_TAG, "python/tuple")):
            raise self._refusal(node, path, "write a tuple as `!tuple [128, 64]`, with a space and square brackets.")
        raise self._refusal(node, path, f"remove the YAML tag {kind}.")

    def _scalar(self, node: ScalarNode, kind: str, path: KeyPath) -> Any:
        text = self._text(node)
        if kind not in ("int", "float", "bool"):
            return text if node.style else _BOOLEAN_WORDS.get(text.lower(), text)
        if len(text) > MAX_DIGITS:
            raise self._refusal(node, path, f"has over {MAX_DIGITS:,} digits. If it is text, put it in quotes.")
        try:
            return self._yaml.constructor.yaml_constructors[f"{_TAG}{kind}"](self._yaml.constructor, node)
        except (ValueError, LookupError):
            return text

    def _text(self, node: ScalarNode) -> str:
        self._characters_read += len(node.value)
        if self._characters_read > self._limits.characters:
            raise _TooManyValuesError
        try:
            # JSON escapes some characters as two halves.
            return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise self._refusal(node, (), "an escape such as \\ud83d is half a character. Remove it.") from None

    def _mapping(self, node: MappingNode, path: KeyPath, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, ScalarNode):
                raise self._refusal(key_node, path, "a key must be a plain name.")
            if node.flow_style and (typo := typo_in_braces(key_node, value_node)):
                raise self._refusal(key_node, path, typo)
            key = self._text(key_node)
            if key == "<<" and not key_node.style:
                for source in value_node.value if isinstance(value_node, SequenceNode) else [value_node]:
                    if not isinstance(source, MappingNode):
                        raise self._refusal(key_node, path, "`<<` needs the alias of a mapping.")
                    merged = self._value(source, path, depth + 1) | merged
            elif key in own:
                first = self.origins[*path, key]
                raise self._refusal(key_node, (), f"{'.'.join((*path, key))} is repeated (first at {first}). Keep one.")
            else:
                self.origins[*path, key] = self._at(key_node.start_mark)
                own[key] = self._value(value_node, (*path, key), depth + 1)
        return merged | own

"""What is fit to hand on: settings and text without keys, tokens, passwords or the folders of this machine.

A secret is told by its name or by its form. In doubt a value is hidden, since its run still has it in config.yaml.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

HIDDEN = "<hidden>"
FOLDER = "<path>"
_MARKER = re.compile(f"{HIDDEN}|{FOLDER}/?")

# Names are matched in lower case, with `_` between their words.
_SECRET_WORD = (
    r"pass_?(word|wd|phrase|code)|secret|credential|authori[sz]ation"
    r"|(api|access|auth|secret|private|licen[sc]e|session|refresh)_?(key|token)"
    r"|(?<![a-z])(pw|pwd|cred|o?auth|authentication|bearer|jwt|cookie|otp|login|j?session_?id)"
)
_HAS_SECRET_WORD = re.compile(rf"({_SECRET_WORD})s?(?![a-z])")
_ENDS_IN_SECRET_WORD = re.compile(rf"({_SECRET_WORD})$")
# These also have harmless meanings, in a game or in a dict.
_AMBIGUOUS_WORD = r"key|token|(?<![a-z])(pass|pin|pat|sig|signature)"
_HAS_AMBIGUOUS_WORD = re.compile(rf"({_AMBIGUOUS_WORD})s?(?![a-z])")
_ENDS_IN_AMBIGUOUS_WORD = re.compile(rf"(?<!mon)(?<!don)(?<!tur)(?<!hoc)({_AMBIGUOUS_WORD})$")
_HARMLESS_NAME = re.compile(
    r"(?<![a-z])(obs|observation|state|action|reward|info|mask|image|pixels?|goal|done|cost|score|sort|group|index"
    r"|filter|dict|column|time|input|output|feature|target|door|start|end|stop|pad|eos|bos|unk|sep|player|hot)_?(key|token)s?$"
)
_COUNT_NAME = re.compile(r"(n|num|max|min|.*_per)_")
# It has letters and three digits, or a long run with one.
_LOOKS_RANDOM = re.compile(r"(?=[^A-Za-z]*[A-Za-z])(?=(\D*\d){3}|\D*\d.*$(?<=[A-Za-z0-9]{12}))[\w+/=.:-]{6,}")

_SECRET_FORMS = re.compile(
    r"(?<=://)[^\s/]+(?=@)|(?<=%3A%2F%2F)[^\s&]{1,500}?(?=%40)"  # The user and password of a URL,
    r"|(?<=://)[^\s/:@]*:(?!\d+/)[^\s@]{1,500}(?=@)"  # also where the password has a slash,
    r"|(?<![^\s=])[\w.-]+:[^\s/@]{1,500}(?=@[\w(])"  # or where there is no scheme.
    r"|(?:(?<=\bBearer )|(?<=\bbearer ))[\w.~+/=-]+"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY(?s:.*)"
    r"|\b(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|hf_|xox[a-z]-|AKIA|AIza|eyJ)(?=[\w.-]*[A-Z\d])[\w.-]{16,}"
)
_URL = re.compile(r"(://[^\s/?#]+)([^\s\"']+)")
_TOKEN_IN_URL = re.compile(r"(?<![\w-])(?=[\w-]*?[A-Za-z0-9]{12})(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{20,}")
# As in a URL's query, a connection string, a command line, a header or JSON.
_ASSIGNMENT = re.compile(r"""(?<![\w-])(?:(?P<flag>--[\w-]+) +(?!-)|(?P<name>[\w-]+)["']?(?: *= *|: +|:(?=["'])))""")
_VALUE = re.compile(r"""(?:"[^"]*")|'[^']*'|(?:(?:Basic|Bearer|Token) )?[^\s&;"']*""")

# A topic such as /robot/speed, or an endpoint such as /api/v1, is no path.
_USUAL_ROOTS = "home Users root tmp var private mnt media Volumes opt srv scratch data work workspace"
_PATH = re.compile(
    r"(?<![\w.>\])}-])(?<!:/)(?:(?:\.\./){1,20}(?:home|Users)(?=/)|/(?P<root>[\w.-]+)(?=/)|[A-Za-z]:(?!//)|~[\w.-]*|\\\\[\w.-]+)"
    r"(?:[/\\]+(?:[^/\\\s\"',;]+(?: [^/\\\s\"',;]+){0,4}(?=[/\\])|[^/\\\s\"',;]+))+"
)

Value = TypeVar("Value")


def redact(value: Value) -> Value:
    """A copy of text or of JSON-like values, with secrets and paths replaced at any depth.

    A path keeps its last name, as in `<path>/prices.csv`. Code becomes `file.py:Name`.
    """
    redacted: Value = _rewritten(hide_secrets(value), _without_folders)
    return redacted


def hide_secrets(value: Value) -> Value:
    """As `redact`, but paths stay."""
    hidden: Value = _rewritten(_hidden_by_name(value), _without_secrets)
    return hidden


def hide_credentials(value: Any, name: str = "") -> Any:
    """Hides only what is sure to be a secret. `token: BTC` may be a setting, and stays."""
    if isinstance(value, Mapping):
        return {key: hide_credentials(inner, str(key)) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [hide_credentials(item, name) for item in value]
    if not isinstance(value, str):
        return value
    return HIDDEN if _ENDS_IN_SECRET_WORD.search(_words(name)) else _SECRET_FORMS.sub(HIDDEN, value)


def has_secrets(value: Any) -> bool:
    return bool(redacted_keys(hide_secrets(value)))


def redact_message(message: str, settings: Any) -> str:
    """For text that may quote a secret of these settings without its name, as an environment's error may."""
    pairs = zip(_leaves(settings), _leaves(hide_secrets(settings)), strict=True)
    for (_, secret), (_, shown) in pairs:
        if HIDDEN in str(shown) and secret != shown and len(str(secret)) > 3:
            message = message.replace(str(secret), str(shown))
    return redact(message)


def public_path(path: Path) -> str:
    """From the working folder where that names no user, and else only its last name."""
    if len(path.parts) == 1:
        return str(path)
    here, path = Path.cwd(), Path(os.path.abspath(path))  # noqa: PTH100 (it must not follow links)
    if path.is_relative_to(here) and here not in Path(os.path.expanduser("~")).parents:  # noqa: PTH111
        return path.relative_to(here).as_posix()
    return _without_folders(str(path))


def redacted_keys(settings: Any) -> list[str]:
    """The dotted keys whose values have lost something."""
    return [key for key, value in _leaves(settings) if _MARKER.search(f"{key} {value}")]


def could_be(redacted: Any, original: Any) -> bool:
    """Whether the first is the second, with or without parts of it left out."""
    if isinstance(redacted, dict) and isinstance(original, dict):
        if redacted.keys() == original.keys():
            return all(could_be(value, original[key]) for key, value in redacted.items())
        return could_be(list(redacted.items()), list(original.items()))
    if isinstance(redacted, list | tuple) and isinstance(original, list | tuple):
        return len(redacted) == len(original) and all(map(could_be, redacted, original))
    if isinstance(redacted, str) and isinstance(original, str):
        return redacted == _without_folders(original) or _fills_markers(redacted, original)
    # As text, NaN equals itself.
    return bool(redacted in (HIDDEN, original)) or json.dumps(redacted) == json.dumps(original)


def _fills_markers(redacted: str, original: str) -> bool:
    first, *others = _MARKER.split(redacted)
    if not others or not original.startswith(first):
        return redacted == original
    rest = original[len(first) :]
    for piece in filter(None, others[:-1]):
        _, found, rest = rest.partition(piece)
        if not found:
            return False
    return rest.endswith(others[-1])


def _words(name: str) -> str:
    return "_".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


def _may_name_secret(name: str) -> bool:
    return bool(_HAS_SECRET_WORD.search(_words(name)) or _HAS_AMBIGUOUS_WORD.search(_words(name)))


def _is_secret(name: str, value: Any) -> bool:
    words = _words(name)
    if isinstance(value, str) and value:
        if _HAS_SECRET_WORD.search(words):
            return True
        if _HARMLESS_NAME.search(words):
            return False
        return bool(
            _ENDS_IN_AMBIGUOUS_WORD.search(words)
            or (_HAS_AMBIGUOUS_WORD.search(words) and _LOOKS_RANDOM.fullmatch(value))
        )
    if type(value) in (int, float) and not _COUNT_NAME.match(words) and not _HARMLESS_NAME.search(words):
        return bool(_ENDS_IN_SECRET_WORD.search(words) or (_ENDS_IN_AMBIGUOUS_WORD.search(words) and value >= 1_000))
    return False


def _hidden_by_name(value: Any, names: tuple[str, ...] = ()) -> Any:
    """Text takes the names of all that hold it, as in `auth: {user: ...}`. A number takes only the nearest."""
    if isinstance(value, Mapping):
        # As in `{name: API_KEY, value: ...}`.
        labels = {"value": str(value.get("name", "value"))}
        return {key: _hidden_by_name(inner, (*names, labels.get(key, str(key)))) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        # As in `[--token, ...]` and `[Authorization, ...]`.
        before = [str(item) if str(item).startswith("--") else "" for item in ("", *value)]
        if len(value) == 2 and isinstance(value[0], str) and _HAS_SECRET_WORD.search(_words(value[0])):
            before[1] = value[0]
        items = (
            _hidden_by_name(item, (*names, name) if name else names) for item, name in zip(value, before, strict=False)
        )
        return tuple(items) if isinstance(value, tuple) else list(items)
    return (
        HIDDEN if any(_is_secret(name, value) for name in (names if isinstance(value, str) else names[-1:])) else value
    )


def _without_secrets(text: str) -> str:
    # Code in a folder such as `key=3` must keep its file's name.
    if _PATH.match(text) and re.search(r"\.py:\w+$", text):
        return text
    text = _SECRET_FORMS.sub(HIDDEN, text)
    text = _URL.sub(lambda url: url[1] + _TOKEN_IN_URL.sub(HIDDEN, url[2]), text)
    kept, position = [], 0
    for match in _ASSIGNMENT.finditer(text):
        name = match["flag"] or match["name"]
        if match.start() < position or not _may_name_secret(name) or not (written := _VALUE.match(text, match.end())):
            continue
        value = written[0].strip("\"'")
        number = re.fullmatch(r"(\d{1,18})[,)}\]]*", value)
        if _is_secret(name, int(number[1]) if number else value):
            start = text.index(value, match.end())
            kept += [text[position:start], HIDDEN]
            position = start + len(value)
    return "".join(kept) + text[position:]


def _without_folders(text: str) -> str:
    def is_path(match: re.Match[str]) -> bool:
        return match["root"] in (None, *_USUAL_ROOTS.split()) or os.path.isdir(f"/{match['root']}")  # noqa: PTH112

    def shortened(path: str) -> str:
        *folders, name = re.split(r"[/\\]+", path.rstrip("/\\"))
        if re.fullmatch(r".+\.py:\w+.*", name):
            return name
        is_home = folders[-1] in ("home", "Users") or Path(path) == Path(os.path.expanduser("~"))  # noqa: PTH111
        return FOLDER if is_home else f"{FOLDER}/{name}"

    # Text that is one path may have any character in the names of its folders.
    if (start := _PATH.match(text)) and is_path(start) and not re.search(r"\s['\"]?/|\n", text):
        return shortened(text)
    return _PATH.sub(lambda match: shortened(match[0]) if is_path(match) else match[0], text)


def _rewritten(value: Any, rewrite: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        copy: dict[Any, Any] = {}
        for key, inner in value.items():
            name = _rewritten(key, rewrite)
            while name in copy:
                name += HIDDEN
            copy[name] = _rewritten(inner, rewrite)
        return copy
    if isinstance(value, list | tuple):
        items = [_rewritten(item, rewrite) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    return rewrite(value) if isinstance(value, str) else value


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(value, Mapping | list | tuple):
        yield key, value
        return
    for name, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from _leaves(inner, f"{key}.{name}" if key else str(name))

"""Copies of the user's files, laid out so that they import each other from any folder."""

import ast
import io
import os
import re
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from dqn_cli.config.references import file_of, source_of
from dqn_cli.core.errors import InputError
from dqn_cli.core.redaction import HIDDEN, has_secrets, hide_credentials, hide_secrets, redact
from dqn_cli.user_code import snapshot
from dqn_cli.user_code.importing import own_files

# Every machine has these, so they say nothing of the user's.
_SYSTEM_FOLDER = re.compile(r"(?<![\w/])/(?=(bin|dev|etc|proc|sys|usr)/)")
# Under a name such as `key` or `token`, code far more often holds a plain word than a secret.
_NO_PLAIN_WORD = re.compile(r"(?=.*\d)\S{8,}")


@dataclass
class Copies:
    files: dict[str, bytes] = field(default_factory=dict)
    """By their relative paths."""
    places: dict[str, str] = field(default_factory=dict)
    """For each reference, the path of the file that it names. Installed packages have none."""
    hash_names: dict[str, str] = field(default_factory=dict)
    """For the name that a file's hash is stored under, the name that the hash of its copy is looked for under."""


def copy_code(references: list[str], folder: str, settings: object) -> Copies:
    """Code from one place goes under `folder`, and from others under `folder-2` and so on, so that no folder of this
    machine is named. Code that holds a path, a secret of its own or one of the `settings` is refused.
    """
    copies, folders = Copies(), dict[Path, str]()
    for reference in references:
        files = [Path(os.path.normpath(file)) for file in own_files(reference).values()]
        if not (named := _named_file(reference)):
            continue
        root = Path(os.path.commonpath([file.parent for file in files]))
        while root / "__init__.py" in files:
            root = root.parent
        top = folders.setdefault(root, f"{folder}-{len(folders) + 1}" if folders else folder)
        for package in named.relative_to(root).parents[:-1]:
            # It is never run, but it shows where the package begins.
            if (root / package / "__init__.py").is_file():
                copies.files.setdefault(f"{top}/{package.as_posix()}/__init__.py", b"")
        for file in files:
            _require_public(file, source := snapshot.read(file), settings)
            copies.files[f"{top}/{file.relative_to(root).as_posix()}"] = source
        for name, file in own_files(reference).items():
            copies.hash_names[name] = Path(os.path.relpath(file, named.parent)).as_posix()
        copies.places[reference] = f"{top}/{named.relative_to(root).as_posix()}"
    return copies


def _named_file(reference: str) -> Path | None:
    if path := file_of(reference):
        return Path(os.path.abspath(path))  # noqa: PTH100 (it must not follow links)
    module = Path.cwd().joinpath(*source_of(reference).split("."))
    files = own_files(reference).values()
    return next((file for file in (module / "__init__.py", Path(f"{module}.py")) if file in files), None)


def _require_public(file: Path, source: bytes, settings: object) -> None:
    known = set(_secrets_in(settings, hide_secrets(settings)))
    for line, name, text in _texts(source):
        is_doubtful_secret = _NO_PLAIN_WORD.fullmatch(text) and has_secrets({name: text} if name else {})
        is_sure_secret = hide_credentials(text, name if text else "") != text or any(each in text for each in known)
        if is_sure_secret or is_doubtful_secret:
            what = "a key or a password"
        elif redact(local := _SYSTEM_FOLDER.sub("", text)) != hide_secrets(local):
            what = "a path of this machine"
        else:
            continue
        raise InputError(
            f"{file}:{line} holds what looks like {what}, and the file would be shared with the policy. "
            "Take it out of the code, or read it from an environment variable."
        )


def _secrets_in(values: object, hidden: object) -> Iterator[str]:
    if isinstance(values, dict) and isinstance(hidden, dict):
        values, hidden = list(values.values()), list(hidden.values())
    if isinstance(values, list) and isinstance(hidden, list):
        for pair in zip(values, hidden, strict=True):
            yield from _secrets_in(*pair)
    elif isinstance(values, str) and isinstance(hidden, str) and values != hidden:
        # Only a part of it may be secret, such as the password in a URL.
        parts = re.fullmatch("(.*?)".join(map(re.escape, hidden.split(HIDDEN))), values, re.DOTALL)
        passwords = [part.rpartition(":")[2] for part in parts.groups()] if parts else []
        yield from (secret for secret in (values, *passwords) if len(secret) >= 8)


def _texts(source: bytes) -> Iterator[tuple[int, str, str]]:
    """The strings and comments, each with its line and the name that it is given, if any."""
    # A file that cannot be parsed is never imported, but is copied all the same.
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        yield from ((line, "", text) for line, text in enumerate(source.decode(errors="replace").splitlines(), 1))
        return
    names = {value: name for node in ast.walk(tree) for name, value in _namings(node)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(value := node.value, str | bytes):
            yield node.lineno, names.get(node, ""), value if isinstance(value, str) else value.decode(errors="replace")
    for token in tokenize.tokenize(io.BytesIO(source).readline):
        if token.type == tokenize.COMMENT:
            yield token.start[0], "", token.string
            # It may be a line of code that was put aside.
            with suppress(UnicodeError):
                code = token.string.lstrip("# ").encode()
                yield from ((token.start[0], name, text) for _, name, text in _texts(code) if name)


def _namings(node: ast.AST) -> Iterator[tuple[str, ast.AST | None]]:
    match node:
        case ast.Assign(targets=[*_, target], value=value) | ast.AnnAssign(target=target, value=value):
            yield ast.unparse(target), value
        case ast.keyword(arg=str(name), value=value):
            yield name, value
        case ast.Dict(keys=keys, values=values):
            yield from ((ast.unparse(key), value) for key, value in zip(keys, values, strict=True) if key)
        case ast.arguments():
            positional = zip(reversed([*node.posonlyargs, *node.args]), reversed(node.defaults), strict=False)
            for argument, default in (*positional, *zip(node.kwonlyargs, node.kw_defaults, strict=True)):
                yield argument.arg, default
        # As in `os.environ.get("API_KEY", "...")`.
        case ast.Call(func=ast.Attribute(attr="get" | "getenv" | "setdefault"), args=[key, default]):
            yield ast.unparse(key), default

"""Giving a policy back the secrets and paths that its file leaves out. Only its run's config.yaml has them."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from dqn_cli.core.errors import InputError
from dqn_cli.core.redaction import could_be, redact, redacted_keys
from dqn_cli.runs.bundle import manifest_of
from dqn_cli.runs.config_file import read_config
from dqn_cli.user_code import file_of, references_in, rewrite_references

CONFIG_FILE = "config.yaml"
# These are restored whole or not at all, so that a stranger's policy cannot send our key to its own server.
_ARGUMENTS = ("kwargs", "eval_kwargs")


def restore_private(policy: Path, values: dict[str, Any], code_hashes: dict[str, str]) -> dict[str, str]:
    """Completes `values` in place, as far as it can. Returns the hashes under the names that the code then has."""
    bundle = manifest_of(policy)
    if not bundle and (redacted_keys(values) or any(map(_is_bare_file, references_in(values)))):
        values |= _completed(values, _settings_of_run(policy))
    references: list[str] = []

    def located(reference: str) -> str:
        name, _, attribute = reference.rpartition(":")
        if bundle and reference in bundle.code:
            reference = f"{policy.absolute().parent / bundle.code[reference]}:{attribute}"
        elif _is_bare_file(reference):
            reference = f"{_find_file(name, policy.absolute().parent, code_hashes.get(reference))}:{attribute}"
        references.append(reference)
        return reference

    rewrite_references(values, located)
    references = list(dict.fromkeys(references))
    full_names = dict(zip(redact(dict.fromkeys(references)), references, strict=True))
    return {full_names.get(name, name): digest for name, digest in code_hashes.items()}


def require_private(values: dict[str, Any], source: Path | str) -> None:
    """Code must never be handed a placeholder for its key or its file."""
    if keys := redacted_keys(values):
        raise InputError(
            f"{source} lacks the value of {', '.join(keys)}: keys, passwords and paths are kept only in the run's "
            f"{CONFIG_FILE}. Use the run's directory, or give {' '.join(f'--set {settable(key)}=...' for key in keys)}"
        )


def settable(key: str) -> str:
    """`--set` takes an argument whole."""
    names = key.split(".")
    last = next((index + 1 for index, name in enumerate(names) if name in _ARGUMENTS), len(names))
    return ".".join(names[: last + 1])


def _settings_of_run(policy: Path) -> dict[str, Any]:
    """A policy lies in its run's directory, or two folders down in one of its checkpoints."""
    for path in (policy.absolute(), Path(os.path.realpath(policy))):
        folder = path.parents[2] if path.parent.parent.name == "checkpoints" else path.parent
        with suppress(InputError):
            return read_config(folder / CONFIG_FILE).model_dump(mode="json")
    return {}


def _completed(public: Any, private: Any, key: str = "") -> Any:
    if isinstance(public, dict) and isinstance(private, dict) and key not in _ARGUMENTS:
        return {name: _completed(value, private.get(name), name) for name, value in public.items()}
    if isinstance(public, list) and isinstance(private, list) and len(public) == len(private):
        return list(map(_completed, public, private))
    return private if public != private and could_be(public, private) else public


def _is_bare_file(reference: str) -> bool:
    return (path := file_of(reference)) is not None and len(path.parts) == 1


def _find_file(name: str, beside: Path, digest: str | None) -> Path:
    """Beside the policy or in the working folder. Further down, only the very file that it was trained with counts."""
    here = Path.cwd()
    near = [path for path in (beside / name, here / name) if os.path.isfile(path)]  # noqa: PTH113 (a name may be too long)
    for path in (*near, *(folder / name for pattern in ("*/", "*/*/") for folder in here.glob(pattern) if not near)):
        with suppress(OSError, ValueError):
            if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == digest:
                return path
    return near[0] if near else here / name

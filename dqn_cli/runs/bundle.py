"""A bundle: a folder with one policy and what is known of it, which needs no run."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from dqn_cli.core.errors import InputError
from dqn_cli.runs.record import RunRecord, Verdict
from dqn_cli.runs.versions import FORMAT_VERSION, Versioned, parse_stored

BUNDLE_FILE, POLICY_FILE, CURVE_FILE = "bundle.json", "policy.safetensors", "curve.svg"
CARD_FILE, CODE_FOLDER = "README.md", "code"
_LFS_POINTER = b"version https://git-lfs"


def _within_code(path: str) -> str:
    if not re.fullmatch(rf"{CODE_FOLDER}(-\d+)?/[^\\]+\.py", path) or ".." in path.split("/"):
        raise ValueError("it is not a file of the bundle's code")
    return path


class Manifest(Versioned):
    """What bundle.json holds."""

    format_version: int = FORMAT_VERSION
    evaluation: dict[str, Any] | None
    """The fields of `dqn eval --json`, if the policy has an environment."""
    verdict: Verdict | None
    """If it has none, and is the policy that its run's verdict is about."""
    code: dict[str, Annotated[str, AfterValidator(_within_code)]] = Field(default_factory=dict)
    """Where in the bundle the file lies that each of the policy's references names."""
    run: RunRecord | None


def read_manifest(folder: Path) -> Manifest:
    path = folder / BUNDLE_FILE
    try:
        return parse_stored(path, path.read_bytes(), Manifest)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError:
        raise InputError(f"{path} is damaged, or another program's. Get the bundle again.") from None


def manifest_of(policy: Path) -> Manifest | None:
    """None for a policy that is not a bundle's."""
    is_bundled = policy.name == POLICY_FILE and (policy.parent / BUNDLE_FILE).is_file()
    return read_manifest(policy.parent) if is_bundled else None


def bundled_policy(folder: Path) -> Path:
    read_manifest(folder)
    if not (path := folder / POLICY_FILE).is_file():
        raise InputError(f"The bundle {folder} lacks its {POLICY_FILE}. Copy the whole folder.")
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise InputError(f"{path} is only a Git LFS pointer to the policy. Run `git lfs pull` in {folder}.")
    return path

"""Fetching a bundle from the Hugging Face Hub, into that library's cache."""

import re
from importlib.util import find_spec
from pathlib import Path

from dqn_cli.core.errors import InputError, missing_extra
from dqn_cli.core.redaction import hide_secrets
from dqn_cli.core.telemetry import turn_off_telemetry
from dqn_cli.runs.bundle import BUNDLE_FILE, CARD_FILE, CODE_FOLDER, CURVE_FILE, POLICY_FILE

PREFIX = "hf:"
_REFERENCE = re.compile(rf"(?i:{PREFIX})/?(?P<repository>[\w.-]+/[\w.-]+)(?:@(?P<revision>\w[\w./-]*))?")
_CACHED = re.compile(r"/models--(?P<user>[^/]+)--(?P<name>[^/]+)/snapshots/(?P<commit>[0-9a-f]{40})$")


def has_prefix(reference: Path) -> bool:
    return str(reference).lower().startswith(PREFIX)


def fetch(reference: Path) -> Path:
    """The bundle's folder. With no network, it is the copy that was fetched last."""
    written = reference.as_posix()
    if not (parts := _REFERENCE.fullmatch(written)) or ".." in written:
        raise InputError(
            f"{written} does not name a repository. Write {PREFIX}USER/REPO, or {PREFIX}USER/REPO@REVISION."
        )
    if not find_spec("huggingface_hub"):
        raise missing_extra(f"Fetching {written}", "hub")
    turn_off_telemetry()

    from httpx2 import HTTPError
    from huggingface_hub import errors, snapshot_download, utils

    # Any other file may be gigabytes of another kind of model.
    wanted = [BUNDLE_FILE, POLICY_FILE, CARD_FILE, CURVE_FILE, f"{CODE_FOLDER}/*", f"{CODE_FOLDER}-[0-9]*/*"]
    try:
        with utils.disable_progress_bars():
            folder = Path(snapshot_download(parts["repository"], revision=parts["revision"], allow_patterns=wanted))
    except errors.RepositoryNotFoundError:
        raise InputError(
            f"The repository {written} does not exist, or is private or gated. Check its name, or run: hf auth login"
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(f"{written}: the repository has no revision {parts['revision'] or 'main'}.") from None
    except (errors.LocalEntryNotFoundError, HTTPError) as error:
        cause = hide_secrets(str(error.__cause__ or error).strip().partition("\n")[0].rstrip("."))
        raise InputError(
            f"Cannot reach the Hub for {written}, and there is no cached copy: {cause}. Check the network."
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot fetch {written}: {error}") from None
    if not (folder / BUNDLE_FILE).is_file():
        raise InputError(f"{written} is not a dqn bundle: it has no {BUNDLE_FILE}. `dqn export --bundle` makes one.")
    return folder


def name_of(policy: Path) -> str | None:
    """What fetches this very policy again. None if it is not in the cache."""
    cached = _CACHED.search(policy.parent.as_posix()) if policy.name == POLICY_FILE else None
    return f"{PREFIX}{cached['user']}/{cached['name']}@{cached['commit']}" if cached else None

"""The versions of dqn that can be timed: this checkout as it stands, or any commit."""

import io
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[2]
# Kept, so that a commit's kernels are compiled only once.
UNPACKED = ROOT / ".benchmark_cache"


@dataclass(frozen=True)
class Commit:
    name: str
    folder: Path
    """It holds `dqn_cli` and `configs`."""


CHECKOUT = Commit("dqn", ROOT)


def unpack(revision: str) -> Commit:
    name = _git("rev-parse", "--verify", "--short", "--end-of-options", f"{revision}^{{commit}}").decode().strip()
    folder = UNPACKED / name
    if not folder.exists():
        UNPACKED.mkdir(exist_ok=True)
        archive = io.BytesIO(_git("archive", name, "dqn_cli", "configs"))
        with TemporaryDirectory(dir=UNPACKED) as scratch, tarfile.open(fileobj=archive) as files:
            files.extractall(Path(scratch, name), filter="data")
            Path(scratch, name).rename(folder)
    return Commit(name, folder)


def _git(*arguments: str) -> bytes:
    result = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True)
    if result.returncode:
        sys.exit(f"`git {' '.join(arguments)}` failed. --against needs a commit of this clone's history.")
    return result.stdout

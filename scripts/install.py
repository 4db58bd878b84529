"""Makes .venv from the pinned versions, unless it is up to date. `scripts/setup` finds a Python and runs this."""

import os
import subprocess
import sys
import sysconfig
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DARWIN_OF_MACOS_13 = 22


def python_in(venv: Path) -> Path:
    return venv / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def why_unsupported(system: str, processor: str, release: str) -> str | None:
    """Where torch or ale-py has no build, pip would only list the versions that it found, or try to compile one."""
    if system == "darwin" and processor != "arm64":
        return (
            "dqn cannot run on an Intel Mac, because PyTorch is no longer built for it. Use Linux or Windows.\n"
            "If this Mac has Apple silicon, then its Python is an Intel build: install one for arm64."
        )
    if system == "darwin" and int(release.partition(".")[0]) < DARWIN_OF_MACOS_13:
        return "dqn needs macOS 13 or newer, because the Atari emulator does. Update macOS."
    if system == "win32" and processor != "win-amd64":
        return "On Windows, dqn needs the 64-bit Python for x86 (AMD64). Install that, or set PYTHON to its path."
    return None


def this_machine() -> tuple[str, str, str]:
    if sys.platform == "win32":
        return sys.platform, sysconfig.get_platform(), ""
    return sys.platform, os.uname().machine, os.uname().release


@contextmanager
def taking_turns() -> Iterator[None]:
    """For a cluster's jobs, which may start together on a fresh clone."""
    with Path(__file__).open() as file:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX)
        yield


def run(*command: str | Path) -> None:
    # From the checkout, since pip would split a path with spaces in some of its options.
    subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=True)


def works(*command: str | Path) -> bool:
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except OSError:
        return False


def install(venv: Path, constraints: Path, extra: str) -> None:
    python = python_in(venv)
    if not works(python, "-c", ""):
        run(sys.executable, "-m", "venv", "--clear", venv)
    if not works(python, "-m", "pip", "--version"):
        run(python, "-m", "ensurepip")
    pip = (python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check")
    run(*pip, "--constraint", constraints, "--editable", f".[{extra}]" if extra else ".")


def main(extra: str = "") -> int:
    venv, constraints = ROOT / ".venv", Path("constraints.txt")
    stamps = [venv / "installed", venv / f"installed-{extra}"] if extra else [venv / "installed"]
    checksum = zlib.crc32((ROOT / "pyproject.toml").read_bytes() + (ROOT / constraints).read_bytes())
    # The folder counts too: a virtual environment does not survive a move.
    wanted = os.fsencode(f"{ROOT} {checksum}\n")

    def is_current() -> bool:
        return stamps[-1].exists() and stamps[-1].read_bytes() == wanted

    if is_current():
        return 0
    if reason := why_unsupported(*this_machine()):
        print(reason, file=sys.stderr)
        return 2
    with taking_turns():
        if not is_current():
            print(f"Installing dqn into {venv}. This happens once, and takes a few minutes.", file=sys.stderr)
            install(venv, constraints, extra)
            for stamp in stamps:
                stamp.write_bytes(wanted)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:2]))
    except subprocess.CalledProcessError:
        sys.exit("The installation failed, for the reason above. The same command tries it again.")
    except KeyboardInterrupt:
        sys.exit(130)

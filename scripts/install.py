"""Makes .venv from the pinned versions, unless it is up to date. `scripts/setup` finds a Python and runs this.

With `--check`, it only prints why the Python that runs it will not do, if it will not.
"""

import os
import re
import subprocess
import sys
import sysconfig
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Those for which every pin has a wheel, as scripts/check_pins.py shows.
PYTHONS = ("3.11", "3.12", "3.13", "3.14")
DARWIN_OF_MACOS_13 = 22
# For Linux, the default index has only the CUDA build of torch.
CPU_TORCH_INDEX = "https://download.pytorch.org/whl/cpu"
TAKING_CPU = "Taking torch for the CPU, which is about 200 MB to download."
TAKING_CUDA = "Taking torch for CUDA, which is about 3 GB to download."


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


def pythons_for(system: str, release: str) -> tuple[str, ...]:
    """For macOS 13, onnxruntime has no wheel beyond Python 3.13."""
    return PYTHONS[:3] if system == "darwin" and release.startswith(f"{DARWIN_OF_MACOS_13}.") else PYTHONS


def why_not_this_python() -> str | None:
    system, processor, release = this_machine()
    version, pythons = f"{sys.version_info[0]}.{sys.version_info[1]}", pythons_for(system, release)
    if sys.implementation.name != "cpython":
        version = sys.implementation.name
    elif sysconfig.get_config_var("Py_GIL_DISABLED"):
        version = "a free-threaded build"
    if version in pythons:
        return why_unsupported(system, processor, release)
    return (
        f"dqn needs Python {pythons[0]} to {pythons[-1]}, and {sys.executable} is {version}. "
        "Install one of those, or set PYTHON to its path."
    )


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


def output_of(*command: str | Path) -> str | None:
    """None if the command fails."""
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def can_keep(venv: Path) -> bool:
    """One that was never finished gives way to the Python that runs this, which may have been named to mend it."""
    python = python_in(venv)
    if output_of(python, __file__, "--check") is None:
        return False
    is_in_use = (venv / "installed").exists()
    return is_in_use or output_of(python, "-c", "import sys; print(sys.version)") == f"{sys.version}\n"


def has_nvidia_gpu() -> bool:
    return output_of("nvidia-smi", "--list-gpus") is not None


def choose_torch(venv: Path, version: str, wants_cuda: bool) -> list[str]:
    """The requirement that selects a build of torch for Linux. A CPU build from PyTorch's index is installed here."""
    pip, cpu_build = (python_in(venv), "-m", "pip", "--disable-pip-version-check"), f"{version}+cpu"
    installed = [path.stem.removeprefix("torch-") for path in venv.glob("lib/*/site-packages/torch-*.dist-info")]
    if wants_cuda:
        say(TAKING_CUDA)
        # `==` would accept the CPU build too.
        return [f"torch==={version}"]
    if {version, cpu_build} & set(installed):
        return []
    if cpu_build in re.split(r"[\s,]+", output_of(*pip, "index", "versions", "torch") or ""):
        say(TAKING_CPU)
        return [f"torch=={cpu_build}"]
    if not has_nvidia_gpu() and all(build.endswith("+cpu") for build in installed):
        say(f"There is no NVIDIA GPU here. {TAKING_CPU}")
        with suppress(subprocess.CalledProcessError):
            # With --no-deps, nothing but torch comes from there.
            options = ("--no-deps", "--retries", "1", "--timeout", "15", "--index-url", CPU_TORCH_INDEX)
            run(*pip, "install", *options, f"torch=={cpu_build}")
            return []
        say("PyTorch's index did not give the CPU build. The one for CUDA works without a GPU too.")
    say(TAKING_CUDA)
    return []


def install(venv: Path, constraints: Path, extra: str) -> None:
    """Beside the extras of pyproject.toml there is `cuda`, for a machine whose GPU is not in sight."""
    python = python_in(venv)
    if output_of(python, "-c", "import pip") is None:
        run(python, "-m", "ensurepip")
    # The earlier pins are for macOS.
    pins = re.findall(r"^torch==([\d.]+)", (ROOT / constraints).read_text(encoding="utf-8"), re.MULTILINE)
    torch = choose_torch(venv, pins[-1], extra == "cuda") if pins and sys.platform == "linux" else []
    # Without --prefer-binary, pip would compile a package whose newest release has dropped this system.
    pip = (python, "-m", "pip", "install", "--disable-pip-version-check", "--prefer-binary")
    run(*pip, *torch, "--constraint", constraints, "--editable", "." if extra in ("", "cuda") else f".[{extra}]")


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
    if reason := why_not_this_python():
        say(reason)
        return 2
    if extra == "cuda" and sys.platform != "linux":
        say("scripts/setup cuda is for Linux. Elsewhere, install a CUDA build of torch into .venv with pip.")
        return 2
    with taking_turns():
        if not is_current():
            say(f"Installing dqn into {venv}. This happens once, and takes a few minutes.")
            if not can_keep(venv):
                run(sys.executable, "-m", "venv", "--clear", venv)
            install(venv, constraints, extra)
            for stamp in stamps:
                stamp.write_bytes(wanted)
    return 0


def check() -> int:
    if reason := why_not_this_python():
        print(reason)
    return 2 if reason else 0


if __name__ == "__main__":
    try:
        failures = filter(None, map(main, sys.argv[1:] or [""]))
        sys.exit(check() if sys.argv[1:] == ["--check"] else next(failures, 0))
    except subprocess.CalledProcessError:
        sys.exit("The installation failed, for the reason above. The same command tries it again.")
    except KeyboardInterrupt:
        sys.exit(130)

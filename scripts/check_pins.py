"""Checks that the pins resolve to wheels on every system and Python that the README names. It installs nothing.

    .venv/bin/python scripts/check_pins.py [SYSTEM or PYTHON ...]     # such as: macos-13 3.12

It asks your package index, with a new pip in a temporary folder: older ones download every wheel in a dry run.
"""

import re
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from install import PYTHONS, ROOT, pythons_for

OLDEST_GLIBC = 28
# Each mostly waits for the index.
AT_ONCE = 4
# `--platform` and `--python-version` choose the wheels, but pip still evaluates markers for the Python that runs it.
PIP_WITH_MARKERS = """
import runpy
from pip._vendor.packaging import markers
environment = markers.default_environment() | {markers!r}
markers.default_environment = lambda: dict(environment)
runpy.run_module("pip", run_name="__main__")
"""


class System(NamedTuple):
    wheel_tags: list[str]
    markers: dict[str, str]

    @property
    def pythons(self) -> tuple[str, ...]:
        return pythons_for(self.markers["sys_platform"], self.markers["platform_release"])


def _system(tags: list[str], platform: str, name: str, machine: str, release: str, version: str) -> System:
    markers = {"os_name": "nt" if platform == "win32" else "posix", "sys_platform": platform, "platform_system": name}
    return System(
        tags, markers | {"platform_machine": machine, "platform_release": release, "platform_version": version}
    )


def _linux(machine: str) -> System:
    tags = [f"manylinux_2_{glibc}_{machine}" for glibc in range(OLDEST_GLIBC, 4, -1)] + [f"manylinux2014_{machine}"]
    return _system(tags, "linux", "Linux", machine, "6.8.0", "#1 SMP")


def _macos(version: int, darwin: int) -> System:
    kernel = f"Darwin Kernel Version {darwin}.6.0"
    return _system([f"macosx_{version}_0_arm64"], "darwin", "Darwin", "arm64", f"{darwin}.6.0", kernel)


SYSTEMS = {
    "linux-x86": _linux("x86_64"),
    "linux-arm": _linux("aarch64"),
    "macos-13": _macos(13, darwin=22),
    "macos-14": _macos(14, darwin=23),
    "macos-15": _macos(15, darwin=24),
    "windows": _system(["win_amd64"], "win32", "Windows", "AMD64", "10", "10.0.22631"),
}


def markers_of(system: str, python: str) -> dict[str, str]:
    versions = {"python_version": python, "python_full_version": f"{python}.0", "implementation_version": f"{python}.0"}
    return SYSTEMS[system].markers | versions


def requirements_of(pyproject: str, extra: str) -> list[str]:
    """The project's dependencies and those of the extra, which may name other extras."""
    project = tomllib.loads(pyproject)["project"]

    def expand(extra: str) -> list[str]:
        found = []
        for requirement in project["optional-dependencies"][extra]:
            # As hatchling does, this drops any marker on the project's own name.
            own = re.match(rf"{project['name']}\[(.*?)\]", requirement)
            found += [each for name in own[1].split(",") for each in expand(name)] if own else [requirement]
        return found

    return [*project["dependencies"], *expand(extra)]


def why_unresolved(pip_folder: Path, requirements: list[str], system: str, python: str) -> str | None:
    code = PIP_WITH_MARKERS.format(markers=markers_of(system, python))
    options = ["--dry-run", "--quiet", "--ignore-installed", "--only-binary=:all:", f"--python-version={python}"]
    # It then reads only the metadata of each wheel.
    options += ["--use-feature=fast-deps"]
    options += [f"--platform={tag}" for tag in SYSTEMS[system].wheel_tags]
    command = [sys.executable, "-c", code, "install", *options, f"--constraint={ROOT / 'constraints.txt'}"]
    # With -c, Python imports from the working folder first.
    result = subprocess.run([*command, *requirements], cwd=pip_folder, capture_output=True, text=True)
    return result.stdout + result.stderr if result.returncode else None


def main(*chosen: str) -> int:
    if unknown := set(chosen) - {*SYSTEMS, *PYTHONS}:
        sys.exit(f"{__doc__}\n{', '.join(unknown)}: choose from {', '.join([*SYSTEMS, *PYTHONS])}.")
    systems, pythons = ([each for each in names if each in chosen] or list(names) for names in (SYSTEMS, PYTHONS))
    targets = [(system, python) for system in systems for python in pythons if python in SYSTEMS[system].pythons]
    # scripts/test installs these, and scripts/dqn a part of them.
    requirements = requirements_of((ROOT / "pyproject.toml").read_text(encoding="utf-8"), "dev")
    failures = 0
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(AT_ONCE) as pool:
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, "pip>=25.3"], check=True)
        reasons = pool.map(lambda target: why_unresolved(Path(folder), requirements, *target), targets)
        for (system, python), reason in zip(targets, reasons, strict=True):
            print(f"{system}, Python {python}: " + (f"FAILS\n{reason}" if reason else "resolves"), flush=True)
            failures += bool(reason)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

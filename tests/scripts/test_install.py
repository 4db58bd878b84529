"""The launchers, and what they install on each system."""

import importlib
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

ROOT = Path(__file__).parents[2]
PYPROJECT = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
PINS = [Requirement(line) for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
# A pip that notes each installation, and fails on request.
PIP = """
import os, sys
if "index" in sys.argv:
    print("Available versions: 2.13.0+cpu, 2.13.0")
if "install" in sys.argv:
    with open(os.environ["PIP_CALLS"], "a") as calls:
        print(sys.argv[-1], file=calls)
    sys.exit(os.environ.get("PIP_FAULT"))
"""


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module


@pytest.fixture
def clone(monkeypatch):
    folder = Path("my clone (1)").absolute()
    shutil.copytree(ROOT / "scripts", folder / "scripts")
    for name in ("pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, folder)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / ".venv"], check=True)
    Path("pip.py").write_text(PIP)
    Path("pytest.py").write_text("import os, sys; print(os.path.basename(os.getcwd()), sys.argv[1:]); sys.exit(5)")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    monkeypatch.setenv("PIP_CALLS", str(Path("calls").absolute()))
    return folder


def launch(clone, name, *arguments, **variables):
    command = [clone / "scripts" / name, *arguments]
    if sys.platform == "win32":
        command = f'cmd /s /c "{subprocess.list2cmdline([f"{command[0]}.cmd", *arguments])}"'
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


def installations():
    return Path("calls").read_text().split()


def test_it_installs_once_and_again_only_for_an_extra_new_pins_or_a_move(clone):
    for arguments in ((), (), ("dev",), ("dev",), ()):
        result = launch(clone, "setup", *arguments)
        assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert installations() == [".", ".[dev]"]
    (clone / "constraints.txt").write_text("")
    launch(clone, "setup")
    launch(clone.rename(clone.with_name("moved")), "setup")
    assert installations() == [".", ".[dev]", ".", "."]


def test_each_of_several_extras_is_installed(clone):
    assert launch(clone, "setup", "pettingzoo", "onnx").returncode == 0
    assert installations() == [".[pettingzoo]", ".[onnx]"]


def test_a_failed_installation_runs_nothing_and_is_tried_again(clone):
    failed = launch(clone, "test", PIP_FAULT="No network")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "No network" in failed.stderr and "Traceback" not in failed.stderr
    passed = launch(clone, "test", "-k", "a or b")
    assert (passed.returncode, passed.stdout) == (5, "my clone (1) ['-k', 'a or b']\n")
    assert installations() == [".[dev]", ".[dev]"]


def pretending(version, venv):
    """A venv whose Python claims another version, to any script that it runs."""
    python, real = venv / "bin/python", Path(sys.executable).resolve()
    python.parent.mkdir(parents=True, exist_ok=True)
    python.unlink(missing_ok=True)
    code = f"sys.version_info = {version}; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    lines = ['[ "$1" = -S ] && shift', '[ "$1" = -c ] && exit 0', f'exec "{real}" -c "import runpy, sys; {code}" "$@"']
    python.write_text("\n".join(["#!/bin/sh", *lines]))
    python.chmod(0o755)
    return python


@pytest.mark.posix
def test_a_python_that_is_too_new_is_passed_over_and_so_is_the_venv_that_it_left(clone):
    # A real pip takes seconds to put into the new venv.
    Path("sitecustomize.py").write_text("import venv; venv.EnvBuilder._setup_pip = lambda *_: None")
    too_new = pretending((3, 15, 0), Path("new").absolute())
    too_new.with_name("python3").symlink_to(too_new)
    for tool in ("bash", "dirname"):
        too_new.with_name(tool).symlink_to(shutil.which(tool))
    pretending((3, 15, 0), clone / ".venv")
    refused = launch(clone, "setup", PATH=str(too_new.parent), PYTHON="")
    assert refused.returncode == 2 and "3.15" in refused.stderr and "3.11 to 3.1" in refused.stderr
    too_new.with_name("python3.12").symlink_to(Path(sys.executable).resolve())
    taken = launch(clone, "setup", PATH=str(too_new.parent), PYTHON="")
    assert (taken.returncode, installations()) == (0, ["."]), taken.stderr
    assert (clone / ".venv/bin/python").resolve() == Path(sys.executable).resolve()


def test_only_an_unfinished_venv_gives_way_to_another_python(script, clone, monkeypatch):
    install = script("install")
    assert install.can_keep(clone / ".venv")
    monkeypatch.setattr(sys, "version", "3.12.0 (another)")
    assert not install.can_keep(clone / ".venv")
    (clone / ".venv/installed").touch()
    assert install.can_keep(clone / ".venv")


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        (("darwin", "x86_64", "23.6.0"), "Intel Mac"),
        (("darwin", "arm64", "21.6.0"), "macOS 13 or newer"),
        (("win32", "win32", ""), "64-bit Python"),
    ],
)
def test_a_machine_with_no_builds_is_told_why_before_anything_is_installed(
    script, monkeypatch, capsys, tmp_path, machine, words
):
    install = script("install")
    for name in ("pyproject.toml", "constraints.txt"):
        Path(name).touch()
    monkeypatch.setattr(install, "ROOT", tmp_path)
    monkeypatch.setattr(install, "this_machine", lambda: machine)
    assert (install.main(), Path(".venv").exists()) == (2, False)
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    ("machine", "kernel", "torch"),
    [
        (("darwin", "arm64", "22.6.0"), "Darwin Kernel Version 22.6.0: Wed Jul  5 22:22:05 PDT 2023", "2.11.0"),
        (("darwin", "arm64", "23.6.0"), "Darwin Kernel Version 23.6.0: Mon Jul 29 21:14:30 PDT 2024", "2.13.0"),
        (("linux", "x86_64", "6.8.0-40-generic"), "#40~22.04.3-Ubuntu SMP", "2.13.0"),
        (("win32", "win-amd64", ""), "10.0.22631", "2.13.0"),
    ],
)
def test_each_supported_system_gets_one_torch_that_is_built_for_it(script, machine, kernel, torch):
    assert script("install").why_unsupported(*machine) is None
    pins = [pin for pin in PINS if pin.name == "torch" and pin.marker.evaluate({"platform_version": kernel})]
    assert [str(pin.specifier) for pin in pins] == [f"=={torch}"]


def test_every_system_gets_one_pin_of_each_package_and_none_that_lacks_a_wheel_there(script):
    check_pins = script("check_pins")
    requirements = [Requirement(each) for each in check_pins.requirements_of(PYPROJECT, "dev")]
    # What check_pins.py found: the last release with a wheel.
    newest = {
        ("macos-13", "opencv-python-headless"): "5.0.0.93",
        ("macos-14", "opencv-python-headless"): "5.0.0.93",
        ("macos-13", "onnxruntime"): "1.23.2",
    }
    for name, system in check_pins.SYSTEMS.items():
        for python in system.pythons:
            markers = check_pins.markers_of(name, python)
            pins, needed = (
                [each for each in listed if not each.marker or each.marker.evaluate(markers)]
                for listed in (PINS, requirements)
            )
            assert sorted(pin.name for pin in pins) == sorted({pin.name for pin in PINS})
            for pin in pins:
                version = Version(str(pin.specifier).removeprefix("=="))
                assert version <= Version(newest.get((name, pin.name), str(version)))
                assert all(version in each.specifier for each in needed if each.name == pin.name)
            assert any("box2d" in each.extras for each in needed) == (name != "linux-arm" and python != "3.14")


def test_the_package_and_the_launchers_name_the_same_pythons(script):
    pythons = script("install").PYTHONS
    admitted = SpecifierSet(tomllib.loads(PYPROJECT)["project"]["requires-python"])
    assert tuple(admitted.filter(f"3.{minor}" for minor in range(30))) == pythons
    for launcher in ("setup", "setup.cmd"):
        assert set(re.findall(r"3\.\d+", (ROOT / "scripts" / launcher).read_text())) == set(pythons)


def test_every_dependency_has_a_lower_bound_that_its_pins_meet(script):
    bounds = script("check_lower_bounds").lower_bounds(PYPROJECT)
    direct = {Requirement(each).name for each in tomllib.loads(PYPROJECT)["project"]["dependencies"]}
    assert direct < bounds.keys() <= {pin.name for pin in PINS}
    for pin in PINS:
        assert Version(str(pin.specifier).removeprefix("==")) >= Version(bounds.get(pin.name, "0")), pin


@pytest.mark.parametrize(("name", "version"), [("opencv-python-headless", "4.10.0.82"), ("onnxscript", "0.5.0")])
def test_releases_that_are_known_to_crash_are_not_admitted(script, name, version):
    assert Version(script("check_lower_bounds").lower_bounds(PYPROJECT)[name]) > Version(version)

"""Which build of torch the installer takes on Linux, with the real pip and stand-ins for the indexes."""

import importlib
import os
import subprocess
import sys
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pip
import pytest

pytestmark = [pytest.mark.linux, pytest.mark.slow]
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
BACKEND = """
import shutil
def build_editable(folder, *_, **__):
    shutil.copy("app-1-py3-none-any.whl", folder)
    return "app-1-py3-none-any.whl"
"""


def write_wheel(folder, name, version, requires=""):
    Path(folder).mkdir(parents=True, exist_ok=True)
    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(f"{folder}/{name}-{version}-py3-none-any.whl", "w") as wheel:
        for file, text in files.items():
            wheel.writestr(f"{name}-{version}.dist-info/{file}", text)


@pytest.fixture
def requests():
    return []


@pytest.fixture
def installer(monkeypatch, requests):
    """The default index has the CUDA build, and PyTorch's has the CPU build unless a test removes it."""

    class Index(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    write_wheel("served/default/torch", "torch", "2.13.0")
    write_wheel("served/pytorch/torch", "torch", "2.13.0+cpu")
    write_wheel(".", "app", "1", "Requires-Dist: torch>=2.11\n")
    Path("pyproject.toml").write_text(PYPROJECT)
    Path("backend.py").write_text(BACKEND)
    root = Path(__file__).parents[2]
    Path("constraints.txt").write_text((root / "constraints.txt").read_text())
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    (next(Path(".venv").glob("lib/*/site-packages")) / "pip").symlink_to(Path(pip.__file__).parent)
    monkeypatch.syspath_prepend(root / "scripts")
    install = importlib.import_module("install")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Index, directory=Path("served").absolute())) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"http://127.0.0.1:{server.server_port}"
        for name in [name for name in os.environ if name.startswith("PIP_") or name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        for name, value in {"CONFIG_FILE": os.devnull, "INDEX_URL": f"{address}/default", "NO_CACHE_DIR": "1"}.items():
            monkeypatch.setenv(f"PIP_{name}", value)
        monkeypatch.setattr(install, "CPU_TORCH_INDEX", f"{address}/pytorch")
        monkeypatch.setattr(install, "ROOT", Path.cwd())
        monkeypatch.setattr(install, "has_nvidia_gpu", lambda: False)
        yield install
        server.shutdown()


def installed_torch(installer, extra=""):
    assert installer.main(extra) == 0
    (found,) = Path(".venv").glob("lib/*/site-packages/torch-*.dist-info")
    return found.stem.removeprefix("torch-")


def test_with_no_gpu_the_cpu_build_is_taken_until_cuda_is_asked_for(installer, requests, capfd):
    assert installed_torch(installer) == "2.13.0+cpu"
    assert not any(path.startswith("/default") and path.endswith(".whl") for path in requests)
    assert "200 MB" in capfd.readouterr().err
    assert installed_torch(installer, "cuda") == "2.13.0"
    # New pins keep that choice.
    requests.clear()
    assert installer.choose_torch(Path(".venv"), "2.14.0", wants_cuda=False) == []
    assert not any(path.startswith("/pytorch") for path in requests)


def test_without_pytorchs_index_the_cuda_build_is_taken_and_its_size_and_progress_are_shown(installer, capfd):
    Path("served/pytorch").rename("gone")
    assert installed_torch(installer) == "2.13.0"
    shown = capfd.readouterr().err
    assert shown.index("3 GB") < shown.index("Downloading")


def test_a_cpu_build_that_pip_already_offers_needs_no_other_index(installer, requests, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(Path("served/pytorch/torch").absolute()))
    assert installer.choose_torch(Path(".venv"), "2.13.0", wants_cuda=False) == ["torch==2.13.0+cpu"]
    assert requests == ["/default/torch/"]


def test_a_machine_with_a_gpu_gets_the_cuda_build(installer, requests, monkeypatch, capfd):
    monkeypatch.setattr(installer, "has_nvidia_gpu", lambda: True)
    assert installer.choose_torch(Path(".venv"), "2.13.0", wants_cuda=False) == []
    assert requests == ["/default/torch/"] and "3 GB" in capfd.readouterr().err

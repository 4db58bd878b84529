"""What the compiled back end must not run: damaged kernels, and layers or a torch that it was not made for."""

import importlib
import json
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import numba
import numpy as np
import pytest
import torch
from helpers import PIXELS, QUICK, VECTOR, config_of, sets
from packaging.requirements import Requirement
from torch import nn

from dqn_cli.backends import choice
from dqn_cli.backends.compiled.convolutions import _blocks, image_features
from dqn_cli.backends.compiled.tape import Tape
from dqn_cli.backends.kernels import compiler
from dqn_cli.backends.kernels.threads import ThreadPool
from dqn_cli.networks import torsos
from dqn_cli.networks.inputs import Pixels
from dqn_cli.networks.torsos import CellBias, Flatten

KERNEL = """
from dqn_cli.backends.kernels.memory import Ints, read
from typing import NamedTuple

class Job(NamedTuple):
    out: Ints

def add(address, part):
    read(address, Job).out[0] = part + 42
"""


@pytest.fixture
def load_kernel(monkeypatch):
    """Each call loads a small kernel as a new process would, and gives its result and whether it was in the cache."""
    Path("small_kernel.py").write_text(KERNEL)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(Path("cache").absolute()))
    function = importlib.import_module("small_kernel").add
    monkeypatch.setattr(compiler, "_KERNELS", [function])

    def load():
        compiled, out = compiler.compiled_kernels.__wrapped__()[function], np.zeros(1, np.int64)
        job = np.array([out.ctypes.data])
        compiled.ctypes(job.ctypes.data, 0)
        return out[0], bool(compiled.cache_hits)

    yield load
    del sys.modules["small_kernel"]


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        # These zeros are in the object code, so the file still unpickles.
        ("*.nbc", lambda content: content[:256] + bytes(256) + content[512:]),
        ("*.nbc", lambda content: content[: len(content) // 2]),
        ("*.nbi", lambda content: bytes(len(content))),
        ("*.sha256", lambda content: b""),
    ],
)
def test_a_damaged_kernel_is_compiled_again_and_kept(load_kernel, pattern, damage):
    assert load_kernel() == (42, False)
    (path,) = Path("cache").rglob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    assert [load_kernel(), load_kernel()] == [(42, False), (42, True)]


def test_a_damaged_kernel_that_cannot_be_deleted_is_not_loaded(load_kernel, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    load_kernel()
    (path,) = Path("cache").rglob("*.nbc")
    path.write_bytes(path.read_bytes() + b"0")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", refuse)
        assert load_kernel() == (42, False)


def first():
    return [nn.Conv2d(4, 8, 4, 4), nn.ReLU()]


def second(**options):
    return nn.Conv2d(8, 8, **{"kernel_size": 3} | options)


class Clipped(nn.ReLU):
    def forward(self, maps):
        return maps.clamp(0, 1)


@pytest.mark.parametrize(
    "layers",
    [
        [*first(), second(), nn.GELU()],
        [*first(), second(), Clipped()],
        [*first(), second()],
        [*first(), second(), second(), nn.ReLU()],
        [*first(), second(), nn.ReLU(), CellBias((8, 19, 19))],
        [*first(), second(), nn.MaxPool2d(3, stride=2, ceil_mode=True), nn.ReLU()],
        [*first(), second(), nn.MaxPool2d(2, padding=1, ceil_mode=True), nn.ReLU()],
        [*first(), second(), nn.MaxPool2d(2, dilation=2, ceil_mode=True), nn.ReLU()],
        [*first(), second(), nn.MaxPool2d(2), nn.ReLU()],
        [*first(), second(), nn.MaxPool2d(2, ceil_mode=True), nn.ReLU(), nn.MaxPool2d(2)],
        [*first(), second(dilation=2), nn.ReLU()],
        [*first(), second(groups=2), nn.ReLU()],
        [*first(), second(bias=False), nn.ReLU()],
        [*first(), second(kernel_size=(3, 1)), nn.ReLU()],
        [*first(), second(stride=(1, 2)), nn.ReLU()],
        [*first(), second(padding=1, padding_mode="reflect"), nn.ReLU()],
        [nn.Conv2d(4, 8, 4, 4, padding=1), nn.ReLU()],
        [*first(), nn.MaxPool2d(3)],
        [nn.ReLU(), *first()],
    ],
)
def test_the_convolutions_refuse_layers_that_they_were_not_made_for(layers):
    with pytest.raises(NotImplementedError):
        _blocks(nn.Sequential(*layers, Flatten()), (84, 84))


@pytest.mark.parametrize(
    "layers",
    [
        [nn.Conv2d(4, 8, 16, 7), nn.ReLU()],
        [*first(), second(kernel_size=1, stride=2), nn.ReLU()],
        [*first(), second(kernel_size=5, stride=3, padding=4), CellBias((8, 9, 9)), nn.ReLU(), nn.MaxPool2d((3, 1))],
    ],
)
def test_unusual_layers_that_the_convolutions_accept_are_computed_right(layers):
    body = nn.Sequential(*layers, Flatten())
    pixels = Pixels(PIXELS.parts[0], 4, False, 0, True)
    stacks = torch.from_numpy(np.random.default_rng(0).integers(256, size=(3, 4, 84, 84), dtype=np.uint8))
    with closing(ThreadPool(1)) as pool, torch.no_grad():
        features = Tape(lambda: image_features(pixels, body, stacks, {}), pool).replay()
        torch.testing.assert_close(features, body(pixels(stacks, {})))


def test_a_torso_with_such_a_layer_runs_on_pytorch(monkeypatch):
    def with_gelu(*arguments, original=torsos._pooled):
        layers, shape = original(*arguments)
        return [*layers[:-1], nn.GELU()], shape

    monkeypatch.setattr(torsos, "_pooled", with_gelu)
    assert choice.choose_compute(config_of("device=cpu", "network.torso=pooled"), PIXELS).backend == "eager"


@pytest.mark.parametrize("version", ["2.10.0", "2.130.0", "3.0.0+cpu", "2.13.0.dev20260501", "2.13.0a0+git1234567"])
@pytest.mark.parametrize(("spec", "torso"), [(VECTOR, "mlp"), (PIXELS, "pooled")])
def test_an_untested_torch_takes_eager_and_says_so(monkeypatch, capsys, version, spec, torso):
    monkeypatch.setattr(torch, "__version__", version)
    assert choice.choose_compute(config_of("device=cpu", f"network.torso={torso}"), spec).backend == "eager"
    assert version in capsys.readouterr().err


def test_every_pinned_torch_takes_the_kernels(monkeypatch):
    lines = (Path(__file__).parents[2] / "constraints.txt").read_text().splitlines()
    backends = set()
    for pin in (Requirement(line) for line in lines if line.startswith("torch==")):
        monkeypatch.setattr(torch, "__version__", f"{str(pin.specifier).removeprefix('==')}+cu130")
        backends.add(choice.choose_compute(config_of("device=cpu"), VECTOR).backend)
    assert backends == {"compiled"}


def test_the_package_admits_only_the_tested_releases_of_torch():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    (admitted,) = (each.specifier for each in map(Requirement, project["dependencies"]) if each.name == "torch")
    assert tuple(admitted.filter(f"{major}.{minor}" for major in (2, 3) for minor in range(99))) == choice.TESTED_TORCH


def test_a_run_on_an_untested_torch_records_the_back_end_that_it_took(dqn, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "3.0.0")
    train = ("train", "--env", "CartPole-v1", "--device", "cpu", "--steps", 60, "--run-dir", "run", *sets(*QUICK))
    assert dqn(*train, *sets("eval.every=0")).err.count("torch 3.0.0") == 1
    assert json.loads(Path("run/run.json").read_text())["backend"] == "eager"

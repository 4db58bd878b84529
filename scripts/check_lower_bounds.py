"""Runs the tests with each direct dependency at its lower bound in pyproject.toml.

    .venv/bin/python scripts/check_lower_bounds.py FOLDER [ARGUMENTS FOR PYTEST]

FOLDER becomes a virtual environment, and is used again the next time. On Linux, torch brings about 5 GB of CUDA.
"""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

from install import ROOT, install, python_in

# The others are tools, and the benchmark's peers.
EXTRAS = ("box2d", "hub", "minari", "mlflow", "onnx", "pettingzoo", "ray", "tune", "wandb")


def lower_bounds(pyproject: str) -> dict[str, str]:
    """Each bound must be the whole number of a release: pip takes `==4.10` for 4.10.0.0, and never for 4.10.0.84."""
    project = tomllib.loads(pyproject)["project"]
    requirements = project["dependencies"] + [
        each for extra in EXTRAS for each in project["optional-dependencies"][extra]
    ]
    matches = (re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", requirement) for requirement in requirements)
    return {match[1]: match[2] for match in matches if match}


def main(folder: str, *arguments: str) -> int:
    venv = Path(folder).resolve()
    if not (venv / "pyvenv.cfg").exists():
        if venv.exists() and any(venv.iterdir()):
            sys.exit(f"{folder} holds other files. Name a new folder.")
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    bounds = lower_bounds((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    constraints = venv / "lower-bounds.txt"
    constraints.write_text("".join(f"{name}=={bound}\n" for name, bound in bounds.items()), encoding="utf-8")
    install(venv, constraints, "dev")
    return subprocess.call([python_in(venv), "-m", "pytest", *arguments], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] and not sys.argv[1].startswith("-") else __doc__)

"""Does all that needs a GPU, in under eight minutes and with no network. Run nothing else meanwhile.

    .venv/bin/python scripts/check_gpu.py                  # writes gpu-report.json as it goes
    .venv/bin/python scripts/check_gpu.py pong --out pong.json
    .venv/bin/python scripts/check_gpu.py --device cpu     # a short form, which shows only that the script works

It runs the CUDA tests, holds the cuda_graph back end against eager, kills and resumes a run, times both against
Stable-Baselines3 (if `scripts/setup bench` has installed it), and trains pong-gpu.yaml. The exit status is 1 if a part
fails or runs out of time. A speed below its target is reported, and is no failure.
"""

import argparse
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import torch

from dqn_cli.backends.compute import Compute, choose_device
from dqn_cli.core.errors import InputError
from dqn_cli.core.files import write_atomically
from dqn_cli.training.describing import describe_setup

# Seconds for each part. What one leaves over goes to the next.
LIMITS = {"tests": 100, "against_eager": 70, "resume": 100, "benchmark": 100, "pong": 90}
LOG_TAIL_CHARACTERS = 4_000


def run_part(name: str, device: str, seconds: float) -> dict[str, Any]:
    """In a process of its own, since a fault in CUDA can hang a process or leave it unable to go on."""
    started = time.monotonic()
    with TemporaryDirectory() as folder:
        findings, log = Path(folder, "findings.json"), Path(folder, "log.txt")
        with log.open("wb") as output:
            command = [sys.executable, "-m", "gpu_checks", name, device, folder]
            process = subprocess.Popen(command, cwd=Path(__file__).parent, stdout=output, stderr=output)
        try:
            status = "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            status = "timed_out"
        finally:
            end_with_children(process)
        result = {"status": status, "seconds": round(time.monotonic() - started, 1)}
        if findings.exists():
            result |= json.loads(findings.read_text(encoding="utf-8"))
        if status != "passed":
            result["log"] = log.read_text(encoding="utf-8", errors="replace")[-LOG_TAIL_CHARACTERS:]
    return result


def end_with_children(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        process.wait()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="|".join(LIMITS), default=list(LIMITS))
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--out", type=Path, default=Path("gpu-report.json"))
    options = parser.parse_args()
    if not set(options.parts) <= LIMITS.keys():
        parser.error(f"The parts are {', '.join(LIMITS)}.")
    try:
        device = choose_device(options.device)
    except InputError:
        parser.error(f"Torch {torch.__version__} finds no CUDA GPU. For the short form, use --device cpu.")

    setup = describe_setup(Compute(device, bfloat16=False, threads=1, backend="cuda_graph"))
    parts = {name: {"status": "not_run"} for name in options.parts}
    report = {"device": options.device, "hardware": setup["hardware"], "versions": setup["versions"], "parts": parts}

    def save() -> None:
        write_atomically(options.out, json.dumps(report, indent=2).encode() + b"\n")

    try:
        save()
    except OSError as error:
        parser.error(f"Cannot write {options.out}: {error.strerror}. Choose another --out.")
    # A part may use what the parts that were left out would have had.
    deadline = time.monotonic() + sum(seconds for name, seconds in LIMITS.items() if name not in parts)
    for name in parts:
        deadline += LIMITS[name]
        parts[name] = run_part(name, options.device, deadline - time.monotonic())
        save()
        print(f"{name}: {parts[name]['status']} in {parts[name]['seconds']} s", flush=True)
    print(f"The report is in {options.out}.")
    return int(any(part["status"] != "passed" for part in parts.values()))


if __name__ == "__main__":
    sys.exit(main())

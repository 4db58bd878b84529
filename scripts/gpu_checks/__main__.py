"""Runs one part, and saves each finding as it comes, so that a part which is cut off still leaves some."""

import json
import sys
from pathlib import Path

from dqn_cli.core.files import write_atomically
from gpu_checks import commands, in_process

PARTS = {
    "tests": commands.cuda_tests,
    "against_eager": in_process.against_eager,
    "resume": commands.kill_and_resume,
    "benchmark": in_process.benchmark,
    "pong": commands.pong,
}

if __name__ == "__main__":
    name, device, folder = sys.argv[1:]
    findings = {}
    for key, value in PARTS[name](device, Path(folder)):
        findings[key] = value
        write_atomically(Path(folder, "findings.json"), json.dumps(findings).encode())

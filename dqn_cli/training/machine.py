"""What a run records about the software and hardware that it ran on."""

import platform
from importlib.metadata import version
from typing import Any

from dqn_cli.backends.compute import Compute
from dqn_cli.core import hardware

RECORDED_PACKAGES = ("dqn-cli", "torch", "numpy", "gymnasium", "ale-py")


def describe_setup(compute: Compute) -> dict[str, Any]:
    return {
        "device": str(compute.device),
        "precision": compute.precision,
        "threads": compute.threads,
        "versions": {"python": platform.python_version()} | {name: version(name) for name in RECORDED_PACKAGES},
        "hardware": {
            "device": compute.device_name(),
            "cores": hardware.usable_cores(),
            "system": f"{platform.system()} {platform.machine()}",
        },
    }


def arithmetic_changes(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """The differences between two setups that can change how numbers are rounded."""

    def arithmetic(setup: dict[str, Any]) -> dict[str, Any]:
        settings = {key: setup[key] for key in ("device", "precision", "threads")}
        return settings | {"processor": setup["hardware"]["device"], "torch": setup["versions"]["torch"]}

    old, new = arithmetic(before), arithmetic(now)
    return [f"{key} {old[key]} is now {new[key]}" for key in old if old[key] != new[key]]

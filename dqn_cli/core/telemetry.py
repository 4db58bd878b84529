"""Libraries that would report to their makers. Nothing is sent unless the user has asked for it."""

import os

_SWITCHES = {
    "ORT_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def turn_off_telemetry() -> None:
    """Call it before they are imported."""
    for name, value in _SWITCHES.items():
        os.environ.setdefault(name, value)

"""The trained agents that ship with the tool. `scripts/build_zoo.py` makes them."""

import json
from dataclasses import dataclass
from pathlib import Path

from dqn_cli.core.errors import InputError
from dqn_cli.runs import hub

PREFIX = "zoo:"
FOLDER = Path(__file__).resolve().parents[1] / "zoo"


@dataclass(frozen=True)
class ShippedAgent:
    """Its fields are those of a run in `dqn list --zoo --json`."""

    path: str
    env: str
    steps: int
    score: float
    episodes: int
    command: str


def shipped_agents() -> list[ShippedAgent]:
    return [ShippedAgent(**json.loads(file.read_bytes())) for file in sorted(FOLDER.glob("*.json"))]


def has_prefix(reference: Path) -> bool:
    return str(reference).lower().startswith(PREFIX)


def shipped_policy(reference: str) -> Path:
    known = [agent.path for agent in shipped_agents()]
    if reference.lower() not in known:
        raise InputError(f"{reference} is not among the shipped agents. Choose one of {', '.join(known)}.")
    return FOLDER / f"{reference.lower().removeprefix(PREFIX)}.safetensors"


def name_of(policy: Path) -> str:
    """As the user would write it."""
    return PREFIX + policy.stem if policy.parent == FOLDER else hub.name_of(policy) or str(policy)


def lasting_name(policy: Path) -> str:
    """What finds this policy again from another folder, and a shipped one from another installation too."""
    return name_of(policy.absolute())

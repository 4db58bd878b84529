"""What a table's columns hold, and the `data.columns` that their names and cells suggest. The user decides."""

import json
import re

from dqn_cli.core.errors import InputError
from dqn_cli.core.messages import columns as aligned
from dqn_cli.data.rows import listed
from dqn_cli.data.tables import numbers
from dqn_cli.data.tables.files import database, folded, open_file
from dqn_cli.data.tables.times import looks_like_dates

# A whole name counts before a word in a name. The roles take their columns in this order.
_NAMES = {
    "reward": "rewards?|profit|payoff|gain|revenue|return|r",
    "action": "actions?|decision|choice|command|control|move|mode|act|a",
    "terminal": "terminals?|terminated|dones?|ended|end|finished",
    "time": "timestamp|datetime|time|date|timestep|step|t",
    "episode": "episode|site|trajectory|session|run|unit|device|machine|store|customer|user|id",
}
_MAX_ACTION_WORDS, _MAX_LINE_LENGTH = 20, 70
_UNKNOWN = "COLUMN"


class ColumnsNeededError(InputError):
    """Its message is the proposal."""


def propose_columns(path: str, written: str | tuple[str, ...] | None) -> str:
    """From the file at `path`. `written` is all of `data.path`."""
    with database() as connection:
        file = open_file(connection, path)
    cells = {name: file.cells(position) for position, name in enumerate(file.header) if name}
    kinds = {name: _kind(each) for name, each in cells.items()}
    rows = [[f"  {listed([name])}", kinds[name], listed(list(dict.fromkeys(each))[:3])] for name, each in cells.items()]
    roles = _roles(kinds, cells)
    observed = [name for name, kind in kinds.items() if kind in ("numbers", "flags") and name not in roles.values()]
    observed = [name for name in observed if not re.match(r"(next|new)[ _]|unnamed|index$", folded(name))]
    lines = [f"observations: [{', '.join(map(_as_yaml, observed)) or _UNKNOWN}]"]
    if len(lines[0]) > _MAX_LINE_LENGTH:
        lines = ["observations:", *(f"  - {_as_yaml(name)}" for name in observed)]
    lines += [f"{role}: {_as_yaml(roles[role]) if role in roles else _UNKNOWN}" for role in ("action", "reward")]
    lines += [f"{role}: {_as_yaml(roles[role])}" for role in ("episode", "time", "terminal") if role in roles]
    paths = _as_yaml(written) if isinstance(written, str) else json.dumps(written, ensure_ascii=False)
    return "\n".join(
        [
            f"{file.path} is a table, and data.columns must say what its columns mean. They are:\n",
            aligned(rows, left_aligned=3),
            "\nCheck these lines, and put them in a config. A higher reward must be better, so negate a cost.\n",
            f"data:\n  path: {paths}\n  columns:",
            *(f"    {line}" for line in lines),
        ]
    )


def _kind(cells: list[str]) -> str:
    present = [cell for cell in cells if cell]
    if not present:
        return "empty"
    if all(cell.lower() in numbers.FLAG_WORDS or cell in ("0", "1", "0.0", "1.0") for cell in present):
        return "flags"
    if sum(map(numbers.is_number, present)) > len(present) / 2:
        return "numbers"
    return "dates" if looks_like_dates(present) else "words"


def _roles(kinds: dict[str, str], cells: dict[str, list[str]]) -> dict[str, str]:
    dated = [name for name, kind in kinds.items() if kind == "dates"]
    roles = {"time": dated[0]} if dated else {}
    allowed = {"reward": ("numbers", "flags"), "terminal": ("flags",), "time": ("numbers",)}
    for role, pattern in _NAMES.items():
        free = [name for name in kinds if name not in roles.values() and kinds[name] in allowed.get(role, kinds[name])]
        found = [name for word in pattern.split("|") for name in free if re.fullmatch(word, folded(name))]
        # A time such as `cycle time` is more likely an observation.
        words = [word for word in pattern.split("|") if len(word) > 1 and role != "time"]
        found += [name for word in words for name in free if re.search(rf"(^|[\W_]){word}([\W_]|$)", folded(name))]
        if found:
            roles.setdefault(role, found[0])
    free = sorted((name for name in kinds if name not in roles.values()), key=lambda name: len(set(cells[name])))
    if "time" in roles and len(set(moments := cells[roles["time"]])) < len(moments):
        # The sites are what tells apart the rows of one time.
        sites = [name for name in free if len(set(zip(moments, cells[name], strict=True))) > 0.99 * len(moments)]
        if sites and len(set(cells[sites[0]])) <= len(moments) / 2:
            roles.setdefault("episode", sites[0])
    for name in free:
        if kinds[name] == "words" and name not in roles.values() and 1 < len(set(cells[name])) <= _MAX_ACTION_WORDS:
            roles.setdefault("action", name)
    return roles


def _as_yaml(text: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_/][\w ./-]*", text) and text.lower() not in ("null", *numbers.FLAG_WORDS)
    return text if is_plain else json.dumps(text, ensure_ascii=False)

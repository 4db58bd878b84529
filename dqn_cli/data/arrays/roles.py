"""What a log's arrays mean, by the names that the usual libraries give them."""

import math
import re
from pathlib import Path

from dqn_cli.core.errors import InputError
from dqn_cli.core.spec import Part
from dqn_cli.data.rows import Column, listed

MAX_KEYS = 16

_OWN_NAMES = re.compile(r"actions|rewards|terminals|timeouts|dones|(next_|final_)?(observations(\..*)?|masks)")
_SYNONYMS = {
    **dict.fromkeys(("terminations", "terminated"), "terminals"),
    **dict.fromkeys(("truncations", "truncated"), "timeouts"),
    **{f"{prefix}obs": f"{prefix}observations" for prefix in ("", "next_")},
    **{f"{prefix}action_mask{end}": f"{prefix}masks" for prefix in ("", "next_", "final_") for end in ("", "s")},
}

_OBSERVATION = r"(obs|observations?|states?|s)"
_EPISODE = r"(ep|eps|episodes?|traj|trajectory|trajectories|rollout)"
_MASK = r"(action_masks?|(legal|valid|avail|available)_actions(_masks?)?)"
# These have a number for each step. Several arrays may mark the same thing.
_MARKS = {
    "timeouts": r"(is_|infos?\.)?(time_?limits?([._]truncated)?|timed?_?outs?|trunc(s|ateds?|ations?)?)",
    "episode_ends": rf"{_EPISODE}_(terminals?|ends?|dones?|over)|is_last|end_of_episode|dones_float",
    "episode_starts": rf"{_EPISODE}_starts?|is_first|new_episodes?",
    "episode_lengths": rf"{_EPISODE}_(lengths?|lens?)",
    "episode_ids": rf"{_EPISODE}(_?(ids?|index|indices|idxs?|numbers?|nums?|no))?",
    "env_ids": r"env_(ids?|index|idx)",
    "terminals": r"(is_)?(terminal|terminateds?|termination)",
    "dones": r"(is_)?done",
    "continues": r"(not|non)_?(dones?|terminals?)",
    "valids": r"valids",
}
_OTHERS = {
    "next_observations": rf"(next|new)_?{_OBSERVATION}|{_OBSERVATION}_?(next|new|after|prime|tp1|2)",
    "observations": r"obs|observation",
    "next_masks": rf"(next|new)_{_MASK}",
    "masks": rf"(infos?\.)?{_MASK}",
}

Roles = dict[str, list[Column]]


def own_roles(path: Path, columns: dict[str, Column]) -> Roles:
    """The arrays that have dqn's own names, or Gymnasium's."""
    roles: Roles = {}
    for written, column in columns.items():
        name = _SYNONYMS.get(written, written.replace("/", "."))
        if _OWN_NAMES.fullmatch(name):
            _check_keys(path, name)
            column.check()
            if name in roles:
                raise InputError(f"{path} has two arrays that mean {name}, one of them {written}. Keep one.")
            if not column.shape[0]:
                raise InputError(f"{column.name} has no rows, so there is nothing to learn from.")
            roles[name] = [column]
    return roles


def all_roles(path: Path, columns: dict[str, Column]) -> Roles:
    """Also those under other libraries' names, where their shapes fit and dqn's own names leave the role open."""
    roles = own_roles(path, columns)
    if "rewards" not in roles:
        return roles
    steps = roles["rewards"][0].shape
    taken = [each[0] for each in roles.values()]
    for written, column in columns.items():
        if column in taken or not column.shape or not (role := _role_of(written, column, steps)):
            continue
        # Beside `observations` and `state`, `next_state` is of the second.
        if role.startswith("next_obs") and "state" in written and not {"state", "states"}.isdisjoint(columns):
            continue
        _check_keys(path, role)
        column.check()
        if role not in roles or role == "timeouts" or role.startswith("episode_"):
            roles.setdefault(role, []).append(column)
    # In OGBench and most JAX code, `masks` is 0 where nothing follows. An action mask has a flag for each action.
    if "masks" in roles and math.prod(roles["masks"][0].shape) == math.prod(steps):
        roles["continues"] = roles.pop("masks")
    # PettingZoo and RLlib keep the mask in the observation.
    for prefix in ("", "next_", "final_"):
        if inner := roles.get(f"{prefix}observations.action_mask"):
            roles.setdefault(f"{prefix}masks", inner)
    return roles


def _role_of(written: str, column: Column, steps: tuple[int, ...]) -> str | None:
    name = written.replace("/", ".")
    is_per_step = column.shape[0] == steps[0] and math.prod(column.shape) == math.prod(steps)
    is_numeric = column.dtype.kind in "biuf"
    for role, pattern in _MARKS.items():
        if re.fullmatch(pattern, name, re.IGNORECASE):
            if role.endswith("_ids"):
                return role if is_per_step and not column.dtype.hasobject else None
            # Ends, starts and lengths may be listed, with a row for each episode.
            is_list = role.startswith("episode_") and len(column.shape) == 1 and 0 < column.shape[0] < steps[0]
            return role if is_numeric and (is_list or (is_per_step and role != "episode_lengths")) else None
    for role, pattern in _OTHERS.items():
        keys = r"(?P<keys>\..*)?" if role.endswith("observations") else "(?P<keys>)"
        if found := re.fullmatch(f"({pattern}){keys}", name, re.IGNORECASE):
            return role + (found["keys"] or "") if column.shape[0] == steps[0] else None
    return None


def _check_keys(path: Path, name: str) -> None:
    keys = name.split(".")[1:]
    if len(keys) > MAX_KEYS or not all(keys):
        raise InputError(
            f"{path} has an array named {listed([name])}. Each dot in a name comes before a key of a Dict observation, "
            f"and there may be up to {MAX_KEYS}, none of them empty. Rename it."
        )


def array_name(part: Part) -> str:
    return "masks" if part.kind == "mask" else ".".join(map(str, ("observations", *part.path)))

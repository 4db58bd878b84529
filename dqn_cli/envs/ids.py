"""Looking an id up, and finding the one that was meant."""

import importlib
import os
import re
from difflib import get_close_matches
from pathlib import Path

import ale_py
import gymnasium
from gymnasium.envs.registration import EnvSpec as Registration

from dqn_cli.config.atari import is_atari
from dqn_cli.errors import InputError

gymnasium.register_envs(ale_py)
ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def package_to_import(env_id: str) -> str | None:
    """The package in `package:Id-v0`, unless it is one that the tool imports anyway."""
    package = env_id.rpartition(":")[0]
    return None if package in ("", "ale_py", "gymnasium") else package


def require_trust(env_id: str, source: Path, trust_code: bool) -> None:
    """Stored files are data: an id that came from one imports its package only if the user allows it."""
    if (package := package_to_import(env_id)) and not (trust_code or os.environ.get("DQN_TRUST_CODE") == "1"):
        raise InputError(
            f"{source} asks to import the Python package {package!r}, which runs its code. "
            "If you trust it, pass --trust-code or set DQN_TRUST_CODE=1."
        )


def find_registration(env_id: str) -> Registration:
    if package := package_to_import(env_id):
        _import(package)
    name = env_id.rpartition(":")[2]
    registration = gymnasium.registry.get(name)
    if registration is None:
        raise InputError(f"There is no environment {name}. {_advice(name)}")
    if _runs_on_ale(registration) and not is_atari(env_id):
        raise InputError(f"{env_id} is not one of the two supported styles of Atari id. {_advice(name)}")
    return registration


def rom_name(env_id: str) -> str:
    return str(find_registration(env_id).kwargs["game"])


def _import(package: str) -> None:
    if not all(part.isidentifier() for part in package.split(".")) or package.endswith(".py"):
        raise InputError(f"{package} is not a package name. Register the environment, and give it as package:Id-v0.")
    try:
        importlib.import_module(package)
    except ModuleNotFoundError as error:
        raise InputError(f"Cannot import {package}: {error}. Install it, or put its folder on PYTHONPATH.") from None


def _runs_on_ale(registration: Registration) -> bool:
    return str(registration.entry_point).startswith("ale_py")


def _stem(env_id: str) -> str:
    """The id without namespace, version, Atari variant, case or punctuation."""
    name = re.sub(r"noframeskip|deterministic|-ram|-v\d+$", "", env_id.rpartition("/")[2].lower())
    return re.sub(r"[\W_]", "", name)


def _advice(name: str) -> str:
    by_stem: dict[str, list[Registration]] = {}
    for registration in gymnasium.registry.values():
        if is_atari(registration.id) or not _runs_on_ale(registration):
            by_stem.setdefault(_stem(registration.id), []).append(registration)
    matches = get_close_matches(_stem(name), list(by_stem), n=1, cutoff=0.7)
    if not matches:
        return f"If a package registers it, write package:{name}."
    newest = sorted(by_stem[matches[0]], key=lambda option: (option.version or 0, not option.namespace), reverse=True)
    if _runs_on_ale(newest[0]) and len(newest) > 1:
        return f"Use {newest[0].id} (with sticky actions) or {newest[1].id} (without)."
    return f"Use {newest[0].id}."

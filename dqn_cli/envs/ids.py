"""Looking an id up, and finding the one that was meant."""

import re
import sys
import warnings
from difflib import get_close_matches
from importlib.metadata import entry_points
from types import ModuleType
from weakref import WeakKeyDictionary

import ale_py
import gymnasium
from gymnasium.envs.registration import EnvSpec as Registration

from dqn_cli import user_code
from dqn_cli.config.atari import is_atari
from dqn_cli.config.schema import PETTINGZOO, EnvConfig
from dqn_cli.core.errors import InputError
from dqn_cli.envs.games.registering import GameMaker, may_make_a_game, pettingzoo_registration

gymnasium.register_envs(ale_py)
ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
# ALE has these ROMs, but no ids for them: loading one ends the process.
MULTIPLAYER_ROMS = frozenset({"combat", "joust", "maze_craze", "warlords"})
_OLD_GYM = (
    "the old package, gym, and dqn uses Gymnasium. Use a version that imports gymnasium. Or install gym and shimmy, "
    "write a function that returns shimmy.GymV21CompatibilityV0 or GymV26CompatibilityV0, and give ./file.py:function."
)
# Gymnasium's registry keeps only the last of two files that register the same id.
_registered_by: WeakKeyDictionary[ModuleType, dict[str, Registration]] = WeakKeyDictionary()


def find_registration(env_id: str) -> Registration:
    source, _, name = env_id.rpartition(":")
    if env_id.startswith(PETTINGZOO):
        return pettingzoo_registration(env_id)
    if env_id.endswith(".py"):
        raise InputError(f"Name the class too: {env_id}:MyEnv.")
    if source:
        module, own = _import(env_id)
        is_file = user_code.file_of(env_id) is not None
        if hasattr(module, name) and (is_file or name not in gymnasium.registry):
            return _of_class(env_id)
        if is_file and name in own:
            return own[name]
        if is_file and name not in gymnasium.registry:
            if cause := _cause(name):
                raise InputError(f"There is no environment {name}. {cause}")
            if name.isidentifier() or not own:
                return _of_class(env_id)
            raise InputError(f"{source} does not register {name}. Its ids are: {', '.join(own)}.")
    if name not in gymnasium.registry:
        _register_plugin(name.partition("/")[0])
    registration = gymnasium.registry.get(name)
    if registration is None:
        raise InputError(f"There is no environment {name}. {_cause(name) or _advice(name)}")
    if _runs_on_ale(registration) and not is_atari(env_id):
        raise InputError(f"{env_id} is not one of the two supported styles of Atari id. {_advice(name)}")
    return registration


def is_vector(config: EnvConfig) -> bool:
    """Whether it can only be made as a Gymnasium `VectorEnv`."""
    return find_registration(config.id).entry_point is None


def _of_class(env_id: str) -> Registration:
    creator = user_code.load(env_id)
    if isinstance(creator, type) and issubclass(creator, gymnasium.vector.VectorEnv):
        return Registration("Custom-v0", vector_entry_point=user_code.load(env_id))
    return Registration("Custom-v0", GameMaker(creator, env_id) if may_make_a_game(creator) else creator)


def _import(env_id: str) -> tuple[ModuleType, dict[str, Registration]]:
    """The module that an id names, and the ids that importing it registered."""
    before = dict(gymnasium.registry)
    with warnings.catch_warnings():
        # An edited file is imported again.
        warnings.filterwarnings("ignore", ".*Overriding environment")
        try:
            module = user_code.import_source(env_id)
        except InputError as error:
            if getattr(error.__context__, "name", None) != "gym":
                raise
            raise InputError(f"{user_code.source_of(env_id)} is written for {_OLD_GYM}") from None
    new = {name: entry for name, entry in gymnasium.registry.items() if entry is not before.get(name)}
    return module, _registered_by.setdefault(module, new)


def rom_name(env_id: str) -> str:
    return str(find_registration(env_id).kwargs["game"])


def _register_plugin(namespace: str) -> None:
    """Some packages, such as MinAtar, register through an entry point that Gymnasium has stopped loading."""
    if not any(registration.namespace == namespace for registration in gymnasium.registry.values()):
        for plugin in entry_points(group="gymnasium.envs", name=namespace):
            with gymnasium.envs.registration.namespace(namespace), warnings.catch_warnings(action="ignore"):
                plugin.load()()


def _runs_on_ale(registration: Registration) -> bool:
    return str(registration.entry_point).startswith("ale_py")


def _stem(env_id: str) -> str:
    """The id without namespace, version, Atari variant, case or punctuation."""
    name = re.sub(r"noframeskip|deterministic|-ram|-v\d+$", "", env_id.rpartition("/")[2].lower())
    return re.sub(r"[\W_]", "", name)


def _cause(name: str) -> str | None:
    """Why Gymnasium does not have an id that exists elsewhere."""
    # The old package has ids of a user's only if their code has imported it. Up to 0.23, they are in `env_specs`.
    old = getattr(getattr(sys.modules.get("gym"), "envs", None), "registry", {})
    old_ids = getattr(old, "env_specs", old)
    if name in old_ids and not str(old_ids[name].entry_point).startswith(("gym.", "ale_py")):
        return f"It is registered only with {_OLD_GYM}"
    if name.startswith("classic/"):
        return f"For a game of PettingZoo's, write {PETTINGZOO}{name}."
    if _stem(name) in map(_stem, MULTIPLAYER_ROMS):
        return "That game is for two players or more, and ALE has no one-player mode of it. Choose another game."
    return None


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
        ram = " For the console's RAM, add --set env.kwargs.obs_type=ram" * ("-ram" in name.lower())
        return f"Use {newest[0].id} (with sticky actions) or {newest[1].id} (without).{ram}"
    return f"Use {newest[0].id}."

"""Which code a config would run, and whether the user has allowed it."""

import os
from pathlib import Path

from dqn_cli.config.references import references_in, source_of
from dqn_cli.config.schema import Config
from dqn_cli.config.yaml_io import Layer
from dqn_cli.core.errors import InputError
from dqn_cli.user_code import in_memory

# Importing these runs nothing that dqn does not run anyway.
_OWN_IMPORTS = ("ale_py", "gymnasium")


def env_code(config: Config) -> list[str]:
    """The references that making the environment would import."""
    source, name = source_of(config.env.id), config.env.id.rpartition(":")[2]
    # Without a version it may be no id, but any function of the package.
    is_own = not source or (source in _OWN_IMPORTS and "-v" in name)
    env = [] if is_own else [config.env.id]
    # Of Gymnasium's own wrappers, this one writes files where its arguments say.
    return env + [wrapper.id for wrapper in config.env.wrappers if source_of(wrapper.id) or "RecordVideo" in wrapper.id]


def network_code(config: Config) -> list[str]:
    """All that a policy needs in order to act."""
    network = config.network
    return [network.torso] * network.has_custom_torso + ([network.custom_head.id] if network.custom_head else [])


def playing_code(config: Config) -> list[str]:
    return env_code(config) + network_code(config)


def all_code(config: Config) -> list[str]:
    return list(dict.fromkeys(playing_code(config) + [plugin.id for _, plugin in config.plugins()]))


def not_named_in(written: Layer, code: list[str]) -> list[str]:
    """The references whose file or package the user has not written themselves, and so has not yet trusted."""
    named = {source_of(reference) or reference for reference in references_in(written.values)}
    return [reference for reference in code if (source_of(reference) or reference) not in named]


def require_trust(references: list[str], source: Path, trust_code: bool) -> None:
    """Stored files are data: code that one of them names is imported only if the user allows it."""
    references = [reference for reference in references if not in_memory.names_object(reference)]
    if references and not (trust_code or os.environ.get("DQN_TRUST_CODE") == "1"):
        names = " and ".join(sorted({repr(source_of(reference) or reference) for reference in references}))
        raise InputError(
            f"{source} asks to import the Python code {names}, which runs it. "
            "If you trust it, pass --trust-code (trust_code=True in Python) or set DQN_TRUST_CODE=1."
        )

"""Users' Python code: environments, wrappers, torsos and plug-ins. Other packages import only from here.

Work on such code takes three steps. `require_trust` refuses what only a stored file names. `reload_if_changed` takes
the files as they are now. `load` then imports from that snapshot, whatever is edited meanwhile.
"""

from dqn_cli.config.references import file_of, references_in, rewrite_references, source_of
from dqn_cli.user_code.copying import Copies, copy_code
from dqn_cli.user_code.dict_config import layer_of
from dqn_cli.user_code.hashes import changed_files, code_hashes, warn_of_changes, with_earlier_code
from dqn_cli.user_code.importing import import_source, load, reload_if_changed
from dqn_cli.user_code.in_memory import names_object
from dqn_cli.user_code.plugins import (
    LoadedPlugin,
    as_input_error,
    construct,
    distinct_names,
    load_plugin,
    require_signature,
)
from dqn_cli.user_code.snapshot import using_snapshot
from dqn_cli.user_code.transfer import PackedCode, pack
from dqn_cli.user_code.trust import all_code, env_code, network_code, not_named_in, playing_code, require_trust

__all__ = [
    "Copies",
    "LoadedPlugin",
    "PackedCode",
    "all_code",
    "as_input_error",
    "changed_files",
    "code_hashes",
    "construct",
    "copy_code",
    "distinct_names",
    "env_code",
    "file_of",
    "import_source",
    "layer_of",
    "load",
    "load_plugin",
    "names_object",
    "network_code",
    "not_named_in",
    "pack",
    "playing_code",
    "references_in",
    "reload_if_changed",
    "require_signature",
    "require_trust",
    "rewrite_references",
    "source_of",
    "using_snapshot",
    "warn_of_changes",
    "with_earlier_code",
]

"""Writing episodes as a Minari dataset."""

import json
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.logs import Trajectory
from dqn_cli.core.redaction import redact
from dqn_cli.core.spec import EnvSpec
from dqn_cli.data.minari_datasets.source import local_store
from dqn_cli.envs.making import make_env
from dqn_cli.envs.masks import KEY as MASK_KEY

_WORKER = Path(__file__).with_name("worker.py")
_ID = re.compile(r"([\w-]{2,}/)*[\w-]+-v\d+")


def minari_metadata(folder: Path, config: EnvConfig) -> dict[str, Any]:
    from minari import __version__
    from minari.serialization import serialize_space

    with closing(make_env(config)) as env:
        spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
        is_plain = all(space == getattr(env.unwrapped, name) for name, space in spaces.items())
    metadata = {name: serialize_space(space) for name, space in spaces.items()}
    # With this, `recover_environment` makes the environment. Gymnasium's record has no place for dqn's wrappers.
    known = gymnasium.registry.get(config.id)
    if known and isinstance(known.entry_point, str) and is_plain and not (config.wrappers or config.frame_skip):
        made = replace(known, kwargs=known.kwargs | config.kwargs, max_episode_steps=config.max_episode_steps)
        with suppress(TypeError, ValueError):
            metadata["env_spec"] = json.dumps(redact(json.loads(made.to_json())))
    return metadata | {"dataset_id": _dataset_id(folder), "minari_version": __version__}


def _dataset_id(folder: Path) -> str:
    """In Minari's own folder, a dataset's id is its path from there, and the folders above it are its namespace."""
    folder, store = Path(os.path.realpath(folder)), Path(os.path.realpath(local_store()))
    if folder.is_relative_to(store) and _ID.fullmatch(within := folder.relative_to(store).as_posix()):
        return within
    name = re.sub(r"[^\w-]", "-", folder.name)
    return name if _ID.fullmatch(name) else f"{name}-v0"


def register_namespace(dataset_id: str) -> None:
    from minari.namespace import create_namespace, list_local_namespaces

    if (namespace := dataset_id.rpartition("/")[0]) and namespace not in list_local_namespaces():
        create_namespace(namespace)


def write_minari(folder: Path, metadata: dict[str, Any], spec: EnvSpec, episodes: Iterable[Trajectory]) -> str | None:
    """Returns the cause if it fails. Another process writes, since HDF5 crashes the one in which a write has failed."""
    command, pipe = [sys.executable, "-P", str(_WORKER), str(folder)], subprocess.PIPE
    worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
    try:
        if _has_sent(worker, metadata) and all(_has_sent(worker, _fields(each, spec)) for each in episodes):
            _has_sent(worker, None)
        cause = worker.communicate()[0].decode(errors="replace").strip()
    finally:
        worker.kill()
        with suppress(OSError, ValueError):
            worker.communicate()
    return cause or (f"the process that wrote it ended with status {worker.returncode}" if worker.returncode else None)


def _has_sent(worker: "subprocess.Popen[bytes]", message: Any) -> bool:
    assert worker.stdin
    try:
        pickle.dump(message, worker.stdin, pickle.HIGHEST_PROTOCOL)
        worker.stdin.flush()
    except OSError:
        return False
    return True


def _fields(episode: Trajectory, spec: EnvSpec) -> dict[str, Any]:
    """Those of Minari's `EpisodeBuffer`."""
    arrays = [each.astype(part.space_dtype) for part, each in zip(spec.parts, spec.split(episode.frames), strict=True)]
    is_last = np.arange(len(episode.rewards)) == len(episode.rewards) - 1
    return {
        "observations": spec.nested(arrays[: len(spec.observed_parts)]),
        "actions": spec.actions.decode_rows(episode.actions),
        "rewards": episode.rewards,
        "terminations": is_last & episode.terminal,
        "truncations": is_last & (not episode.terminal),
        "infos": {MASK_KEY: arrays[-1]} if spec.is_masked else None,
    }

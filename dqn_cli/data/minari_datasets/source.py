"""Reading Minari's datasets, through Minari. Nothing is downloaded, and no code that one names is imported."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from importlib.util import find_spec
from operator import getitem
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Space

from dqn_cli.core.errors import DqnError, InputError, missing_extra
from dqn_cli.core.logs import Pieces
from dqn_cli.core.spec import EnvSpec
from dqn_cli.data import rows as read
from dqn_cli.data.source import Reading, Source
from dqn_cli.envs.masks import KEY as MASK_KEY


def require_minari() -> None:
    if not (find_spec("minari") and find_spec("h5py")):
        raise missing_extra("A Minari dataset", "minari")


def local_store() -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")


def folder_of(name: str) -> Path | None:
    """Where the data of this folder or local id lies."""
    folders = (Path(name, "data"), Path(name), local_store() / name / "data")
    return next((folder for folder in folders if os.path.isfile(folder / "metadata.json")), None)  # noqa: PTH113


class MinariLog(Source):
    has_next_masks = True

    def __init__(self, name: str, folder: Path, as_format_2: bool = False) -> None:
        require_minari()
        from minari import MinariDataset
        from minari.dataset.minari_storage import MinariStorage

        self.name = name
        with self._reading():
            metadata = MinariStorage.read_raw_metadata(folder)
            if not {"observation_space", "action_space"} <= metadata.keys() and not _names_a_known_env(metadata):
                raise InputError(
                    f"{name} does not state its spaces, and Minari would import the code that it names to find them. "
                    "Name its environment with --env, so that it is registered, or save it again with a newer Minari."
                )
            self._dataset = MinariDataset(folder)
            self.steps = int(self._dataset.total_steps)
            if not self.steps:
                raise InputError(f"{name} has no steps, so there is nothing to learn from.")
            first = self._dataset[0]
        self._infos = list(first.infos or {})
        is_observed = isinstance(first.observations, Mapping) and MASK_KEY in first.observations and not as_format_2
        self._masks_in = "infos" if MASK_KEY in self._infos else "observations" if is_observed else None
        self.has_masks = self._masks_in is not None

    def spaces(self, frame_stack: int) -> tuple[Space[Any], Space[Any]]:
        return self._dataset.observation_space, self._dataset.action_space

    def unused(self, spec: EnvSpec) -> list[str]:
        return [f"infos.{key}" for key in self._infos if not (key == MASK_KEY and spec.is_masked)]

    def check(self, reading: Reading) -> list[str]:
        """A dataset states its episodes and their endings, so nothing is taken on trust."""
        return []

    def pieces(self, reading: Reading) -> Iterator[Pieces]:
        block: list[Pieces] = []
        rows = 0
        with self._reading():
            for episode in self._dataset.iterate_episodes():
                block.append(self._pieces_of(episode, reading))
                if (rows := rows + len(episode)) >= reading.block_rows:
                    yield Pieces.joined(block)
                    block, rows = [], 0
        if block:
            yield Pieces.joined(block)

    def _pieces_of(self, episode: Any, reading: Reading) -> Pieces:
        def rows(name: str, values: Any, extra: int = 0) -> read.Rows:
            found = read.Rows(f"{self.name}: {name} of episode {episode.id}", np.asarray(values))
            if len(found.values) != len(episode) + extra:
                raise InputError(f"{found.name} has {len(found.values):,} rows, for {len(episode):,} steps.")
            return found

        spec, parts, masks = reading.spec, [], None
        for part in spec.observed_parts:
            try:
                values = reduce(getitem, part.path, episode.observations)
            except (LookupError, TypeError):
                raise InputError(f"{self.name} has no {part.name}, which the environment has.") from None
            parts.append(read.as_part(rows(part.name, values, extra=1), part, spec.frame_stack))
        if spec.is_masked and self._masks_in:
            values = read.finite_masks(np.asarray(getattr(episode, self._masks_in)[MASK_KEY]))
            masks = read.as_masks(rows(MASK_KEY, values, extra=1), spec, reading.mask_layout)
        taken, rewards = rows("actions", episode.actions), read.as_rewards(rows("rewards", episode.rewards))
        actions, terminal = read.as_actions(taken, spec), bool(episode.terminations[-1])
        read.refuse_masked_actions(taken, actions, masks, spec)
        score = rewards.sum() if terminal or episode.truncations[-1] else np.nan
        frames, most = read.as_frames(parts, masks, spec), reading.piece_steps(self.steps)
        cuts = np.arange(most, len(actions), most)
        is_last = np.arange(len(cuts) + 1) == len(cuts)
        return Pieces(
            np.insert(frames, cuts, frames[cuts], axis=0),
            actions,
            rewards,
            lengths=np.diff([0, *cuts, len(actions)]),
            terminals=is_last & terminal,
            continues=~is_last,
            scores=np.where(is_last, score, np.nan),
            episode_lengths=np.full(len(is_last), len(actions)),
        )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except DqnError:
            raise
        except Exception as error:
            raise InputError(f"Minari cannot read {self.name}: {type(error).__name__}: {error}") from None


def _names_a_known_env(metadata: dict[str, Any]) -> bool:
    """Whether Minari can find the spaces by making an environment that is registered here already."""
    named = json.loads(metadata.get("env_spec") or "{}")
    known = gymnasium.registry.get(named.get("id"))
    return known is not None and known.entry_point == named.get("entry_point") and not named.get("additional_wrappers")

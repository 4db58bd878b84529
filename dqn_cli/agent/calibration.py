"""Fits the networks' inputs and outputs to what training meets."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from dqn_cli.config.schema import NetworkConfig
from dqn_cli.core.experience import Array, State
from dqn_cli.core.outliers import without_outliers
from dqn_cli.core.ranks import Ranks
from dqn_cli.networks.inputs import Pixels, RunningMoments, Vector
from dqn_cli.networks.network import QNetwork

MAX_LOGGED_ROWS, MAX_LOGGED_BYTES = 20_000, 20_000_000


class WarmUp(Protocol):
    def median_parts(self) -> Sequence[Array]: ...

    def largest_values(self) -> Sequence[float]: ...

    def rms_reward(self) -> float: ...


class Calibration:
    def __init__(self, config: NetworkConfig, networks: Sequence[QNetwork], ranks: Ranks) -> None:
        # All ranks pool their rows, and so come to the same statistics.
        self._pool = ranks.pool
        self._networks = networks
        self._spec = networks[0].spec
        self._centers, self._scales_images = config.center_pixels, config.scale_images
        self._awaits_warm_up = True
        self._is_frozen = np.zeros(len(self._spec.parts), np.bool_)
        self._moments = {
            index: RunningMoments(part.shape)
            for index, part in enumerate(self._spec.parts)
            if part.kind == "vector" and config.normalize
        }

    def observe(self, observations: Array) -> None:
        if self._moments:
            parts = self._spec.split(observations[:, -1])
            self._add({index: parts[index] for index in self._moments})

    def observe_log(self, sample: Callable[[int], Array]) -> None:
        """`sample` gives up to so many of its observations. A glitch in a log must not flatten its column."""
        if self._moments:
            count = min(MAX_LOGGED_ROWS, MAX_LOGGED_BYTES // self._spec.frame_bytes + 1)
            parts = self._spec.split(sample(count)[:, -1])
            self._add({index: without_outliers(parts[index]) for index in self._moments})

    def _add(self, parts: dict[int, Array]) -> None:
        for index, rows in parts.items():
            self._moments[index].add(self._pool(rows))
            for encoder in self._encoders(index):
                assert isinstance(encoder, Vector)
                encoder.normalize_by(self._moments[index])

    def end_warm_up(self, warm_up: WarmUp) -> None:
        """Only the first call does anything."""
        if not self._awaits_warm_up:
            return
        self._awaits_warm_up = False
        for index, median in enumerate(warm_up.median_parts() if self._centers else ()):
            for encoder in self._encoders(index):
                if isinstance(encoder, Pixels):
                    encoder.center_on(np.median(self._pool(np.asarray(median)[None]), axis=0))
        for index, largest in enumerate(warm_up.largest_values() if self._scales_images else ()):
            for encoder in self._encoders(index):
                if isinstance(encoder, Pixels):
                    encoder.scale_to(float(self._pool(np.array([largest])).max()))
        for network in self._networks:
            if network.head.value_scale is not None and not self._is_frozen.any():
                network.head.value_scale.fill_(max(3 * float(self._pool(np.array([warm_up.rms_reward()])).mean()), 1))

    def freeze(self, new_parts: Sequence[int] = ()) -> None:
        """Keeps the statistics that the networks have now, except for these parts of the observation."""
        self._is_frozen[:] = [index not in new_parts for index in range(len(self._is_frozen))]
        self._awaits_warm_up = bool(new_parts)
        self._moments = {index: moments for index, moments in self._moments.items() if index in new_parts}

    def _encoders(self, index: int) -> list[object]:
        return [] if self._is_frozen[index] else [network.torso.encoders[index] for network in self._networks]

    def state_dict(self) -> State:
        moments = {str(index): moments.state_dict() for index, moments in self._moments.items()}
        frozen = {"is_frozen": self._is_frozen} if self._is_frozen.any() else {}
        return {"awaits_warm_up": self._awaits_warm_up, "moments": moments, **frozen}

    def load_state_dict(self, state: State) -> None:
        self._awaits_warm_up = state["awaits_warm_up"]
        self._is_frozen[:] = state.get("is_frozen", False)
        self._moments = {index: moments for index, moments in self._moments.items() if str(index) in state["moments"]}
        for index, moments in self._moments.items():
            moments.load_state_dict(state["moments"][str(index)])

"""`replay.sampler`: the user's choice of transitions. They never see the replay's slots."""

import numpy as np
from numpy.typing import NDArray

from dqn_cli.agent.plugins.views import SamplerView
from dqn_cli.config.schema import Config
from dqn_cli.core.experience import Array, State, read_only
from dqn_cli.core.seeding import Stream, generator
from dqn_cli.networks.network import seeded_torch
from dqn_cli.replay.samplers import Slots
from dqn_cli.user_code import load_plugin

NOT_ADMITTED = -1


class PluginSampler:
    def __init__(self, config: Config, rng: np.random.Generator) -> None:
        settings = config.replay
        assert settings.sampler, "the config names one"
        with seeded_torch(generator(config.seed, Stream.SAMPLER_WEIGHTS)):
            self.plugin = load_plugin("replay.sampler", settings.sampler, capacity=settings.capacity)
        self.step = 0
        self._rng, self._offset = rng, settings.priority_offset
        # Each transition's place in the order of their arrival.
        self._numbers = np.full(settings.capacity, NOT_ADMITTED)
        self._priorities = np.zeros(settings.capacity, np.float32)
        self._admitted, self._highest = 0, 1.0

    def admit(self, slots: Slots) -> None:
        self._numbers[slots] = self._admitted + np.arange(len(slots))
        self._priorities[slots] = self._highest
        self._admitted += len(slots)

    def retire(self, slots: Slots) -> None:
        self._numbers[slots] = NOT_ADMITTED

    def draw(self, count: int, beta: float, batches: int = 1) -> tuple[Slots, NDArray[np.float32]]:
        slots = np.flatnonzero(self._numbers != NOT_ADMITTED)
        # In float64, since NumPy refuses chances whose sum is off by float32's rounding.
        ages, priorities = self._admitted - 1 - self._numbers[slots], self._priorities[slots].astype(np.float64)
        view = SamplerView(self.step, self._rng, count, read_only(ages), read_only(priorities), beta)
        indices, weights = map(np.concatenate, zip(*(self._batch(view) for _ in range(batches)), strict=True))
        return slots[indices], weights

    def _batch(self, view: SamplerView) -> tuple[Array, Array]:
        result, shape = self.plugin.call(view), (view.batch_size,)
        has_weights = isinstance(result, tuple) and len(result) == 2 and np.ndim(result[0]) > 0
        indices, weights = map(np.asarray, result if has_weights else (result, np.ones(shape)))
        if indices.shape != shape or indices.dtype.kind not in "iu":
            raise self.plugin.wrong_result(
                f"returned {indices.dtype} of shape {indices.shape}. Return view.batch_size whole numbers, {shape}."
            )
        if not 0 <= indices.min() <= indices.max() < len(view.ages):
            raise self.plugin.wrong_result("returned an index that is out of range. Keep to 0 <= i < len(view.ages).")
        if weights.shape != shape or not (np.isfinite(weights) & (weights >= 0)).all():
            raise self.plugin.wrong_result("returned weights that are NaN, negative, or not one for each index.")
        return indices.astype(np.int64), weights.astype(np.float32)

    def prioritize(self, slots: Slots, priorities: Array) -> None:
        self._priorities[slots] = np.abs(priorities) + self._offset
        self._highest = max(self._highest, float(self._priorities[slots].max()))

    def state_dict(self) -> State:
        counters = {"admitted": self._admitted, "highest": self._highest, "rng": self._rng.bit_generator.state}
        return {"numbers": self._numbers, "priorities": self._priorities, **counters}

    def load_state_dict(self, state: State) -> None:
        self._numbers[:], self._priorities[:] = state["numbers"], state["priorities"]
        self._admitted, self._highest = state["admitted"], state["highest"]
        self._rng.bit_generator.state = state["rng"]

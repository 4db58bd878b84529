"""Reads the action masks of one environment, or of a vector environment's copies, in the forms that they come in."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.actions import ContinuousActions, FactoredActions, flat_mask, mask_flags, mask_values
from dqn_cli.core.errors import RunError
from dqn_cli.core.experience import Array
from dqn_cli.core.spec import EnvSpec
from dqn_cli.envs.masks import missing_mask


class MaskReader:
    """Nothing is chosen at an episode's end, so there a mask may be empty or missing. It is then read as all false."""

    def __init__(self, spec: EnvSpec, config: EnvConfig) -> None:
        self._spec, self._id, self._layout = spec, config.id, config.mask_layout
        self._is_additive: bool | None = None
        """The first mask with anything but zeros shows it."""

    def read(self, mask: Any, has_ended: bool) -> Array:
        try:
            if mask is None:
                raise ValueError("that is None")
            values, layout = mask_values(self._spec.actions, mask, self._layout)
            return flat_mask(self._spec.actions, self._flags(values), layout)
        except ValueError as error:
            if has_ended:
                return np.zeros(self._spec.actions.count, np.bool_)
            raise (missing_mask(self._id) if mask is None else self._fault(error)) from None

    def read_rows(self, given: Any, has_ended: NDArray[np.bool_]) -> Array:
        count = len(has_ended)
        if given is None:
            return np.tile(self.read(None, bool(has_ended.all())), (count, 1))
        if isinstance(given, np.ndarray) and given.dtype == object and given.shape == (count,):
            return np.array([self.read(mask, ended) for mask, ended in zip(given, has_ended, strict=True)])
        try:
            return self._rows(given, has_ended)
        except ValueError as error:
            raise self._fault(error) from None

    def allow_all_where_unknown(self, observations: Array) -> NDArray[np.bool_]:
        """Changes those observations, and returns which they are."""
        masks = self._spec.masks(observations)
        is_unknown = np.asarray(~masks.any(axis=1))
        masks[is_unknown] = 1
        return is_unknown

    def _rows(self, given: Any, has_ended: NDArray[np.bool_]) -> Array:
        actions, layout, count = self._spec.actions, self._layout, len(has_ended)
        assert not isinstance(actions, ContinuousActions), "continuous actions have no mask"
        try:
            if isinstance(given, tuple) and len(given) == len(actions.sizes) > 1 and np.ndim(given[0]) == 2:
                given, layout = np.concatenate(given, axis=1), "per_entry"
            if len(given) != count:
                raise ValueError
            values = np.asarray(given).reshape(count, -1)
        except (TypeError, ValueError):
            raise ValueError("that is not an array with a row for each copy") from None
        flags, is_factored = self._flags(values), isinstance(actions, FactoredActions)
        entries = np.split(flags, np.cumsum(actions.sizes[:-1]) if is_factored else 1, axis=1)
        is_empty = ~np.all([entry.any(axis=1) for entry in entries], axis=0)
        is_flat = (is_factored or len(actions.sizes) == 1) and flags.shape[1] == actions.count
        if is_flat and has_ended[is_empty].all():
            return np.asarray(flags & ~is_empty[:, None])
        masks, is_known = np.zeros((count, actions.count), np.bool_), ~(is_empty & has_ended)
        if is_known.any():
            distinct, places = np.unique(flags[is_known], axis=0, return_inverse=True)
            masks[is_known] = np.take([flat_mask(actions, row, layout) for row in distinct], places.ravel(), axis=0)
        return masks

    def _flags(self, values: Array) -> Array:
        flags = mask_flags(values, self._is_additive)
        if self._is_additive is None and values.any():
            self._is_additive = not (values > 0).any()
        return flags

    def _fault(self, error: ValueError) -> RunError:
        return RunError(f"{self._id} gave an action mask {error}. To go without masks, set env.action_mask: false.")

"""A head for games in which each move is a place on the board, so that what is learnt of one move holds for all."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from dqn_cli.config.schema import NetworkConfig
from dqn_cli.core.spec import EnvSpec
from dqn_cli.networks.heads import Head
from dqn_cli.networks.layers import Hidden, Stream
from dqn_cli.networks.noise import Noise
from dqn_cli.networks.values import DiscreteValues

SUMMARY_WIDTH = 32


class PerMoveHead(Head):
    """One small network values each move, from the features at its place and a summary of the whole observation."""

    def __init__(self, config: NetworkConfig, spec: EnvSpec, part_widths: Sequence[int]) -> None:
        """`part_widths` are the torso's features for each observed part. The board's are a map, channels last."""
        super().__init__(config.scale_values)
        [board] = spec.images
        index, (rows, columns) = spec.parts.index(board), board.sides
        self._start, self._end = sum(part_widths[:index]), sum(part_widths[: index + 1])
        self._shape = rows, columns, (channels := part_widths[index] // (rows * columns))
        self._places, self._count = config.move_places, spec.actions.count
        self.summary = Hidden((2 * channels + sum(part_widths), SUMMARY_WIDTH), config.layer_norm)
        self.stream = Stream(config, (channels + SUMMARY_WIDTH, *config.hidden), outputs=1)

    def forward(self, features: Tensor, noise: Noise) -> DiscreteValues:
        maps = features[:, self._start : self._end].reshape(-1, *self._shape)
        places = self._by_move(maps)
        summary = self.summary(torch.cat([places.max(dim=1).values, maps.mean(dim=(1, 2)), features], dim=1))
        # A last move with no place, such as a pass, goes by the summary alone.
        places = functional.pad(places, (0, 0, 0, self._count - places.shape[1]))
        inputs = torch.cat([places, summary[:, None].expand(-1, self._count, -1)], dim=2)
        return DiscreteValues(self.scaled(self.stream(inputs, noise)))

    def _by_move(self, maps: Tensor) -> Tensor:
        if self._places in ("columns", "rows"):
            return maps.max(dim=1 if self._places == "columns" else 2).values
        return (maps if self._places == "cells" else maps.transpose(1, 2)).flatten(1, 2)

"""The recurrent layer, and the sequences that it goes through."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

# The update gates' biases run from 0 to this, so that at first the units keep what they hold for 2 to 150 steps.
MAX_GATE_BIAS = 5


class Unroll(NamedTuple):
    burn_in: int
    """How many frames come before those that are learnt from."""
    burns_in: Tensor
    """Whether each sequence has such frames. If not, its stored state is that of its first step."""
    steps: Tensor
    """Sequences × steps: the frames after the burn-in whose values are wanted."""


class Sequences(list[Tensor]):
    """The parts of observations, with a row for each frame of each sequence in turn. With no `unroll`, each has one."""

    def __init__(self, parts: Iterable[Tensor], states: Tensor, unroll: Unroll | None = None) -> None:
        super().__init__(parts)
        self.states, self.unroll = states, unroll
        self.unrolled: dict[nn.Module, Tensor] = {}
        """What each recurrent layer has made of these frames, for a later pass to use."""

    def at_steps(self, steps: Tensor) -> "Sequences":
        """The same frames, of which other steps are wanted."""
        assert self.unroll, "a single frame has no other steps"
        other = Sequences(self, self.states, self.unroll._replace(steps=steps))
        other.unrolled = self.unrolled
        return other

    def wanted(self, rows: Tensor) -> Tensor:
        """From a row for each frame to a row for each step whose values are wanted."""
        if self.unroll is None:
            return rows
        return _at(rows.view(len(self.states), -1, rows.shape[1]), self.unroll.burn_in + self.unroll.steps)


class Recurrent(nn.Module):
    """A GRU, whose state is given to the head beside the features of the present frame."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.gru = nn.GRU(inputs, width, batch_first=True)
        # With the usual biases a unit halves its state at each step, and no gradient reaches far (Tallec et al., 2018).
        with torch.no_grad():
            self.gru.get_parameter("bias_hh_l0")[width : 2 * width] = torch.linspace(0, MAX_GATE_BIAS, width)

    def forward(self, encode: Callable[[], Tensor], sequences: Sequences, can_share: bool) -> Tensor:
        """`encode` gives each frame's features. If `can_share`, they are the same in every pass over these frames."""
        outputs = sequences.unrolled.get(self) if can_share else None
        if outputs is None:
            features = encode()
            # Always float32, since the state's rounding would add up over the steps.
            with torch.autocast(features.device.type, enabled=False):
                outputs = self._with_states(features.float(), sequences)
        if sequences.unroll is None:
            return outputs
        if can_share:
            sequences.unrolled[self] = outputs
        return _at(outputs, sequences.unroll.steps)

    def unroll(self, frames: Tensor, first: Tensor) -> Tensor:
        """The state after each frame of each sequence."""
        states: Tensor = self.gru(frames, first[None])[0]
        return states

    def _with_states(self, features: Tensor, sequences: Sequences) -> Tensor:
        states, unroll = sequences.states, sequences.unroll
        if unroll is None:
            return torch.cat([features, torch.gru_cell(features, states, *self.gru.parameters())], dim=1)
        frames = features.view(len(states), -1, features.shape[1])
        if unroll.burn_in:
            # The stored state came from older weights. These steps bring it up to date (Kapturowski et al., 2019).
            with torch.no_grad():
                burnt_in = self.unroll(frames[:, : unroll.burn_in], states)[:, -1]
            states, frames = torch.where(unroll.burns_in[:, None], burnt_in, states), frames[:, unroll.burn_in :]
        return torch.cat([frames, self.unroll(frames, states)], dim=2)


def _at(frames: Tensor, steps: Tensor) -> Tensor:
    rows = steps + frames.shape[1] * torch.arange(len(frames), device=steps.device)[:, None]
    return frames.flatten(0, 1).index_select(0, rows.flatten())

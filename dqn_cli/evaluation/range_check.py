"""Flags observations that are not finite, or lie outside the range that a policy has learnt from.

That range covers every rank's observations, the log apart from its held-out steps, and the range of an `--init-from`
policy. A long log is sampled. Glitches are left out: at each end, up to one value in 200 that is set apart by a gap
wider than all the rest. An environment can have up to 127 of those at each end. Beside an otherwise constant feature,
three values are enough to count as real.
"""

import numpy as np
import torch
from torch import Tensor, nn

from dqn_cli.core.experience import Array
from dqn_cli.core.ranges import Range, Ranges, bounded_entries
from dqn_cli.core.spec import Part
from dqn_cli.networks.inputs import MAX_DEVIATIONS, Vector
from dqn_cli.networks.network import QNetwork

# Fresh, ordinary data often goes a little beyond a range. This share of its width is allowed at each end.
MARGIN = 0.1
_LARGEST = float(np.finfo(np.float32).max)


class Limits(nn.Module):
    """For a vector or an image."""

    low: Tensor
    high: Tensor

    def __init__(self, low: Array, high: Array) -> None:
        super().__init__()
        for name, limits in (("low", low), ("high", high)):
            self.register_buffer(name, torch.tensor(limits.clip(-_LARGEST, _LARGEST), dtype=torch.float32))

    def forward(self, values: Tensor) -> Tensor:
        # NaN fails both comparisons.
        return ~((values.float() >= self.low) & (values.float() <= self.high))


class KnownCategories(nn.Module):
    first: Tensor
    last: Tensor
    offsets: Tensor
    is_unseen: Tensor

    def __init__(self, part: Part, known: Range | None) -> None:
        super().__init__()
        first, sizes = torch.tensor(part.starts), torch.tensor(part.sizes)
        is_unseen = torch.full((sum(part.sizes),), known is not None)
        is_unseen[list(known.seen if known else ())] = False
        self.register_buffer("first", first)
        self.register_buffer("last", first + sizes - 1)
        self.register_buffer("offsets", sizes.cumsum(0) - sizes - first)
        self.register_buffer("is_unseen", is_unseen)

    def forward(self, values: Tensor) -> Tensor:
        nearest = values.long().maximum(self.first).minimum(self.last)
        return (nearest != values.long()) | self.is_unseen[nearest + self.offsets]


class RangeCheck(nn.Module):
    def __init__(self, network: QNetwork, ranges: Ranges) -> None:
        super().__init__()
        self._parts = network.spec.observed_parts
        pairs = zip(self._parts, network.torso.encoders, strict=True)
        self.checks = nn.ModuleList(_check(part, encoder, ranges.get(part.name)) for part, encoder in pairs)

    def entries(self, stacks: list[Tensor]) -> list[Tensor]:
        """For each observed part, with axes of rows and frames: rows × entries, true where one is out of range."""
        flags = []
        for check, stack in zip(self.checks, stacks, strict=False):
            frames = stack.reshape(stack.shape[0], stack.shape[1], -1)
            outside = check(frames)
            newest = outside[:, -1]
            if stack.shape[1] > 1:
                # Frames of zeros pad a stack at an episode's start.
                is_padding = (frames[:, :-1].float() == 0).all(dim=2, keepdim=True)
                newest = newest | (outside[:, :-1] & ~is_padding).any(dim=1)
            flags.append(newest)
        return flags

    def forward(self, stacks: list[Tensor]) -> Tensor:
        return torch.cat(self.entries(stacks), dim=1).any(dim=1)

    def limits(self) -> dict[str, dict[str, list[float]]]:
        """By the name of each part that is not of categories."""
        pairs = zip(self._parts, self.checks, strict=True)
        limited = {part.name: check for part, check in pairs if isinstance(check, Limits)}
        return {name: {"low": check.low.tolist(), "high": check.high.tolist()} for name, check in limited.items()}


def _check(part: Part, encoder: nn.Module, known: Range | None) -> nn.Module:
    if part.kind == "categories":
        return KnownCategories(part, known)
    if known:
        low, high = np.array(known.low), np.array(known.high)
        return Limits(low - MARGIN * (high - low), high + MARGIN * (high - low))
    if isinstance(encoder, Vector) and encoder.normalized:
        # The network clips its input there, so it cannot have learnt anything about what lies beyond.
        mean, reach = encoder.mean.double().numpy(), MAX_DEVIATIONS / encoder.inverse_std.double().numpy()
        return Limits(np.ravel(mean - reach), np.ravel(mean + reach))
    unlimited = np.full(bounded_entries(part), np.inf)
    return Limits(-unlimited, unlimited)


def describe_coverage(network: QNetwork, ranges: Ranges) -> str:
    """What is flagged, in sentences."""
    parts = network.spec.observed_parts
    kinds = {part.kind for part in parts}
    causes = ["a value that is not finite"]
    has_ranges = all(part.name in ranges for part in parts)
    if has_ranges:
        causes += ["a feature outside the range that the policy learnt from"] * ("vector" in kinds)
        causes += ["a pixel darker or brighter than those that the policy learnt from"] * ("image" in kinds)
        causes += ["a category that the policy never met"] * ("categories" in kinds)
    else:
        is_normalized = any(isinstance(each, Vector) and each.normalized for each in network.torso.encoders)
        causes += [f"a feature over {MAX_DEVIATIONS} standard deviations from its mean in training"] * is_normalized
        causes += ["a category outside its space"] * ("categories" in kinds)
    causes += ["a mask that allows no action"] * network.spec.is_masked
    flagged = f"a row with {', or '.join(causes)}."
    if has_ranges:
        return f"out_of_range flags {flagged}"
    return f"This policy was stored without the range that it learnt from, so out_of_range flags only {flagged}"

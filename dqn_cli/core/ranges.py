"""The range of the observations that a policy has learnt from."""

from collections.abc import Iterable
from dataclasses import dataclass

from dqn_cli.core.spec import EnvSpec, Part


@dataclass(frozen=True)
class Range:
    """Of one part of the observations."""

    low: tuple[float, ...] = ()
    """For each entry of a vector. An image has one for all its pixels."""
    high: tuple[float, ...] = ()
    seen: tuple[int, ...] = ()
    """For categories: the values that occurred, as places in the part's one-hot encoding."""

    def union(self, other: "Range") -> "Range":
        low, high = map(min, self.low, other.low), map(max, self.high, other.high)
        return Range(tuple(low), tuple(high), tuple(sorted({*self.seen, *other.seen})))

    def fits(self, part: Part) -> bool:
        return (
            len(self.low) == len(self.high) == bounded_entries(part)
            and all(-(2**128) < low <= high < 2**128 for low, high in zip(self.low, self.high, strict=True))
            and all(0 <= place < sum(part.sizes) for place in self.seen)
        )


Ranges = dict[str, Range]
"""By the part's name. A part that nothing is known of is left out."""


def bounded_entries(part: Part) -> int:
    return {"vector": part.size, "image": 1}.get(part.kind, 0)


def union(several: Iterable[Ranges]) -> Ranges:
    joined: Ranges = {}
    for ranges in several:
        joined |= {name: each.union(joined.get(name, each)) for name, each in ranges.items()}
    return dict(sorted(joined.items()))


def fitting(ranges: Ranges, spec: EnvSpec) -> Ranges:
    """Those that are of this spec's parts."""
    parts = {part.name: part for part in spec.observed_parts}
    return {name: each for name, each in ranges.items() if name in parts and each.fits(parts[name])}

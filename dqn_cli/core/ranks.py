"""The ranks that train one agent. Without torchrun there is one, and nothing here needs torch."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from dqn_cli.core.experience import Array

if TYPE_CHECKING:
    from torch import Tensor

Value = TypeVar("Value")


class Ranks:
    """A single process. Rank 0 decides everything, so ranks cannot disagree on when to log, save or stop.

    Only it uses `build` and `call`. From `gather` on, the methods are collective: all ranks call them in turn.
    """

    rank = 0
    size = local_size = 1

    @property
    def seed_index(self) -> tuple[int, ...]:
        """Sets this rank's random streams apart. Rank 0 has those of a run by itself."""
        return (self.rank,) if self.rank else ()

    def build(self, make: Callable[..., Value], *arguments: Any) -> Value:
        """Every rank makes an object, which is told its `ranks`. Returns rank 0's."""
        return make(*arguments, ranks=self)

    def call(self, method: Callable[..., Value], *arguments: Any) -> list[Value]:
        """Every rank calls this method of the object that it has built. Returns all the results."""
        return [method(*arguments)]

    def serve(self) -> None:
        """The other side of `build` and `call`: the whole life of a rank other than 0."""

    def gather(self, value: Value) -> list[Value]:
        return [value]

    def pool(self, rows: Array) -> Array:
        """Every rank's rows, which have the same shape."""
        return rows

    def average(self, tensors: Sequence["Tensor"]) -> None:
        """Replaces each by its mean over the ranks."""

    def copy_from_first(self, tensors: Sequence["Tensor"]) -> None:
        """Replaces each by rank 0's."""


ALONE = Ranks()

"""The ranks that train one agent. Without torchrun the team is one process, and nothing here needs torch."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from dqn_cli.core.experience import Array

if TYPE_CHECKING:
    import torch


class Team:
    """A team of one. Every method is collective: all ranks call it, in the same order."""

    rank = local_rank = 0
    size = local_size = 1

    @property
    def seed_index(self) -> tuple[int, ...]:
        """Sets this rank's random streams apart. Rank 0 has those of a run by itself."""
        return (self.rank,) if self.rank else ()

    def broadcast(self, value: Any) -> Any:
        """Rank 0's value."""
        return value

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value."""
        return [value]

    def all(self, condition: bool) -> bool:
        return all(self.gather(condition))

    def pool(self, rows: Array) -> Array:
        """Every rank's rows, which have the same shape."""
        return rows

    def averager(self, device: "torch.device") -> Callable[[list["torch.Tensor"]], None] | None:
        """What replaces tensors on this device by their mean over the ranks. None where there is nothing to do."""
        return None


ALONE = Team()


@contextmanager
def join_team() -> Iterator[Team]:
    # Other launchers set RANK and WORLD_SIZE for jobs that have nothing to do with each other.
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1":
        yield ALONE
        return
    from dqn_cli.distributed.torchrun import distributed_team

    with distributed_team() as team:
        yield team

"""A team over torch.distributed: gloo for orders and statistics, and for gradients NCCL if they are on GPUs."""

import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed

from dqn_cli.core import hardware
from dqn_cli.core.errors import InputError, RunError
from dqn_cli.core.experience import Array
from dqn_cli.distributed.ranks import Team

# The other ranks wait while rank 0 evaluates. A process that dies is noticed at once, and a lost host only now.
MAX_WAIT = timedelta(hours=3)
SHORT_MESSAGE_BYTES = 1_024


class DistributedTeam(Team):
    def __init__(self) -> None:
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        self.local_rank, self.local_size = int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])

    def broadcast(self, value: Any) -> Any:
        return self.gather(None if self.rank else value)[0]

    def gather(self, value: Any) -> list[Any]:
        # Torch's own way takes two exchanges, the first for the sizes. Nearly all our values fit in one.
        message = pickle.dumps(value)
        padded = (
            message.ljust(SHORT_MESSAGE_BYTES) if len(message) <= SHORT_MESSAGE_BYTES else bytes(SHORT_MESSAGE_BYTES)
        )
        messages = self.pool(np.frombuffer(padded, np.uint8)[None])
        if messages[:, 0].all():
            return [pickle.loads(row.tobytes()) for row in messages]
        values: list[Any] = [None] * self.size
        with _explained():
            distributed.all_gather_object(values, value)
        return values

    def pool(self, rows: Array) -> Array:
        own = torch.tensor(rows)
        pieces = [torch.empty_like(own) for _ in range(self.size)]
        with _explained():
            distributed.all_gather(pieces, own)
        return torch.cat(pieces).numpy()

    def averager(self, device: torch.device) -> Callable[[list[Tensor]], None]:
        if device.type == "cuda" and torch.cuda.device_count() < self.local_size:
            raise InputError(
                f"{self.local_size} ranks on this machine need a GPU each. Start fewer, or use --device cpu."
            )
        group = distributed.new_group(backend="nccl") if device.type == "cuda" else None

        def average(tensors: list[Tensor]) -> None:
            # One message: each costs far more than its bytes do.
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            with _explained():
                distributed.all_reduce(flat, group=group)
            for tensor, mean in zip(
                tensors, torch.split(flat / self.size, [each.numel() for each in tensors]), strict=True
            ):
                tensor.copy_(mean.view(tensor.shape))

        return average


@contextmanager
def distributed_team() -> Iterator[Team]:
    """Rank 0 dismisses the others as it leaves. If it fails, their next call does."""
    distributed.init_process_group("gloo", timeout=MAX_WAIT)
    try:
        team = DistributedTeam()
        hardware.limit_cores(max(hardware.usable_cores() // team.local_size, 1))
        # `cuda` then means this rank's own GPU.
        if team.local_rank < torch.cuda.device_count():
            torch.cuda.set_device(team.local_rank)
        yield team
        if team.rank == 0:
            with suppress(RunError):
                team.broadcast(None)
    finally:
        distributed.destroy_process_group()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "onnection" not in str(error):
            raise
        raise RunError("Another rank has ended. Its own message says why.") from None

"""Ranks over torch.distributed: gloo for calls and statistics, and for gradients NCCL if they are on GPUs."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from datetime import timedelta
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, distributed

from dqn_cli.core import hardware
from dqn_cli.core.errors import RunError
from dqn_cli.core.experience import Array
from dqn_cli.core.ranks import Ranks, Value
from dqn_cli.core.signals import StopRequest

# The other ranks wait while rank 0 evaluates. A process that dies is noticed at once, and a lost host only now.
MAX_WAIT = timedelta(hours=3)


class TorchrunRanks(Ranks):
    def __init__(self, stop: StopRequest) -> None:
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        self.local_size = int(os.environ["LOCAL_WORLD_SIZE"])
        self._stop = stop

    def build(self, make: Callable[..., Value], *arguments: Any) -> Value:
        self.broadcast((make, arguments))
        return super().build(make, *arguments)

    def call(self, method: Callable[..., Value], *arguments: Any) -> list[Value]:
        self.broadcast((method.__name__, arguments, self._stop.is_saving, self._stop.usual_seconds))
        return self._reply(method(*arguments))

    def serve(self) -> None:
        self._stop.defer()
        self._stop.waiting_for = f"rank {self.rank}'s step to end"
        if order := self._next_order():
            built: Any = super().build(order[0], *order[1])
            with closing(built):
                while order := self._next_order():
                    name, arguments, is_part_of_save, self._stop.usual_seconds = order
                    with self._stop.saving() if is_part_of_save else nullcontext():
                        result = getattr(built, name)(*arguments)
                    with self._stop.saving():
                        self._reply(result)

    def _next_order(self) -> Any:
        """A rank that waits for the others does not hang: rank 0 may be saving, and if it gives up, this fails."""
        with self._stop.saving():
            return self.broadcast(None)

    def _reply(self, result: Value) -> list[Value]:
        """A stop signal that any rank has had travels with the results."""
        results, signals = zip(*self.gather((result, self._stop.signal)), strict=True)
        self._stop.signal = self._stop.signal or next(filter(None, signals), None)
        return list(results)

    def broadcast(self, value: Any) -> Any:
        """Rank 0's value."""
        values = [value]
        _collective(distributed.broadcast_object_list, values, src=0)
        return values[0]

    def gather(self, value: Value) -> list[Value]:
        values = [value] * self.size
        _collective(distributed.all_gather_object, values, value)
        return values

    def pool(self, rows: Array) -> Array:
        own = torch.tensor(rows)
        pieces = [torch.empty_like(own) for _ in range(self.size)]
        _collective(distributed.all_gather, pieces, own)
        return torch.cat(pieces).numpy()

    def average(self, tensors: Sequence[Tensor]) -> None:
        with self._joined(tensors) as (flat, group):
            _collective(distributed.all_reduce, flat, group=group)
            flat /= self.size

    def copy_from_first(self, tensors: Sequence[Tensor]) -> None:
        with self._joined(tensors) as (flat, group):
            _collective(distributed.broadcast, flat, src=0, group=group)

    @contextmanager
    def _joined(self, tensors: Sequence[Tensor]) -> Iterator[tuple[Tensor, Any]]:
        """As one tensor, which is then copied back: a message costs far more than its bytes do."""
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        yield flat, self._nccl if flat.is_cuda else None
        for tensor, values in zip(tensors, torch.split(flat, [each.numel() for each in tensors]), strict=True):
            tensor.copy_(values.view(tensor.shape))

    @cached_property
    def _nccl(self) -> Any:
        return distributed.new_group(backend="nccl")


@contextmanager
def process_group(stop: StopRequest) -> Iterator[Ranks]:
    """Rank 0 dismisses the others as it leaves. If it fails, their next call does."""
    distributed.init_process_group("gloo", timeout=MAX_WAIT)
    try:
        ranks = TorchrunRanks(stop)
        hardware.limit_cores(max(hardware.usable_cores() // ranks.local_size, 1))
        # `cuda` then means this rank's own GPU.
        if (local_rank := int(os.environ["LOCAL_RANK"])) < torch.cuda.device_count():
            torch.cuda.set_device(local_rank)
        yield ranks
        if ranks.rank == 0:
            with suppress(RunError):
                ranks.broadcast(None)
    finally:
        distributed.destroy_process_group()


def _collective(operation: Callable[..., object], *arguments: Any, **keywords: Any) -> None:
    try:
        operation(*arguments, **keywords)
    except RuntimeError as error:
        reason = str(error).strip().partition("\n")[0]
        raise RunError(f"The ranks have lost touch. If one has ended, its own message says why. ({reason})") from None

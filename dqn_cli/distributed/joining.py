"""Finding out whether torchrun started this process. Only then is torch imported."""

import os
from contextlib import AbstractContextManager, nullcontext

from dqn_cli.core.ranks import ALONE, Ranks
from dqn_cli.core.signals import StopRequest


def join_ranks(stop: StopRequest) -> AbstractContextManager[Ranks]:
    # Other launchers set RANK and WORLD_SIZE for jobs that have nothing to do with each other.
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1":
        return nullcontext(ALONE)
    from dqn_cli.distributed.torchrun import process_group

    return process_group(stop)

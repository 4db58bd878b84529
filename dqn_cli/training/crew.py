"""The loops of all ranks, moved as one. Rank 0 decides everything, and orders the others to do as it does.

So the ranks cannot disagree on when to log, save or stop, and only rank 0 knows the run directory's rules.
"""

import statistics
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from dqn_cli.core import hardware
from dqn_cli.core.experience import Episode, State
from dqn_cli.core.signals import StopRequest
from dqn_cli.distributed.ranks import Team
from dqn_cli.runs.checkpoints import Checkpoint, write_rank_state
from dqn_cli.training.build import build_loop
from dqn_cli.training.plan import Plan

PER_RANK = ("loss", "q_mean", "lr")


class Crew:
    """Rank 0's side. Alone, it is just the loop."""

    def __init__(self, plan: Plan, stop: StopRequest) -> None:
        self._team, self._stop = plan.team, stop
        self._team.broadcast((plan.job.config, plan.compute, plan.initial_weights))
        self.loop = build_loop(plan.job.config, plan.compute, plan.initial_weights, self._team)

    def start(self) -> None:
        self._everyone("start", own=self.loop.start)

    def restore(self, checkpoint: Checkpoint, state: State) -> list[str]:
        """Returns the reasons, if any, why the run will not go on as it would have."""
        replies = self._everyone("restore", checkpoint, own=lambda: self.loop.load_state_dict(state))
        return list(dict.fromkeys(reason for reasons in replies for reason in reasons))

    def advance(self) -> list[Episode]:
        replies = self._everyone("advance", own=lambda: (self.loop.advance(), None))
        for signal in filter(None, (signal for _, signal in replies)):
            self._stop.signal = self._stop.signal or signal
        return [episode for episodes, _ in replies for episode in episodes]

    def take_scalars(self) -> dict[str, float]:
        """By TensorBoard tag."""
        ranks = self._everyone("take_scalars", own=self.loop.take_scalars)
        scalars = {f"train/{name}": statistics.fmean(values[name] for values in ranks) for name in ranks[0]}
        for rank, values in enumerate(ranks if len(ranks) > 1 else ()):
            scalars |= {f"rank{rank}/{name}": values[name] for name in PER_RANK if name in values}
        return scalars

    def save(self, scratch: Path, with_replay: bool) -> None:
        """Has the other ranks add their parts to a checkpoint."""
        for error in filter(None, self._everyone("save", scratch.absolute(), with_replay, own=lambda: None)):
            raise error

    def _everyone(self, order: str, *arguments: Any, own: Callable[[], Any]) -> list[Any]:
        self._team.broadcast((order, arguments))
        return self._team.gather(own())


def follow(team: Team, stop: StopRequest) -> None:
    """The whole life of a rank other than 0. A signal that it gets is passed on to rank 0."""
    stop.defer()
    if (setup := team.broadcast(None)) is None:
        return
    config, compute, initial_weights = setup
    loop = build_loop(
        config, replace(compute, threads=min(compute.threads, hardware.usable_cores())), initial_weights, team
    )

    def save(scratch: Path, with_replay: bool) -> OSError | None:
        try:
            write_rank_state(scratch, team.rank, {"loop": loop.state_dict(with_replay)})
        except OSError as error:
            return error
        return None

    orders: dict[str, Callable[..., Any]] = {
        "start": loop.start,
        "restore": lambda checkpoint: loop.load_state_dict(checkpoint.state(team.rank)["loop"]),
        "advance": lambda: (loop.advance(), stop.signal),
        "take_scalars": loop.take_scalars,
        "save": save,
    }
    with closing(loop.envs):
        while order := team.broadcast(None):
            team.gather(orders[order[0]](*order[1]))

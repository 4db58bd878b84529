"""How fast a run will go on this machine, from a short trial of the real loop."""

import time
from contextlib import closing
from typing import NamedTuple

from dqn_cli.backends.compute import Compute
from dqn_cli.config.budget import with_values
from dqn_cli.config.schema import Config
from dqn_cli.training.inputs import Inputs
from dqn_cli.training.loop import Loop

TIMING_TRIAL_SECONDS = 1.5


class Speed(NamedTuple):
    seconds_to_start: float
    seconds_per_step: float


def estimate_seconds(config: Config, inputs: Inputs, compute: Compute, first_step: int) -> float:
    """The training time, without evaluations, from a short trial of the real loop with and without updates."""
    left = max(config.steps - first_step, 0)
    warm_up = min(max(config.learner.learning_starts - first_step, 0), left)
    is_before_demonstrations = config.data.use == "demonstrations" and not first_step
    first_updates = config.data.first_updates * config.learner.update_every * is_before_demonstrations
    phases = ((warm_up, False), (left - warm_up + first_updates, True))
    return sum(
        steps * time_loop(config, inputs, compute, learning).seconds_per_step for steps, learning in phases if steps
    )


def time_loop(
    config: Config, inputs: Inputs, compute: Compute, learning: bool, seconds: float = TIMING_TRIAL_SECONDS
) -> Speed:
    """Runs the real loop for this long, with or without updates."""
    changes = {"learner.learning_starts": 0, "exploration.decay_steps": 0}
    trial = with_values(config, changes if learning else {"learner.learning_starts": 2**62})
    started = time.perf_counter()
    with closing(Loop(trial, compute, inputs=inputs)) as loop:
        loop.start()
        seconds_to_start = time.perf_counter() - started
        # The first calls plan kernels and allocate.
        while loop.agent.updates < 3 if learning else not loop.step:
            loop.advance()
        first_step, started = loop.step, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < seconds:
            loop.advance()
        return Speed(seconds_to_start, elapsed / (loop.step - first_step))

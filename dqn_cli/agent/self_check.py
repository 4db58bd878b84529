"""Holds a back end that asks for it against `eager` before a run trusts it. That also makes all its recordings."""

import copy
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch

from dqn_cli.agent.learner import Learner
from dqn_cli.backends.choice import BACKENDS
from dqn_cli.backends.compute import Compute, unrepeatable_kernels
from dqn_cli.config.schema import Config
from dqn_cli.core.errors import RunError
from dqn_cli.core.experience import Array, Batch, State
from dqn_cli.core.messages import say
from dqn_cli.core.ranks import Ranks
from dqn_cli.core.spec import EnvSpec, Part
from dqn_cli.learning.soap import OBSERVE_EVERY, REFRESH_EVERY
from dqn_cli.networks.network import QNetwork

# A recording and two replays of SOAP's observing, which comes in every other trial.
TRIALS = 6
# As a share of what an update changes. A stale tensor or a lost kernel comes to about 1.
TOLERANCE = 0.01
# Where sums have no fixed order, Adam turns the rounding of each tiny gradient into a whole step.
UNREPEATABLE_TOLERANCE = 0.2
DISTINCT_FRAMES = 16


def checked_learner(
    config: Config, network: QNetwork, compute: Compute, rng: np.random.Generator, ranks: Ranks, reward_scale: float = 1
) -> Learner:
    """A learner on `compute`'s back end, or on `eager` if that fails its check. The check leaves no trace in either."""
    if not BACKENDS[compute.backend].NEEDS_SELF_CHECK:
        return Learner(config, network, compute, rng, ranks, reward_scale)
    plain = replace(compute, backend="eager")
    if ranks.size > 1:
        if ranks.rank == 0:
            say(f"The {compute.backend} back end is for a single rank, so this run uses eager.")
        return Learner(config, network, plain, rng, ranks, reward_scale)
    reference = Learner(config, copy.deepcopy(network), plain, copy.deepcopy(rng), ranks, reward_scale)
    learner = Learner(config, network, compute, rng, ranks, reward_scale)
    untouched = copy.deepcopy(learner.state_dict())
    if fault := _fault(config, learner, reference):
        say(f"The {compute.backend} back end failed its self-check, so this run uses eager. {fault}")
        learner.backend.close()
        learner = reference
    learner.load_state_dict(untouched)
    return learner


def tolerance(config: Config, device: torch.device) -> float:
    return UNREPEATABLE_TOLERANCE if unrepeatable_kernels(config, device) else TOLERANCE


def _fault(config: Config, learner: Learner, reference: Learner) -> str | None:
    allowed = tolerance(config, learner.compute.device)
    try:
        found = differences(config, learner, reference)
    except (RuntimeError, RunError) as error:
        # The error that ends a capture says only that there was an earlier one.
        cause = error.__context__ if isinstance(error.__context__, RuntimeError) else error
        return f"It raised {type(cause).__name__}: " + str(cause).strip().partition("\n")[0]
    wrong = [f"{name} ({share:.0%})" for name, share in found.items() if not share <= allowed]
    return f"It differs from eager in: {', '.join(wrong)}." if wrong else None


def differences(config: Config, learner: Learner, reference: Learner) -> dict[str, float]:
    """For each result of acting and learning, the largest difference in any trial, as a share of the result's change.

    Each trial starts both learners from the same state, so that rounding does not build up.
    """
    rng, spec, trials = np.random.default_rng(0), learner.online.spec, []
    for trial in range(TRIALS):
        if soap := learner.optimizer.soap:
            # Updates that observe take turns with those that do not. A refresh is in no graph.
            soap.updates = REFRESH_EVERY + (OBSERVE_EVERY - 1) * (trial % 2)
        state = learner.state_dict()
        reference.load_state_dict(state)
        before = _learnt(state)
        observations = random_batch(spec, config.env.num_envs, rng).observations
        batch = random_batch(spec, config.learner.batch_size, rng)
        # Spread over the learning rate's schedule, to show a rate that was captured as a constant.
        step = learner.optimizer.learning_rate.steps * trial // TRIALS
        actual, expected = (_results(each, observations, batch, step) for each in (learner, reference))
        trials.append({name: _share(actual[name], expected[name], before.get(name, 0)) for name in expected})
    return {name: float(np.max([trial[name] for trial in trials])) for name in trials[0]}


def _results(learner: Learner, observations: Array, batch: Batch, step: int) -> dict[str, Array]:
    results = {"actions": _joined([learner.greedy(observations)])}
    if (priorities := learner.update(batch, [step])) is not None:
        results["priorities"] = priorities() if callable(priorities) else priorities
    learner.refresh_target()
    return results | _learnt(learner.state_dict())


def _learnt(state: State) -> dict[str, Array]:
    groups = {"weights": state["online"].values(), "target": state["target"].values()}
    groups |= {f"optimizer {name}": arrays for name, arrays in state["optimizer"].items() if name != "updates"}
    return {name: _joined(arrays) for name, arrays in groups.items()} | {"statistics": state["statistic_sums"].copy()}


def _joined(arrays: Iterable[Array]) -> Array:
    return np.concatenate([np.zeros(0), *map(np.ravel, arrays)], dtype=np.float32)


def _share(actual: Array, expected: Array, before: Array | int) -> float:
    # A change can be as small as the rounding of what it changes.
    scale = np.linalg.norm(expected - before) + 1e-4 * np.linalg.norm(expected) + 1e-30
    return float(np.linalg.norm(actual - expected) / scale)


def random_batch(spec: EnvSpec, rows: int, rng: np.random.Generator) -> Batch:
    frames = [spec.join([_random_values(part, rng) for part in spec.parts]) for _ in range(DISTINCT_FRAMES)]
    before, after = np.array(frames, spec.frame_dtype)[rng.integers(DISTINCT_FRAMES, size=(2, rows, spec.frame_stack))]
    returns, discounts, weights = rng.random((3, rows), np.float32)
    return Batch(before, spec.random_actions(before, rng), 2 * returns - 1, discounts, after, weights, np.arange(rows))


def _random_values(part: Part, rng: np.random.Generator) -> Array:
    if part.kind == "mask":
        return np.arange(part.size) <= rng.integers(part.size)
    if part.kind == "categories":
        return np.reshape(rng.integers(part.sizes) + part.starts, part.shape)
    return np.asarray(rng.random(part.shape) / part.scale)

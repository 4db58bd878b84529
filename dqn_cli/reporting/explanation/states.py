"""The states that a policy is explained on: a log's, or those that it meets in its environment."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np

from dqn_cli.agent.exploration import Greedy
from dqn_cli.agent.memory import Actor
from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.experience import Array
from dqn_cli.core.global_generators import seeded_globals
from dqn_cli.core.logs import Log
from dqn_cli.core.seeding import Stream, env_seed, generator
from dqn_cli.core.spec import EnvSpec
from dqn_cli.envs.factory import for_scoring, make_one
from dqn_cli.networks.network import QNetwork

MAX_LOGGED_STEPS, MAX_PLAYED_STEPS, MAX_BYTES = 20_000, 10_000, 64_000_000
# A good controller holds the features that matter most almost still, so in the second half of its steps some of its
# actions are replaced. The first half shows where it gets to when it is left alone.
RANDOM_SHARE = 0.3


@dataclass(frozen=True)
class States:
    """In the order of time."""

    observations: Array
    ages: Array
    """How many steps of its episode came before each."""
    logged_actions: Array | None = None


def states_of_log(log: Log, spec: EnvSpec, needs_whole_episodes: bool) -> States:
    """A long log is sampled at random. A policy with memory needs steps that follow one another, and gets the first."""
    count = _affordable(min(log.steps, MAX_LOGGED_STEPS), spec)
    chosen = np.arange(count)
    if not needs_whole_episodes:
        chosen = np.sort(np.random.default_rng(0).choice(log.steps, count, replace=False))
    steps_back = np.arange(spec.frame_stack)[::-1]
    # What one block of pieces hands to the next, whose first may continue an episode.
    earlier = np.zeros((spec.frame_stack - 1, *spec.frame_shape), spec.frame_dtype)
    done, episode_start, continues = 0, 0, False
    blocks = []
    for pieces in log.pieces():
        edges = np.cumsum(pieces.lengths)
        frames = np.concatenate([earlier, np.delete(pieces.frames, edges + np.arange(len(edges)), axis=0)])
        follows = np.append(continues, pieces.continues[:-1])
        starts = np.maximum.accumulate(np.where(follows, episode_start, done + edges - pieces.lengths))
        rows = chosen[(chosen >= done) & (chosen < done + edges[-1])] - done
        ages = done + rows - starts[np.searchsorted(edges, rows, side="right")]
        stacks = frames[rows[:, None] + len(earlier) - steps_back]
        stacks[steps_back > ages[:, None]] = 0
        blocks.append((stacks, ages, pieces.actions[rows]))
        earlier = frames[len(frames) - len(earlier) :]
        done, episode_start, continues = done + edges[-1], starts[-1], pieces.continues[-1]
        if done > chosen[-1]:
            break
    return States(*map(np.concatenate, zip(*blocks, strict=True)))


@seeded_globals(0)
def states_of_play(policy: Greedy | QNetwork, spec: EnvSpec, config: EnvConfig) -> States:
    """One environment plays episode after episode, with seeds that training never used."""
    count, rng = _affordable(MAX_PLAYED_STEPS, spec), generator(0, Stream.FINAL_EVALUATION)
    observations, ages = np.empty((count, *spec.observation_shape), spec.frame_dtype), np.empty(count, np.int64)
    actor, row, age = Actor(policy, 1), 0, 0
    with closing(make_one(for_scoring(config))) as env:
        env.reset([env_seed(rng, Stream.FINAL_EVALUATION)])
        while row < count:
            observations[row], ages[row] = env.observations[0], age
            actions = actor.act(env.observations)
            is_replaced = 2 * row >= count and rng.random() < RANDOM_SHARE
            env.send(spec.random_actions(env.observations, rng) if is_replaced else actions)
            step = env.recv()
            # A vector environment may have spent the step on a reset. The observation was then a final one.
            row, age = row + int(step.idle is None or not step.idle[0]), age + 1
            if step.restarted[0]:
                age = 0
                actor.forget()
    return States(observations, ages)


def _affordable(steps: int, spec: EnvSpec) -> int:
    return min(steps, MAX_BYTES // (spec.frame_bytes * spec.frame_stack) + 1)

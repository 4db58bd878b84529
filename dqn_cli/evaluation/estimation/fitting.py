"""Fitted Q evaluation (Le et al., 2019), by the agent that trains every other network.

A state and its action are together the observation of a process that has only one action. The greedy next action of
the loss is then the policy's, whatever the action space. A piece ends where the log departs from the policy, so
n-step returns follow the log only for as long as it does what the policy would.
"""

from collections.abc import Callable
from contextlib import closing
from functools import partial

import numpy as np
import torch

from dqn_cli.agent.agent import Agent
from dqn_cli.backends.choice import choose_compute
from dqn_cli.backends.compute import restoring_torch_threads
from dqn_cli.config.schema import Config
from dqn_cli.core.actions import DiscreteActions
from dqn_cli.core.experience import Array
from dqn_cli.core.logs import Pieces
from dqn_cli.core.ranks import ALONE
from dqn_cli.core.spec import EnvSpec, Part
from dqn_cli.evaluation.estimation.steps import Steps
from dqn_cli.evaluation.estimation.transitions import Transitions
from dqn_cli.networks.network import QNetwork
from dqn_cli.replay.filling import Filler, capacity_for_log

GAMMA, N_STEP, HIDDEN = 0.97, 5, (64, 64, 32)
STEPS_PER_UPDATE, MAX_UPDATES, TARGET_COPIES = 4, 2_500, 50

Features = Callable[[Array], Array]


def fit_features(steps: Steps, transitions: Transitions, seed: int) -> Features:
    """Fits the policy's Q-values. Returns the function from inputs to that network's features and its Q-value."""
    pieces, updates = _pieces(steps, transitions), min(len(steps.rows) // STEPS_PER_UPDATE, MAX_UPDATES)
    part = Part("vector", pieces.frames.shape[1:], "float32", "float32")
    spec = EnvSpec((part,), 1, DiscreteActions(("the policy's",), (1,), (0,)))
    config = _config(seed, updates, len(pieces.frames))
    with restoring_torch_threads(), closing(Agent(config, spec, choose_compute(config, spec), None, ALONE)) as agent:
        Filler(agent.replay, len(pieces.frames)).add(pieces, follows=pieces.continues)
        agent.learn(range(1, updates + 1))
    return partial(_features, agent.learner.online)


def _features(network: QNetwork, inputs: Array) -> Array:
    values = network.values(inputs[:, None])
    assert values.features is not None, "every network gives them"
    return torch.cat([values.features, values.q_values()], dim=1).numpy()


def _config(seed: int, updates: int, slots: int) -> Config:
    learner = {"gamma": GAMMA, "n_step": N_STEP, "double": False, "loss": "mse", "batch_size": 128}
    timetable = {"update_every": 1, "target_every": max(updates // TARGET_COPIES, 1)}
    return Config.model_validate(
        {
            "seed": seed,
            "device": "cpu",
            "threads": 1,
            "env": {"id": "log", "num_envs": 1},
            "network": {"hidden": HIDDEN, "layer_norm": True},
            "learner": learner | timetable,
            "optimizer": {"lr": 3e-3, "lr_end": 1e-4, "decay_steps": updates},
            "replay": {"capacity": capacity_for_log(slots, 1, 1) + N_STEP},
        }
    )


def _pieces(steps: Steps, transitions: Transitions) -> Pieces:
    goes_on = (np.diff(steps.rows) == 1) & transitions.agrees[1:]
    lasts = np.flatnonzero(np.append(~goes_on, True))
    # Where every episode is equally long, what all steps pay alike would only hide the differences between actions.
    is_fixed = not steps.is_episodic or (steps.ages[steps.rows[steps.ends]] + 1 == steps.time_limit).all()
    rewards = steps.rewards - steps.rewards.mean() * is_fixed
    scale = np.sqrt(np.square(rewards).mean() / (1 - GAMMA)) or 1
    return Pieces(
        np.insert(transitions.logged, lasts + 1, transitions.after[lasts], axis=0),
        np.zeros(len(rewards), np.int32),
        rewards / scale,
        lengths=np.diff(lasts, prepend=-1),
        terminals=steps.ends[lasts],
        continues=np.zeros(len(lasts), np.bool_),
        scores=np.full(len(lasts), np.nan),
        episode_lengths=np.zeros(len(lasts), np.int64),
    )

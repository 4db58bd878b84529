"""Plug-ins for the tests, sound and faulty."""

from collections import Counter

import numpy as np
import torch
from torch import nn

import dqn_cli

seen = []


def penalty(view, weight=0.1):
    return weight * view.q_values.logsumexp(dim=1).mean()


def nothing(view):
    return 0 * view.q_values.mean() + 0 * torch.randn(1, generator=view.generator).sum()


def watching_loss(view):
    features = (view.features, view.next_features, view.target_features, view.target_next_features)
    seen.append((view, features))
    return view.q_values.mean()


class Drifting(nn.Module):
    """Has a weight that the loss pulls to 3, a buffer, and draws from both generators."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(()))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, view):
        self.calls += 1
        noise = torch.randn((), generator=view.generator) + view.rng.normal()
        return (self.weight - 3) ** 2 + 0.01 * noise * view.q_values.mean() / self.calls


def always_first(view):
    seen.append(view)
    return np.isfinite(view.q_values).argmax(axis=1)


class Counting:
    """Its state grows, and has keys that JSON has not."""

    def __init__(self, actions):
        self.visits, self.actions = Counter(), actions

    def __call__(self, view):
        cells = [(round(float(row[2]), 2), row[:1].round().tobytes()) for row in view.observations]
        self.visits.update(cells)
        return np.array([self.visits[cell] % self.actions for cell in cells])

    def state_dict(self):
        return {"visits": self.visits}

    def load_state_dict(self, state):
        self.visits = Counter(state["visits"])


def newest(view):
    seen.append(view)
    return np.argsort(view.ages)[: view.batch_size], np.full(view.batch_size, 0.5)


def linear_head(features, actions):
    return nn.Sequential(nn.BatchNorm1d(features), nn.Linear(features, actions))


class CountEpisodes(dqn_cli.Callback):
    def __init__(self, first=0):
        self.count = first

    def on_episode_end(self, view):
        self.count += 1
        return {"episodes": self.count}

    def state_dict(self):
        return self.count

    def load_state_dict(self, state):
        self.count = state


def doubled(view):
    return {"twice": 2 * view.scalars["eval/return"]} if "eval/return" in view.scalars else None


def two_arguments(view, other):
    raise AssertionError


def per_row(view):
    return view.q_values.mean(dim=1)


def detached(view):
    return view.q_values.mean().item()


def not_a_number(view):
    return view.q_values.mean() * np.nan


def root_of_zero(view):
    return (view.q_values * 0).sqrt().mean()


def late_nan(view):
    return view.q_values.mean() * (np.nan if view.step > 100 else 1)


def misspelt(view):
    return view.qvalues


def the_values(view):
    return view.q_values


def too_high(view):
    return np.full(len(view.q_values) if hasattr(view, "q_values") else view.batch_size, 10**6)


def always_last(view):
    return np.full(len(view.q_values), view.q_values.shape[1] - 1)


def nan_weights(view):
    return np.zeros(view.batch_size, int), np.full(view.batch_size, np.nan)


def wide_head(features, actions):
    return nn.Linear(features, actions + 1)


class MeanLossHead(nn.Linear):
    def __init__(self, features, actions):
        super().__init__(features, actions)

    def loss(self, outputs, targets):
        return (outputs - targets).mean()


class Unsavable(Counting):
    def state_dict(self):
        return {"lock": object()}


class Uncallable:
    pass


class Viewless:
    def on_start(self):
        pass

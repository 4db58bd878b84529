"""Predicts the next features from the present ones, in the spirit of SPR (Schwarzer et al., 2021).

`learner.extra_losses: [./examples/next_features.py:NextFeatures]`
"""

import torch
from torch import nn
from torch.nn import functional


class NextFeatures(nn.Module):
    def __init__(self, features, actions, weight=1.0):
        super().__init__()
        self.weight = weight
        self.model = nn.Sequential(nn.Linear(features + actions, features), nn.ReLU(), nn.Linear(features, features))

    def forward(self, view):
        actions = functional.one_hot(view.batch.actions, view.q_values.shape[1])
        predicted = self.model(torch.cat([view.features, actions], dim=1))
        # Against the target network's features, or the online ones could all collapse to one point.
        return self.weight * (1 - functional.cosine_similarity(predicted, view.target_next_features)).mean()

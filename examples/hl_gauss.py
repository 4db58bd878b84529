"""Regression as classification over bins (Farebrother et al., 2024): `network.head: ./examples/hl_gauss.py:HLGauss`.

Set `low` and `high` to cover the discounted returns.
"""

import torch
from torch import nn
from torch.nn import functional


class HLGauss(nn.Module):
    def __init__(self, features, actions, bins=51, low=-100.0, high=100.0):
        super().__init__()
        self.logits = nn.Linear(features, actions * bins)
        self.sigma = 0.75 * (high - low) / bins
        self.register_buffer("edges", torch.linspace(low, high, bins + 1))

    def forward(self, features):
        return self.logits(features).unflatten(1, (-1, len(self.edges) - 1))

    def q_values(self, outputs):
        return outputs.softmax(dim=-1) @ ((self.edges[:-1] + self.edges[1:]) / 2)

    def loss(self, outputs, targets):
        centres = targets.clamp(self.edges[0], self.edges[-1])[:, None]
        masses = torch.special.ndtr((self.edges - centres) / self.sigma).diff(dim=1)
        return functional.cross_entropy(outputs, masses / masses.sum(dim=1, keepdim=True), reduction="none")

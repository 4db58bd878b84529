"""Heads: from features to the value of each action."""

from torch import Tensor, nn


def dueling_q(value: Tensor, advantages: Tensor) -> Tensor:
    """Q-values whose mean over the actions is the state's value (Wang et al., 2016)."""
    return value + advantages - advantages.mean(dim=1, keepdim=True)


class ScalarHead(nn.Module):
    """One expected return for each action."""

    def __init__(self, features: int, num_actions: int, dueling: bool) -> None:
        super().__init__()
        self._dueling = dueling
        self.output = nn.Linear(features, num_actions + dueling)

    def forward(self, features: Tensor) -> Tensor:
        outputs: Tensor = self.output(features)
        return dueling_q(outputs[:, :1], outputs[:, 1:]) if self._dueling else outputs

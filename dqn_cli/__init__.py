"""Deep Q-learning from a YAML file. The names in `__all__` are the Python API, and everything else is internal."""

from dqn_cli.agent.plugins.views import ExplorationView, LossView, SamplerView
from dqn_cli.api import evaluate, load_config, load_policy, play, plot, record, train
from dqn_cli.core.errors import DqnError, InputError, RunError
from dqn_cli.training.callbacks import Callback

__all__ = [
    "Callback",
    "DqnError",
    "ExplorationView",
    "InputError",
    "LossView",
    "RunError",
    "SamplerView",
    "evaluate",
    "load_config",
    "load_policy",
    "play",
    "plot",
    "record",
    "train",
]

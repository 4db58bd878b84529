"""`learner.extra_losses`: terms that are added to the one loss."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dqn_cli.agent.plugins.views import LossView, TensorBatchView
from dqn_cli.backends.eager import Objective, UserObjective
from dqn_cli.config.schema import Config
from dqn_cli.core.experience import State
from dqn_cli.core.seeding import Stream, generator
from dqn_cli.core.spec import EnvSpec
from dqn_cli.learning.loss import Loss, Network, TensorBatch
from dqn_cli.networks.network import QNetwork, seeded_torch
from dqn_cli.networks.noise import Noise
from dqn_cli.networks.values import ActionValues, QuadraticValues
from dqn_cli.user_code import LoadedPlugin, distinct_names, load_plugin


class ExtraLosses(UserObjective):
    """An objective that wraps another."""

    def __init__(self, config: Config, objective: Objective, network: QNetwork, rank: Sequence[int]) -> None:
        named = config.learner.extra_losses
        sizes = {"features": network.features, "actions": network.spec.actions.count * (config.network.bins or 1)}
        # Every rank must begin with the same weights. Neither stream is the baseline's, whose draws stay as they were.
        with seeded_torch(generator(config.seed, Stream.EXTRA_LOSS_WEIGHTS)):
            self.terms = [
                replace(load_plugin("learner.extra_losses", plugin, **sizes), name=name)
                for plugin, name in zip(named, distinct_names(named), strict=True)
            ]
        modules = nn.ModuleList(term.call for term in self.terms if isinstance(term.call, nn.Module))
        self.parameters: list[Tensor] = [each for each in modules.to(network.device).parameters() if each.requires_grad]
        self.step = 0
        self._objective, self._spec = objective, network.spec
        self._rng = generator(config.seed, Stream.EXTRA_LOSSES, *rank)
        self._sums = np.zeros(len(self.terms))

    def __call__(self, online: Network, target: Network, batch: TensorBatch, noise: dict[str, Noise]) -> Loss:
        loss, view = self.loss_and_view(online, target, batch, noise)
        values = [checked_value(term, view) for term in self.terms]
        self._sums += [value.item() for value in values]
        return loss._replace(total=loss.total + sum(values))

    def loss_and_view(
        self, online: Network, target: Network, batch: TensorBatch, noise: dict[str, Noise]
    ) -> tuple[Loss, LossView]:
        passes: dict[str, ActionValues] = {}

        def remembering(network: Network, name: str, wanted: Noise) -> Network:
            def forward(parts: Sequence[Tensor], pass_noise: Noise) -> ActionValues:
                values = network(parts, pass_noise)
                return passes.setdefault(name, values) if pass_noise is wanted else values

            return forward

        def features_of(name: str) -> Tensor:
            if name == "next":
                # The loss's own pass over these, if it has one, has no gradient.
                with torch.enable_grad():
                    passes[name] = online(batch.next_observations, noise["target"])
            elif name == "target":
                with torch.no_grad():
                    passes[name] = target(batch.observations, noise["online"])
            features = passes[name].features
            assert features is not None, "a network's values carry them"
            return features.float()

        networks = remembering(online, "online", noise["online"]), remembering(target, "target_next", noise["target"])
        loss = self._objective(*networks, batch, noise)
        values = passes["online"]
        if not isinstance(values, QuadraticValues):
            q_values = replace(values, mask=None).q_values()
        else:
            q_values = values.returns_of(batch.actions).atoms
        shown = _batch_view(batch, self._spec)
        return loss, LossView(
            self.step, self._rng, shown, q_values, loss.td_targets, features_of("online"), features_of
        )

    def take_means(self, updates: int) -> dict[str, float]:
        means, self._sums = self._sums / updates, np.zeros_like(self._sums)
        return {f"extra_loss/{term.name}": mean for term, mean in zip(self.terms, means.tolist(), strict=True)}

    def state_dict(self) -> State:
        return {"rng": self._rng.bit_generator.state, "sums": self._sums.copy()}

    def load_state_dict(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._sums[:] = state["sums"]


def checked_value(term: LoadedPlugin, view: LossView) -> Tensor:
    value = term.call(view)
    if not isinstance(value, Tensor):
        raise term.wrong_result(f"returned a {type(value).__name__}. Return a scalar tensor, which has a gradient.")
    if value.numel() != 1:
        raise term.wrong_result(f"returned a tensor of shape {tuple(value.shape)}. Reduce it to a scalar with .mean().")
    if not value.isfinite():
        raise term.wrong_result("returned NaN or an infinity. Look for a log, a root or a division that meets 0.")
    return value.reshape(())


def _batch_view(batch: TensorBatch, spec: EnvSpec) -> TensorBatchView:
    def observations(parts: Sequence[Tensor]) -> Any:
        pairs = zip(spec.parts, parts, strict=True)
        return spec.by_name([tensor if spec.is_stacked(part) else tensor[:, -1] for part, tensor in pairs])

    before, after = observations(batch.observations), observations(batch.next_observations)
    return TensorBatchView(before, batch.actions, batch.returns, batch.discounts, after, batch.weights)

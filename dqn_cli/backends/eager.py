"""The reference back end: plain PyTorch. The others subclass it, and override what they do differently."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dqn_cli.backends.compute import Compute, use_exact_cuda_kernels
from dqn_cli.config.schema import Config
from dqn_cli.core.experience import Array, Batch, SequenceBatch
from dqn_cli.core.spec import EnvSpec
from dqn_cli.learning.loss import Loss, Network, TensorBatch
from dqn_cli.networks.network import QNetwork
from dqn_cli.networks.noise import NO_NOISE, Noise
from dqn_cli.networks.recurrent import Sequences, Unroll
from dqn_cli.networks.values import ActionValues

Objective = Callable[[Network, Network, TensorBatch, dict[str, Noise]], Loss]
"""The loss, given the online and the target network."""


class UserObjective:
    """Marks an objective that runs users' code, which no back end may record."""


DrawnNoise = Mapping[str, Array]
Sample = tuple[Batch, dict[str, DrawnNoise]]
"""A batch, and the noise for each pass over it."""

Put = Callable[[Array], Tensor]


class EagerBackend:
    """The agent acts through `greedy`, and learns through `gradients` and functions that it has had captured."""

    # Below this size, a second thread costs an MLP more than it saves.
    MIN_PARAMETERS_FOR_THREADS = 1_000_000
    # Whether the host runs ahead of the device. The learning rate is then on the device, and the priorities come late.
    RUNS_AHEAD = False
    # Whether each run must compare it with this back end before trusting it.
    NEEDS_SELF_CHECK = False

    def __init__(self, online: QNetwork, compute: Compute) -> None:
        torch.set_num_threads(compute.threads)
        if compute.device.type == "cuda":
            use_exact_cuda_kernels()
        if online.device != compute.device:
            # A stored policy is opened before its back end is chosen.
            online.to(compute.device).device = compute.device
        self.online = online
        self.parameters = online.learnt_parameters()
        self._bfloat16 = compute.bfloat16

    @staticmethod
    def supports(config: Config, spec: EnvSpec, device: torch.device) -> bool:
        return True

    def greedy(self, observations: Array, noise: DrawnNoise | None = None) -> Array:
        """With no noise it is an evaluation, which is always in float32."""
        if noise is None:
            return self.online.greedy(observations)
        with torch.no_grad():
            values = self.forward(
                self.online, self.online.inputs(observations), upload_noise(noise, self.online.upload)
            )
        return values.greedy().cpu().numpy()

    @torch.no_grad()
    def recurrent_values(self, observations: Array, states: Array, noise: DrawnNoise) -> ActionValues:
        """For acting with memory. The next call may overwrite them."""
        return self.online.forward(self.online.inputs(observations, states), upload_noise(noise, self.online.upload))

    @property
    def policy(self) -> Callable[[Array], Array] | QNetwork:
        """What an evaluation plays with. A recurrent network is given whole, as each episode needs a state."""
        return self.online if self.online.memory else self.greedy

    def gradients(
        self, objective: Objective, target: QNetwork, samples: Sequence[Sample]
    ) -> Iterator[tuple[Loss, list[Tensor]]]:
        """For each sample: its loss and gradients at the weights of that moment. The next may overwrite them."""
        networks = partial(self.forward, self.online), partial(self.forward, target)
        for sample in samples:
            loss = objective(*networks, *upload(sample, target.spec, target.upload))
            yield loss, gradients_of(loss, self.parameters)

    def capture(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """For a function that does the same operations on the same tensors at each call."""
        return function

    def close(self) -> None:
        """Ends any threads, and frees any graphs."""

    def forward(self, network: QNetwork, parts: Sequence[Tensor], noise: Noise = NO_NOISE) -> ActionValues:
        # Only the gradient's pass may move a spectral norm's estimate or a user's batch statistics.
        trains = network.has_state and torch.is_grad_enabled()
        if trains:
            network.train()
        with torch.autocast(network.device.type, torch.bfloat16) if self._bfloat16 else nullcontext():
            values = network.forward(parts, noise)
        if trains:
            network.eval()
        return values


def gradients_of(loss: Loss, parameters: Sequence[Tensor]) -> list[Tensor]:
    """Each gradient lies in memory as its parameter does, which `.grad` ensures and `autograd.grad` does not."""
    for parameter in parameters:
        parameter.grad = None
    loss.total.backward()  # type: ignore[no-untyped-call]
    # A user's torso may have parameters that it does not use.
    return [torch.zeros_like(each) if each.grad is None else each.grad for each in parameters]


def start_download(tensor: Tensor) -> Callable[[], Array]:
    """Returns what to call for the values. That waits for this copy, and for no work that was launched after it."""
    copy = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=tensor.is_cuda).copy_(tensor, non_blocking=True)
    copied = torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None

    def finish() -> Array:
        if copied is not None:
            copied.synchronize()
        return copy.numpy()

    return finish


def upload(sample: Sample, spec: EnvSpec, put: Put) -> tuple[TensorBatch, dict[str, Noise]]:
    batch, noise = sample
    before = list(map(put, spec.split(batch.observations)))
    after: list[Tensor]
    if isinstance(batch, SequenceBatch):
        states, burns_in = put(batch.states), put(batch.burns_in)
        before = Sequences(before, states, Unroll(batch.burn_in, burns_in, put(batch.steps)))
        after = before.at_steps(put(batch.next_steps))
    else:
        after = list(map(put, spec.split(batch.next_observations)))
    actions, returns, discounts, weights = map(put, (batch.actions, batch.returns, batch.discounts, batch.weights))
    imitation = None if batch.imitation is None else put(batch.imitation)
    tensors = TensorBatch(before, actions, returns, discounts, after, weights, imitation)
    return tensors, {name: upload_noise(drawn, put) for name, drawn in noise.items()}


def upload_noise(noise: DrawnNoise, put: Put) -> Noise:
    return {key: put(array) for key, array in noise.items()}

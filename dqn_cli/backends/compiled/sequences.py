"""A recurrent network's heavy layers on the kernels. Batches of sequences differ in length, so no tape can be kept."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from dqn_cli.backends.compiled.lowering import MAX_PARTS, Call, product
from dqn_cli.backends.compiled.tape import Program
from dqn_cli.backends.kernels import gru
from dqn_cli.backends.kernels.matmul import TILE_ROWS
from dqn_cli.backends.kernels.simd import LANES
from dqn_cli.backends.kernels.threads import ThreadPool
from dqn_cli.config.schema import NetworkConfig
from dqn_cli.networks.network import QNetwork

# Torch has done a smaller product before a job for it is laid out.
MIN_MULTIPLICATIONS = 4_000_000


def can_unroll(config: NetworkConfig) -> bool:
    return config.torso == "mlp" and config.memory_size % LANES == 0


def with_sequence_kernels(network: QNetwork, pool: ThreadPool) -> QNetwork:
    twin = network.twin()
    assert twin.memory, "only a recurrent network takes sequences"
    twin.memory.unroll = partial(unroll, twin.memory.gru, pool)  # type: ignore[method-assign]
    for layer in twin.modules():
        if type(layer) is nn.Linear:
            layer.forward = partial(_linear, layer.weight, layer.bias, pool)  # type: ignore[method-assign]
    return twin


def _linear(weight: Tensor, bias: Tensor, pool: ThreadPool, inputs: Tensor) -> Tensor:
    if inputs.ndim != 2 or len(inputs) * weight.numel() < MIN_MULTIPLICATIONS:
        return nn.functional.linear(inputs, weight, bias)
    outputs: Tensor = _Linear.apply(inputs, weight, bias, pool)  # type: ignore[no-untyped-call]
    return outputs


def unroll(layer: nn.GRU, pool: ThreadPool, frames: Tensor, first: Tensor) -> Tensor:
    input_weight, state_weight, input_bias, state_bias = layer.parameters()
    gates = _linear(input_weight, input_bias, pool, frames.flatten(0, 1)).view(*frames.shape[:2], -1)
    states: Tensor = _Steps.apply(gates, first, state_weight, state_bias, pool)  # type: ignore[no-untyped-call]
    return states[:, 1:]


def _multiplied(left: Tensor, right: Tensor, pool: ThreadPool, bias: Tensor | None = None) -> Tensor:
    out = left.new_empty(len(left), right.shape[1])
    calls = product(out, out, left, right, beta=0) if bias is None else product(out, bias, left, right)
    assert calls, "the back end has only float32"
    Program(calls, pool)()
    return out


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, pool: ThreadPool) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        ctx.pool = pool
        return _multiplied(inputs, weight.T, pool, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_outputs: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        of_inputs = _multiplied(of_outputs, weight, ctx.pool) if ctx.needs_input_grad[0] else None
        return of_inputs, _multiplied(of_outputs.T, inputs, ctx.pool), of_outputs.sum(dim=0), None


class _Steps(torch.autograd.Function):
    """From the inputs' share of the gates to the states, the first among them. That is stored, and has no gradient."""

    @staticmethod
    def forward(ctx: Any, gates: Tensor, first: Tensor, weight: Tensor, bias: Tensor, pool: ThreadPool) -> Tensor:
        (sequences, steps, _), width = gates.shape, first.shape[1]
        states, parts = gates.new_empty(sequences, steps + 1, width), min(-(-sequences // TILE_ROWS), MAX_PARTS)
        states[:, 0] = first
        arrays = gates.clone(memory_format=torch.contiguous_format), gates.new_empty(gates.shape), weight.T.contiguous()
        # An even number of parts, for two cores to share.
        job = gru.Steps._make((states, *arrays, bias, sequences, steps, width, parts + parts % 2))
        Program([Call(gru.gru_steps, job, job.parts)], pool)()
        ctx.save_for_backward(states, weight)
        # With the output in it, the job would keep this pass alive until the next garbage collection.
        ctx.job, ctx.pool = job._replace(states=None), pool
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_states: Tensor) -> tuple[Tensor | None, ...]:
        states, weight = ctx.saved_tensors
        of_gates, of_shares = torch.empty_like(ctx.job.gates), torch.empty_like(ctx.job.shares)
        of_states = of_states.clone(memory_format=torch.contiguous_format)
        job = gru.StepGradients(ctx.job._replace(states=states), of_states, of_gates, of_shares, weight)
        Program([Call(gru.gru_gradients, job, ctx.job.parts)], ctx.pool)()
        of_shares = of_shares.flatten(0, 1)
        of_weight = _multiplied(of_shares.T, states[:, :-1].flatten(0, 1), ctx.pool)
        return of_gates, None, of_weight, of_shares.sum(dim=0), None

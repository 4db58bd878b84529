"""A policy as an ONNX model, checked against the policy before it is written."""

import copy
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

from dqn_cli.core.actions import ContinuousActions, DiscreteActions, FactoredActions
from dqn_cli.core.errors import RunError
from dqn_cli.core.experience import Array
from dqn_cli.core.outputs import Output
from dqn_cli.core.ranges import Ranges
from dqn_cli.core.spec import Part
from dqn_cli.evaluation.action_names import entry_names
from dqn_cli.evaluation.range_check import RangeCheck, describe_coverage
from dqn_cli.networks.inputs import Vector
from dqn_cli.networks.network import QNetwork
from dqn_cli.networks.recurrent import Sequences
from dqn_cli.networks.torsos import AdaptiveMaxPool
from dqn_cli.networks.values import ActionValues, DiscreteValues, FactoredValues, QuadraticValues

# Neither is the size that the model is traced with.
CHECKED_BATCHES = (1, 33)
TOLERANCE = 1e-3


def export_onnx(network: QNetwork, ranges: Ranges, output: Output) -> float:
    """Returns the largest difference in Q-values that the check saw."""
    # Windows has a channel of its own, which ORT_DISABLE_TELEMETRY does not close.
    onnxruntime.disable_telemetry_events()
    rng = np.random.default_rng(0)
    inputs = _model_inputs(network, *_made_up(network, 3, rng))
    example = tuple(map(torch.from_numpy, inputs.values()))
    module = _Model(network, RangeCheck(network, ranges)).eval()
    try:
        with _quietly():
            program = torch.onnx.export(
                module,
                example,
                input_names=list(inputs),
                output_names=["q_values", "action", *["next_state"] * bool(network.memory), "out_of_range"],
                dynamic_shapes=(tuple({0: "batch"} for _ in example),),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise RunError(f"Torch cannot export this network to ONNX: {cause}") from None
    assert program, "the dynamo exporter returns its program"
    model = program.model_proto
    # Torch notes each node's source file, and so the paths of this machine.
    for node in model.graph.node:
        del node.metadata_props[:]
    for key, value in _metadata(network, ranges).items():
        model.metadata_props.add(key=key, value=value)
    content = model.SerializeToString()
    difference = max(_compare(network, module, content, *_made_up(network, size, rng)) for size in CHECKED_BATCHES)
    output.write(content)
    return difference


def _metadata(network: QNetwork, ranges: Ranges) -> dict[str, str]:
    spec = network.spec
    values = {
        "feature_names": {part.name: part.entry_names for part in spec.observed_parts if part.kind != "image"},
        "action_names": spec.actions.names if isinstance(spec.actions, DiscreteActions) else entry_names(spec.actions),
        "limits": RangeCheck(network, ranges).limits(),
    }
    as_text = {key: json.dumps(value, ensure_ascii=False) for key, value in values.items()}
    return as_text | {"out_of_range": describe_coverage(network, ranges)}


class _Model(nn.Module):
    """Takes and gives what the environment does, with a batch axis."""

    table: Tensor

    def __init__(self, network: QNetwork, range_check: RangeCheck) -> None:
        super().__init__()
        self.range_check = range_check
        self.network = copy.deepcopy(network).requires_grad_(False)
        # A user's torso may have torch's own pool, which ONNX lacks.
        for module in list(self.network.modules()):
            for name, child in module.named_children():
                if isinstance(child, nn.AdaptiveMaxPool2d) and isinstance(child.output_size, int):
                    setattr(module, name, AdaptiveMaxPool(child.output_size))
        if isinstance(network.spec.actions, DiscreteActions):
            self.register_buffer("table", torch.from_numpy(network.spec.actions.table))

    def forward(self, *arrays: Tensor) -> tuple[Tensor, ...]:
        pairs = zip(self.network.spec.parts, self._stacks(arrays), strict=True)
        parts = [stack.int() if part.kind == "categories" else stack.float() for part, stack in pairs]
        values = self.network.forward(Sequences(parts, arrays[-1]) if self.network.memory else parts)
        next_states = [self.network.next_states(values)] if self.network.memory else []
        return values.q_values(), self._decoded(_without_nan(values).greedy()), *next_states, self.out_of_range(*arrays)

    def out_of_range(self, *arrays: Tensor) -> Tensor:
        spec = self.network.spec
        flags: Tensor = self.range_check(self._stacks(arrays))
        if spec.is_masked:
            # Each entry of a factored action needs a value that is allowed.
            sizes = spec.actions.sizes if isinstance(spec.actions, FactoredActions) else (spec.actions.count,)
            allowed_so_far = nn.functional.pad((arrays[len(spec.parts) - 1] != 0).float().cumsum(dim=1), (1, 0))
            at_edges = allowed_so_far.index_select(1, torch.tensor(np.cumsum((0, *sizes))))
            flags = flags | (at_edges[:, 1:] == at_edges[:, :-1]).any(dim=1)
        return flags | ~arrays[-1].isfinite().all(dim=1) if self.network.memory else flags

    def _stacks(self, arrays: tuple[Tensor, ...]) -> list[Tensor]:
        spec = self.network.spec
        pairs = zip(spec.parts, arrays, strict=False)
        return [array if spec.is_stacked(part) else array[:, None] for part, array in pairs]

    def _decoded(self, actions: Tensor) -> Tensor:
        space = self.network.spec.actions
        if isinstance(space, DiscreteActions):
            return self.table.index_select(0, actions)
        if isinstance(space, FactoredActions):
            actions = actions + torch.tensor(space.starts)
        else:
            actions = actions.maximum(torch.tensor(space.low)).minimum(torch.tensor(space.high))
        return actions.reshape(-1, *space.shape).to(getattr(torch, space.dtype))


def _without_nan(values: ActionValues) -> ActionValues:
    """ONNX leaves the argmax of NaN open, so each allowed action gets a number above those that are masked."""
    if isinstance(values, QuadraticValues):
        return values
    q_values, lowest = values.q_values(), torch.finfo(torch.float32).min
    ranks = torch.where(q_values > lowest, q_values, lowest)
    if isinstance(values, FactoredValues):
        return replace(values, utilities=ranks)
    return DiscreteValues(ranks[..., None], mask=values.mask)


def _compare(network: QNetwork, module: _Model, content: bytes, observations: Array, states: Array) -> float:
    options = onnxruntime.SessionOptions()
    # Left to itself it pins a thread to each of the machine's cores, which a cluster forbids.
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    inputs = _model_inputs(network, observations, states)
    q_values, actions, *next_states, flags = session.run(None, inputs)
    values, space = network.values(observations, states), network.spec.actions
    wanted_q = values.q_values().numpy()
    wanted_actions = space.decode_rows(values.greedy().numpy())
    allowed = np.isfinite(wanted_q)
    slack = TOLERANCE * max(float(np.abs(wanted_q[allowed]).max()), 1)
    # Where two choices all but tie, rounding may pick either.
    choices = values.by_entry().numpy() if isinstance(values, FactoredValues) else wanted_q[:, None]
    is_clear = (choices >= choices.max(axis=2, keepdims=True) - 2 * slack).sum(axis=2) == 1
    gaps = np.abs(np.subtract(actions, wanted_actions, dtype=float)).reshape(len(actions), -1)
    reach = np.subtract(space.high, space.low).max() if isinstance(space, ContinuousActions) else 0
    same_actions = (gaps * is_clear <= TOLERANCE * reach).all()
    same_states = all(np.allclose(each, network.next_states(values).numpy(), 0, TOLERANCE) for each in next_states)
    same_flags = np.array_equal(flags, module.out_of_range(*map(torch.from_numpy, inputs.values())))
    if not (same_actions and same_states and same_flags and np.allclose(q_values, wanted_q, rtol=0, atol=slack)):
        raise RunError("The ONNX model does not give what the policy gives, so it was not written.")
    return float(np.abs(q_values[allowed] - wanted_q[allowed]).max())


def _model_inputs(network: QNetwork, observations: Array, states: Array) -> dict[str, Array]:
    pairs = zip(network.spec.parts, network.spec.unstacked(observations), strict=True)
    inputs = {part.name: array.astype(part.space_dtype, order="C") for part, array in pairs}
    return inputs | {"state": states} if network.memory else inputs


def _made_up(network: QNetwork, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Observations and states, from the spaces alone: exporting needs no environment."""
    spec = network.spec

    def made_up(part: Part, encoder: nn.Module | None) -> Array:
        if part.kind == "mask":
            flags = np.arange(part.size) % 2 == rng.integers(min(part.size, 2))
            if isinstance(spec.actions, FactoredActions):
                flags[spec.actions.offsets + rng.integers(spec.actions.sizes)] = True
            return np.asarray(flags)
        if part.kind == "categories":
            return (part.starts + rng.integers(part.sizes)).reshape(part.shape)
        if part.dtype == "uint8":
            return np.asarray(rng.integers(round(1 / part.scale) + 1, size=part.shape))
        values = np.asarray(rng.standard_normal(part.shape) / part.scale)
        if isinstance(encoder, Vector) and encoder.normalized:
            values = np.asarray(values / encoder.inverse_std.numpy() + encoder.mean.numpy())
        return values.astype(part.space_dtype)

    encoders = [*network.torso.encoders, None]
    frames = [spec.join(list(map(made_up, spec.parts, encoders))) for _ in range(count * spec.frame_stack)]
    states = rng.uniform(-1, 1, (count, network.config.state_size)).astype(np.float32)
    return np.array(frames, spec.frame_dtype).reshape(count, *spec.observation_shape), states


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own deprecations, and of packages that no policy needs."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)

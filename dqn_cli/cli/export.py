"""`dqn export`."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from dqn_cli.cli.shared import Checkpoint, TrustCode
from dqn_cli.cli.streams import results_only
from dqn_cli.config.loading import read_overrides
from dqn_cli.core.actions import Actions, ContinuousActions, DiscreteActions
from dqn_cli.core.errors import missing_extra
from dqn_cli.core.messages import say, show, table
from dqn_cli.core.outputs import Kind, Output

# A model's first two fields are the format's version and the producer's name.
ONNX_MODEL = Kind("an ONNX model", rb"\A\x08[\x01-\x7f]\x12")
MAX_LISTED = 20


def command(
    onnx: Annotated[Path, typer.Option(metavar="FILE", help="The model to write.")],
    checkpoint: Checkpoint = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="network.torso=FILE:CLASS", help="Say where your torso is now.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Write a policy as an ONNX model that takes the environment's observations, and check it."""
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise missing_extra("dqn export", "onnx")
    output = Output(onnx, "--onnx", ONNX_MODEL)

    from dqn_cli.evaluation.export import export_onnx
    from dqn_cli.evaluation.loading import open_policy
    from dqn_cli.evaluation.range_check import describe_coverage

    with results_only():
        policy = open_policy(checkpoint, read_overrides(overrides or ()), "cpu", trust_code, with_env=False)
        say(f"Exporting {policy}.")
        difference = export_onnx(policy.network, policy.ranges, output)
    spec, network = policy.network.spec, policy.config.network
    inputs = {}
    for part in spec.parts:
        shape = (spec.frame_stack,) * spec.is_stacked(part) + part.shape
        inputs[f"Input {part.name}"] = f"{part.space_dtype} {_shape(shape)}{_listed(part.names)}"
    columns = 1 if network.head == "naf" else spec.actions.count * (network.bins or 1)
    outputs = {
        "Output q_values": f"float32 {_shape((columns,))}",
        "Output action": f"{spec.actions.dtype} {_shape(spec.actions.shape)}{_listed(_meanings(spec.actions))}",
    }
    if network.memory:
        inputs["Input state"] = outputs["Output next_state"] = f"float32 {_shape((network.state_size,))}"
    outputs["Output out_of_range"] = f"bool {_shape(())}"
    show(table(inputs | outputs))
    show(describe_coverage(policy.network, policy.ranges))
    show(f"Wrote {onnx}. In onnxruntime it acts as the policy does, with Q-values within {difference:.1g}.")


def _meanings(actions: Actions) -> Sequence[str]:
    """Of a discrete action's numbers, where they have names, or of a continuous one's entries."""
    if isinstance(actions, DiscreteActions) and len(actions.sizes) == 1:
        numbered = enumerate(actions.names, actions.starts[0])
        return [f"{number} is {name}" for number, name in numbered if name != str(number)]
    return actions.names if isinstance(actions, ContinuousActions) else ()


def _listed(names: Sequence[str]) -> str:
    return f": {', '.join(names[:MAX_LISTED])}{', ...' * (len(names) > MAX_LISTED)}" if names else ""


def _shape(sides: tuple[int, ...]) -> str:
    return f"[{', '.join(['batch', *map(str, sides)])}]"

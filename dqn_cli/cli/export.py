"""`dqn export`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from dqn_cli.cli.shared import Checkpoint, TrustCode
from dqn_cli.cli.streams import results_only
from dqn_cli.config.loading import read_overrides
from dqn_cli.core.errors import missing_extra
from dqn_cli.core.messages import say, show, table
from dqn_cli.core.outputs import Kind, Output

# A model's first two fields are the format's version and the producer's name.
ONNX_MODEL = Kind("an ONNX model", rb"\A\x08[\x01-\x7f]\x12")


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

    with results_only():
        policy = open_policy(checkpoint, read_overrides(overrides or ()), "cpu", trust_code, with_env=False)
        say(f"Exporting {policy}.")
        difference = export_onnx(policy.network, output)
    spec, network = policy.network.spec, policy.config.network
    inputs = {
        f"Input {part.name}": f"{part.space_dtype} {_shape((spec.frame_stack,) * spec.is_stacked(part) + part.shape)}"
        for part in spec.parts
    }
    columns = 1 if network.head == "naf" else spec.actions.count * (network.bins or 1)
    outputs = {
        "Output q_values": f"float32 {_shape((columns,))}",
        "Output action": f"{spec.actions.dtype} {_shape(spec.actions.shape)}",
    }
    if network.memory:
        inputs["Input state"] = outputs["Output next_state"] = f"float32 {_shape((network.state_size,))}"
    show(table(inputs | outputs))
    show(f"Wrote {onnx}. In onnxruntime it acts as the policy does, with Q-values within {difference:.1g}.")


def _shape(sides: tuple[int, ...]) -> str:
    return f"[{', '.join(['batch', *map(str, sides)])}]"

"""`dqn export`."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from dqn_cli.cli.shared import Checkpoint, TrustCode, program, quoted
from dqn_cli.cli.streams import results_only
from dqn_cli.config.loading import read_overrides
from dqn_cli.config.yaml_io import Layer
from dqn_cli.core.actions import Actions, ContinuousActions, DiscreteActions
from dqn_cli.core.errors import InputError, missing_extra
from dqn_cli.core.messages import say, show, table
from dqn_cli.core.outputs import Kind, Output

# A model's first two fields are the format's version and the producer's name.
ONNX_MODEL = Kind("an ONNX model", rb"\A\x08[\x01-\x7f]\x12")
BUNDLE = Kind("a bundle", None, is_folder=True)
MAX_LISTED = 20


def command(
    checkpoint: Checkpoint = None,
    onnx: Annotated[Path | None, typer.Option(metavar="FILE", help="Write an ONNX model, and check it.")] = None,
    bundle: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a new folder with the policy, its score and a model card.")
    ] = None,
    episodes: Annotated[int, typer.Option(min=1, metavar="N", help="The episodes to score a bundle on.")] = 30,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=FILE:CLASS", help="Give the new path of code that has moved."),
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Write a policy as an ONNX model to deploy, or as a bundle to share."""
    changes = read_overrides(overrides or ())
    if onnx and not bundle:
        _export_onnx(checkpoint, onnx, changes, trust_code)
    elif bundle and not onnx:
        _export_bundle(checkpoint, bundle, episodes, changes, trust_code)
    else:
        raise InputError("Give either --onnx FILE, for a model to deploy, or --bundle DIR, for a folder to share.")


def _export_bundle(
    checkpoint: Path | None, folder: Path, episodes: int, changes: Sequence[Layer], trust_code: bool
) -> None:
    output = Output(folder, "--bundle", BUNDLE)
    if folder.resolve() == Path.cwd().resolve():
        raise InputError(f"--bundle {folder}: it is the working folder. Name a new folder.")

    from dqn_cli.cli.evaluate import describe_evaluation
    from dqn_cli.reporting.bundling.writing import write_bundle

    with results_only():
        bundle = write_bundle(
            checkpoint, output, episodes, changes, trust_code, lambda each: table(describe_evaluation(each))
        )
    show(bundle.score or "The policy has no environment and no verdict, so the bundle has no score.")
    show(f"\nWrote {folder}, with {', '.join(bundle.files)}.")
    needs = "" if find_spec("huggingface_hub") else " with the hub extra"
    show(f"Nothing was sent. To publish it as hf:USER/REPO{needs}:")
    show(f"  {program('hf')} upload USER/REPO {quoted(folder)} .")


def _export_onnx(checkpoint: Path | None, onnx: Path, changes: Sequence[Layer], trust_code: bool) -> None:
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise missing_extra("dqn export --onnx", "onnx")
    output = Output(onnx, "--onnx", ONNX_MODEL)

    from dqn_cli.evaluation.export import export_onnx
    from dqn_cli.evaluation.loading import open_policy
    from dqn_cli.evaluation.range_check import describe_coverage

    with results_only():
        policy = open_policy(checkpoint, changes, "cpu", trust_code, with_env=False)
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
        numbered = zip(actions.table.ravel().tolist(), actions.names, strict=True)
        return [f"{number} is {name}" for number, name in numbered if name != str(number)]
    return actions.names if isinstance(actions, ContinuousActions) else ()


def _listed(names: Sequence[str]) -> str:
    return f": {', '.join(names[:MAX_LISTED])}{', ...' * (len(names) > MAX_LISTED)}" if names else ""


def _shape(sides: tuple[int, ...]) -> str:
    return f"[{', '.join(['batch', *map(str, sides)])}]"

"""`dqn config`."""

import json
from typing import Annotated

import typer

from dqn_cli.cli.shared import Overrides
from dqn_cli.cli.streams import results_only
from dqn_cli.config.budget import file_values
from dqn_cli.config.loading import origins, read_sources
from dqn_cli.config.presets import preset_summaries
from dqn_cli.config.yaml_io import Layer, to_yaml
from dqn_cli.core.messages import show, table


def command(
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help="A YAML file or a preset.")] = None,
    overrides: Overrides = None,
    with_origins: Annotated[
        bool, typer.Option("--origins", help="List each key with its value, and where that came from.")
    ] = False,
) -> None:
    """List the presets, or print a config with every key resolved."""
    if file is None and not overrides:
        show(table(preset_summaries()))
        return

    from dqn_cli.training.inputs import Prober

    prober = Prober()
    with results_only():
        config, sources = prober.resolve_with_sources(read_sources(file, overrides or ()))
    if not with_origins:
        print(to_yaml(file_values(config)), end="")
        return
    values, rows = Layer(config.model_dump(mode="json")), {}
    for key, origin in origins(sources, prober.spec(config)).items():
        rows[f"{key}: {json.dumps(values.get(key, None), ensure_ascii=False)}"] = origin
    print(table(rows))

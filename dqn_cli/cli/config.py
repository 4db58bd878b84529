"""`dqn config`."""

from typing import Annotated

import typer

from dqn_cli.cli.shared import Overrides
from dqn_cli.cli.streams import results_only
from dqn_cli.config.loading import read_sources
from dqn_cli.config.presets import preset_summaries
from dqn_cli.config.yaml_io import to_yaml
from dqn_cli.core.messages import table


def command(
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help="A YAML file or a preset.")] = None,
    overrides: Overrides = None,
) -> None:
    """List the presets, or print a config with every key resolved."""
    if file is None and not overrides:
        print(table(preset_summaries()))
        return

    from dqn_cli.data.log import resolve_with_spaces

    with results_only():
        config = resolve_with_spaces(read_sources(file, overrides or ()))
    print(to_yaml(config.model_dump(mode="json")), end="")

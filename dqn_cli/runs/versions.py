"""Reading the JSON that is stored: its version comes first, and then its schema."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field

from dqn_cli.core.errors import InputError

FORMAT_VERSION = 4

Counter = Annotated[int, Field(strict=True, ge=0, lt=2**53)]
Finite = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Seconds = Annotated[Finite, Field(ge=0, lt=2**53)]


class Versioned(BaseModel):
    format_version: Annotated[Counter, Field(ge=1)]


Schema = TypeVar("Schema", bound=Versioned)


def parse_stored(
    path: Path, text: str | bytes, schema: type[Schema], upgrade: Callable[[dict[str, Any]], dict[str, Any]] = dict
) -> Schema:
    """Raises ValueError if it is damaged."""
    try:
        content = json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if (version := Versioned.model_validate(content).format_version) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this dqn reads up to {FORMAT_VERSION}. Upgrade dqn."
        )
    return schema.model_validate(upgrade(content))

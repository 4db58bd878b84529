"""screen.json, in a screen's folder: its switches, and the values that each of its runs has."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator

from dqn_cli.core.errors import InputError
from dqn_cli.core.files import write_atomically
from dqn_cli.experiments.planning.folders import folder_name, seed_folder

SCREEN_FILE = "screen.json"


class Switch(BaseModel, frozen=True):
    key: str
    values: tuple[str, str]
    """A and B, as they were typed, less any secret."""


class Block(BaseModel, frozen=True):
    point: tuple[str, ...]
    """The words that name its environment and its other values of `--grid`."""
    seed: int
    rows: Annotated[tuple[Annotated[str, Field(pattern="^[AB]+$")], ...], Field(min_length=2)]

    def name(self, row: str) -> str:
        return ",".join((*self.point, row))

    def run_dir(self, out: Path, row: str) -> Path:
        return seed_folder(out / folder_name(self.name(row)), self.seed)


class Screen(BaseModel, frozen=True):
    switches: Annotated[tuple[Switch, ...], Field(min_length=1)]
    blocks: Annotated[tuple[Block, ...], Field(min_length=1)]

    @model_validator(mode="after")
    def _rows_fit(self) -> Self:
        if any(len(row) != len(self.switches) for block in self.blocks for row in block.rows):
            raise ValueError("a row does not have one letter for each switch")
        return self

    def settings(self, row: str) -> str:
        pairs = zip(self.switches, row, strict=True)
        return ", ".join(f"{switch.key}={switch.values[letter == 'B']}" for switch, letter in pairs)

    def write(self, out: Path) -> None:
        write_atomically(out / SCREEN_FILE, f"{self.model_dump_json(indent=2)}\n".encode())


def read_screen(out: Path) -> Screen | None:
    path = out / SCREEN_FILE
    try:
        return Screen.model_validate_json(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError:
        raise InputError(f"{path} is damaged, or another program's. Restore it, or move it away.") from None

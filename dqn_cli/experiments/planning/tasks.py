"""One run of an experiment, as something that any process on any node can carry out."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Task:
    name: str
    run_dir: Path
    """Absolute. Its resolved config and its log lie beside it."""
    cores: int
    wants_gpu: bool
    """Whether it takes a GPU if there is one."""
    needs_gpu: bool
    memory_bytes: int

    @property
    def config_file(self) -> Path:
        return self.run_dir.with_name(f"{self.run_dir.name}.yaml")

    @property
    def log_file(self) -> Path:
        return self.run_dir.with_name(f"{self.run_dir.name}.log")

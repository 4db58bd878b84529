"""Where a sweep keeps its runs."""

import hashlib
import re
from pathlib import Path

MAX_FOLDER_NAME = 100
# In a sweep's folder: the runs that others, of a new budget, have taken the place of.
EARLIER_BUDGETS = "earlier-budgets"


def folder_name(name: str) -> str:
    """The name as one harmless path component. Names that had to be changed are kept apart by a hash."""
    safe = re.sub(r"[^A-Za-z0-9_.=,+-]+|^[.-]", "_", name)[:MAX_FOLDER_NAME]
    return safe if safe == name else f"{safe}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:6]}"


def seed_folder(variant_folder: Path, seed: int) -> Path:
    return variant_folder / f"seed-{seed}"

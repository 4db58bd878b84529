"""The configs that ship with the tool."""

from pathlib import Path

_IN_WHEEL = Path(__file__).parent / "shipped"
PRESET_FOLDER = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[2] / "configs"


def preset_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PRESET_FOLDER.glob("*.yaml"))}


def preset_summaries() -> dict[str, str]:
    """A preset's first line is a comment that says what it is for."""
    return {
        path.name: path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        for path in preset_files().values()
    }

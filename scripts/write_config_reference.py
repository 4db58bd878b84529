"""Writes docs/config-keys.md from the schema: `.venv/bin/python scripts/write_config_reference.py`."""

import json
from pathlib import Path
from typing import Any

from dqn_cli import load_config
from dqn_cli.config.schema import SECTIONS, Config, Section

PAGE = Path(__file__).parents[1] / "docs" / "config-keys.md"
INTRODUCTION = """# Config keys

<!-- Generated from dqn_cli/config/schema.py by scripts/write_config_reference.py. -->

Every period and budget counts agent steps, summed over the environments. On Atari a step is 4 frames.
The Atari column shows where the default differs for an Atari game. Other defaults
[follow from the environment](config.md#defaults) too. [Configs](config.md) has the file format.
"""


def reference_page() -> str:
    atari = load_config(None, ["env=ALE/Pong-v5"])
    sections = [_section(f"`{name}`", model, getattr(atari, name)) for name, model in SECTIONS.items()]
    return "\n".join([INTRODUCTION, _section("Top level", Config, atari), *sections])


def _section(title: str, model: type[Section], atari: Section) -> str:
    lines = [
        f"## {title}",
        "",
        _one_line(model.__doc__),
        "",
        "| Key | Default | Atari | Meaning |",
        "|---|---|---|---|",
    ]
    for key, field in model.model_fields.items():
        if field.exclude or (model is Config and key in SECTIONS):
            continue
        if field.is_required():
            default, on_atari = "required", ""
        else:
            default, on_atari = _literal(field.default), _literal(getattr(atari, key))
        lines.append(
            f"| `{key}` | {default} | {'' if on_atari == default else on_atari} | {_one_line(field.description)} |"
        )
    return "\n".join(lines) + "\n"


def _literal(value: Any) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _one_line(text: str | None) -> str:
    assert text, "every key and section is documented where it is declared"
    return " ".join(text.split())


if __name__ == "__main__":
    PAGE.write_text(reference_page(), encoding="utf-8")

"""The few settings that, over a preset and the defaults, give a run's config."""

import json
from typing import Any

from dqn_cli.config.loading import Sources, read_sources, resolve
from dqn_cli.config.schema import Config, declared_keys
from dqn_cli.config.yaml_io import read_assignment
from dqn_cli.core.errors import InputError
from dqn_cli.core.redaction import redact
from dqn_cli.core.spec import EnvSpec


def differing_settings(config: Config, preset: str | None, spec: EnvSpec) -> dict[str, str] | None:
    """As `--set` takes them. None if there are no such settings, as when the preset has gone.

    Defaults follow from other keys, so a plain comparison would list too many or too few. Instead, each key is left
    out if the config stays the same without it.
    """
    settings = _as_text(config)
    try:
        presets = read_sources(preset).presets
        layers = {key: read_assignment(f"{key}={text}") for key, text in settings.items()}
    except InputError:
        return None

    def outcome(keys: list[str]) -> dict[str, str]:
        try:
            return _as_text(resolve(Sources(presets, [layers[key] for key in keys], preset), lambda _: spec))
        except InputError:
            return {}

    kept, usual = list(settings), outcome(["env.id", "steps"])
    if outcome(kept) != settings:
        return None
    # Resolving is slow, so the keys with their usual values are first tried together.
    plain = [key for key in kept if key not in ("env.id", "steps") and usual.get(key) == settings[key]]
    for group in (plain, *([key] for key in settings)):
        if (fewer := [key for key in kept if key not in group]) != kept and outcome(fewer) == settings:
            kept = fewer
    return {key: settings[key] for key in kept}


def redacted_settings(settings: dict[str, str], config: Config) -> dict[str, str]:
    texts = _texts(redact(config.model_dump(mode="json")))
    return {key: texts[key] for key in settings}


def _as_text(config: Config) -> dict[str, str]:
    return _texts(config.model_dump(mode="json"))


def _texts(values: dict[str, Any]) -> dict[str, str]:
    texts = {}
    for key, _ in declared_keys():
        section, _, name = key.partition(".")
        texts[key] = _written(values[section][name] if name else values[section])
    return texts


def _written(value: Any) -> str:
    """A word that reads back as itself needs no quotes."""
    try:
        is_plain = isinstance(value, str) and read_assignment(f"label={value}").values == {"label": value}
    except InputError:
        is_plain = False
    return str(value) if is_plain else json.dumps(value, ensure_ascii=False)

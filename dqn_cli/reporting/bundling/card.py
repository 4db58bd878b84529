"""A bundle's README.md: a model card, with the front matter that the Hugging Face Hub reads."""

import json
import re
from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path

import jinja2

from dqn_cli.core.messages import printable
from dqn_cli.core.redaction import redact
from dqn_cli.reporting.bundling.contents import Contents
from dqn_cli.runs.bundle import Manifest
from dqn_cli.runs.private_settings import settable
from dqn_cli.user_code import playing_code


def model_card(contents: Contents, manifest: Manifest, score: str, files: Collection[str]) -> str:
    """`score` is the text that describes the manifest's evaluation or verdict."""
    config = contents.policy.config
    log_names = ", ".join(re.split(r"[/\\]", path.rstrip("/\\"))[-1] for path in redact(config.data.paths))
    task = manifest.evaluation["env"] if manifest.evaluation else log_names
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"yaml": _yaml_text, "number": _yaml_number, "code": _code_span, "block": _code_block}
    return environment.get_template("card.md").render(
        name=redact(config.label) or task,
        task=task,
        # The Hub refuses a card whose dataset's type could not be a repository's name.
        slug=re.sub(r"[^A-Za-z0-9_.-]+", "-", task).strip("-.")[:96] or "custom",
        has_env=config.env.exists,
        log_names=log_names,
        step=contents.policy.step,
        version=version("dqn-cli"),
        evaluation=manifest.evaluation,
        verdict=manifest.verdict,
        metrics=_metrics(manifest),
        score=score,
        files=files,
        has_code=bool(contents.code),
        needs_trust=bool(playing_code(config)),
        imports=[redact(name) for name in playing_code(config) if name not in contents.places],
        hidden=list(dict.fromkeys(map(settable, contents.hidden_keys))),
    )


def _metrics(manifest: Manifest) -> list[tuple[str, str, float]]:
    """Each with its type and its name. An estimate that the log does not cover is no result."""
    if result := manifest.evaluation:
        opponent = " against random play" if result["against"] else ""
        return [("mean_reward", f"mean_reward{opponent}", result["mean"])]
    if (verdict := manifest.verdict) and verdict.covered and verdict.estimate is not None:
        return [
            ("estimated_reward", f"estimated reward {verdict.unit}", verdict.estimate),
            ("logged_reward", f"logged reward {verdict.unit}", verdict.logged),
        ]
    return []


def _yaml_text(text: str) -> str:
    return json.dumps(printable(text), ensure_ascii=False)


def _yaml_number(value: float) -> str:
    """YAML 1.1 takes an exponent for a number only after a decimal point."""
    return re.sub(r"^(-?\d+)e", r"\1.0e", repr(float(value)))


def _code_span(text: str) -> str:
    """Within it, Markdown and HTML are text."""
    text = printable(text)
    fence, space = _fence(text, 1), " " * ("`" in text)
    return f"{fence}{space}{text}{space}{fence}"


def _code_block(text: str) -> str:
    return f"{_fence(text, 3)}text\n{text}\n{_fence(text, 3)}"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(ticks) + 1 for ticks in re.findall("`+", text))])

"""What `dqn report` writes: one page that needs no network."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from dqn_cli.config.schema import Config
from dqn_cli.core.actions import DiscreteActions
from dqn_cli.core.messages import describe_protocol
from dqn_cli.core.redaction import public_path, redact, redact_message
from dqn_cli.core.shell import quote
from dqn_cli.core.spec import EnvSpec
from dqn_cli.diagnosis.findings import Finding, diagnose
from dqn_cli.diagnosis.summary import describe_levels, describe_score
from dqn_cli.evaluation.loading import open_policy
from dqn_cli.reporting.charts import charts
from dqn_cli.reporting.clip import CLIP_FRAMES, describe_failure, film
from dqn_cli.reporting.page import data_url, render
from dqn_cli.reporting.recipe import differing_settings, redacted_settings
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.policy_file import read_policy
from dqn_cli.runs.reader import StoredRun


@dataclass(frozen=True)
class Report:
    findings: tuple[Finding, ...]
    page: str
    policy: Path | None
    policy_step: int | None
    why_no_clip: str | None


def make_report(run: StoredRun, trust_code: bool) -> Report:
    directory, config, record, findings = run.directory, run.config, run.record, diagnose(run)
    policy = read_policy(path) if (path := directory.policy()) else None
    settings = differing_settings(config, record.preset, policy.spec) if policy else None
    public_settings = None if settings is None else redacted_settings(settings, config)
    clip, about_clip = _clip(directory, config, trust_code)
    values = config.model_dump(mode="json")
    page = render(
        "report.html",
        title=_title(run),
        path=public_path(directory.path),
        steps=config.steps,
        policy=f"{path.name}, from step {policy.step:,}" if path and policy else "None yet.",
        source=_source(run, policy.spec if policy else None),
        record=record,
        step=run.step,
        status=run.status.replace("_", " the "),
        protocol=describe_protocol(record.protocol),
        score=describe_score(run),
        levels=describe_levels(run.levels),
        findings=[replace(each, message=redact_message(each.message, values)) for each in findings],
        charts=[(title, data_url("image/svg+xml", svg)) for title, svg in charts(run)],
        clip=clip and data_url("video/mp4", clip),
        about_clip=redact_message(about_clip, values),
        settings=public_settings,
        command=_command(run, public_settings),
    )
    return Report(findings, page, path, policy.step if policy else None, None if clip else about_clip)


def _title(run: StoredRun) -> str:
    return str(redact(run.config.label or (re.split(r"[/\\]", run.config.env.id)[-1] if run.has_env else run.log_name)))


def _source(run: StoredRun, spec: EnvSpec | None) -> dict[str, str]:
    """What the run learnt from."""
    rows = {"Environment": run.has_env and redact(run.config.env.id), "Log": run.config.data.path and run.log_name}
    if spec and (features := [name for part in spec.observed_parts for name in part.names]):
        rows["Features"] = ", ".join(features)
        rows["Actions"] = isinstance(spec.actions, DiscreteActions) and ", ".join(spec.actions.names)
    return {label: str(text) for label, text in rows.items() if text}


def _clip(directory: RunDirectory, config: Config, trust_code: bool) -> tuple[bytes | None, str]:
    """The video, and what it shows or why there is none. An environment that cannot be drawn costs only that."""
    if not config.env.exists:
        return None, "The report has no clip, as the run has no environment."
    try:
        policy = open_policy(directory.path, device="cpu", trust_code=trust_code)
        return film(policy), f"{policy.path.name}, from step {policy.step:,}, for up to {CLIP_FRAMES} steps."
    except Exception as error:
        return None, f"The report has no clip. {describe_failure(error)}"


def _command(run: StoredRun, settings: dict[str, str] | None) -> str:
    record = run.record
    if settings is None:
        words = ["--config", public_path(run.directory.config)]
    else:
        words = ["--config", record.preset] if record.preset else []
        words += [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    words += ["--init-from", public_path(Path(record.init_from))] if record.init_from else []
    program = f"torchrun --nproc-per-node {record.ranks} -m dqn_cli" if record.ranks > 1 else "dqn"
    return " ".join([program, "train", *(quote(word) for word in words)])

"""What `dqn report` writes: one page that needs no network."""

import base64
import itertools
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import jinja2

from dqn_cli.config.schema import Config
from dqn_cli.core.errors import DqnError
from dqn_cli.core.messages import describe_protocol, printable, say
from dqn_cli.core.redaction import public_path, redact, redact_message
from dqn_cli.core.shell import quote, users_shell
from dqn_cli.diagnosis.baselines import measure_levels
from dqn_cli.diagnosis.findings import Finding, diagnose
from dqn_cli.diagnosis.history import History
from dqn_cli.diagnosis.verdict import describe_levels, describe_score
from dqn_cli.envs.factory import probe_spec
from dqn_cli.evaluation.loading import open_policy
from dqn_cli.evaluation.video import video_output
from dqn_cli.evaluation.watching import watch
from dqn_cli.reporting.charts import charts
from dqn_cli.reporting.recipe import differing_settings, redacted_settings
from dqn_cli.runs.config_file import read_config
from dqn_cli.runs.directory import Record, RunDirectory
from dqn_cli.runs.policy_file import read_policy
from dqn_cli.runs.private_settings import require_private
from dqn_cli.user_code import env_code, require_trust

CLIP_FRAMES, CLIP_EPISODES = 300, 10


@dataclass(frozen=True)
class Report:
    run: History
    status: str
    findings: tuple[Finding, ...]
    page: str
    policy: Path | None
    policy_step: int | None
    why_no_clip: str | None


def make_report(directory: RunDirectory, record: Record, trust_code: bool) -> Report:
    policy = read_policy(path) if (path := directory.policy()) else None
    config = policy.config if policy and not directory.config.exists() else read_config(directory.config)
    if record.status == "running":
        record = record.model_copy(update={"step": max(record.step, directory.logged_step())})
    run = _with_levels(History(directory, config, record), trust_code)
    status, findings = directory.status(record), diagnose(run)
    settings = differing_settings(config, record.preset, policy.spec) if policy else None
    public_settings = None if settings is None else redacted_settings(settings, config)
    clip, about_clip = _clip(directory, config, trust_code)
    values = config.model_dump(mode="json")
    page = _template().render(
        title=_title(config),
        path=public_path(directory.path),
        steps=config.steps,
        policy=f"{path.name}, from step {policy.step:,}" if path and policy else "None yet.",
        source=_source(config),
        record=record,
        status=status.replace("_", " the "),
        protocol=describe_protocol(record.protocol),
        score=describe_score(run),
        levels=describe_levels(run.levels),
        findings=[replace(each, message=redact_message(each.message, values)) for each in findings],
        charts=[(title, _data_url("image/svg+xml", svg)) for title, svg in charts(run)],
        clip=clip and _data_url("video/mp4", clip),
        about_clip=redact_message(about_clip, values),
        settings=public_settings,
        command=_command(run, public_settings),
    )
    return Report(run, status, findings, page, path, policy.step if policy else None, None if clip else about_clip)


def _title(config: Config) -> str:
    name = config.env.id if config.env.exists else str(config.data.path)
    return redact(config.label or re.split(r"[/\\]", name)[-1])


def _source(config: Config) -> dict[str, str]:
    """What the run learnt from."""
    rows = {"Environment": config.env.id if config.env.exists else None, "Log": config.data.path}
    return {label: str(redact(name)) for label, name in rows.items() if name}


def _with_levels(run: History, trust_code: bool) -> History:
    """A run from before they were recorded gets them now, if its environment can be made."""
    if run.record.levels or not run.evaluations:
        return run
    try:
        require_trust(env_code(run.config), run.directory.config, trust_code)
        require_private(run.config.model_dump(mode="json", include={"env"}), run.directory.path)
        probe_spec(run.config.env)
        levels = measure_levels(run.config)
    except Exception as error:
        say(f"The report cannot say what random play scores. {_cause(error)}")
        return run
    return replace(run, record=run.record.model_copy(update={"levels": levels}))


def _clip(directory: RunDirectory, config: Config, trust_code: bool) -> tuple[bytes | None, str]:
    """The video, and what it shows or why there is none. An environment that cannot be drawn costs only that."""
    if not config.env.exists:
        return None, "The report has no clip, as the run has no environment."
    frames = itertools.count(1)
    try:
        policy = open_policy(directory.path, device="cpu", trust_code=trust_code)
        with tempfile.TemporaryDirectory() as folder:
            video = Path(folder, "clip.mp4")
            watch(
                policy,
                episodes=CLIP_EPISODES,
                seed=0,
                render=False,
                video=video_output(video),
                fps=None,
                on_episode=lambda *_: None,
                cancelled=lambda: next(frames) >= CLIP_FRAMES,
            )
            return video.read_bytes(), f"{policy.path.name}, from step {policy.step:,}, for up to {CLIP_FRAMES} steps."
    except Exception as error:
        return None, f"The report has no clip. {_cause(error)}"


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, DqnError) else f"The environment raised {error!r}."


def _command(run: History, settings: dict[str, str] | None) -> str:
    record = run.record
    if settings is None:
        words = ["--config", public_path(run.directory.config)]
    else:
        words = ["--config", record.preset] if record.preset else []
        words += [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    words += ["--init-from", public_path(Path(record.init_from))] if record.init_from else []
    program = f"torchrun --nproc-per-node {record.ranks} -m dqn_cli" if record.ranks > 1 else "dqn"
    return " ".join([program, "train", *(quote(word, users_shell()) for word in words)])


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _template() -> jinja2.Template:
    text = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, finalize=lambda value: printable(str(value))
    )
    return environment.from_string(text)

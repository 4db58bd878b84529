"""Scoring a policy, and writing its bundle."""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from dqn_cli.config.yaml_io import Layer, to_yaml
from dqn_cli.core.errors import InputError
from dqn_cli.core.messages import say
from dqn_cli.core.outputs import Output
from dqn_cli.core.redaction import redact
from dqn_cli.diagnosis.summary import describe_verdict
from dqn_cli.evaluation.comparing import score_players
from dqn_cli.evaluation.loading import OpenPolicy, open_policy
from dqn_cli.evaluation.scoring import Evaluation
from dqn_cli.reporting.bundling.card import model_card
from dqn_cli.reporting.bundling.contents import Contents, contents_of, moved_code
from dqn_cli.reporting.bundling.trial import try_elsewhere
from dqn_cli.reporting.charts import main_chart
from dqn_cli.reporting.clip import describe_failure, film
from dqn_cli.runs.bundle import BUNDLE_FILE, CARD_FILE, CURVE_FILE, POLICY_FILE, Manifest, manifest_of
from dqn_cli.runs.finding import find_policy, record_of, run_of
from dqn_cli.runs.policy_file import policy_bytes, read_policy
from dqn_cli.runs.private_settings import CONFIG_FILE
from dqn_cli.runs.reader import StoredRun
from dqn_cli.runs.record import RunRecord
from dqn_cli.user_code import names_object, playing_code

VIDEO_FILE = "replay.mp4"


@dataclass(frozen=True)
class Bundle:
    score: str
    """In words. Empty if it has none."""
    files: list[str]


def write_bundle(
    checkpoint: Path | None,
    output: Output,
    episodes: int,
    changes: Sequence[Layer],
    trust_code: bool,
    describe: Callable[[Evaluation], str],
) -> Bundle:
    stored = read_policy(path := find_policy(checkpoint))
    moves, has_env = moved_code(stored.config, changes), stored.config.env.exists
    for reference in filter(names_object, (moves.get(name, name) for name in playing_code(stored.config))):
        name = reference.rpartition(":")[2]
        raise InputError(
            f"{name} was handed to dqn as a Python object, and a bundle needs it in a file. Put it in one, and say "
            f"where, as in --set env.id=./file.py:{name}."
        )
    search_path = sys.path.copy()
    policy = open_policy(path, changes, "cpu", trust_code, with_env=has_env)
    contents = contents_of(stored, moves, policy.config)
    say(f"Bundling {policy}.")
    result = replace(score_players(policy, None, episodes, 0, None), checkpoint=POLICY_FILE) if has_env else None
    record = _public_record(path, policy, contents)
    verdict = record.verdict if record and record.step == stored.step and not has_env else None
    manifest = Manifest(
        evaluation=asdict(result) if result else None, verdict=verdict, code=contents.places, run=record
    )
    score = describe(result) if result else "\n".join(describe_verdict(verdict)) if verdict else ""
    # An environment's arguments may hold NaN or Infinity, which JSON has only as text.
    described = json.loads(json.dumps(manifest.model_dump()), parse_constant=str)
    files = {
        POLICY_FILE: policy_bytes(contents.policy),
        BUNDLE_FILE: f"{json.dumps(described, indent=2)}\n".encode(),
        CONFIG_FILE: to_yaml(contents.settings).encode(),
        **_curve(path),
        **(_video(policy) if has_env else {}),
        **contents.code,
    }
    files[CARD_FILE] = model_card(contents, manifest, score, files).encode()
    with output.writing() as folder:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    if contents.hidden_keys:
        say(f"The bundle leaves out {', '.join(contents.hidden_keys)}. Whoever plays it must give that with --set.")
    if contents.code:
        try_elsewhere(output.path.absolute(), policy, result, search_path)
    return Bundle(score, list(files))


def _public_record(path: Path, policy: OpenPolicy, contents: Contents) -> RunRecord | None:
    if (record := record_of(path)) is None:
        return None
    env = contents.policy.config.env.id if record.env == redact(policy.config.env.id) else record.env
    return record.model_copy(update={"env": redact(env), "init_from": record.init_from and Path(record.init_from).name})


def _curve(policy: Path) -> dict[str, bytes]:
    if manifest_of(policy):
        return {CURVE_FILE: curve.read_bytes()} if (curve := policy.with_name(CURVE_FILE)).is_file() else {}
    directory = run_of(policy)
    drawn = main_chart(StoredRun.read(directory)) if directory else None
    return {CURVE_FILE: drawn} if drawn else {}


def _video(policy: OpenPolicy) -> dict[str, bytes]:
    """An environment that cannot be drawn costs only this."""
    try:
        return {VIDEO_FILE: film(policy)}
    except Exception as error:
        say(f"The bundle has no video. {describe_failure(error)}")
        return {}

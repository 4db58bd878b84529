"""What is explained: a policy, and the log or the environment that its states come from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dqn_cli.config.loading import stack
from dqn_cli.config.schema import Config, DataConfig
from dqn_cli.config.yaml_io import Layer
from dqn_cli.core.errors import InputError
from dqn_cli.core.logs import Log
from dqn_cli.core.messages import say
from dqn_cli.core.redaction import FOLDER, public_path, redact
from dqn_cli.data.opening import is_there
from dqn_cli.evaluation.loading import OpenPolicy
from dqn_cli.evaluation.on_log import open_on_log
from dqn_cli.evaluation.opening import Opened, is_function, open_player
from dqn_cli.reporting.explanation.probe import Probe
from dqn_cli.reporting.explanation.states import States, states_of_log, states_of_play
from dqn_cli.runs.finding import find_policy
from dqn_cli.runs.policy_file import read_policy


@dataclass(frozen=True)
class Subject:
    opened: Opened
    log: Log | None
    source: str
    """The name of the log or of the environment."""

    @cached_property
    def probe(self) -> Probe:
        opened = self.opened
        return Probe(opened.network if isinstance(opened, OpenPolicy) else opened.greedy, opened.spec)

    @property
    def folder(self) -> Path:
        """The policy's run, or else the working folder."""
        folder = self.opened.path.parent if isinstance(self.opened, OpenPolicy) else Path()
        return folder if (folder / "run.json").exists() else Path()

    @property
    def public_name(self) -> str:
        opened = self.opened
        step = f", from step {opened.step:,}" if isinstance(opened, OpenPolicy) else ""
        return redact(public_path(Path(opened.name))).removeprefix(f"{FOLDER}/") + step

    @property
    def public_source(self) -> str:
        return re.split(r"[/\\]", redact(self.source).rstrip("/\\"))[-1]

    def states(self) -> States:
        if self.log:
            return states_of_log(self.log, self.opened.spec, self.probe.has_memory)
        return states_of_play(self.probe.policy, self.opened.spec, self.opened.config.env)


def open_subject(checkpoint: Path | None, data: Sequence[str], changes: Sequence[Layer], trust_code: bool) -> Subject:
    """With no `data`, a run is explained on its own log, unless it has none or `changes` name an environment."""
    if not (data or is_function(checkpoint) or stack(changes).env_id):
        data = _own_log(read_policy(find_policy(checkpoint)).config)
    if data:
        opened, log = open_on_log(checkpoint, data, changes, trust_code)
        return Subject(opened, log, DataConfig.model_construct(path=tuple(data)).name)
    opened = open_player(checkpoint, changes, "cpu", trust_code)
    return Subject(opened, None, opened.config.env.id)


def _own_log(config: Config) -> Sequence[str]:
    if not config.data.paths or is_there(config.data):
        return config.data.paths
    missing = f"The policy's log, {config.data.name}, is not there"
    if not config.env.exists:
        raise InputError(f"{missing}. Give a log with --data, or an environment with --env.")
    say(f"{missing}, so it plays its environment.")
    return ()

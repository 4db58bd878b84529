"""What `dqn eval --data` does: opens a policy and a log that fits it, and gives the verdict."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from dqn_cli import user_code
from dqn_cli.config.loading import Sources, resolve, stack
from dqn_cli.config.references import anchor_files
from dqn_cli.config.schema import NO_ENV, Config, DataConfig
from dqn_cli.config.yaml_io import Layer
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.global_generators import seeded_globals
from dqn_cli.core.logs import Log
from dqn_cli.core.messages import say
from dqn_cli.core.notebook import ShownAsTable
from dqn_cli.core.redaction import redacted_keys
from dqn_cli.data.log import read_log, spec_of_log, with_names_of_log
from dqn_cli.data.opening import files_of, is_there, open_source
from dqn_cli.envs.factory import probe_spec
from dqn_cli.evaluation.estimation.verdict import verdict_on, why_no_estimate
from dqn_cli.evaluation.function_player import OpenFunction
from dqn_cli.evaluation.loading import OpenPolicy, open_policy
from dqn_cli.evaluation.opening import Checkpoint, Opened, is_function, load_function
from dqn_cli.runs.record import Verdict

Data = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
ROWS_ASKED_AGAIN = 500
NOT_REPEATABLE = (
    "The function gave two actions for one observation, so it keeps a state or draws at random. "
    "The log cannot show what it would do after steps of its own."
)
TRAINED_ON = "The policy was trained on this log, or on a part of it, which flatters it. Give a log that is new to it."


@dataclass(frozen=True)
class Estimate(ShownAsTable):
    """Its fields are those of `dqn eval --data --json`. From `verdict` on they are a run's `Verdict`."""

    checkpoint: str
    step: int
    held_out_only: bool
    """Whether the policy was trained on this log, so that only the part which it did not learn from was used."""
    verdict: Literal["better", "worse", "unknown"]
    estimate: float | None
    logged: float
    unit: str
    ci95: tuple[float, float] | None
    covered: bool
    max_episode_steps: int | None
    reason: str | None


def open_on_log(
    checkpoint: Checkpoint, data: Data, changes: Sequence[Layer] = (), trust_code: bool = False
) -> tuple[Opened, Log]:
    """An environment is made only if `changes` name one. It then tells which number each of a table's words has."""
    of_log = _naming(data)
    if is_function(checkpoint):
        function, name = load_function(checkpoint)
        config = resolve(Sources([], [*changes, of_log], None), probe_spec, spec_of_log)
        spec = with_names_of_log(config, probe_spec(config.env)) if config.env.exists else spec_of_log(config)
        return OpenFunction(function, name, config, spec), read_log(config, spec)
    assert not callable(checkpoint), "that is a function"
    path, with_env = None if checkpoint is None else Path(checkpoint), bool(stack(changes).env_id)
    policy = open_policy(path, only_sections(changes, lambda key: key != "data"), "cpu", trust_code, with_env)
    if policy.spec.is_game:
        raise InputError(
            f"{policy.name} plays a game for two, and a log cannot say whose turn it was. Leave --data out."
        )
    columns = policy.config.data.model_dump(mode="json", include={"columns"}, exclude_none=True)
    # Of the rest of its config, only what says how the log's arrays are read.
    env = policy.config.env.model_dump(mode="json", include=None if with_env else {"frame_stack", "mask_layout"})
    written = only_sections(changes, lambda key: key == "data")
    config = resolve(Sources([], [Layer({"env": env, "data": columns}), *written, of_log], None))
    return policy, read_log(config, with_names_of_log(config, policy.spec) if with_env else policy.spec)


def only_sections(layers: Sequence[Layer], is_kept: Callable[[str], bool]) -> list[Layer]:
    return [replace(each, values={key: each.values[key] for key in filter(is_kept, each.values)}) for each in layers]


def _naming(data: Data) -> Layer:
    names = [data] if isinstance(data, str | os.PathLike) else data
    if not (isinstance(names, Sequence) and names and all(isinstance(name, str | os.PathLike) for name in names)):
        raise InputError("data should be a log's path, a pattern, or a list of them.")
    # Nothing is learnt from it, so the checks for holding a policy to its actions do not apply.
    layer = Layer({"data": {"path": [os.fspath(name) for name in names], "use": "offline", "weight": 0}})
    anchor_files(layer.values, Path())
    for name, path in zip(names, layer.values["data"]["path"], strict=True):
        if not (name and is_there(DataConfig(path=path))):
            raise InputError(f"--data {name}: there is no such file or Minari dataset, and no file matches it.")
    return layer


def refuse_play_options(against: object, epsilon: float | None) -> None:
    if against is not None:
        raise InputError("--data compares a policy with the log, and takes no --against. Estimate each policy in turn.")
    if epsilon:
        raise InputError("--data estimates the policy's best actions, and takes no --epsilon.")


def estimate(checkpoint: Checkpoint, data: Data, changes: Sequence[Layer], trust_code: bool, seed: int) -> Estimate:
    policy, log = open_on_log(checkpoint, data, changes, trust_code)
    stored = policy if isinstance(policy, OpenPolicy) else None
    if reason := why_no_estimate(policy.spec, stored.config.network if stored else None):
        raise InputError(f"{reason} Score it in an environment.")
    if stored and stored.spec.is_masked:
        _require_masks(_asked(stored.config, data))
    for warning in log.warnings:
        say(f"Warning: {warning}")
    record = stored.run_record() if stored else None
    is_same_log = record is not None and record.data_sha256 == log.digest
    held_out_only = is_same_log and record is not None and record.env == NO_ENV
    say(f"Judging {policy}, on {'the held-out part of ' * held_out_only}a log of {log.steps:,} steps.")
    asked: list[tuple[Array, Array]] = []

    def greedy(observations: Array) -> Array:
        actions = policy.greedy(observations)
        asked.append((observations[:ROWS_ASKED_AGAIN], actions[:ROWS_ASKED_AGAIN]))
        return actions

    with user_code.using_snapshot(), seeded_globals(seed):
        verdict = verdict_on(log, policy.spec, greedy, log.grouping.held_out if held_out_only else None, seed)
        if not stored and asked and not _repeats_itself(policy, *asked[0]):
            verdict = _unknown(verdict, NOT_REPEATABLE)
    if stored and not held_out_only and (is_same_log or _shares_a_file(stored.config, data, record is not None)):
        verdict = _unknown(verdict, TRAINED_ON)
    return Estimate(policy.name, stored.step if stored else 0, held_out_only, **dict(verdict))


def _asked(trained: Config, data: Data) -> DataConfig:
    return trained.data.model_copy(update={"path": tuple(_naming(data).values["data"]["path"])})


def _require_masks(data: DataConfig) -> None:
    with open_source(data) as source:
        if not source.has_masks:
            raise InputError(f"The policy obeys masks, and {source.name} has none. Add the array `masks` to the log.")


def _repeats_itself(policy: Opened, observations: Array, actions: Array) -> bool:
    order = np.random.default_rng(0).permutation(len(actions))
    return np.allclose(policy.greedy(observations[order]), actions[order], rtol=1e-4, atol=1e-6)


def _unknown(verdict: Verdict, reason: str) -> Verdict:
    return verdict.model_copy(update={"verdict": "unknown", "covered": False, "reason": reason})


def _shares_a_file(trained: Config, data: Data, is_in_its_run: bool) -> bool:
    """Outside its run, a policy has only the names of its files."""
    asked = _asked(trained, data)
    if not is_in_its_run or redacted_keys(trained.data.paths):
        return bool({Path(name).name for name in trained.data.paths} & {Path(name).name for name in asked.paths})
    try:
        ours, theirs = ({os.path.realpath(file) for file in files_of(each)} for each in (trained.data, asked))
    except InputError:
        return False
    return bool(ours & theirs)

"""What `dqn eval --against` does: two policies play the same episodes."""

import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Literal

from dqn_cli.config.schema import EnvConfig
from dqn_cli.config.yaml_io import Layer
from dqn_cli.core.actions import DiscreteActions
from dqn_cli.core.errors import InputError
from dqn_cli.core.redaction import redact
from dqn_cli.envs.factory import probe_spec, protocol
from dqn_cli.envs.ids import is_vector
from dqn_cli.evaluation.function_player import OpenFunction
from dqn_cli.evaluation.intervals import difference_interval
from dqn_cli.evaluation.opening import Checkpoint, Opened, is_function, load_function, open_player
from dqn_cli.evaluation.scoring import Comparison, Evaluation, Player, play, player_of, score
from dqn_cli.evaluation.statistics import OBSERVATION_WRAPPERS

Other = Opened | Literal["random"] | None
# The keys of the protocol that change the task, and not only what a policy sees of it.
TASK_KEYS = ("kwargs", "max_episode_steps", "frame_skip", "noop_max", "sticky_actions")


def open_players(
    checkpoint: Checkpoint,
    against: Checkpoint,
    changes: Sequence[Layer],
    device: str,
    trust_code: bool,
    with_workers: bool = False,
) -> tuple[Opened, Other]:
    """`changes` apply to both. Beside a stored policy, a function plays in that policy's environment."""

    def opened(name: Checkpoint) -> Opened:
        return open_player(name, changes, device, trust_code, with_workers)

    def beside(policy: Opened, function: Checkpoint) -> OpenFunction:
        # With the policy's names for the actions, which may be a table's words.
        spec = probe_spec(policy.config.env.for_evaluation())
        if isinstance(policy.spec.actions, DiscreteActions):
            spec = replace(spec, actions=policy.spec.actions)
        return OpenFunction(*load_function(function), policy.config, spec)

    if against is None or against == "random":
        return opened(checkpoint), "random" if against else None
    if is_function(against):
        return (policy := opened(checkpoint)), beside(policy, against)
    if is_function(checkpoint):
        return beside(other := opened(against), checkpoint), other
    policy, other = opened(checkpoint), opened(against)
    ours, theirs = _task(policy.config.env), _task(other.config.env)
    if key := next((key for key in ours if ours[key] != theirs[key]), None):
        raise InputError(
            f"{policy.name} has env.{key}: {ours[key]}, and {other.name} has {theirs[key]}, so they would not play "
            f"the same episodes. Choose one for both, with --set env.{key}=VALUE."
        )
    return policy, other


def _task(env: EnvConfig) -> dict[str, Any]:
    settings = protocol(env)
    wrappers = [wrapper for wrapper in settings.get("wrappers", ()) if wrapper["id"] not in OBSERVATION_WRAPPERS]
    # Without its folders, since each run may name its own copy of a file.
    return dict(redact({"id": env.id, "wrappers": wrappers} | {key: settings.get(key) for key in TASK_KEYS}))


def score_players(policy: Opened, other: Other, count: int, seed: int, epsilon: float | None) -> Evaluation:
    with ExitStack() as stack:
        ours = stack.enter_context(player_of(policy, epsilon))
        if other is None:
            return score(ours, count, seed)
        if other == "random":
            theirs = Player(None, ours.env, 1.0, other)
        else:
            theirs = stack.enter_context(player_of(other, epsilon))
        if is_vector(ours.env):
            # Its episodes depend on how many copies it has.
            copies = {"num_envs": min(ours.env.num_envs, theirs.env.num_envs)}
            ours, theirs = (replace(each, env=each.env.model_copy(update=copies)) for each in (ours, theirs))
        result = score(ours, count, seed)
        returns = tuple(episode.score for episode in play(theirs, count, seed))
    leads = [our - their for our, their in zip(result.returns, returns, strict=True)]
    interval, mean, lead = difference_interval(leads), statistics.fmean(returns), statistics.fmean(leads)
    return replace(result, against=Comparison(theirs.name, returns, mean, lead, interval.ends, interval.why_none))

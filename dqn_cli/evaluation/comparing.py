"""What `dqn eval --against` does: two policies play the same episodes or, in a game, each other."""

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
from dqn_cli.core.seeding import Stream
from dqn_cli.envs.factory import probe_spec, protocol
from dqn_cli.envs.ids import is_vector
from dqn_cli.evaluation.function_player import OpenFunction
from dqn_cli.evaluation.games.matches import Side, play_match
from dqn_cli.evaluation.games.results import result_of
from dqn_cli.evaluation.intervals import difference_interval
from dqn_cli.evaluation.opening import Checkpoint, Opened, is_function, load_function, open_player
from dqn_cli.evaluation.rollout import Seeds
from dqn_cli.evaluation.scoring import Comparison, Evaluation, Player, evaluation_of, play, player_of, score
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
    if policy.spec.is_game and _view(policy) != _view(other):
        raise InputError(
            f"{policy.name} and {other.name} see the game differently, so they cannot meet. "
            "Train both with the same env.wrappers, env.observation_keys and env.layout."
        )
    return policy, other


def _view(policy: Opened) -> object:
    return policy.spec.parts, redact(protocol(policy.config.env).get("wrappers"))


def _task(env: EnvConfig) -> dict[str, Any]:
    settings = protocol(env)
    wrappers = [wrapper for wrapper in settings.get("wrappers", ()) if wrapper["id"] not in OBSERVATION_WRAPPERS]
    # Without its folders, since each run may name its own copy of a file.
    return dict(redact({"id": env.id, "wrappers": wrappers} | {key: settings.get(key) for key in TASK_KEYS}))


def score_players(policy: Opened, other: Other, count: int, seed: int, epsilon: float | None) -> Evaluation:
    with ExitStack() as stack:
        ours = stack.enter_context(player_of(policy, epsilon))
        if other is None and not policy.spec.is_game:
            return score(ours, count, seed)
        if other is None or other == "random":
            theirs = Player(None, ours.env, 1.0, "random")
        else:
            theirs = stack.enter_context(player_of(other, epsilon))
        if policy.spec.is_game:
            return _score_match(ours, theirs, count, seed)
        if is_vector(ours.env):
            # Its episodes depend on how many copies it has.
            copies = {"num_envs": min(ours.env.num_envs, theirs.env.num_envs)}
            ours, theirs = (replace(each, env=each.env.model_copy(update=copies)) for each in (ours, theirs))
        result = score(ours, count, seed)
        returns = tuple(episode.score for episode in play(theirs, count, seed))
    leads = [our - their for our, their in zip(result.returns, returns, strict=True)]
    interval, mean, lead = difference_interval(leads), statistics.fmean(returns), statistics.fmean(leads)
    return replace(result, against=Comparison(theirs.name, returns, mean, lead, interval.ends, interval.why_none))


def _score_match(ours: Player, theirs: Player, count: int, seed: int) -> Evaluation:
    env = ours.env.model_copy(update={"num_envs": min(ours.env.num_envs, theirs.env.num_envs)})
    sides = Side(ours.greedy, ours.epsilon), Side(theirs.greedy, theirs.epsilon)
    match = play_match(*sides, env, count, Seeds(seed, Stream.FINAL_EVALUATION))
    assert match, "nothing cancels it"
    result = evaluation_of(ours, [game.episode for game in match.games], seed)
    return replace(result, against=result_of(match, theirs.name))

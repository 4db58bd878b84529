"""Random games before any training, which show whether one network can play both sides."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.actions import DiscreteActions
from dqn_cli.core.boards import MovePlaces
from dqn_cli.core.errors import InputError, RunError
from dqn_cli.core.experience import Array
from dqn_cli.envs.games.boards import find_move_places, planes_of
from dqn_cli.envs.games.registering import simultaneous
from dqn_cli.envs.games.turns import Turns
from dqn_cli.envs.gym import GymEnvs
from dqn_cli.envs.masks import KEY, mask_in
from dqn_cli.envs.preprocessing import Env

MOVES = 600
# With fewer, chance moves might explain them.
CONTRADICTIONS = 3


class _Move(NamedTuple):
    player: Any
    choice: tuple[bytes, int]
    """The observation and the action."""
    outcome: tuple[object, ...] | None
    """None if a time limit had a part in it."""
    is_noticed: bool
    """Whether the other player could tell that it was made."""
    paid: Array
    ends_game: bool


def try_game(env: Env, config: EnvConfig) -> MovePlaces | None:
    """Raises unless self-play can learn it. Returns what its moves are on the board that the network sees."""
    envs, game = GymEnvs([env], config.model_copy(update={"frame_stack": 1})), env.unwrapped
    assert isinstance(game, Turns), "the caller has checked"
    if not isinstance(envs.spec.actions, DiscreteActions):
        raise InputError(f"{config.id} has {envs.spec.actions.describe()}. For self-play, make its moves Discrete.")
    # By this key, PettingZoo says that a game changes only once every player has moved.
    if game.metadata.get("is_parallelizable"):
        raise InputError(
            f"{simultaneous(config.id)} If they do take turns, set metadata['is_parallelizable'] to False."
        )
    if config.action_mask is False and mask_in(*env.reset(seed=0)) is not None:
        raise InputError(f"{config.id} has illegal moves, and a game cannot go on after one. Remove env.action_mask.")
    try:
        moves = list(_random_moves(envs, game))
    except RunError as error:
        raise InputError(str(error)) from None
    if game.moves != len(moves):
        raise InputError(
            f"A wrapper of {config.id} does not make one move in each step, so it would move for the other player. "
            "Remove it from env.wrappers."
        )
    if _never_cancels(moves):
        raise InputError(
            f"{config.id} is not zero-sum: no game ended in {MOVES} random moves, and what they paid the two players "
            "does not cancel. In self-play one player's gain must be the other's loss."
        )
    if {move.player for move in moves} != {move.player for move in moves if move.is_noticed}:
        raise simultaneous(config.id)
    if _hides_the_mover(moves):
        raise InputError(
            f"The observations of {config.id} do not say who is to move: after the same observation, the same move "
            "does one thing for one player and another for the other. Have observe(agent) show the game from that "
            "player's side, with its own pieces and points first, or add the player's number to the observation."
        )
    board, sides = planes_of(game, game.mover), [image.sides for image in envs.spec.images]
    is_seen_as_it_is = board is not None and sides == [board.shape[1:]] and not config.wrappers
    return find_move_places(envs, game) if is_seen_as_it_is else None


def _random_moves(envs: GymEnvs, game: Turns) -> Iterator[_Move]:
    rng = np.random.default_rng(0)
    envs.reset([0])
    for _ in range(MOVES):
        player, other, before = game.mover, game.waiter, envs.observations
        seen, actions = _view(game, other), envs.spec.random_actions(before, rng)
        envs.send(actions)
        step = envs.recv()
        assert step.passes is not None, "it is a game"
        after = None if step.terminated[0] else (step.next_observations.tobytes(), step.passes[0])
        outcome = None if step.truncated[0] else (step.rewards[0], after)
        is_noticed = bool(step.ended[0]) or _view(game, other) != seen
        yield _Move(player, (before.tobytes(), int(actions[0])), outcome, is_noticed, game.paid, step.terminated[0])


def _never_cancels(moves: list[_Move]) -> bool:
    """For a game with no end, whose totals are never due. A loss that is booked a move late leaves only a little."""
    paid = np.array([move.paid for move in moves])
    return not any(move.ends_game for move in moves) and bool(abs(paid.sum()) > np.abs(paid).sum() / 2)


def _view(game: Turns, player: Any) -> object:
    """What the player sees, as a value to compare. The mask is left out, as it changes with every turn."""

    def frozen(value: Any) -> object:
        if isinstance(value, Mapping):
            return [frozen(each) for key, each in value.items() if key != KEY]
        return list(map(frozen, value)) if isinstance(value, tuple) else np.asarray(value).tolist()

    return frozen(game.game.observe(player)) if player in game.game.agents else None


def _hides_the_mover(moves: list[_Move]) -> bool:
    """Whether outcomes follow from the observation, the action and the player, and not from the first two alone."""
    outcomes: dict[tuple[bytes, int], set[tuple[Any, object]]] = defaultdict(set)
    for move in moves:
        if move.outcome:
            outcomes[move.choice].add((move.player, move.outcome))
    has_chance = any(len(found) > len({player for player, _ in found}) for found in outcomes.values())
    differing = sum(len({outcome for _, outcome in found}) > 1 for found in outcomes.values())
    return not has_chance and differing >= CONTRADICTIONS

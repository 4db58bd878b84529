"""Trains by self-play with the default settings, and scores each policy's own moves, with no search.

    .venv/bin/python scripts/measure_games.py                      # three seeds of each game, in about 40 minutes
    .venv/bin/python scripts/measure_games.py connect_four --seeds 0 --steps 400000

Tic-tac-toe meets every possible opponent, from either side. Connect Four meets searches of four and six plies. Dots and
Boxes is held against its exact solution, in every position that can arise. If the script is stopped, the same command
continues it.
"""

import argparse
import copy
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import connect_four_search
import numpy as np
import pettingzoo
import psutil
from score import dqn

import dqn_cli
from dqn_cli.evaluation.games.results import MatchResult

DOTS_AND_BOXES = f"{Path(__file__).parents[1] / 'examples/dots_and_boxes.py'}:DotsAndBoxes"
MATCH_GAMES = 200


def after(game: Any, move: int) -> Any:
    game = copy.deepcopy(game)
    game.step(move)
    return game


def legal_moves(game: Any) -> list[int]:
    return [int(move) for move in np.flatnonzero(game.observe(game.agent_selection)["action_mask"])]


def outcomes(game: Any, player: str, act: Callable[[Any], int]) -> Iterator[int]:
    """The player's reward in each game that some opponent can bring about."""
    if game.terminations[player]:
        yield game.rewards[player]
        return
    for move in [act(game.observe(player))] if game.agent_selection == player else legal_moves(game):
        yield from outcomes(after(game, move), player, act)


def against_every_opponent(run: Path) -> dict[str, int]:
    game, policy = pettingzoo.make("aec", "classic/tictactoe_v3").unwrapped, dqn_cli.load_policy(run)
    game.reset()
    rewards = [reward for player in game.agents for reward in outcomes(game, player, policy.act)]
    return {"games": len(rewards), "lost": rewards.count(-1)}


def against_searches(run: Path) -> dict[str, str]:
    found = {}
    for search in (connect_four_search.four_plies, connect_four_search.six_plies):
        match = dqn_cli.evaluate(run, MATCH_GAMES, against=search).against
        assert isinstance(match, MatchResult)
        found[search.__name__] = f"{match.wins} wins, {match.draws} draws, {match.losses} losses"
    return found


def against_the_solution(run: Path) -> dict[str, int]:
    policy = dqn_cli.load_policy(run, trust_code=True)
    solved: dict[bytes, tuple[Any, dict[int, int]]] = {}

    def values_of_moves(game: Any) -> dict[int, int]:
        observation = game.observe(mover := game.agent_selection)
        if (key := observation["observation"].tobytes()) not in solved:
            solved[key] = observation, {move: value_for(mover, after(game, move)) for move in legal_moves(game)}
        return solved[key][1]

    def value_for(player: str, game: Any) -> int:
        if game.terminations[player]:
            return int(game.rewards[player])
        return max(values_of_moves(game).values()) * (1 if game.agent_selection == player else -1)

    start = policy.make_env().get_wrapper_attr("game")
    start.reset()
    values_of_moves(start)
    won = [values[policy.act(observation)] for observation, values in solved.values() if max(values.values()) == 1]
    return {"won_positions": len(won), "wrong_moves": len(won) - won.count(1)}


GAMES: dict[str, tuple[str, str, Callable[[Path], dict[str, Any]]]] = {
    "tic_tac_toe": ("pettingzoo:classic/tictactoe_v3", "1m", against_every_opponent),
    "connect_four": ("pettingzoo:classic/connect_four_v3", "10m", against_searches),
    "dots_and_boxes": (DOTS_AND_BOXES, "2m", against_the_solution),
}


def measure(name: str, seed: int, steps: int | None, out: Path) -> dict[str, Any]:
    env, time, score = GAMES[name]
    run = out / f"{name}-{steps or time}-{seed}"
    if not (result := run.with_suffix(".json")).exists():
        budget = ("--steps", steps) if steps else ("--time", time)
        before = psutil.Process().cpu_times()
        trained = dqn("train", "--env", env, *budget, "--seed", seed, "--run-dir", run)
        now = psutil.Process().cpu_times()
        used = now.children_user + now.children_system - before.children_user - before.children_system
        effort = {"steps": trained["steps"], "seconds": round(trained["seconds"]), "processor_seconds": round(used)}
        result.write_text(json.dumps({"game": name, "seed": seed, **effort, **score(run)}), encoding="utf-8")
    return dict(json.loads(result.read_bytes()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("games", nargs="*", metavar="GAME", help=f"Any of {', '.join(GAMES)}.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, help="A budget in place of each game's time, for a busy machine.")
    parser.add_argument("--out", type=Path, default=Path("runs/games"), help="The folder for the runs.")
    options = parser.parse_args()
    if unknown := set(options.games) - set(GAMES):
        parser.error(f"there is no game {', '.join(sorted(unknown))}")
    for name in options.games or GAMES:
        for seed in options.seeds:
            print(json.dumps(measure(name, seed, options.steps, options.out)), flush=True)


if __name__ == "__main__":
    main()

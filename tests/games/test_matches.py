"""`dqn eval --against` in a game."""

import random

import pytest
from helpers import names
from scipy.stats import binomtest

import dqn_cli

STONES, TIC_TAC_TOE = "toy_games:Stones", "pettingzoo:classic/tictactoe_v3"


def first_free(observation, mask):
    return int(mask.argmax())


def any_free(observation, mask):
    return random.choice(mask.nonzero()[0])


def test_sides_alternate_and_a_loss_by_the_others_move_counts():
    script = [[0, False, None], [0, True, None], [-2, False, "over"]]
    env = {"id": "toy_games:Scripted", "kwargs": {"script": script}}
    result = dqn_cli.evaluate(lambda _: 0, 21, env=env, against="random")
    assert result.returns == (2, -2) * 10 + (2,)
    assert (result.against.wins, result.against.draws, result.against.losses) == (11, 0, 10)
    assert result.against.ci95 == pytest.approx(binomtest(11, 21).proportion_ci())


def test_each_function_is_asked_only_on_its_own_turns():
    seen = {"ours": [], "theirs": []}

    def taker(name, count):
        return lambda observation: seen[name].append(int(observation.argmax())) or min(count, seen[name][-1]) - 1

    dqn_cli.evaluate(taker("ours", 3), 1, env=STONES, against=taker("theirs", 3))
    # They leave five, and so move again.
    assert seen == {"ours": [11, 2], "theirs": [8, 5]}


def test_two_deterministic_players_get_a_different_opening_for_each_pair_of_games():
    match = dqn_cli.evaluate(first_free, 40, env=TIC_TAC_TOE, against=first_free).against
    assert (match.distinct_games, match.opening_moves, match.wins + match.draws + match.losses) == (40, 2, 40)
    assert match.wins == match.losses


def test_a_small_game_is_not_repeated_to_make_up_the_number():
    result = dqn_cli.evaluate(first_free, 200, env=STONES, against=lambda _, mask: mask.nonzero()[0][-1])
    assert len(result.returns) == result.against.distinct_games < 200


def test_a_player_who_varies_is_met_from_the_true_start_and_repeats_with_the_seed():
    first, second = (dqn_cli.evaluate(first_free, 40, env=TIC_TAC_TOE, against=any_free) for _ in range(2))
    assert first == second
    assert first.against.opening_moves == 0


def test_a_game_that_never_ends_is_a_draw():
    result = dqn_cli.evaluate(lambda _: 0, 2, env="toy_games:Circle")
    assert (result.against.draws, result.capped) == (2, 2)


def test_two_runs_meet_and_two_games_do_not(dqn):
    for name, env in (("a", STONES), ("b", STONES), ("c", "toy_games:Circle")):
        settings = {"env": env, "steps": 32, "seed": ord(name), "eval": {"every": 0}, "backend": "eager"}
        dqn_cli.train(settings, name)
    match = ("eval", "--trust-code", "--checkpoint")
    there, back = (dqn(*match, one, "--against", other, "--json").json["against"] for one, other in ("ab", "ba"))
    assert (there["wins"], there["losses"]) == (back["losses"], back["wins"])
    assert names(dqn(*match, "a").out, "wins draws losses")
    assert names(dqn(*match, "a", "--against", "c").refusal, "env.id")

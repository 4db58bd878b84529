"""A person plays: in the terminal, in the window and from the keyboard."""

import io
import itertools

import numpy as np
import pygame
import pytest
from helpers import EXAMPLES, choices, names, sets

import dqn_cli
from dqn_cli.core.actions import DiscreteActions
from dqn_cli.evaluation.human.board_window import GAME
from dqn_cli.evaluation.human.keys import Keys

TIC_TAC_TOE, CONNECT_FOUR = "pettingzoo:classic/tictactoe_v3", "pettingzoo:classic/connect_four_v3"


@pytest.fixture
def against_rule(dqn, tmp_path, monkeypatch):
    (tmp_path / "rule.py").write_text("def first_free(observation, mask):\n    return mask.argmax()\n")

    def play(env, typed, *options):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        outcome = dqn("play", "--human", "--checkpoint", "./rule.py:first_free", "--env", env, *options)
        assert outcome.status == 0, outcome.err
        return outcome.out

    return play


@pytest.fixture
def events(monkeypatch):
    """Makes these the window's events, which then closes."""

    def send(*sent):
        queue = itertools.chain(sent, itertools.repeat(pygame.Event(pygame.QUIT)))
        monkeypatch.setattr(pygame.event, "wait", lambda _: next(queue))
        monkeypatch.setattr(pygame.event, "poll", lambda: next(queue))

    return send


def down(key, text=""):
    return pygame.Event(pygame.KEYDOWN, key=key, unicode=text)


def taps(*keys):
    return [event for key in keys for event in (down(key), pygame.Event(pygame.KEYUP, key=key))]


def test_an_illegal_move_is_asked_for_again(against_rule):
    out = against_rule(TIC_TAC_TOE, "4\n4\n0\n9\nabc\n\n 2 \n6\n")
    assert out.count("not a legal move") == 5
    assert " O 1 2\n 3 X 5\n 6 7 8\n" in out
    assert " O O X\n . X .\n X . .\n" in out
    assert "You won 1, drew 0 and lost 0" in out


def test_the_agent_may_begin_and_the_sides_then_alternate(against_rule):
    out = against_rule(CONNECT_FOUR, "1\n1\n1\n" + "2\n2\n2\n2\n", "--agent-first", "--episodes", 2)
    assert " O X . . . . .\n 0 1 2 3 4 5 6\n" in out
    assert out.index("The agent wins") < out.index("You win")


def test_whoever_closes_a_box_is_asked_again_and_the_end_of_input_ends_the_game(against_rule):
    out = against_rule(f"{EXAMPLES / 'dots_and_boxes.py'}:DotsAndBoxes", "2\n5\n3\n")
    assert (out.count("The agent plays"), out.count("Your move")) == (2, 4)
    assert "| A |" in " ".join(out.split())


def test_the_values_are_the_agents_for_the_persons_position(dqn, monkeypatch):
    dqn_cli.train({"env": TIC_TAC_TOE, "steps": 32, "eval": {"every": 0}, "backend": "eager"}, "runs/one")
    monkeypatch.setattr("sys.stdin", io.StringIO("?\nq\n"))
    out, policy = dqn("play", "--human").out, dqn_cli.load_policy("runs/one")
    for move, value in enumerate(policy.q_values(policy.make_env().reset()[0])):
        assert f"{move} ({value:+.2f})" in out


def test_in_the_window_a_move_is_clicked_or_typed(against_rule, events):
    def click(row, column):
        place = GAME.left + (column + 0.5) * GAME.width / 3, GAME.top + (row + 0.5) * GAME.width / 3
        return pygame.Event(pygame.MOUSEBUTTONDOWN, pos=place, button=1)

    events(click(1, 1), click(0, 0), click(0, 2), down(pygame.K_6, "6"), down(pygame.K_RETURN))
    assert "You won 1" in against_rule(TIC_TAC_TOE, "", "--render")


def test_keys_go_by_the_actions_names():
    atari = ("NOOP", "FIRE", "UP", "RIGHT", "UPRIGHT", "UPRIGHTFIRE", "DOWNLEFT")
    keys = Keys(DiscreteActions(atari, (7,), (0,)))
    up, right, left, space = pygame.K_UP, pygame.K_RIGHT, pygame.K_LEFT, pygame.K_SPACE
    held = (set(), {space}, {up}, {up, right}, {up, right, space}, {left}, {left, pygame.K_DOWN}, {pygame.K_3})
    assert [keys.action(each) for each in held] == [0, 1, 2, 4, 5, 0, 6, 3]
    assert Keys(choices(12)).unreachable == ["10", "11"]


def test_the_persons_score_is_set_beside_the_agents(dqn, events, tmp_path):
    (tmp_path / "rule.py").write_text("def left(observation):\n    return 0\n")
    events(*taps(*[pygame.K_LEFT, pygame.K_RIGHT] * 8))
    out = dqn(
        "play", "--human", "--checkpoint", "./rule.py:left", "--env", "CartPole-v1", *sets("env.max_episode_steps=14")
    ).out
    agents = dqn_cli.evaluate(lambda _: 0, 1, env="CartPole-v1").mean
    assert agents < 14 and names(out, f"you 14 agent {agents:g}")


def test_what_a_person_plays_before_leaving_is_a_log_of_demonstrations(dqn, events):
    events(*taps(pygame.K_LEFT, pygame.K_x, pygame.K_RIGHT, pygame.K_1, pygame.K_LEFT))
    assert dqn("record", "--human", "--env", "CartPole-v1", "--out", "mine.npz", "--json").json["steps"] == 4
    assert np.load("mine.npz")["actions"].ravel().tolist() == [0, 1, 1, 0]
    data = sets("data={path: mine.npz, use: demonstrations, first_updates: 2}", "eval.every=0", "backend=eager")
    assert dqn("train", "--env", "CartPole-v1", "--steps", 8, *data).status == 0


def test_leaving_at_once_writes_no_log(dqn, events, tmp_path):
    events()
    assert dqn("record", "--human", "--env", "CartPole-v1", "--out", "mine.npz").status == 1
    assert not list(tmp_path.iterdir())


def test_continuous_actions_have_no_keys(dqn):
    assert names(dqn("record", "--human", "--env", "Pendulum-v1", "--out", "mine.npz").refusal, "keyboard discrete")

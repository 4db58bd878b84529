"""Training on a game for two."""

import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import toy_games
from helpers import CPU, EXAMPLES, choices, config_of, curves, finish, names, outcome_of, read_csv, sets, spawn

import dqn_cli
from dqn_cli.agent.exploration import make_explorer
from dqn_cli.core.spec import EnvSpec, Part
from dqn_cli.envs.factory import probe_spec
from dqn_cli.networks.network import build_network
from dqn_cli.runs.levels import Score
from dqn_cli.runs.policy_file import read_policy
from dqn_cli.training import evaluator, result
from dqn_cli.training.loop import Loop

SMALL = ("env.num_envs=4", "network.hidden=[16]", "learner.batch_size=16", "eval.episodes=6", "backend=eager")
SHORT = sets(*SMALL, "learner.learning_starts=40", "eval.every=80")


@pytest.mark.parametrize(
    "switches",
    [
        (),
        ("network.head=categorical",),
        ("network.head=quantile", "network.atoms=4"),
        ("learner.munchausen=true", "learner.munchausen_alpha=0", "learner.munchausen_tau=0.003"),
    ],
)
def test_the_values_are_those_of_a_naive_negamax(switches):
    quick = ("env.num_envs=16", "network.hidden=[32]", "learner.batch_size=32", "learner.target_every=100")
    changes = [*quick, "steps=4000", "learner.learning_starts=200", "learner.gamma=0.9", "optimizer.lr=0.01", *switches]
    loop = Loop(dqn_cli.load_config(None, ["env=toy_games:Stones", *changes]), CPU)
    finish(loop)
    game = toy_games.Stones()
    game.reset()
    for game.left in range(1, 9):
        exact = [toy_games.negamax(game, action, 0.9) for action in range(min(game.left, 3))]
        frame = loop.envs.spec.join([game.observe("a"), np.ones(3)])
        learnt = loop.agent.learner.online.values(frame[None, None]).q_values()[0, : len(exact)]
        assert learnt.tolist() == pytest.approx(exact, abs=0.2)


@pytest.mark.parametrize(
    ("env", "causes"),
    [
        ("toy_games:ThreePlayers", "3 two players"),
        ("toy_games:LoserGetsNothing", "not zero-sum"),
        ("toy_games:EndlessOwnPoints", "not zero-sum"),
        ("toy_games:NoTruncations", "no truncations reset"),
        ("toy_games:UnequalSpaces", "differ action_space"),
        ("toy_games:Pennies", "simultaneous"),
        ("toy_games:AllAtOnce", "simultaneous"),
        ("pettingzoo:classic/rps_v2", "simultaneous"),
        ("toy_games:TugOfWar", "who is to move"),
        ("pettingzoo:classic/conect_four_v3", "classic/connect_four_v3"),
        ("pettingzoo:connect_four_v3", "classic/connect_four_v3"),
        ("classic/connect_four_v3", "pettingzoo:classic/connect_four_v3"),
    ],
)
def test_a_game_that_self_play_cannot_learn_is_refused_with_the_cause(dqn, env, causes):
    assert names(dqn("train", "--env", env).refusal, causes)


@pytest.mark.parametrize(
    "setting",
    [
        "network.memory=gru",
        "env.frame_stack=2",
        "env.last_action_and_reward=true",
        "env.self_play=false",
        "env.action_mask=false",
        "eval.at_win_rate=0.5",
        "data.path=log.npz",
    ],
)
def test_a_setting_that_assumes_one_player_is_refused(dqn, setting):
    refusal = dqn("train", "--env", "toy_games:Stones", "--set", setting).refusal
    assert setting.partition("=")[0] in refusal


def test_a_wrapper_that_would_move_for_both_players_is_refused(dqn):
    skipping = sets("env.wrappers=[{id: MaxAndSkipObservation, kwargs: {skip: 2}}]")
    assert names(dqn("train", "--env", "toy_games:Circle", *skipping).refusal, "env.wrappers one move")


@pytest.mark.parametrize(
    ("env", "torso", "places"),
    [
        ("toy_games:TugOfWarFromOwnSide", "mlp", None),
        ("toy_games:stones", "mlp", None),
        (f"{EXAMPLES / 'dots_and_boxes.py'}:DotsAndBoxes", "mlp", None),
        ("pettingzoo:classic/connect_four_v3", "board", "columns"),
        ("toy_games:Claims", "board", "cells"),
        ("toy_games:ClaimsByColumn", "board", "cells_by_column"),
        ("toy_games:ScrambledClaims", "board", None),
    ],
)
def test_a_game_is_recognised_with_nothing_set(env, torso, places):
    config = dqn_cli.load_config(None, [f"env={env}"])
    assert (config.env.self_play, config.network.torso, config.network.move_places) == (True, torso, places)
    assert config.network.head == ("per_move" if places else "scalar")
    assert bool(config.env.action_mask) == ("TugOfWar" not in env and "Claims" not in env)


@pytest.mark.parametrize(
    ("places", "moves", "marked"), [("cells", 31, 8), ("cells_by_column", 30, 11), ("columns", 6, 2), ("rows", 5, 1)]
)
def test_a_move_is_valued_from_its_own_place(places, moves, marked):
    config = config_of(f"network={{torso: board, head: per_move, move_places: {places}, hidden: [8]}}").network
    parts = (Part("vector", (3,), "float32", "float32", ("a",)), Part("image", (5, 6), "float32", "int8", ("b",)))
    network = build_network(config, EnvSpec(parts, 1, choices(moves)), np.random.default_rng(0), CPU.device)
    maps = torch.zeros(5, 6, network.torso.widths[1] // 30)
    maps[1, 2] = 1
    values = network.head(torch.cat([torch.ones(3), maps.flatten()])[None], {}).q_values()[0].detach()
    assert (~values.isclose(values[0])).nonzero().flatten().tolist() == [marked]


def test_openings_are_random_for_up_to_their_share_of_the_last_episode():
    config = config_of("exploration={random_opening: 0.5, epsilon_start: 0, epsilon_end: 0}", "env.num_envs=300")
    spec = probe_spec(config_of("env=toy_games:Circle").env)
    explorer, observations = make_explorer(config, spec, np.random.default_rng(0)), np.zeros((300, 1, 1))

    def episode():
        moves = [explorer.act(lambda _: np.full(300, -1), observations, 0) for _ in range(8)]
        explorer.end_episodes(np.ones(300, bool))
        return np.array(moves) >= 0

    assert not episode().any()
    is_random = episode()
    assert set(is_random.sum(axis=0)) == {0, 1, 2, 3, 4}
    assert (np.diff(is_random.astype(int), axis=0) <= 0).all()


@pytest.mark.slow
def test_a_run_goes_by_opponents_and_needs_no_trust_for_pettingzoos_games(dqn, tmp_path):
    trained = dqn("train", "--env", "pettingzoo:classic/tictactoe_v3", "--steps", 240, "--run-dir", "run", *SHORT)
    assert names(trained.err, "against random play earlier best")
    assert [step for step, _ in curves("run")["eval/against_best"]] == [160, 240]
    assert len(read_csv(tmp_path / "run/evaluations.csv")) == 3
    assert dqn("report", "run").status == 0
    assert "Score against its earlier best" in (tmp_path / "run/report.html").read_text()
    assert names(dqn("record", "--checkpoint", "run", "--out", "log.npz").refusal, "game for two")
    np.savez("log.npz")
    assert names(dqn("eval", "--checkpoint", "run", "--data", "log.npz").refusal, "game for two")


@pytest.mark.parametrize(("lead", "best_step"), [(-0.5, 80), (-0.01, 240), (0.5, 240)])
def test_the_best_policy_stays_only_if_it_clearly_beats_the_later_ones(dqn, monkeypatch, tmp_path, lead, best_step):
    for module in (evaluator, result):
        monkeypatch.setattr(module, "score_against", lambda *_: Score(mean=lead, std=1, episodes=100))
    assert dqn("train", "--env", "toy_games:Stones", "--steps", 240, "--run-dir", "run", *SHORT).status == 0
    assert read_policy(tmp_path / "run/best.safetensors").step == best_step


@pytest.mark.slow
@pytest.mark.very_slow
def test_an_exported_board_policy_gives_the_same_move(dqn):
    onnxruntime = pytest.importorskip("onnxruntime")
    train = ("train", "--env", "pettingzoo:classic/connect_four_v3", "--steps", 64, "--run-dir", "run")
    assert dqn(*train, *SHORT, *sets("eval.every=0")).status == 0
    assert dqn("export", "--checkpoint", "run", "--onnx", "model.onnx").status == 0
    policy, model = dqn_cli.load_policy("run"), onnxruntime.InferenceSession("model.onnx")
    (env := policy.make_env()).reset(seed=0)
    for move in (3, 3, 3, 3, 3, 3):
        seen = env.step(move)[0]
    given = {"mask": seen["action_mask"], **{f"observation.{key}": value for key, value in seen.items()}}
    [action] = model.run(["action"], {each.name: given[each.name][None] for each in model.get_inputs()})
    assert action.tolist() == [policy.act(seen)] != [3]


def test_games_that_have_not_ended_yet_are_not_said_to_pay_nothing(dqn):
    outcome = dqn("train", "--env", "pettingzoo:classic/tictactoe_v3", "--steps", 16, *sets(*SMALL, "eval.every=0"))
    assert outcome.status == 0 and "nothing to learn" not in outcome.out + outcome.err


def test_a_deterministic_player_is_not_watched_in_one_game_over_and_over(dqn):
    Path("rule.py").write_text("def first_free(observation, mask):\n    return mask.argmax()\n")
    game = ("--env", "pettingzoo:classic/tictactoe_v3", *sets("env.kwargs.screen_height=90"))
    lines = dqn("play", "--checkpoint", "./rule.py:first_free", *game, "--episodes", 6, "--video", "a.mp4").out
    outcomes = [line.partition(": ")[2] for line in lines.splitlines()]
    assert outcomes[0] == "score 1 in 7 steps" and len(set(outcomes)) > 1


@pytest.mark.slow
@pytest.mark.very_slow
def test_a_sweep_of_a_game_is_compared_by_its_evaluations(dqn):
    settings = (*SHORT, *sets("env=toy_games:Stones", "steps=80"))
    swept = dqn("sweep", "--out", "sweep", "--seeds", 0, "--jobs", 1, "--grid", "learner.n_step=1,2", *settings)
    assert swept.status == 0, swept.err
    assert dqn("compare", "sweep", "--plot", "curves.svg").status == 0
    assert "Evaluation score" in Path("curves.svg").read_text(encoding="utf-8")


@pytest.mark.posix
@pytest.mark.slow
def test_a_killed_run_resumes_exactly(dqn):
    train = ("train", "--env", "toy_games:RandomStones", "--steps", 400, *SHORT, *sets("checkpoint.every=52"))
    killed = spawn(*train, "--run-dir", "killed", env={"KILL_AT": "1050"})
    killed.communicate()
    assert killed.returncode == -signal.SIGKILL
    resumed = dqn(*train, "--run-dir", "killed")
    assert "Resuming from step" in resumed.err and "not exact" not in resumed.err
    assert dqn(*train, "--run-dir", "whole").status == 0
    np.testing.assert_equal(outcome_of("killed"), outcome_of("whole"))

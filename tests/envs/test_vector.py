"""Vector environments, in both of Gymnasium's ways of resetting."""

import os
from contextlib import closing
from pathlib import Path

import harder_envs  # noqa: F401 (registers them)
import numpy as np
import pytest
from helpers import EXAMPLES, QUICK, config_of, finish, loop_of, names, q_values_of, read_csv, sets

from dqn_cli.envs import checking, vector

MODES = ("NextStep", "SameStep")
WALKERS = f"{EXAMPLES / 'walkers.py'}:Walkers"


def clocks(mode, more=""):
    return f"env={{id: Clocks-v0, num_envs: 3, kwargs: {{mode: {mode}, {more}}}}}"


@pytest.mark.parametrize("mode", MODES)
def test_staggered_time_limits_leave_the_q_values_true(mode):
    """With a gamma of 0.5 they are 2 once under way, and 1 at the start. A reset learnt as a step would lower them."""
    rule = "learner={gamma: 0.5, n_step: 2, update_every: 1, target_every: 20, batch_size: 16}"
    with closing(loop_of(*QUICK, clocks(mode), rule, "optimizer={lr: 1e-2, lr_end: 0}", "steps=900")) as loop:
        finish(loop)
        q_values = q_values_of(loop.agent.learner.online, np.float32([[[0]], [[1]]]))
    np.testing.assert_allclose(q_values, [[1, 1], [2, 2]], atol=0.03)


@pytest.mark.parametrize("mode", MODES)
def test_scores_lengths_and_infos_are_of_whole_episodes(dqn, mode):
    settings = sets(*QUICK, clocks(mode), "env.log_info=[count]", "eval={every: 60, episodes: 3}")
    assert dqn("train", "--steps", 60, "--run-dir", "run", *settings).status == 0
    rows = read_csv(Path("run/episodes.csv"))
    assert {(row["return"], row["length"], row["info/count"]) for row in rows} == {(1, 2, 2), (4, 5, 5), (7, 8, 8)}
    scored = dqn("eval", "--checkpoint", "run", "--episodes", 5, "--json").json
    assert (scored["returns"], scored["capped"]) == ([1, 4, 7, 1, 4], 5)


def test_short_episodes_are_not_favoured(dqn):
    settings = sets(*QUICK, "env={id: Coins-v0, num_envs: 64}", "eval.every=0")
    assert dqn("train", "--steps", 64, "--run-dir", "run", *settings).status == 0
    assert dqn("eval", "--checkpoint", "run", "--episodes", 400, "--json").json["mean"] == pytest.approx(10.5, abs=1.5)


def test_check_takes_a_class(dqn):
    assert dqn("check", "--env", WALKERS).status == 0


def test_check_names_a_value_outside_the_space(dqn):
    assert "outside its space" not in dqn("check", "--env", WALKERS).out
    Path("narrow.py").write_text((EXAMPLES / "walkers.py").read_text().replace("Box(-1, 1,", "Box(-1, 0.95,"))
    assert "outside its space" in dqn("check", "--env", "./narrow.py:Walkers").out


def test_a_run_too_long_to_replay_says_that_its_resume_is_not_exact(dqn, monkeypatch):
    monkeypatch.setattr(vector, "MAX_LOGGED_CALLS", 10)
    assert dqn("train", "--env", WALKERS, "--steps", 80, "--run-dir", "run", *sets(*QUICK, "eval.every=0")).status == 0
    resumed = dqn("train", "--resume", "run", "--steps", 160, "--trust-code", "--json")
    assert resumed.json["steps"] == 160
    assert names(resumed.err, "vector replayed truncated")


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (clocks("SameStep", "declared: NextStep"), "metadata SAME_STEP"),
        (clocks("Disabled"), "autoreset NEXT_STEP SAME_STEP"),
        ("env={id: Coins-v0, kwargs: {gives_finals: false}}", 'Coins-v0 info["final_obs"]'),
        ("env={id: Coins-v0, wrappers: [ClipAction]}", "env.wrappers vector"),
    ],
)
def test_what_would_give_false_transitions_is_stopped(dqn, env, reason):
    outcome = dqn("train", "--steps", 100, *sets(*QUICK, env))
    assert outcome.status
    assert names(outcome.err, reason)


def test_evaluation_steps_its_environments_in_the_workers(dqn):
    settings = ["env={id: harder_envs:Growing-v0, num_envs: 2, workers: 2, log_info: [pid]}", "eval.every=0", "steps=4"]
    assert dqn("train", *sets(*QUICK, *settings)).status == 0
    assert dqn("eval", "--episodes", 2, "--trust-code", "--json").json["info"]["pid"] != os.getpid()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("place", ["observation", "info", "entries"])
def test_each_copy_keeps_its_own_mask_also_at_a_time_limit(mode, place):
    config = config_of(f"env={{id: BarredCopies-v0, action_mask: true, kwargs: {{mode: {mode}, place: {place}}}}}")
    with closing(vector.VectorEnvs(config.env, 4)) as envs:
        envs.reset([0])
        for _ in range(5):
            envs.send(np.zeros(4, int))
            step = envs.recv()
            for observations in (step.observations, step.next_observations):
                parts = dict(zip((part.name for part in envs.spec.parts), envs.spec.split(observations), strict=True))
                allowed, masks = parts["observation.allowed"][:, 0], [*parts.values()][-1][:, 0]
                np.testing.assert_array_equal(masks, np.eye(9)[(allowed @ [3, 1]).astype(int)])


@pytest.mark.parametrize("command", ["check", "train"])
def test_an_unstated_mode_is_refused(dqn, command, monkeypatch):
    monkeypatch.setattr(checking, "MAX_STEPS", 10)
    outcome = dqn(command, *sets("env={id: Coins-v0, kwargs: {states_mode: false}}", "steps=8"))
    assert (outcome.status != 0, "autoreset_mode" in outcome.out + outcome.err) == (True, True)
    assert not list(Path().rglob("*.safetensors"))


def test_a_function_that_returns_a_vector_environment_is_told_to_name_its_class(dqn):
    Path("made.py").write_text("import gymnasium\ndef make(): return gymnasium.make_vec('CartPole-v1', 2)\n")
    assert names(dqn("check", "--env", "./made.py:make").refusal, "vector class function")

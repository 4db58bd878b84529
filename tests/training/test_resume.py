"""Continuing a run: exactly where it can be, and with a word where it cannot."""

import itertools
import json
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import QUICK, config_of, has_logged_past, names, outcome_of, read_csv, sets, spawn, wait_until

from dqn_cli import load_config, load_policy
from dqn_cli.config import presets
from dqn_cli.envs import atari
from dqn_cli.envs.factory import make_envs
from dqn_cli.runs.config_file import read_config
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.policy_file import read_policy
from dqn_cli.training import evaluating

JOB = """
env: {id: CartPole-v1, num_envs: 4}
device: cpu
steps: 2000
network: {hidden: [16]}
learner: {n_step: 3, batch_size: 8, learning_starts: 50, update_every: 4}
optimizer: {lr_end: 0, decay_steps: 3000}
exploration: {decay_steps: 1500}
replay: {capacity: 600, prioritized: true, beta_steps: 3000}
eval: {every: 500, episodes: 2}
checkpoint: {every: 500}
"""
TRAIN = ("train", "--config", "job.yaml", "--run-dir", "run")


@pytest.fixture(autouse=True)
def _job(_in_scratch_folder):
    Path("job.yaml").write_text(JOB)


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def unbroken(dqn, *arguments):
    assert dqn("train", "--config", "job.yaml", "--run-dir", "unbroken", *arguments).status == 0
    return outcome_of("unbroken")


@pytest.mark.parametrize(
    "settings",
    [
        (),
        ("replay={prioritized: false, compress: true}", "optimizer.name=rmsprop"),
        ("optimizer.name=soap", "learner={n_step_end: 1, decay_steps: 2000}"),
        ("optimizer={name: soap, decay_steps: 500, restart_every: 700, weight_decay: 0.5}",),
    ],
)
def test_two_halves_make_the_same_run_as_one_whole(dqn, settings):
    assert dqn(*TRAIN, *sets(*settings), "--steps", 1000, "--json").json["resumed_from_step"] is None
    second = dqn("train", "--resume", "run", "--steps", 2000, "--json")
    assert (second.json["resumed_from_step"], second.json["steps"], second.json["updates"]) == (1000, 2000, 488)
    assert "not exact" not in second.err
    seconds = [row["seconds"] for row in read_csv(Path("run/episodes.csv"))]
    assert seconds == sorted(seconds)
    np.testing.assert_equal(outcome_of("run"), unbroken(dqn, *sets(*settings)))


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize(
    ("env", "name"),
    [
        ("{id: CartPole-v1, num_envs: 3}", "SIGINT"),
        ("{id: CartPole-v1, num_envs: 3}", "SIGHUP"),
        ("{id: ALE/Breakout-v5, num_envs: 3, max_episode_steps: 200}", "SIGTERM"),
        ("{id: ALE/Qbert-v5, num_envs: 2, max_episode_steps: 350}", "SIGUSR1"),
    ],
)
def test_a_signal_in_mid_episode_saves_and_the_run_goes_on_bit_for_bit(dqn, env, name):
    number = signal.Signals[name]
    settings = sets(f"env={env}", "eval.every=0", "threads=1", "learner.update_every=8")
    process = spawn(
        *TRAIN, *settings, "--steps", "5e5", "--json", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)
    )
    wait_until(lambda: has_logged_past("run", 100), process)
    process.send_signal(number)
    output, errors = process.communicate()
    stopped = json.loads(output)
    assert (process.returncode, stopped["status"]) == (128 + number, "interrupted")
    assert "train --resume run" in errors
    assert outcome_of("run")["loop"]["scorekeeper"]["lengths"].any()
    settings += ["--steps", stopped["steps"] + 750]
    resumed = dqn(*TRAIN, *settings, "--json")
    assert resumed.json["resumed_from_step"] == stopped["steps"] > 100
    assert "not exact" not in resumed.err
    np.testing.assert_equal(outcome_of("run"), unbroken(dqn, *settings))


@pytest.mark.slow
@pytest.mark.parametrize("game", ["Breakout", "Qbert"])
def test_atari_games_with_logs_of_different_lengths_are_restored_exactly(game, monkeypatch):
    monkeypatch.setattr(atari, "RESEED_AFTER_STEPS", 180)
    config = config_of(f"env={{id: ALE/{game}-v5, max_episode_steps: 380}}").env
    original, restored, rng = make_envs(config, 3, 2), make_envs(config, 3, 1), np.random.default_rng(0)

    def play(steps, *all_envs):
        for actions in rng.integers(4, size=(steps, 3)):
            for envs in all_envs:
                envs.send(actions)
            yield [vars(envs.recv()) for envs in all_envs]

    original.reset([8, 16, 24])
    list(play(480, original))
    logs = original.state_dict()["logs"]
    assert len({len(log["actions"]) for log in logs}) > 1
    assert all(log["restarts"] for log in logs)
    assert not restored.load_state_dict(original.state_dict()).any()
    for ours, theirs in play(330, original, restored):
        np.testing.assert_equal(ours, theirs)


def test_an_atari_game_that_replays_to_another_screen_is_begun_anew():
    envs = make_envs(config_of("env=ALE/Pong-v5").env, 2)
    envs.reset([0, 8])
    envs.send(np.array([2, 3]))
    envs.recv()
    state = envs.state_dict()
    state["observations"][1] += 1
    assert envs.load_state_dict(state).tolist() == [False, True]
    assert [len(log["actions"]) for log in envs.state_dict()["logs"]] == [1, 0]


@pytest.mark.parametrize("noisy", ["observation", "reward"])
def test_an_environment_that_ignores_its_seed_goes_on_with_a_word(dqn, noisy):
    dqn(*TRAIN, *sets(f"env={{id: Unseeded-v0, kwargs: {{noisy: {noisy}}}}}"), "--steps", 100)
    resumed = dqn("train", "--resume", "run", "--steps", 200, "--json")
    assert "not exact" in resumed.err
    assert resumed.json["steps"] == 200
    episodes = read_csv(Path("run/episodes.csv"))
    assert {(row["step"], row["length"]) for row in episodes} == {(step, 7) for step in (28, 56, 84, 128, 156, 184)}


def test_a_signal_during_the_closing_evaluation_leaves_it_owed(dqn, monkeypatch):
    def interrupted(*arguments):
        signal.raise_signal(signal.SIGTERM)
        return real(*arguments)

    real = evaluating.play_episodes
    with monkeypatch.context() as patch:
        patch.setattr(evaluating, "play_episodes", interrupted)
        assert dqn(*TRAIN, "--steps", 400).status == 128 + signal.SIGTERM
    assert dqn(*TRAIN, "--steps", 400, "--json").json["status"] == "finished"
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["step-400"]
    np.testing.assert_equal(outcome_of("run"), unbroken(dqn, "--steps", 400))


def test_five_resumes_leave_the_resolved_config_as_it_was(dqn):
    dqn("train", "--env", "CartPole-v1", "--run-dir", "run", "--steps", 100, *sets(*QUICK, "optimizer.lr_end=0"))
    before = Path("run/config.yaml").read_text()
    for steps in range(200, 700, 100):
        assert dqn("train", "--resume", "run", "--steps", steps, "--json").json["resumed_from_step"] == steps - 100
        assert Path("run/config.yaml").read_text() == re.sub(r"(?m)\bsteps: 100$", f"steps: {steps}", before)
    assert names(dqn("train", "--resume", "run", "--steps", 700).err, "rate 0 100 --init-from")


def test_a_finished_run_is_left_alone_and_init_from_is_ignored(dqn):
    first = dqn(*TRAIN, "--steps", 100, "--json").json
    before = files("run")
    again = dqn(*TRAIN, "--steps", 100, "--init-from", "absent", "--json")
    assert names(again.err, "nothing raise")
    assert (again.json["status"], again.json["steps"], again.json["updates"]) == ("finished", 100, first["updates"])
    assert dqn(*TRAIN, "--steps", 200, "--dry-run").status == 0
    assert files("run") == before
    assert dqn(*TRAIN, "--steps", 200, "--init-from", "absent", "--json").json["steps"] == 200


@pytest.mark.parametrize("change", ["eval.stop_at=1000", "eval.stop_at=null"])
def test_a_run_that_reached_its_target_goes_on_only_once_that_is_raised_or_cleared(dqn, change):
    assert dqn(*TRAIN, *sets("eval.stop_at=1"), "--json").json["steps"] == 500
    assert dqn("train", "--resume", "run", "--steps", 5000, "--json").json["status"] == "reached_target"
    assert dqn("train", "--resume", "run", "--steps", 600, *sets(change), "--json").json["status"] == "finished"


def test_a_budget_below_the_step_reached_changes_nothing(dqn):
    dqn(*TRAIN, "--steps", 600)
    Path("run/run.json").write_text(Path("run/run.json").read_text().replace("finished", "interrupted"))
    before = files("run")
    assert dqn(*TRAIN, "--steps", 100, *sets("checkpoint.keep_replay=false"), "--json").json["steps"] == 600
    assert files("run") == before


def test_a_key_newer_than_the_run_does_not_get_the_atari_presets_value(dqn, pong_run):
    shutil.copytree(pong_run, "run")
    Path("run/config.yaml").write_text(Path("run/config.yaml").read_text().replace("  dueling: true\n", ""))
    assert read_config(Path("run/config.yaml")).network.dueling is False
    Path("run/config.yaml").write_text("")
    assert names(dqn("train", "--resume", "run").refusal, "config.yaml move")


def test_a_changed_setting_is_refused_with_the_difference(dqn):
    dqn(*TRAIN, "--steps", 100)
    before = files("run")
    Path("job.yaml").write_text(JOB.replace("n_step: 3", "n_step: 5"))
    message = dqn(*TRAIN, "--seed", 1).refusal
    assert names(message, "job.yaml:6 learner.n_step 5 3")
    assert names(message, "--seed 1 0")
    assert names(dqn("train", "--config", "pong", "--resume", "run").refusal, "PongNoFrameskip-v4 CartPole-v1")
    assert files("run") == before
    Path("run/config.yaml").write_text(Path("run/config.yaml").read_text().replace("gamma: 0.99", "gamma: 0.5"))
    assert names(dqn("train", "--resume", "run", "--steps", 200).refusal, "learner.gamma 0.5 0.99")


def test_the_settings_that_may_change_do_and_other_arithmetic_is_mentioned(dqn):
    dqn(*TRAIN, "--steps", 100)
    outcome = dqn(*TRAIN, "--steps", 200, *sets("eval.episodes=3", "checkpoint.keep=1", "precision=bf16"))
    assert "not bit-exact" in outcome.err
    assert names(outcome.err, "precision fp32 bf16")
    assert [row["episodes"] for row in read_csv(Path("run/evaluations.csv"))] == [2, 3]


def test_a_retuned_preset_refuses_nothing_but_another_preset_does(dqn, monkeypatch):
    Path("shipped").mkdir()
    monkeypatch.setattr(presets, "PRESET_FOLDER", Path("shipped").absolute())
    for name in ("one", "two"):
        Path(f"shipped/{name}.yaml").write_text(JOB)
    Path("job.yaml").write_text("extends: one\nexploration: {decay_steps: null}")
    dqn(*TRAIN, "--steps", 100)
    Path("shipped/one.yaml").write_text(JOB.replace("n_step: 3", "n_step: 5"))
    assert dqn(*TRAIN, "--steps", 200, "--json").json["resumed_from_step"] == 100
    config = load_config("run/config.yaml")
    assert (config.learner.n_step, config.exploration.decay_steps) == (3, 20)
    assert names(dqn("train", "--config", "two", "--run-dir", "run").refusal, "preset one two")


def test_a_run_whose_gpu_is_not_there_goes_on_without_it(dqn):
    dqn(*TRAIN, "--steps", 100)
    Path("run/config.yaml").write_text(Path("run/config.yaml").read_text().replace("device: cpu", "device: cuda:99"))
    assert names(
        dqn("train", "--resume", "run", "--steps", 200, "--device", "cuda:99").refusal, "cuda:99 --device auto"
    )
    assert dqn("train", "--resume", "run", "--steps", 200, "--json").json["resumed_from_step"] == 100


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_run_moves_between_a_gpu_and_a_cpu(dqn):
    for steps, device in ((200, "cuda"), (400, "cpu"), (600, "cuda")):
        assert dqn(*TRAIN, "--steps", steps, "--device", device, "--json").json["steps"] == steps
    assert dqn("eval", "--checkpoint", "run", "--device", "cpu").status == 0


def test_a_finished_run_can_drop_its_replay_and_then_warms_up_again(dqn):
    first = dqn(*TRAIN, "--steps", 600, *sets("checkpoint.keep_replay=false"), "--json").json
    (checkpoint,) = RunDirectory(Path("run")).checkpoints.newest_first()
    assert "replay" not in checkpoint.state()["loop"]
    second = dqn(*TRAIN, "--steps", 700, "--json")
    assert "not exact" in second.err
    assert second.json["updates"] - first["updates"] == 13


def test_one_checkpoint_folder_is_enough_to_evaluate_and_to_resume(dqn):
    dqn(*TRAIN, "--steps", 1000)
    shutil.copytree("run/checkpoints/step-1000", "moved/checkpoints/step-1000")
    assert dqn("eval", "--checkpoint", "moved/checkpoints/step-1000", "--json").json["step"] == 1000
    assert dqn("train", "--resume", "moved", "--steps", 2000).status == 0
    np.testing.assert_equal(outcome_of("moved")["loop"], unbroken(dqn)["loop"])


def test_resuming_imports_a_stored_package_only_when_trusted(dqn):
    env = ("--env", "toy_envs:Chain-v0")
    dqn(*TRAIN, *env, "--steps", 100)
    assert "'toy_envs'" in dqn("train", "--resume", "run", "--steps", 200).refusal
    assert dqn("train", "--resume", "run", "--steps", 200, "--trust-code").status == 0
    assert dqn(*TRAIN, *env, "--steps", 300).status == 0


def test_there_must_be_a_run_to_resume(dqn):
    assert names(dqn("train", "--resume", "absent").refusal, "absent config.yaml")
    assert not Path("absent").exists()


@pytest.mark.parametrize(
    ("version", "name"),
    [
        *itertools.product(["v1", "v2", "v3", "v4"], ["atari", "naf", "dict"]),
        *[("v2", "plugins"), ("v3", "masked"), ("v4", "game")],
    ],
)
def test_a_stored_run_still_acts_as_it_did_evaluates_and_resumes(dqn, monkeypatch, version, name):
    fixtures = Path(__file__).parents[1] / "fixtures" / version
    if name in ("plugins", "masked"):
        monkeypatch.syspath_prepend(fixtures)
        monkeypatch.setenv("DQN_TRUST_CODE", "1")
    shutil.copytree(fixtures / name, "run")
    policy = load_policy("run")
    observation, _ = policy.make_env().reset(seed=0)
    q_values = policy.q_values(observation, [0.5] if name == "naf" else None)
    assert q_values == pytest.approx(json.loads((fixtures / "q_values.json").read_text())[name], abs=1e-4)
    # The masked run's result is an earlier policy.
    assert dqn("eval", "--checkpoint", "run", "--episodes", 1, "--json").json["step"] == (
        24 if name == "masked" else 48
    )
    episodes = read_csv(Path("run/episodes.csv"))
    resumed = dqn("train", "--resume", "run", "--steps", 80, "--json")
    assert (resumed.json["resumed_from_step"], resumed.json["updates"]) == (48, 16)
    assert "did not replay" not in resumed.err
    assert read_csv(Path("run/episodes.csv"))[: len(episodes)] == episodes
    if name == "plugins":
        # The rule has been called once for each of 40 steps of two environments.
        assert outcome_of("run")["loop"]["plugins"]["exploration.rule: TakeTurns"] == {"dict": [["calls", 40]]}


def test_a_stored_run_from_a_table_keeps_its_names_and_resumes(dqn):
    fixtures = shutil.copytree(Path(__file__).parents[1] / "fixtures/v4", Path(), dirs_exist_ok=True)
    expected = json.loads((fixtures / "q_values.json").read_text())["table"]
    assert load_policy("table").q_values(np.float32([0.5, 0.25])) == pytest.approx(expected, abs=1e-4)
    stored = read_policy(fixtures / "table/last.safetensors")
    assert (stored.spec.parts[0].names, stored.spec.actions.names) == (("level", "flow"), ("open", "shut"))
    assert list(stored.ranges) == ["observation"]
    assert dqn("report", "table", "--json").json["verdict"]["verdict"] == "unknown"
    resumed = dqn("train", "--resume", "table", "--steps", 80, "--json").json
    assert (resumed["resumed_from_step"], resumed["updates"]) == (48, 20)


def test_a_stored_bundle_still_gives_its_score(dqn):
    bundle = Path(__file__).parents[1] / "fixtures/v4/bundle"
    stored = json.loads((bundle / "bundle.json").read_text())["evaluation"]
    scored = dqn("eval", "--checkpoint", bundle, "--episodes", 2, "--json").json
    assert scored["returns"] == pytest.approx(stored["returns"], rel=1e-4)

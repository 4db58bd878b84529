import dataclasses
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import QUICK, config_of, sets
from toy_envs import Counter

from dqn_cli.core.seeding import Stream
from dqn_cli.envs import factory
from dqn_cli.evaluation import progress, rollout
from dqn_cli.evaluation.intervals import t_critical_95
from dqn_cli.evaluation.rollout import Seeds, play_episodes
from dqn_cli.evaluation.statistics import human_normalized
from dqn_cli.runs.policy_file import read_policy, write_policy


def always(action):
    return lambda observations: np.full(len(observations), action)


def played(greedy, count, *overrides):
    episodes = dict(
        play_episodes(greedy, config_of(*overrides).env, range(count), 0, Seeds(0, Stream.FINAL_EVALUATION))
    )
    return [episodes[number] for number in range(count)]


def test_short_episodes_are_not_favoured_and_the_number_of_environments_does_not_matter():
    alone, together = (played(always(0), 200, "env=RandomLength-v0", f"env.num_envs={n}") for n in (1, 64))
    assert alone == together
    assert np.mean([episode.length == 50 for episode in together]) == pytest.approx(0.5, abs=0.08)


def test_training_its_evaluations_and_dqn_eval_never_share_a_seed(dqn, monkeypatch):
    def seeds_of(*command):
        seeds.clear()
        assert dqn(*command).status == 0
        return set(seeds)

    seeds, reset = [], Counter.reset
    monkeypatch.setattr(Counter, "reset", lambda self, seed, options: seeds.append(seed) or reset(self, seed=seed))
    train = ("train", "--env", "Chain-v0", "--steps", 100, *sets(*QUICK, "env.action_mask=false"))
    training = seeds_of(*train, *sets("eval.every=0"))
    evaluating = seeds_of(*train, *sets("eval.every=50")) - training
    scoring = seeds_of("eval")
    # The low bits keep the three apart for good, and not just by luck.
    assert [{seed % 8 for seed in group} for group in (training, evaluating, scoring)] == [{0}, {1}, {2}]


def test_evaluation_plays_all_five_lives():
    settings = "env={id: BreakoutNoFrameskip-v4, noop_max: 0}"
    with_cuts, without = (played(always(1), 1, settings, f"env.terminal_on_life_loss={b}") for b in (True, False))
    assert with_cuts == without
    assert with_cuts[0].length > 5 * 20
    assert not with_cuts[0].capped


def test_a_policy_that_never_fires_is_capped():
    (episode,) = played(always(0), 1, "env={id: ALE/Breakout-v5, max_episode_steps: 300}")
    assert (episode.score, episode.length, episode.capped) == (0, 300, True)


@pytest.mark.parametrize(
    ("env", "warnings"), [("Counter-v0", 1), ("{id: Counter-v0, max_episode_steps: 60}", 0), ("Chain-v0", 0)]
)
def test_an_episode_that_may_never_end_is_warned_of_once(dqn, monkeypatch, env, warnings):
    monkeypatch.setattr(factory, "LONGEST_EPISODE", 60)
    monkeypatch.setattr(factory, "ENDLESS_SCORED_STEPS", 30)
    monkeypatch.setattr(progress, "LONG_EPISODE_STEPS", 20)
    for command in (("train", "--steps", 8, *sets(*QUICK, f"env={env}")), ("eval",)):
        assert dqn(*command).err.count("has no time limit") == warnings


def test_a_long_evaluation_writes_lines_to_a_log(monkeypatch, capsys):
    monkeypatch.setattr("dqn_cli.core.progress.SECONDS_BETWEEN_LINES", 0)
    played(always(0), 2, "env={id: Counter-v0, max_episode_steps: 2}")
    lines = ["evaluating: 0/2 episodes, 2 steps played", "evaluating: 2/2 episodes, 4 steps played"]
    assert capsys.readouterr().err.splitlines() == lines


def test_a_long_evaluation_shows_a_bar_on_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("dqn_cli.core.progress.SECONDS_BEFORE_TRANSIENT_BAR", 0)
    monkeypatch.setattr("dqn_cli.core.progress.SECONDS_BETWEEN_FRAMES", 0)
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    played(always(0), 2, "env=Chain-v0")
    assert "| evaluating: 2/2 episodes" in terminal.getvalue()


@pytest.mark.parametrize(("degrees", "t"), [(1, 12.706), (2, 4.303), (9, 2.262), (29, 2.045), (10**6, 1.960)])
def test_critical_values_match_the_t_table(degrees, t):
    assert t_critical_95(degrees) == pytest.approx(t, abs=1e-3)


def test_human_normalised_scores_by_hand():
    assert [human_normalized("pong", score) for score in (-20.7, 14.6)] == pytest.approx([0, 1])
    assert human_normalized("tetris", 5) is None


def test_the_report_is_repeatable_and_adds_up(dqn, cartpole_run):
    command = ("eval", "--checkpoint", cartpole_run, "--episodes", 7, "--epsilon", 0.5)
    result = dqn(*command, "--json").json
    assert result == dqn(*command, "--json").json
    assert result["returns"] != dqn(*command, "--seed", 1, "--json").json["returns"]
    assert (len(result["returns"]), result["env"], result["human_normalized"]) == (7, "CartPole-v1", None)
    assert (result["mean"], result["std"]) == pytest.approx(
        (np.mean(result["lengths"]), np.std(result["returns"], ddof=1))
    )
    assert result["ci95"][0] < result["mean"] < result["ci95"][1]
    assert f"{result['mean']:.2f} (95% interval" in dqn(*command).out


def test_atari_reports_its_protocol_and_another_id_brings_its_sticky_actions(dqn, pong_run):
    command = ("eval", "--checkpoint", pong_run, "--episodes", 1, "--json")
    result = dqn(*command).json
    assert (result["capped"], result["human_normalized"]) == (1, None)
    whole = dqn(*command, *sets("env.max_episode_steps=20000")).json
    assert whole["capped"] == 0 and whole["human_normalized"] == pytest.approx((whole["mean"] + 20.7) / 35.3)
    assert (result["protocol"]["sticky_actions"], result["protocol"]["noop_max"]) == (0, 30)
    assert dqn(*command, *sets("env.id=ALE/Pong-v5")).json["protocol"]["sticky_actions"] == 0.25


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (sets("env.id=ALE/Breakout-v5"), "does not fit ALE/Breakout-v5"),
        (sets("env.id=ALE/Qbert-v5"), "with other meanings"),
        (sets("env.id=ALE/SpaceInvaders-v5"), "another game"),
        (sets("env.id=CartPole-v1"), "does not fit CartPole-v1"),
        (sets("learner.gamma=1"), "only env.* keys"),
        (["--epsilon", "nan"], "between 0 and 1"),
        (["--device", "tpu"], "--device"),
    ],
)
def test_bad_flags_are_refused(dqn, pong_run, arguments, message):
    assert message in dqn("eval", "--checkpoint", pong_run, *arguments).refusal


def test_it_takes_the_newest_runs_best_policy_else_its_last_and_says_which(dqn, cartpole_run):
    assert "no run" in dqn("eval").refusal
    for name in ("b", "a"):
        shutil.copytree(cartpole_run, f"runs/{name}")
    Path("runs/a/run.json").touch()
    assert "runs/a/best.safetensors" in dqn("eval", "--episodes", 1).err
    Path("runs/a/best.safetensors").unlink()
    assert dqn("eval", "--episodes", 1, "--json").json["checkpoint"] == "runs/a/last.safetensors"


def test_a_policy_file_works_alone_whatever_replay_and_device_it_was_trained_with(dqn, pong_run):
    policy = read_policy(pong_run / "last.safetensors")
    replay = policy.config.replay.model_copy(update={"capacity": 10**9})
    config = policy.config.model_copy(update={"replay": replay, "device": "cuda:7"})
    write_policy(Path("alone.safetensors"), dataclasses.replace(policy, config=config))
    assert dqn("eval", "--checkpoint", "alone.safetensors", "--episodes", 1, "--json").json["lengths"] == [40]
    assert dqn("play", "--checkpoint", "alone.safetensors", "--video", "a.mp4").status == 0


def test_files_that_are_no_usable_policy_are_refused(dqn, cartpole_run):
    good = cartpole_run / "last.safetensors"
    Path("empty").touch()
    Path("cut").write_bytes(good.read_bytes()[:-10])
    Path("folder").mkdir()
    safetensors.numpy.save_file({"a": np.zeros(1)}, "foreign")
    safetensors.numpy.save_file({"a": np.zeros(1)}, "newer", {"dqn_policy": json.dumps({"format_version": 99})})
    write_policy(Path("hollow"), dataclasses.replace(read_policy(good), weights={"a": np.zeros(1)}))
    messages = {
        "empty": "damaged",
        "cut": "cut off",
        "folder": "holds no",
        "foreign": "not a dqn policy",
        "newer": "Upgrade dqn",
        "hollow": "damaged",
        "absent": "does not exist",
    }
    for name, message in messages.items():
        assert message in dqn("eval", "--checkpoint", name).refusal


def test_code_that_a_policy_names_is_imported_only_when_trusted(dqn, cartpole_run, monkeypatch):
    Path("marker_package.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(Path.cwd())
    policy = read_policy(cartpole_run / "last.safetensors")
    env = config_of("env=marker_package:CartPole-v1").env
    write_policy(Path("theirs"), dataclasses.replace(policy, config=policy.config.model_copy(update={"env": env})))
    command = ("eval", "--checkpoint", "theirs", "--episodes", 1)
    assert "'marker_package'" in dqn(*command).refusal
    assert "--trust-code" in dqn("play", "--checkpoint", "theirs").refusal
    assert dqn(*command, *sets("env.id=CartPole-v1")).status == 0
    assert not Path("imported").exists()
    assert dqn(*command, "--trust-code").status == 0
    assert Path("imported").exists()
    monkeypatch.setenv("DQN_TRUST_CODE", "1")
    assert dqn(*command).status == 0


def test_an_atari_episode_is_the_same_whichever_emulator_and_turn_it_gets(monkeypatch):
    env = config_of("env={id: ALE/Qbert-v5, max_episode_steps: 400, num_envs: 4}").env
    seeds = Seeds(0, Stream.FINAL_EVALUATION)

    def follow_the_screen(observations):
        return observations.sum(axis=(1, 2, 3), dtype=np.int64) % 4 + 2

    played = []
    for rows, spares in ((1, 0), (2, 1)):
        monkeypatch.setattr(rollout, "ATARI_ROWS", rows)
        monkeypatch.setattr(rollout, "ATARI_SPARES", spares)
        played.append(dict(play_episodes(follow_the_screen, env, range(4), 0.1, seeds)))
    assert played[0] == played[1] and len({episode.length for episode in played[0].values()}) > 2

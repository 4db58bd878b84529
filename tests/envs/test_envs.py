import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv
from helpers import config_of, names
from toy_envs import Counter

from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Episode
from dqn_cli.envs.factory import make_envs, probe_spec, protocol
from dqn_cli.envs.gym import GymEnvs
from dqn_cli.envs.ids import find_registration
from dqn_cli.envs.making import make_env
from dqn_cli.envs.scores import Scorekeeper


def env_of(env_id, settings="{}"):
    return config_of(f"env={env_id}", f"env={settings}").env


def play(envs, actions):
    for action in actions:
        envs.send(np.array(action).reshape(-1))
        yield envs.recv()


def test_each_environment_is_scored_by_itself():
    envs, scorekeeper = GymEnvs([Counter(length=3), Counter(length=5)], env_of("A")), Scorekeeper(2)
    envs.reset([0, 1])
    episodes = [episode for step in play(envs, [[0, 0]] * 10) for episode in scorekeeper.add(step)]
    assert episodes == [Episode(length, length, capped=False) for length in (3, 5, 3, 3, 5)]


def test_stacks_start_with_zeros_and_are_not_changed_later_by_an_env_that_reuses_its_array():
    envs = GymEnvs([Counter(length=3, in_place=True)], env_of("A", "{frame_stack: 3}"))
    envs.reset([0])
    steps = list(play(envs, [0] * 4))
    assert [step.next_observations.ravel().tolist() for step in steps] == [[0, 0, 1], [0, 1, 2], [1, 2, 3], [0, 0, 1]]
    assert steps[2].observations.ravel().tolist() == [0, 0, 0]


def test_actions_are_shifted_to_the_start_of_their_space():
    envs = make_envs(env_of("Counter-v0", "{kwargs: {first_action: -5}}"), 2)
    envs.reset([0, 1])
    assert next(play(envs, [[0, 1]])).rewards.tolist() == [1, 1]
    assert envs.spec.actions.names == ("-5", "-4")


@pytest.mark.parametrize(("env_id", "sticky"), [("ALE/Pong-v5", 0.25), ("PongNoFrameskip-v4", 0)])
def test_both_id_styles_take_4_frames_a_step_and_keep_their_own_sticky_actions(env_id, sticky, monkeypatch):
    config = env_of(env_id, "{noop_max: 0}")
    frame_numbers, receive = [], AtariVectorEnv.recv

    def spy(self):
        result = receive(self)
        frame_numbers.append(result[4]["episode_frame_number"][0])
        return result

    monkeypatch.setattr(AtariVectorEnv, "recv", spy)
    envs = make_envs(config, 2)
    envs.reset([1, 2])
    steps = list(play(envs, [[2, 2], [3, 3]] * 30))
    assert frame_numbers[9] == 40
    # With no no-ops, only sticky actions can tell two seeds apart.
    assert any((step.observations[0] != step.observations[1]).any() for step in steps) == bool(sticky)
    assert (protocol(config)["frame_skip"], protocol(config)["sticky_actions"]) == (4, sticky)
    assert find_registration(env_id).kwargs["repeat_action_probability"] == sticky


def test_breakout_cuts_the_return_five_times_and_is_reset_and_scored_once():
    envs, scorekeeper = make_envs(env_of("BreakoutNoFrameskip-v4", "{terminal_on_life_loss: true}"), 1), Scorekeeper(1)
    envs.reset([0])
    cuts = resets = 0
    for step in play(envs, [1] * 1000):
        cuts += step.life_lost[0] + step.terminated[0]
        resets += not step.observations[0, 0].any() and not step.observations[0, 2].any()
        if scorekeeper.add(step):
            break
    assert (cuts, resets, step.terminated[0]) == (5, 1, True)
    assert not next(play(envs, [1])).life_lost[0]


def test_atari_rewards_are_not_clipped():
    envs = make_envs(env_of("ALE/MsPacman-v5"), 1)
    envs.reset([0])
    assert max(step.rewards[0] for step in play(envs, [3] * 100)) == 10


@pytest.mark.parametrize(
    "settings", ["{}", "{max_pool: false}", "{grayscale: false, image_size: 64, frame_skip: 3}", "{frame_skip: 1}"]
)
def test_the_game_that_is_watched_gives_the_frames_that_were_trained_on(settings):
    config = env_of("BreakoutNoFrameskip-v4", settings).model_copy(update={"noop_max": 0, "max_episode_steps": 25})
    fast, watched = make_envs(config, 1), GymEnvs([make_env(config)], config)
    assert fast.spec == watched.spec
    np.testing.assert_array_equal(fast.reset([0]), watched.reset([0]))
    actions = np.random.default_rng(0).integers(4, size=30)
    for ours, theirs in zip(play(fast, actions), play(watched, actions), strict=True):
        # The two differ in which raw frames they pool on the very step that hits the frame cap.
        skipped = {"next_observations": None} if ours.truncated[0] else {}
        np.testing.assert_equal(vars(ours) | skipped, vars(theirs) | skipped)


def test_atari_does_not_depend_on_its_thread_count_and_never_reuses_an_array():
    def history(threads, keep):
        envs = make_envs(env_of("ALE/Pong-v5", "{max_episode_steps: 20}"), 3, threads)
        envs.reset([5, 6, 7])
        return [keep(step.next_observations) for step in play(envs, np.random.default_rng(0).integers(6, size=(45, 3)))]

    np.testing.assert_array_equal(history(1, np.copy), history(3, lambda array: array))


def test_an_action_that_would_hang_the_emulator_is_an_error():
    envs = make_envs(env_of("ALE/Breakout-v5"), 1)
    with pytest.raises(ValueError, match="4 actions"):
        envs.send(np.array([4]))


def test_the_full_action_space_can_be_asked_for():
    assert probe_spec(env_of("ALE/Pong-v5", "{kwargs: {full_action_space: true}}")).actions.count == 18


@pytest.mark.parametrize(
    ("env_id", "advice"),
    [
        ("Breakot", "Use ALE/Breakout-v5"),
        ("ALE/PongNoFrameskip-v4", "or PongNoFrameskip-v4"),
        ("PongDeterministic-v4", "or PongNoFrameskip-v4"),
        ("Pong-v4", "Use ALE/Pong-v5"),
        ("ms_pacman", "Use ALE/MsPacman-v5"),
        ("LunarLander-v2", "Use LunarLander-v3."),
        ("cartpole", "Use CartPole-v1."),
        ("Zzz-v0", "write package:Zzz-v0"),
        ("no_such_package:Zzz-v0", "Cannot import no_such_package"),
        ("./absent.py:Env", "absent.py: No such file"),
        ("./my_env.py", "./my_env.py:MyEnv"),
    ],
)
def test_an_unusable_id_is_refused_with_the_one_to_use(dqn, env_id, advice):
    assert names(dqn("train", "--env", env_id).refusal, advice)


def test_a_wrong_kwarg_is_named():
    with pytest.raises(InputError, match=r"'colour'.*Check env\.kwargs"):
        probe_spec(env_of("CartPole-v1", "{kwargs: {colour: red}}"))

"""Logs as other libraries save them."""

import sys

import gymnasium
import h5py
import numpy as np
import pytest
from helpers import sets
from logs import clean, log_of, opened, played, transitions_in, without

from dqn_cli.agent import logged
from dqn_cli.core.errors import InputError
from dqn_cli.core.logs import Pieces


def lean(observation):
    return int(observation[2] + observation[3] > 0)


FULL = played(gymnasium.make("CartPole-v1", max_episode_steps=30), 20, lean)
FULL["timeouts"] &= ~FULL["terminals"]
PLAIN = without(FULL, "next_observations")
BARE = without(PLAIN, "timeouts")
ENDS = FULL["terminals"] | FULL["timeouts"]
IDS = np.cumsum(ENDS) - ENDS
STEPS = len(ENDS)


def assert_same(found, expected):
    assert (found.steps, found.scores, found.digest) == (expected.steps, expected.scores, expected.digest)


MARKS = {
    "episode_terminals": ENDS.astype(np.float32),
    "truncateds": FULL["timeouts"],
    "infos/TimeLimit.truncated": FULL["timeouts"],
    "done": ENDS,
    "episode_id": IDS,
    "eps_id": np.char.add("id-", (IDS * 7919 % 101).astype(str)),
    "episode_starts": np.roll(ENDS, 1),
    "episode_ends": np.flatnonzero(ENDS) + 1,
    "traj_lengths": np.bincount(IDS),
}


@pytest.mark.parametrize("name", MARKS)
def test_ends_of_episodes_are_read_under_any_librarys_name(name):
    assert 3 < FULL["timeouts"].sum() < 20
    log = log_of(BARE | {name: MARKS[name]})
    assert (len(log.scores), log.unused) == (20, ())
    assert_same(log, log_of(PLAIN))


@pytest.mark.parametrize("name", ["new_obs", "obs_next", "next_state", "obs2"])
def test_shuffled_rows_lead_where_their_next_observations_say(name):
    order = np.random.default_rng(0).permutation(STEPS)
    arrays = BARE | {name: FULL["next_observations"]}
    np.savez("log.npz", **{key: array[order] for key, array in arrays.items()})
    batch = transitions_in("log.npz", "learner.n_step=1")
    np.testing.assert_array_equal(batch.next_observations[:, 0], FULL["next_observations"][order])
    assert opened("log.npz")[2].scores == ()


def test_no_array_is_dropped_unmentioned(dqn):
    np.savez("log.npz", **PLAIN, action_logp=np.zeros(STEPS), **{"observations.extra": np.zeros(STEPS)})
    assert "action_logp, observations.extra" in dqn("check", "--set", "data.path=log.npz").out
    assert (
        "action_logp, observations.extra" in dqn("train", "--steps", 8, *sets("data.path=log.npz", "backend=eager")).err
    )


def as_buffer(arrays, envs, unfilled=0):
    """Stable-Baselines3's, in which the environments have played the parts of this log side by side."""
    arrays = without(arrays, "terminals") | {"dones": arrays["terminals"] | arrays["timeouts"]}
    arrays["actions"] = arrays["actions"][:, None]
    rows = {name: each.reshape(envs, -1, *each.shape[1:]).swapaxes(0, 1) for name, each in arrays.items()}
    return {name: np.concatenate([each, np.zeros((unfilled, *each.shape[1:]))]) for name, each in rows.items()}


@pytest.mark.parametrize(("envs", "unfilled"), [(1, 0), (1, 900), (3, 0), (3, 900)])
@pytest.mark.parametrize("flags", ["dones", "terminals"])
def test_a_buffer_of_stable_baselines3_gives_its_real_rows(envs, unfilled, flags):
    whole = {name: np.concatenate([array] * envs) for name, array in FULL.items()}
    buffer = as_buffer(whole, envs, unfilled)
    buffer[flags] = buffer.pop("dones")
    assert_same(log_of(buffer), log_of(whole))
    np.savez("buffer.npz", **buffer)
    assert opened("buffer.npz")[1].parts == opened("buffer.npz", "env=CartPole-v1")[1].parts


def test_a_buffer_that_has_wrapped_is_read_from_its_oldest_row():
    buffer = {name: np.roll(array, 45, axis=0) for name, array in as_buffer(FULL, 1).items()}
    assert_same(log_of(buffer | {"pos": 45, "full": True}), log_of(FULL))
    assert log_of(as_buffer(FULL, 1) | {"pos": 45, "full": False}).steps == 45


def test_a_buffers_continuous_actions_are_scaled_back_to_the_environments_range():
    arrays = clean((6,), timeouts=()) | {"observations": np.zeros((6, 3)), "actions": np.linspace(-1, 1, 6)}
    np.savez("log.npz", **as_buffer(arrays, 1))
    assert transitions_in("log.npz", "env=Pendulum-v1").actions.ravel() == pytest.approx(np.linspace(-2, 2, 6))


def test_one_environments_last_row_does_not_lead_to_the_next_ones_first():
    np.savez("log.npz", **as_buffer(clean((12,), timeouts=()), 2))
    assert transitions_in("log.npz").observations[:, 0, 0].tolist() == [0, 1, 2, 3, 4, 6, 7, 8, 9, 10, 11]


def test_padding_after_episodes_is_dropped_and_real_zeros_are_kept():
    padded = {name: np.zeros((20, 33, *array.shape[1:]), array.dtype) for name, array in FULL.items()}
    for name, array in FULL.items():
        padded[name][np.arange(33) < np.bincount(IDS)[:, None]] = array
    flat = {name: array.reshape(-1, *array.shape[2:]) for name, array in padded.items()}
    for arrays in (padded, flat):
        assert_same(log_of(arrays), log_of(FULL))
    lake = played(gymnasium.make("FrozenLake-v1", is_slippery=False), 30, lambda _: 0)
    lake = {name: np.concatenate([array, np.zeros(2, array.dtype)]) for name, array in lake.items()}
    assert log_of(lake).steps == len(lake["rewards"])


def test_rows_that_take_turns_are_sorted_by_their_ids():
    order = np.argsort(np.arange(STEPS) - np.flatnonzero(np.roll(ENDS, 1))[IDS], kind="stable")
    assert_same(log_of({name: array[order] for name, array in (PLAIN | {"episode_id": IDS}).items()}), log_of(PLAIN))


def test_rows_of_environments_that_take_turns_are_sorted_and_end_where_each_does():
    arrays = clean((12,), timeouts=()) | {"env_id": np.arange(12) // 6}
    np.savez("log.npz", **{name: each[np.arange(12).reshape(2, 6).T.ravel()] for name, each in arrays.items()})
    assert transitions_in("log.npz").observations[:, 0, 0].tolist() == [0, 1, 2, 3, 4, 6, 7, 8, 9, 10, 11]


GOES_ON = 1.0 - FULL["terminals"]
CONTINUATIONS = {
    "beside timeouts": FULL | {"masks": GOES_ON},
    "OGBench": without(FULL, "timeouts") | {"terminals": ENDS, "masks": GOES_ON},
    "JAXRL": without(FULL, "timeouts", "terminals") | {"dones_float": ENDS, "masks": GOES_ON},
    "TD3": without(FULL, "terminals") | {"not_done": GOES_ON[:, None]},
}


@pytest.mark.parametrize("layout", CONTINUATIONS)
def test_masks_with_one_flag_for_a_step_say_whether_anything_follows(layout):
    assert_same(log_of(CONTINUATIONS[layout]), log_of(FULL))


def test_ogbenchs_compact_layout_has_a_row_for_each_final_observation():
    lasts = np.flatnonzero(ENDS)
    arrays = without(PLAIN, "timeouts") | {"terminals": ENDS, "masks": GOES_ON, "valids": np.ones(STEPS)}
    finals = {"observations": FULL["next_observations"][lasts], "terminals": 1, "masks": 1}
    np.savez("log.npz", **{name: np.insert(each, lasts + 1, finals.get(name, 0), 0) for name, each in arrays.items()})
    np.savez("full.npz", **FULL)
    found, expected = (transitions_in(name, "learner.n_step=1") for name in ("log.npz", "full.npz"))
    np.testing.assert_array_equal(found.discounts, expected.discounts)
    np.testing.assert_array_equal(*(batch.next_observations[found.discounts > 0] for batch in (found, expected)))
    assert opened("log.npz")[2].scores == opened("full.npz")[2].scores


def test_d4rls_hdf5_file_is_read():
    with h5py.File("log.hdf5", "w") as file:
        for name, array in (FULL | {"infos/qpos": FULL["observations"], "metadata/algorithm": "SAC"}).items():
            file[name] = array
    assert_same(opened("log.hdf5")[2], log_of(FULL))
    assert opened("log.hdf5")[2].unused == ("infos/qpos", "metadata/algorithm")


def test_d3rlpys_file_of_episodes_is_read(monkeypatch):
    monkeypatch.setattr("dqn_cli.data.source.MAX_BLOCK_ROWS", 70)
    with h5py.File("log.h5", "w") as file:
        file["num_episodes"] = 20
        for number in range(20):
            rows = np.flatnonzero(number == IDS)
            file[f"terminated_{number}"] = FULL["terminals"][rows[-1]]
            for name in ("observations", "actions", "rewards"):
                file[f"{name}_{number}"] = FULL[name][rows].reshape(len(rows), -1)
    assert_same(opened("log.h5")[2], log_of(PLAIN))


@pytest.mark.parametrize("masks", [np.int8([1, 1, 0]), np.float32([0, 0, -np.inf]), np.float32([0, 0, -1e9])])
@pytest.mark.parametrize("name", ["observations.action_mask", "infos/action_mask", "masks"])
def test_a_logged_mask_is_obeyed_wherever_it_is_kept(name, masks):
    if name.startswith("observations") and np.isinf(masks).any():
        masks = masks.clip(-1)
    arrays = {"observations.observation": np.arange(9.0), name: np.tile(masks, (9, 1))}
    np.savez("log.npz", **arrays, actions=np.arange(9) % 2, rewards=np.ones(9), terminals=np.ones(9))
    spec = opened("log.npz")[1]
    assert spec.is_masked
    assert spec.masks(transitions_in("log.npz").observations).tolist() == [[1, 1, 0]] * 9


def test_a_log_with_no_masks_does_not_prefill_an_environment_that_has_them():
    arrays, env = played("Taxi-v4", 1), "env={id: Taxi-v4, action_mask: true}"
    with pytest.raises(InputError, match="action mask"):
        log_of(arrays, env)
    assert log_of(arrays, env, "data.use=demonstrations").steps == len(arrays["rewards"])


@pytest.mark.parametrize("keys", ["." * 2_000, ".a" * 2_000, "/" * 2_000, "..a"])
def test_a_name_with_too_many_or_empty_keys_is_refused(dqn, keys):
    np.savez("log.npz", **without(PLAIN, "observations"), **{f"observations{keys}": PLAIN["observations"]})
    refusal = dqn("check", "--set", "data.path=log.npz").refusal
    assert "dot" in refusal and len(refusal) < 500


def test_the_work_follows_the_rows_and_not_the_episodes():
    def calls(length):
        rows, counted = np.arange(20_000), []
        np.savez(
            name := f"{length}.npz", observations=rows * 1.0, actions=rows % 2, rewards=rows, dones=rows % length < 1
        )
        sys.setprofile(lambda *_: counted.append(None))
        try:
            config, spec, log = opened(name)
            logged.fill(logged.uniform_replay(logged.sized_for(config, log), spec, np.random.default_rng(0)), log)
        finally:
            sys.setprofile(None)
        return len(counted)

    assert calls(1_000) * 1.2 > calls(1)


def test_blocks_of_any_size_give_the_same_pieces(monkeypatch):
    arrays = FULL | {"next_observations": FULL["next_observations"] + (np.arange(STEPS) % 70 == 9)[:, None]}
    expected = Pieces.joined(list(log_of(arrays).pieces()))
    monkeypatch.setattr("dqn_cli.data.source.MAX_BLOCK_ROWS", 7)
    np.testing.assert_equal(vars(Pieces.joined(list(log_of(arrays).pieces()))), vars(expected))

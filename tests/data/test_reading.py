import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from logs import clean, log_of, opened, transitions_in

from dqn_cli.core.errors import InputError

LOG = clean()
in_scratch_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def changed(**arrays):
    return {name: array for name, array in (LOG | arrays).items() if array is not None}


def with_value(name, row, value):
    array = LOG[name].astype(float)
    array[row] = value
    return changed(**{name: array})


def test_returns_stop_at_an_ending_and_a_time_limit_is_none():
    np.savez("log.npz", **clean((3, 3), timeouts=(1,)))
    batch = transitions_in("log.npz", "learner={n_step: 2, gamma: 0.5}")
    # Nobody knows where the last row led, so it serves only as where the one before did.
    assert batch.observations[:, 0, 0].tolist() == [0, 1, 2, 3, 4]
    assert batch.returns.tolist() == [0.5, 2, 2, 5, 4]
    assert batch.discounts.tolist() == [0.25, 0, 0, 0.25, 0.5]
    assert batch.next_observations[[0, 3, 4], 0, 0].tolist() == [2, 5, 5]


def test_next_observations_complete_a_cut_episode_and_show_where_rows_were_shuffled():
    log = clean((4,), timeouts=(0,))
    log["next_observations"] = log["observations"] + np.float32([1, 0])
    np.savez("log.npz", **{name: array[[2, 0, 1, 3]] for name, array in log.items()})
    batch = transitions_in("log.npz", "learner={n_step: 3, gamma: 1}")
    ends = zip(batch.observations[:, 0, 0], batch.returns, batch.next_observations[:, 0, 0], strict=True)
    assert list(ends) == [(2, 2, 3), (0, 1, 2), (1, 1, 2), (3, 3, 4)]


def test_the_environments_time_limit_is_no_ending_where_the_log_does_not_say():
    rows = np.arange(7)
    arrays = {"observations": np.zeros((7, 4)), "actions": rows % 2, "rewards": rows, "dones": np.isin(rows, [3, 6])}
    np.savez("log.npz", **arrays)
    batch = transitions_in("log.npz", "env={id: CartPole-v1, max_episode_steps: 4}", "learner.n_step=1")
    assert dict(zip(batch.returns, batch.discounts > 0, strict=True)) == {0: 1, 1: 1, 2: 1, 4: 1, 5: 1, 6: 0}


SAME = {
    "float64": {name: array.astype(np.float64) for name, array in LOG.items()},
    "columns": {name: array.reshape(len(array), -1) for name, array in LOG.items()},
    "0 and 1": changed(terminals=LOG["terminals"].astype(np.uint8), timeouts=LOG["timeouts"].astype(int)),
    "dones for terminals": changed(terminals=None, dones=LOG["terminals"]),
    "dones for both": changed(terminals=None, dones=LOG["terminals"] | LOG["timeouts"]),
    "dones beside terminals": changed(timeouts=None, dones=LOG["terminals"] | LOG["timeouts"]),
    "gymnasium's words": changed(
        terminals=None, timeouts=None, terminations=LOG["terminals"], truncations=LOG["timeouts"]
    ),
    "fortran order": changed(observations=np.asfortranarray(LOG["observations"])),
    "big-endian": changed(observations=LOG["observations"].astype(">f4"), rewards=LOG["rewards"].astype(">f8")),
    "other arrays": changed(notes=np.array([{}], object), seed=np.array(3)),
}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("kind", SAME)
def test_a_log_as_people_save_it_is_the_clean_log(kind, save):
    assert log_of(SAME[kind], save=save).digest == log_of(LOG).digest != log_of(with_value("rewards", 3, 0)).digest


def test_a_last_episode_cut_short_is_learnt_from_but_has_no_score():
    marked, cut = clean((5, 3), timeouts=(1,)), clean((5, 3), timeouts=(1,))
    cut["timeouts"][-1] = False
    assert (log_of(marked).scores, log_of(cut).scores) == ((10, 18), (10,))
    assert log_of(marked).digest == log_of(cut).digest


WRONG = {
    "observations, row 7": with_value("observations", 7, np.nan),
    "rewards, row 2 (inf), is NaN or infinite": with_value("rewards", 2, np.inf),
    "rewards, row 2 (1e+300)": with_value("rewards", 2, 1e300),
    "terminals, row 4 (2.0), is neither 0 nor 1": with_value("terminals", 4, 2),
    "actions has 17 rows, but rewards has 18": changed(actions=LOG["actions"][1:]),
    "rewards has rows of shape (2,)": changed(rewards=LOG["observations"]),
    "no array rewards. Did you mean": changed(rewards=None, reward=LOG["rewards"]),
    "no array terminals": changed(terminals=None),
    "unpickles nothing": changed(observations=np.array([{"a": 1}] * 18)),
    "actions holds <U": changed(actions=LOG["actions"].astype(str)),
    "could be choices or continuous": changed(actions=LOG["actions"] - 1.0),
    "dones, row 4 (False), is 0, but terminals is 1": changed(dones=LOG["timeouts"]),
    "two arrays that mean terminals": changed(terminations=LOG["terminals"]),
    "no rows": {name: array[:0] for name, array in LOG.items()},
    "actions, row 1 (1), is an action that its row's mask": changed(masks=np.tile([1, 0, 1], (18, 1))),
}


@pytest.mark.parametrize("words", WRONG)
def test_a_fault_is_named_by_its_array_and_row(dqn, words):
    np.savez("log.npz", **WRONG[words])
    assert words in dqn("train", "--set", "data.path=log.npz").refusal
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("arrays", "words"),
    [({}, "actions, row 2 (2), is outside"), ({"actions": LOG["actions"] % 2}, "shape (2,), but needs (4,)")],
)
def test_a_log_must_fit_the_environment(dqn, arrays, words):
    np.savez("log.npz", **changed(**arrays))
    assert words in dqn("check", "--env", "CartPole-v1", "--set", "data.path=log.npz").refusal


def test_a_log_that_cannot_fit_in_memory_is_refused_from_its_headers(monkeypatch):
    monkeypatch.setattr("dqn_cli.core.hardware.available_memory_bytes", lambda: 1_000)
    monkeypatch.setattr("dqn_cli.data.arrays.npz.NpzColumn._read", pytest.fail)
    np.savez("log.npz", **LOG)
    with pytest.raises(InputError, match="Not enough memory for the 18 steps"):
        opened("log.npz", "env=CartPole-v1")


def test_a_header_that_promises_more_than_the_file_holds_is_refused():
    with zipfile.ZipFile("log.npz", "w") as archive:
        for name in LOG:
            np.lib.format.write_array_header_1_0(
                file := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": (10**12,)}
            )
            archive.writestr(f"{name}.npy", file.getvalue())
    with pytest.raises(InputError, match="is damaged"):
        opened("log.npz")


@in_scratch_folder
@given(st.sampled_from([np.savez, np.savez_compressed]), st.floats(0, 1), st.binary(min_size=1, max_size=4))
def test_any_damage_gives_the_same_log_or_a_message(save, place, noise):
    expected = log_of(LOG, save=save).digest
    content = bytearray(Path("log.npz").read_bytes())
    start = int(place * (len(content) - len(noise)))
    content[start : start + len(noise)] = noise
    Path("damaged.npz").write_bytes(content)
    try:
        log = opened("damaged.npz")[2]
    except InputError:
        return
    # A damaged name makes an array one that is not used.
    assert log.digest == expected or "timeouts" not in np.load("damaged.npz")


def test_stacked_frames_are_stored_once_and_stacked_again():
    frames = np.arange(1, 7, dtype=np.uint8)[:, None, None] * np.ones((84, 84), np.uint8)
    stacks = np.stack([np.pad(frames, [(back, 0), (0, 0), (0, 0)])[:6] for back in (3, 2, 1, 0)], axis=1)
    arrays = {"actions": np.zeros(6, int), "rewards": np.ones(6), "terminals": np.arange(6) == 5}
    for name, observations in (("stacks", stacks), ("frames", frames), ("d3rlpy", frames[:, None])):
        np.savez(f"{name}.npz", observations=observations, **arrays)
        np.testing.assert_array_equal(transitions_in(f"{name}.npz", "env=ALE/Pong-v5").observations, stacks)


def test_check_sums_a_log_up_and_doubts_episodes_of_one_length(dqn):
    log = clean((4, 4, 4), timeouts=())
    del log["timeouts"]
    np.savez("log.npz", **log)
    outcome = dqn("check", "--set", "data.path=log.npz")
    assert outcome.status == 0
    assert all(words in outcome.out for words in ("mean 22, from 6 to 38", "1: 4 (33.3%)", "end after 4 steps"))


def test_episodes_with_no_mark_are_cut_at_the_environments_limit():
    arrays = {"obs": np.zeros((10, 4)), "actions": np.zeros(10), "rewards": np.ones(10), "terminated": np.zeros(10)}
    assert log_of(arrays, "env={id: CartPole-v1, max_episode_steps: 4}").scores == (4, 4)
    assert "knows none of its arrays cut" in log_of(arrays | {"cut": np.zeros(10)}).warnings[0]


def test_states_are_one_hot_up_to_the_goal_however_they_were_saved():
    states = np.arange(4)
    arrays = {"actions": states % 2, "rewards": states, "terminals": states == 3}
    for shape in ((4,), (4, 1)):
        np.savez("log.npz", observations=states.reshape(shape), next_observations=states.reshape(shape) + 1, **arrays)
        assert opened("log.npz")[1].describe() == "one-hot of 5; 2 actions"
    np.savez("log.npz", observations=np.zeros((4, 3, 2)), **arrays)
    assert opened("log.npz", "env.frame_stack=3")[1].observation_shape == (3, 2)


def test_shuffled_rows_have_no_scores_and_keep_their_next_masks():
    log = clean((20,), timeouts=()) | {"action_masks": np.ones((20, 3)), "actions": np.zeros(20, int)}
    log["next_observations"] = log["observations"] + np.float32([1, 0])
    log = {name: array[::-1] for name, array in log.items()} | {"terminals": log["terminals"]}
    with pytest.raises(InputError, match="next_masks"):
        log_of(log)
    log["next_action_masks"] = np.tile([1, 0, 0], (20, 1))
    with pytest.raises(InputError, match=r"env\.frame_stack"):
        log_of(log, "env.frame_stack=2")
    assert log_of(log).scores == ()
    assert {tuple(row) for row in transitions_in("log.npz").next_observations[:, 0, -3:]} == {(1, 0, 0)}


def test_the_hash_of_a_log_is_the_one_that_stored_runs_have():
    assert log_of(clean((50, 3, 4, 6))).digest == "378e60197ae84387d829a5688638f0425c1ce8dc7acc1bb33ec14246b27287ef"

"""The range of what a policy has learnt from: its arithmetic, and how it reaches the policy's file."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, choices, image_spec, sets
from hypothesis import given
from hypothesis import strategies as st

from dqn_cli.agent.range_tracker import RangeTracker
from dqn_cli.core.ranges import Range, union
from dqn_cli.core.spec import EnvSpec, Part
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.policy_file import read_policy

ONE_NUMBER = EnvSpec((Part("vector", (1,), "float32", "float32"),), 1, choices(2))
SHORT = (*QUICK, "backend=eager", "eval.every=0")


def tracker_of(values, spec=ONE_NUMBER):
    tracker = RangeTracker(spec)
    tracker.observe(np.reshape(values, (-1, *spec.observation_shape)).astype(spec.frame_dtype))
    return tracker


def ends_of(values):
    found = tracker_of(values).ranges()["observation"]
    return found.low[0], found.high[0]


def stored_range(run):
    return read_policy(Path(run, "last.safetensors")).ranges["observation"]


BULK = [*range(10, 21)] * 200


@pytest.mark.parametrize(
    ("values", "ends"),
    [
        (BULK, (10, 20)),
        ([*BULK, 29], (10, 29)),
        ([*BULK, 31], (10, 20)),
        ([*BULK, 29, 45, 9_999], (10, 45)),
        ([*BULK, -999, -999, 500, 9_999, 3e38], (10, 20)),
        # Over one row in 200 is a mode of the system.
        ([*BULK, *[500] * 12], (10, 500)),
        ([7] * 2_000 + [9_999], (7, 7)),
        # Rain: seldom there, and then of any size.
        ([0] * 2_000 + [0.125, 0.5, 3, 8, 9, 11], (0, 11)),
        ([3], (3, 3)),
    ],
)
def test_a_glitch_does_not_widen_the_range_and_a_rare_value_does(values, ends):
    assert ends_of(values) == ends
    assert ends_of(np.negative(values)) == (-ends[1], -ends[0])


@given(st.lists(st.integers(1, 1_500), min_size=2, max_size=6), st.integers(0, 100))
def test_saving_and_loading_at_any_moment_changes_nothing(lengths, seed):
    rng, tracker = np.random.default_rng(seed), RangeTracker(ONE_NUMBER)
    blocks = [rng.standard_cauchy((length, 1, 1)).round(1).astype(np.float32) for length in lengths]
    for block in blocks:
        tracker.observe(block)
        state, tracker = tracker.state_dict(), RangeTracker(ONE_NUMBER)
        tracker.load_state_dict(state)
    whole = tracker_of(np.concatenate(blocks))
    np.testing.assert_equal(tracker.state_dict(), whole.state_dict())
    assert tracker.ranges() == whole.ranges()


def test_categories_keep_the_values_that_occurred_and_an_image_its_darkest_and_brightest_pixel():
    gears = EnvSpec((Part("categories", (2,), "int32", "int64", sizes=(3, 4), starts=(-1, 5)),), 1, choices(2))
    assert tracker_of([[-1, 8], [1, 8], [1, 6]], gears).ranges() == {"observation": Range(seen=(0, 2, 4, 6))}
    images = np.full((3, 8, 8), 50)
    images[0, 1, 2], images[2, 7, 7] = 20, 90
    assert tracker_of(images, image_spec((8, 8), 1)).ranges() == {"observation": Range((20,), (90,))}


def test_the_union_of_ranks_has_each_ones_values():
    ranks = [
        {"a": Range((0, 5), (1, 6)), "b": Range(seen=(3,))},
        {},
        {"a": Range((-1, 5.5), (0, 9)), "b": Range(seen=(1,))},
    ]
    assert union(ranks) == {"a": Range((-1, 5), (1, 9)), "b": Range(seen=(1, 3))}


def test_a_policy_keeps_what_it_met_and_what_its_first_weights_had_met_also_across_a_resume(dqn):
    def train(run, length, steps, *options):
        counter = f"env={{id: Counter-v0, kwargs: {{length: {length}}}}}"
        assert dqn("train", "--steps", steps, "--run-dir", run, *options, *sets(counter, *SHORT)).status == 0
        return stored_range(run)

    assert train("long", 10, 48) == Range((0,), (9,))
    assert train("short", 3, 48) == Range((0,), (2,))
    assert train("both", 3, 24, "--init-from", "long") == Range((0,), (9,))
    assert dqn("train", "--resume", "both", "--steps", 48).status == 0
    assert stored_range("both") == Range((0,), (9,))


def test_a_run_on_a_log_has_its_range_without_the_glitch(dqn):
    levels = np.resize(np.arange(10, 21, dtype=np.float32), (900, 1))
    levels[17] = 60
    np.savez(
        "log.npz", observations=levels, actions=np.arange(900) % 2, rewards=np.ones(900), terminals=levels[:, 0] == 20
    )
    assert dqn("train", "--steps", 4, "--run-dir", "run", *sets("data.path=log.npz", "backend=eager")).status == 0
    assert stored_range("run") == Range((10,), (20,))


def test_a_run_of_an_older_format_takes_its_range_from_its_replay(dqn, monkeypatch):
    fixtures = Path(__file__).parents[1] / "fixtures/v3"
    monkeypatch.syspath_prepend(fixtures)
    shutil.copytree(fixtures / "naf", "run")
    before = read_policy(Path("run/last.safetensors"))
    frames = RunDirectory(Path("run")).checkpoints.newest_first()[0].state()["loop"]["replay"]["frames"]
    held = frames["frames"][:-1][frames["depths"] > 0]
    assert not before.ranges
    assert dqn("train", "--resume", "run", "--steps", before.step + 4, "--trust-code").status == 0
    found = stored_range("run")
    assert (held.min(axis=0) >= found.low).all() and (held.max(axis=0) <= found.high).all()

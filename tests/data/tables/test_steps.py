"""Which steps a table's rows make, and which of them are held out."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import names
from hypothesis import given, settings
from hypothesis import strategies as st
from sheets import HEADER, SITE, VALVE, changed, config_for, read, steps_of, tanks, write

from dqn_cli.core.errors import InputError
from dqn_cli.core.logs import Pieces
from dqn_cli.data.log import read_log

WITH_DONE = [*HEADER, "done"]


def test_a_gap_cuts_and_is_no_ending():
    rows = [[1, "a", 10, 0, "up", 0.5], [4, "a", 13, 0, "up", 2], [2, "a", 11, 0, "down", 1], [5, "a", 14, 0, "up", 3]]
    log = read(write(rows)).log
    assert steps_of(log) == [([10, 0], 1, 0.5, [11, 0]), ([13, 0], 1, 2, [14, 0])]
    assert (log.gaps, log.ever_ends, log.scores, log.step_seconds) == (1, False, (), None)


@settings(max_examples=8)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=60, max_size=60), st.randoms())
def test_against_a_naive_reading(draws, random):
    """One row in ten is lost, and one in ten is terminal."""
    rows = [
        [index % 20, index // 20, index, 0, index % 3, index, int(ends == 9)]
        for index, (lost, ends) in enumerate(draws)
        if lost < 9 or index < 30
    ]
    by_place, expected = {(row[1], row[0]): row for row in rows}, []
    for time, site, level, _, action, reward, done in rows:
        if done or (site, time + 1) in by_place:
            expected.append(([level, 0], action, reward, None if done else [level + 1, 0]))
    random.shuffle(rows)
    assert steps_of(read(write(rows, header=WITH_DONE), terminal="done").log) == expected


def test_only_whole_episodes_have_scores():
    times = {"ends twice": [0, 1, 2, 3, 4], "is cut off": [0, 1, 2], "has a gap": [0, 1, 3, 4]}
    done = {("ends twice", 1), ("ends twice", 3), ("has a gap", 4)}
    rows = [[t, site, t, 0, 0, 2**t, (site, t) in done] for site, each in times.items() for t in each]
    log = read(write(rows, header=WITH_DONE), terminal="done").log
    assert (log.scores, log.episode_terminals.tolist()) == ((3, 12, 7), [True, True, False])


def test_numbers_are_actions_as_they_are():
    rows = tanks()
    choices = read(write(changed(rows, VALVE, {"open": -1, "shut": 0}.get)))
    assert choices.spec.actions.table.tolist() == [-1, 0]
    amounts = read(write(changed(rows, VALVE, {"open": -0.5, "shut": 2}.get))).spec.actions
    assert (amounts.low, amounts.high, amounts.names) == ((-0.5,), (2,), ("valve",))


def test_whole_numbers_start_at_the_lowest_and_skipped_ones_are_pointed_out():
    modes = read(write(changed(tanks(), VALVE, {"open": 1, "shut": 2}.get)))
    assert (modes.spec.actions.table.tolist(), modes.log.warnings) == ([1, 2], ())
    rows = changed(tanks(), VALVE, {"open": 0, "shut": 1}.get)
    rows[-5][VALVE] = 3
    (warning,) = read(write(rows, "skipping.csv")).log.warnings
    assert names(warning, "valve 4 words")


def test_numbers_that_lie_apart_are_the_only_actions():
    levels, modes = (
        read(write(changed(tanks(), VALVE, {"open": low, "shut": high}.get), f"{high}.csv"))
        for low, high in ((-20, 50), (0, 1))
    )
    actions = levels.spec.actions
    assert ([actions.decode(each) for each in range(actions.count)], actions.encode(50)) == ([-20, 50], 1)
    assert steps_of(levels.log) == steps_of(modes.log)
    with pytest.raises(InputError) as refusal:
        read_log(config_for("1.csv"), levels.spec)
    assert names(str(refusal.value), "valve -20 50")


def test_another_table_may_go_beyond_the_first_ones_amounts():
    spec = read(write(changed(tanks(), VALVE, {"open": 0.5, "shut": 2}.get))).spec
    wider = write(changed(tanks(), VALVE, {"open": 0.25, "shut": 2.5}.get), "wider.csv")
    assert {action for _, (action,), *_ in steps_of(read_log(config_for(wider), spec))} == {0.25, 2.5}


def test_a_file_for_each_site_needs_no_column():
    rows = tanks()
    paths = [write([row for row in rows if row[SITE] == site], f"{site}.csv") for site in ("north", "south")]
    assert read(paths, episode=None).log.digest == read(write(rows)).log.digest


@pytest.mark.parametrize(
    ("rows", "columns", "causes"),
    [
        (tanks(), {"episode": None}, "row 3 time data.columns.episode"),
        (tanks()[::-1], {"time": None}, "time data.columns.time"),
        (tanks(300, sites="abc"), {"time": None, "episode": None}, "site turns data.columns.episode"),
        (tanks(), {"observations": ["level", "gain"]}, "gain reward observation"),
        (tanks(), {"episode": "time", "time": None, "observations": ["level"], "terminal": "flow"}, "row 2 flow"),
        ([[t, s, t, 0, 0, int(t == 3)] for s in range(9) for t in range(4)], {}, "last rows data.columns.terminal"),
    ],
)
def test_columns_that_would_misread_it_are_refused(rows, columns, causes):
    with pytest.raises(InputError) as refusal:
        read(write(rows), **columns)
    assert names(str(refusal.value), causes), refusal.value


def held_out(log):
    """The steps of each group that are held out, and all its steps."""
    lengths, grouping = Pieces.joined(list(log.pieces())).lengths, log.grouping
    return np.bincount(grouping.groups, lengths * grouping.held_out), np.bincount(grouping.groups, lengths)


def test_many_sites_are_held_out_whole():
    held, steps = held_out(read(write(tanks(6, sites=range(50)))).log)
    assert held.tolist() == [5 * (site % 10 == 9) for site in range(50)]
    assert set(steps) == {5}


def test_few_sites_each_give_another_tenth():
    rows = [[t, site, t, site, 0, 0] for site in range(10) for t in range(101)]
    log = read(write(rows)).log
    assert set(held_out(log)[0]) <= {10}
    chosen = Pieces.joined(list(log.select(log.grouping.held_out)))
    assert len(np.unique(chosen.frames[:, 0])) == 101
    assert not chosen.continues.any()


def test_episodes_are_held_out_whole():
    rows = [[t, "a", t, 0, 0, 1, t % 4 == 3] for t in range(80)]
    log = read(write(rows, header=WITH_DONE), terminal="done").log
    assert Pieces.joined(list(log.select(log.grouping.held_out))).scores.tolist() == [4, 4]


def test_another_table_is_read_with_the_first_ones_words():
    spec, rows = read(write(tanks())).spec, tanks(5)
    only_shut = write(changed(rows, VALVE, lambda _: "Shut"), "shut.csv")
    assert read_log(config_for(only_shut), spec).action_counts == (0, 8)
    for word, causes in (("half", "row 2 valve half open shut"), (1, "row 2 valve words")):
        with pytest.raises(InputError) as refusal:
            read_log(config_for(write(changed(rows, VALVE, lambda _, word=word: word), f"{word}.csv")), spec)
        assert names(str(refusal.value), causes)
    np.savez("log.npz", observations=np.ones((3, 2)), actions=[0] * 3, rewards=[0] * 3, terminals=[1] * 3)
    with pytest.raises(InputError, match=r"log\.npz.*open, shut"):
        read_log(config_for("log.npz"), spec)


def test_files_of_arrays_are_joined_and_no_episode_runs_across():
    for number, action in enumerate((0, 2)):
        with h5py.File(f"{number}.hdf5", "w") as file:
            file.update(observations=np.arange(3.0)[:, None] + 10 * number, actions=[action] * 3, rewards=[1, 2, 3])
            file["terminals"] = [0, 0, number]
    found = read("*.hdf5")
    assert found.spec.actions.count == 3
    assert [(before, then) for before, _, _, then in steps_of(found.log)] == [
        ([0], [1]), ([1], [2]), ([10], [11]), ([11], [12]), ([12], None)
    ]  # fmt: skip
    np.savez("wide.npz", observations=np.ones((3, 2)), actions=[0] * 3, rewards=[0] * 3, terminals=[1] * 3)
    with pytest.raises(InputError, match=r"wide\.npz.*observations"):
        read(["0.hdf5", "wide.npz"])


def test_the_proposed_lines_are_a_config(dqn):
    header = ["Zeit", "Anlage: Nr", "level", "no", "Ventil", "Profit (EUR)"]
    proposal = dqn("check", "--set", f"data.path={write(tanks(), header=header, delimiter=';')}")
    assert proposal.status == 1
    assert names(proposal.out, "Ventil words open shut")
    Path("job.yaml").write_text(proposal.out[proposal.out.index("data:") :], encoding="utf-8")
    checked = dqn("check", "--config", "job.yaml")
    assert checked.status == 0, checked.err
    assert all(names(checked.out, each) for each in ("level, no", "open: shut:", "58", "1 hour"))

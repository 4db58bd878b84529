"""Cuts a table's rows into pieces, and chooses those that a run with no environment holds out."""

from dataclasses import dataclass

import numpy as np

from dqn_cli.core.experience import Array
from dqn_cli.data.source import HOLD_OUT_ONE_IN
from dqn_cli.data.tables.table import Table

# A verdict resamples the groups that are held out, and fewer than five would tell it nothing.
MIN_GROUPS = 5 * HOLD_OUT_ONE_IN
MIN_SPANS = 10 * HOLD_OUT_ONE_IN


@dataclass(frozen=True)
class Cuts:
    """Each array has a row for each piece, as in `Pieces`. A stored run's hash of its log depends on them."""

    starts: Array
    lengths: Array
    continues: Array
    scores: Array
    episode_lengths: Array
    held_out: Array


def cut(table: Table, longest: int) -> Cuts:
    """A row before a gap, or a group's last, is no step unless it is terminal, since nobody knows where it led."""
    order, terminals = table.order, table.terminals
    run_stops = np.flatnonzero(terminals | ~order.leads_on) + 1
    run_starts = np.append(0, run_stops[:-1])
    group_starts = np.flatnonzero(np.diff(order.groups, prepend=-1))
    unit_starts, is_unit_held = _held_out_units(group_starts, np.flatnonzero(terminals[:-1]) + 1, len(terminals))

    parts = -(-(run_stops - run_starts) // longest)
    within = np.arange(parts.sum()) - (np.cumsum(parts) - parts).repeat(parts)
    starts = np.union1d(run_starts.repeat(parts) + within * longest, unit_starts)
    stops, runs = np.append(starts[1:], len(terminals)), np.searchsorted(run_starts, starts, side="right") - 1
    last_steps = run_stops - ~terminals[run_stops - 1]
    stops = np.minimum(stops, last_steps[runs])
    starts, stops, runs = (each[stops > starts] for each in (starts, stops, runs))

    continues = stops < last_steps[runs]
    scores = np.where(
        _are_whole(table, run_starts, run_stops, group_starts), np.add.reduceat(table.rewards, run_starts), np.nan
    )
    held_out = is_unit_held[np.searchsorted(unit_starts, starts, side="right") - 1]
    return Cuts(
        starts,
        stops - starts,
        continues,
        np.where(continues, np.nan, scores[runs]),
        (run_stops - run_starts)[runs],
        held_out,
    )


def _are_whole(table: Table, starts: Array, stops: Array, group_starts: Array) -> Array:
    """Whether each run of rows is an episode from its start to its end. A process that never ends has none."""
    starts_group, ends = np.isin(starts, group_starts), table.terminals[stops - 1]
    follows_end = table.terminals[starts - 1] & table.order.leads_on[starts - 1]
    # Beside episodes that end, one that has an id of its own and just stops was cut off by a time limit.
    is_cut_off = (
        starts_group & np.append(starts_group[1:], True) & bool(table.columns.terminal and table.columns.episode)
    )
    return np.asarray(((starts_group | follows_end) & ends) | is_cut_off)


def _held_out_units(group_starts: Array, after_endings: Array, rows: int) -> tuple[Array, Array]:
    """The first row of each unit, and whether it is held out. Units are sites, or episodes, or else spans of time."""
    episode_starts = np.union1d(group_starts, after_endings)
    if len(group_starts) >= MIN_GROUPS or (len(after_endings) and len(episode_starts) >= HOLD_OUT_ONE_IN):
        starts = group_starts if len(group_starts) >= MIN_GROUPS else episode_starts
        return starts, np.arange(len(starts)) % HOLD_OUT_ONE_IN == HOLD_OUT_ONE_IN - 1
    # Each group gives a tenth of its time, and each another tenth, so that no hour or season is left out of training.
    spans = np.arange(HOLD_OUT_ONE_IN * -(-MIN_SPANS // (HOLD_OUT_ONE_IN * len(group_starts))))
    sizes = np.diff(group_starts, append=rows)
    starts = group_starts[:, None] + sizes[:, None] * spans // len(spans)
    is_held = (spans + np.arange(len(sizes))[:, None]) % HOLD_OUT_ONE_IN == HOLD_OUT_ONE_IN - 1
    return starts.ravel(), is_held.ravel()

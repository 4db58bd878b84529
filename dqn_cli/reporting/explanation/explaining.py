"""Puts the parts of an explanation together.

Each number or category of a Dict or Tuple is a feature, and so is each image. In a stack, a feature is swapped in every
frame, and with memory all through each episode; the tree and the screen then know only the present step. A mask is
obeyed and never swapped, though the tree may ask what it allows. Two continuous actions agree if they are within 5% of
their range. Of several action entries, the three that vary most each get a map, a tree and their departures.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dqn_cli.backends.compute import restoring_torch_threads
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.evaluation.loading import OpenPolicy
from dqn_cli.evaluation.opening import Opened
from dqn_cli.evaluation.range_check import RangeCheck
from dqn_cli.reporting.drawing import GREY
from dqn_cli.reporting.explanation import maps, trees
from dqn_cli.reporting.explanation.features import Entry, by_entry, entries_of, features_of, values_of
from dqn_cli.reporting.explanation.importance import Importance, importances
from dqn_cli.reporting.explanation.saliency import Saliency, overlay, saliency
from dqn_cli.reporting.explanation.states import RANDOM_SHARE, States
from dqn_cli.reporting.explanation.subject import Subject
from dqn_cli.reporting.page import data_url, render

MIN_STATES = 20
MAX_SHOWN_ENTRIES, MAX_SHOWN_FEATURES, MAX_SHOWN_ACTIONS, MAX_SHOWN_REGIONS = 3, 20, 18, 6


@dataclass(frozen=True)
class Section:
    """About one entry of the action."""

    entry: Entry
    usage: list[tuple[int, float, float | None]]
    """Each common value, with its share of the policy's choices and of the log's."""
    colours: dict[int, str]
    maps: dict[str, str]
    """A picture for the policy, and one for the log."""
    tree: trees.Imitation | None
    departs: float | None
    regions: list[trees.Departure]


@dataclass(frozen=True)
class Screen:
    name: str
    overall: str
    moments: list[tuple[str, str]]
    """Each picture with the action that was chosen."""


@dataclass(frozen=True)
class Explanation:
    features: list[Importance]
    steps: int
    tree_agreement: float | None
    """The mean over the entries that are shown."""
    departs: float | None
    """The share of logged steps in which any entry differs."""
    constant_action: str | None
    page: str


@restoring_torch_threads()
def explain(subject: Subject) -> Explanation:
    # The batches are small, and the result should not depend on the machine's cores.
    torch.set_num_threads(1)
    probe, spec = subject.probe, subject.probe.spec
    features, states = features_of(spec), subject.states()
    count = len(states.ages)
    if count < MIN_STATES:
        raise InputError(f"{subject.source} has {count} steps, and dqn explain needs {MIN_STATES} or more.")
    memory = probe.memory_states(states.observations, states.ages)
    entries = entries_of(spec.actions)
    chosen = by_entry(spec.actions, probe.actions(states.observations, memory))
    logged = None if states.logged_actions is None else by_entry(spec.actions, states.logged_actions)
    ranked = importances(probe, features, states)
    varies = (chosen != chosen[:, :1]).any()

    numbers = [each.feature for each in ranked if each.feature.kind != "image"]
    newest = {feature: values_of(feature, spec, states.observations)[:, -1] for feature in numbers}
    varying = [feature for feature in numbers if newest[feature].min() < newest[feature].max()]
    scales = [maps.scale_of(feature.name, newest[feature], feature.kind == "categories") for feature in varying[:2]]
    columns = trees.columns_of(varying, spec, states.observations)
    spreads = [entry.agree(values, entry.typical(values)).mean() for entry, values in zip(entries, chosen, strict=True)]
    sections = [
        _section(entries[index], chosen[index], None if logged is None else logged[index], scales, columns)
        for index in np.sort(np.argsort(spreads, kind="stable")[:MAX_SHOWN_ENTRIES])
    ]
    images = [each.feature for each in ranked if each.feature.kind == "image" and varies]
    screens = [_screen(each.name, saliency(probe, each, states, memory), entries, chosen) for each in images]

    departs = None
    if logged is not None:
        departs = 1 - float(np.all(list(map(Entry.agree, entries, chosen, logged)), axis=0).mean())
    agreements = [each.tree.agreement for each in sections if each.tree]
    constant_action = None if varies else _action(entries, chosen[:, 0])
    page = render(
        "explanation/explanation.html",
        title=f"What the policy does {'on' if subject.log else 'in'} {subject.public_source}",
        policy=subject.public_name,
        count=count,
        random_share=RANDOM_SHARE,
        is_logged=logged is not None,
        spec=spec,
        has_memory=probe.has_memory,
        constant_action=constant_action,
        features=ranked[:MAX_SHOWN_FEATURES],
        constant_features={*numbers} - {*varying},
        other_features=ranked[MAX_SHOWN_FEATURES:],
        familiarity=_familiarity(subject.opened, ranked, states),
        scales=scales,
        sections=sections,
        entries=len(entries),
        screens=screens,
        departs=departs,
        grey=GREY,
    )
    return Explanation(
        ranked, count, float(np.mean(agreements)) if agreements else None, departs, constant_action, page
    )


def _section(
    entry: Entry, chosen: Array, logged: Array | None, scales: list[maps.Scale], columns: list[trees.Column]
) -> Section:
    series = {"The policy": chosen} | ({} if logged is None else {"The log": logged})
    both, colours = np.concatenate(list(series.values())), maps.palette(entry, *series.values())
    values, counts = np.unique(both if entry.labels else both[:0], return_counts=True)
    usage = [
        (value, float((chosen == value).mean()), None if logged is None else float((logged == value).mean()))
        for value in sorted(values[np.argsort(-counts, kind="stable")[:MAX_SHOWN_ACTIONS]].tolist())
    ]
    pictures, ends = {}, (float(both.min()), float(both.max()))
    for name, actions in series.items() if scales and ends[0] < ends[1] else ():
        pictures[name] = data_url("image/svg+xml", maps.draw_map(scales, entry, actions, colours, ends))
    tree = trees.imitate(columns, entry, chosen) if columns and np.ptp(chosen) else None
    if logged is None:
        return Section(entry, usage, colours, pictures, tree, None, [])
    regions = trees.departures(columns, entry, chosen, logged)[:MAX_SHOWN_REGIONS] if columns else []
    return Section(entry, usage, colours, pictures, tree, 1 - float(entry.agree(chosen, logged).mean()), regions)


def _familiarity(opened: Opened, ranked: list[Importance], states: States) -> dict[str, Any] | None:
    """What the exported model would flag: the share of states, and for each feature its range and its own share."""
    if not (isinstance(opened, OpenPolicy) and opened.ranges):
        return None
    spec, check = opened.spec, RangeCheck(opened.network, opened.ranges)
    stacks = [torch.from_numpy(part) for part in spec.split(states.observations)]
    blocks = [check.entries(list(rows)) for rows in zip(*(torch.split(stack, 256) for stack in stacks), strict=True)]
    outside = [np.concatenate(of_part) for of_part in zip(*blocks, strict=True)]
    rows = []
    for feature in (each.feature for each in ranked[:MAX_SHOWN_FEATURES]):
        flags, known = outside[feature.part], opened.ranges.get(spec.parts[feature.part].name)
        share = (flags.any(axis=1) if feature.kind == "image" else flags[:, feature.entry]).mean()
        rows.append(((known.low[feature.entry], known.high[feature.entry]) if known and known.low else None, share))
    return {"share": np.any([flags.any(axis=1) for flags in outside], axis=0).mean(), "rows": rows}


def _action(entries: list[Entry], values: Array) -> str:
    return ", ".join(map(Entry.describe, entries, values))


def _screen(name: str, found: Saliency, entries: list[Entry], chosen: Array) -> Screen:
    def picture(stack: Array, heat: Array) -> str:
        return data_url("image/png", overlay(stack, found.background, heat))

    moments = [
        (picture(found.stacks[index], found.heat[index]), _action(entries, chosen[:, found.rows[index]]))
        for index in found.shown
    ]
    return Screen(name, picture(found.background[None], found.heat.mean(axis=0)), moments)

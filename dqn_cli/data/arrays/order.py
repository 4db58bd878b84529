"""Refuses arrays whose rows do not follow one another, and says which array would put that right."""

import math

import numpy as np

from dqn_cli.core.actions import DiscreteActions
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.spec import EnvSpec
from dqn_cli.data.arrays.layout import MAX_VECTOR_SIZE, Layout
from dqn_cli.data.episodes import MIN_ALIKE, positions_in_episodes
from dqn_cli.data.rows import listed
from dqn_cli.data.sequence import BEATS, CLEAR_EFFECT, Sample, are_unrelated, better_order, sample_of, standardized
from dqn_cli.data.source import Reading


def check_sequence(layout: Layout, frames: Array, actions: Array, breaks: Array, reading: Reading) -> list[str]:
    """`frames` are the layout's first. Returns warnings."""
    sample = _sample(frames, actions[: len(frames)], breaks[: len(frames)], reading.spec)
    if sample is None:
        return []
    others = {
        listed([name]): layout.values(column, 0, len(frames))
        for name, column in layout.unknown.items()
        if layout.is_per_step(column) and 0 < math.prod(layout.row_shape(column)) <= MAX_VECTOR_SIZE
        if not column.dtype.hasobject
    }
    labels = {name: values.ravel() for name, values in others.items() if values.size == len(frames)}
    # In images and in an emulator's memory, some bytes flicker.
    is_bytes = any(part.kind == "image" or part.dtype == "uint8" for part in reading.spec.observed_parts)
    problem = f"In {layout.name} a row does not follow the one before"
    if found := better_order(sample, labels, needs_most=is_bytes):
        raise InputError(
            f"{problem}, but {found}, as if several sites or environments took turns. Sort the rows by episode and "
            "then by time, or add an array episode_id or next_observations."
        )
    for name, values in labels.items():
        if _marks_resets(sample, values, breaks[: len(frames)]):
            raise InputError(
                f"{layout.name}: {name} seems to mark ends of episodes that no other array has, and dqn does not know "
                "that name. Call it timeouts, episode_ends or episode_id, or remove it."
            )
    if not are_unrelated(sample):
        return []
    for name, values in others.items():
        if _is_where_steps_led(sample, values, frames, reading.spec):
            raise InputError(f"{problem}, and {name} seems to hold where each step led. Call it next_observations.")
    if _follow_in_the_environment(reading):
        raise InputError(f"{problem}, though the environment's steps do. Put them in order, or add next_observations.")
    if reading.trial.episodes:
        return []
    return [f"No row of {layout.name} helps to predict the next. If they were shuffled, add next_observations."]


def _sample(frames: Array, actions: Array, breaks: Array, spec: EnvSpec) -> Sample | None:
    values = np.hstack([part.reshape(len(frames), -1) for part in spec.split(frames)[: len(spec.observed_parts)]])
    return sample_of(values, actions, spec.actions.count if isinstance(spec.actions, DiscreteActions) else None, breaks)


def _marks_resets(sample: Sample, values: Array, breaks: Array) -> bool:
    """Whether its flags, new ids or fresh counts fall as a time limit's would, and most features jump there."""
    if values.dtype.kind in "biuf" and np.isin(values, (0, 1)).all():
        flags = values == (values.mean() < 0.5)
        candidates = [flags, np.append(flags[1:], False)]
    else:
        changes = np.append(values[1:] != values[:-1], False)
        is_id = changes.sum() + 1 == len(np.unique(values))
        is_counter = values.dtype.kind in "iuf" and (np.diff(values) == 1).mean() > 0.5
        candidates = [changes] if is_id else [np.append(values[1:] <= values[:-1], False)] if is_counter else []
    features, inputs = sample.features, np.hstack([sample.features, sample.actions, np.ones((len(values), 1))])
    for marks in candidates:
        extra, usual = np.flatnonzero((marks & ~breaks)[:-1]), sample.rows[~marks[sample.rows]]
        lengths = positions_in_episodes(marks | breaks) + 1
        fits = marks[:-1][breaks[:-1]].all() or (lengths[extra] == lengths.max()).all()
        if fits and len(extra) >= MIN_ALIKE and len(usual) > len(sample.rows) / 2:
            weights = np.linalg.lstsq(inputs[usual], features[usual + 1])[0]
            at_marks, elsewhere = (np.abs(features[rows + 1] - inputs[rows] @ weights) for rows in (extra, usual))
            if (np.median(at_marks, axis=0) > 2 * np.quantile(elsewhere, 0.9, axis=0) + 0.01).mean() > 0.5:
                return True
    return False


def _is_where_steps_led(sample: Sample, values: Array, frames: Array, spec: EnvSpec) -> bool:
    if values.dtype.kind not in "biuf" or values[0].size not in [part.size for part in spec.observed_parts]:
        return False
    targets = standardized(np.nan_to_num(values.reshape(len(frames), -1)))[sample.rows]
    is_explained = targets.size > 0 and sample.errors(sample.rows, targets).mean() < BEATS
    return is_explained and sample.effects_of_actions(sample.rows, targets).max() > CLEAR_EFFECT


def _follow_in_the_environment(reading: Reading) -> bool:
    """Whether a row and its action explain most features of the next in random play."""
    if not (episodes := reading.trial.episodes):
        return False
    frames = np.concatenate([episode.frames[:-1] for episode in episodes])
    actions = np.concatenate([episode.actions for episode in episodes])
    breaks = np.isin(np.arange(len(actions)) + 1, np.cumsum([len(episode.actions) for episode in episodes]))
    sample = _sample(frames, actions, breaks, reading.spec)
    return sample is not None and bool(np.median(sample.errors(sample.rows, sample.features[sample.rows + 1])) < BEATS)

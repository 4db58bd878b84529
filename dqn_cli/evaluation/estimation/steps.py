"""A log's steps as flat arrays, in the unit that suits the process, and in folds that are resampled whole."""

from dataclasses import dataclass

import numpy as np

from dqn_cli.core.experience import Array
from dqn_cli.core.logs import Log, Pieces

MIN_FOLDS, MAX_FOLDS = 5, 20
# With fewer sites than folds, so many stretches of time are resampled in their place.
STRETCHES = 10
# A longer log is sampled, in whole episodes or in stretches of so many steps.
MAX_STEPS, SAMPLED_STRETCH = 100_000, 1_000


@dataclass(frozen=True)
class Steps:
    """The arrays from `rows` on have a row for each step."""

    frames: Array
    ages: Array
    """For each frame: how many steps lead up to it without a break."""
    logged: float
    """What the log earned: for each episode if `is_episodic`, and otherwise for each step."""
    is_episodic: bool
    time_limit: int | None
    horizon: int
    """The most steps that one such unit has."""
    whole_share: float
    """The share of the log's steps that could be used, which with endings are those of whole episodes."""
    rows: Array
    """The frame that was acted on. The next one is where that led."""
    actions: Array
    rewards: Array
    ends: Array
    """Whether the step ended an episode."""
    folds: Array

    @property
    def fold_count(self) -> int:
        return int(self.folds.max()) + 1

    @property
    def has_enough_folds(self) -> bool:
        return self.fold_count >= MIN_FOLDS

    def observations(self, rows: Array, frame_stack: int) -> Array:
        """The stacks that end on these frames, with zeros before the start of an episode."""
        back = np.arange(frame_stack)[::-1]
        stacks: Array = self.frames[np.maximum(rows[:, None] - back, 0)]
        stacks[back > self.ages[rows, None]] = 0
        return stacks


def steps_of(log: Log, chosen: Array) -> Steps | None:
    """Of the pieces whose flag is set. None if they hold nothing to go by."""
    if not chosen.any():
        return None
    pieces = Pieces.joined(list(log.select(chosen)))
    starts = ~np.append(False, pieces.continues[:-1])
    sequences, lasts = np.cumsum(starts) - 1, np.append(starts[1:], True)
    lengths = np.bincount(sequences, pieces.lengths).astype(np.int64)
    scores, terminals, episode_lengths = pieces.scores[lasts], pieces.terminals[lasts], pieces.episode_lengths[lasts]
    # A last step that was cut off is missing, unless the log says where it led.
    is_whole = ~np.isnan(scores) & (lengths > 0) & (lengths >= episode_lengths - ~terminals)
    has_one_length = is_whole.sum() >= MIN_FOLDS and np.ptp(episode_lengths[is_whole]) == 0
    is_episodic = bool(log.ever_ends or has_one_length)
    is_used = is_whole if is_episodic else lengths > 0
    if not is_used.any():
        return None

    # A frame that ends one piece and starts the next is kept once.
    frames = np.delete(pieces.frames, (np.cumsum(pieces.lengths + 1) - 1)[~lasts], axis=0)
    ages = np.arange(len(frames)) - (np.cumsum(lengths + 1) - lengths - 1).repeat(lengths + 1)
    sequence = np.arange(len(lengths)).repeat(lengths)
    rows = np.arange(len(sequence)) + sequence
    kept = _sampled(np.flatnonzero(is_used[sequence]), sequence if is_episodic else rows // SAMPLED_STRETCH)
    groups = log.grouping.groups[chosen][lasts][sequence]
    if is_episodic and len(np.unique(groups[kept])) < MIN_FOLDS:
        groups = sequence
    return Steps(
        frames,
        ages,
        logged=float(scores[is_whole].mean() if is_episodic else pieces.rewards.mean(dtype=np.float64)),
        is_episodic=is_episodic,
        time_limit=_time_limit(lengths[is_whole], terminals[is_whole]) if is_episodic else None,
        horizon=int(lengths[is_whole].max()) if is_episodic else 1,
        whole_share=float(is_used[sequence].mean()),
        rows=rows[kept],
        actions=pieces.actions[kept],
        rewards=pieces.rewards[kept].astype(np.float64),
        ends=is_episodic & (ages[rows[kept]] + 1 == lengths[sequence[kept]]),
        folds=_folds(groups[kept], may_cut=not is_episodic),
    )


def _time_limit(lengths: Array, terminals: Array) -> int | None:
    """Endings that pile up at the greatest length come by the clock too."""
    longest = int(lengths.max())
    return longest if not terminals.all() or (lengths == longest).mean() > 1 / MAX_FOLDS else None


def _sampled(steps: Array, groups: Array) -> Array:
    if len(steps) <= MAX_STEPS:
        return steps
    draws = np.random.default_rng(0).random(groups[-1] + 1)[groups[steps]]
    highest = max(np.partition(draws, MAX_STEPS)[MAX_STEPS], np.unique(draws)[:MAX_FOLDS][-1])
    return np.asarray(steps[draws <= highest])


def _folds(groups: Array, may_cut: bool) -> Array:
    """Neighbouring groups share a fold, as they may be of one site."""
    numbers = np.unique(groups, return_inverse=True)[1]
    count = numbers.max() + 1
    if may_cut and count < MIN_FOLDS:
        count = min(STRETCHES, len(groups))
        return np.asarray(np.arange(len(groups)) * count // len(groups))
    return np.asarray(numbers * min(count, MAX_FOLDS) // count)

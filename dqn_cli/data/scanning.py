"""The one pass through a log that checks all its steps, and sums them up."""

import hashlib
import math
from collections.abc import Callable, Iterator

import numpy as np

from dqn_cli.core.actions import DiscreteActions
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.logs import Grouping, Log, Pieces
from dqn_cli.data.rows import listed
from dqn_cli.data.source import HOLD_OUT_ONE_IN, Reading, Source
from dqn_cli.replay.frames import pack

PACKING_SAMPLES = 64


def scan(source: Source, reading: Reading, read_again: Callable[[], Iterator[Pieces]]) -> Log:
    spec, digest, packed, episodes, flags = reading.spec, hashlib.sha256(), [], [], []
    counts = np.zeros(spec.actions.count if isinstance(spec.actions, DiscreteActions) else 0, np.int64)
    steps = slots = terminals = loose_ends = 0
    total = squares = 0.0
    for pieces in source.pieces(reading):
        digest.update(_as_bytes(pieces))
        steps, slots = steps + len(pieces.actions), slots + len(pieces.frames)
        learnt = pieces.rewards.clip(-1, 1) if reading.clips_rewards else pieces.rewards
        total, squares = total + float(pieces.rewards.sum()), _add_squares(squares, learnt, pieces.lengths)
        is_whole = ~np.isnan(pieces.scores)
        episodes.append((pieces.scores[is_whole], pieces.episode_lengths[is_whole], pieces.terminals[is_whole]))
        flags.append((pieces.continues, pieces.terminals))
        terminals += int(pieces.terminals.sum())
        loose_ends += int((~pieces.continues & ~pieces.terminals & ~is_whole).sum())
        if len(counts):
            counts += np.bincount(pieces.actions, minlength=len(counts))
        if spec.images:
            packed += [len(pack(frame)) for frame in pieces.frames[:: -(-len(pieces.frames) // PACKING_SAMPLES)]]
    if not steps:
        raise InputError(
            f"{source.name} has no step whose next observation is known. Add next_observations, or more rows."
        )
    continues, are_terminal = map(np.concatenate, zip(*flags, strict=True))
    # A source that knows its groups also knows the order of their rows, so a loose end there is a gap.
    stated = source.grouping(reading)
    grouping = stated or _by_episodes(continues)
    is_shuffled = not stated and loose_ends > (steps - terminals) / 2 + 1
    # Where rows are shuffled, two endings that meet by chance would pass for an episode.
    scores, lengths, ends = (np.concatenate(each)[: 0 if is_shuffled else None] for each in zip(*episodes, strict=True))
    unused = source.unused(spec)
    if reading.as_format_2:
        warnings = [f"This run goes on reading {source.name} as an earlier version of dqn did. A new run would not."]
    else:
        _refuse_unknown_successors(source, reading, is_shuffled, has_successors=steps > terminals)
        warnings = source.check(reading)
    if spec.is_masked and not source.has_masks:
        warnings.append(f"{source.name} has no masks, so every action counts as allowed in its steps.")
    if is_shuffled or (not stated and loose_ends > len(scores) + 1 + steps / 1_000):
        warnings.append(
            f"The rows of {source.name} are out of sequence, or their episodes' ends are unmarked, so few have scores."
        )
    elif unused and not stated and not len(scores):
        warnings.append(f"No episode of {source.name} ends, and dqn knows none of its arrays {listed(unused)}.")
    return Log(
        pieces=read_again,
        digest=digest.hexdigest(),
        steps=steps,
        slots=slots,
        scores=tuple(scores.tolist()),
        episode_lengths=lengths,
        episode_terminals=ends,
        action_counts=tuple(counts.tolist()),
        mean_reward=total / steps,
        reward_scale=math.sqrt(squares / steps) or 1.0,
        packed_frame_bytes=math.ceil(np.mean(packed)) if packed else spec.frame_bytes,
        unused=tuple(unused),
        warnings=tuple(warnings),
        grouping=grouping,
        gaps=int(((~continues & ~are_terminal)[:-1] & (np.diff(grouping.groups) == 0)).sum()),
        ever_ends=terminals > 0,
        step_seconds=source.step_seconds,
    )


def _by_episodes(continues: Array) -> Grouping:
    """Every tenth piece is held out, which is a whole episode unless that is long. Stored runs depend on this."""
    held_out = np.arange(len(continues)) % HOLD_OUT_ONE_IN == HOLD_OUT_ONE_IN - 1
    return Grouping(groups=np.cumsum(np.append(False, ~continues[:-1])), held_out=held_out)


def _refuse_unknown_successors(source: Source, reading: Reading, is_shuffled: bool, has_successors: bool) -> None:
    """A step's target needs all that the agent would see next: the stack, and the actions that are allowed."""
    spec, name = reading.spec, source.name
    if is_shuffled and spec.frame_stack > 1:
        raise InputError(
            f"The rows of {name} are out of sequence, so stacks of {spec.frame_stack} frames cannot be made of them. "
            "Put them in order, or set env.frame_stack to 1."
        )
    if spec.is_masked and source.has_masks and is_shuffled and not source.has_next_masks:
        raise InputError(
            f"The rows of {name} are out of sequence, so it does not say which actions were allowed where its steps "
            "led. Add an array next_masks, or put them in order."
        )
    if spec.is_masked and not source.has_masks and has_successors and not reading.holds_to_actions:
        raise InputError(
            f"The environment has an action mask and {name} has none, so barred actions would count in what is learnt "
            "from it. Add an array masks, or set data.use to demonstrations, or env.action_mask to false."
        )


def _add_squares(total: float, rewards: Array, lengths: Array) -> float:
    """Piece by piece, each in float32. A stored run's loss is scaled by this sum, with just this rounding."""
    squares, starts, sums = np.square(rewards.astype(np.float32)), np.cumsum(lengths) - lengths, np.zeros(len(lengths))
    for length in np.unique(lengths):
        sums[lengths == length] = squares[starts[lengths == length, None] + np.arange(length)].sum(axis=1)
    return float(np.cumsum(np.append(total, sums))[-1])


def _as_bytes(pieces: Pieces) -> bytes:
    """Each piece's frames, actions, rewards and two flags in turn. Stored runs have the hash of these."""
    flags = np.stack([pieces.terminals, pieces.continues], axis=1)
    arrays = (pieces.frames, pieces.actions, pieces.rewards.astype(np.float32), flags)
    rows = (pieces.lengths + 1, pieces.lengths, pieces.lengths, np.ones_like(pieces.lengths))
    parts = [b""] * (len(arrays) * len(pieces.lengths))
    for index, (array, counts) in enumerate(zip(arrays, rows, strict=True)):
        content, stops = array.tobytes(), (np.cumsum(counts) * array[:1].nbytes).tolist()
        parts[index :: len(arrays)] = [content[start:stop] for start, stop in zip([0, *stops], stops, strict=False)]
    return b"".join(parts)

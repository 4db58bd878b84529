from types import SimpleNamespace

import numpy as np
from helpers import VECTOR, config_of
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dqn_cli.agent import logged
from dqn_cli.core.logs import Pieces
from dqn_cli.core.spec import EnvSpec
from dqn_cli.replay.buffer import Replay
from dqn_cli.replay.filling import capacity_for_log

CONFIG = config_of("env.id=A-v0", "learner.gamma=1")
EPISODES = st.lists(st.tuples(st.integers(1, 40), st.booleans()), min_size=1, max_size=8)


def numbered_log(episodes, piece_steps, pieces_in_a_block):
    """Frames count up from 1, and a step pays what its frame shows. Returns each episode's frames too."""
    pieces, shown, first = [], [], 1
    for length, terminal in episodes:
        frames, first = np.arange(first, first + length + 1, dtype=np.float32), first + length + 1
        shown.append(frames.tolist())
        for start in range(0, length, piece_steps):
            some = frames[start : start + piece_steps + 1]
            is_last = some[-1] == frames[-1]
            flags = map(np.array, ([len(some) - 1], [is_last and terminal], [not is_last], [np.nan], [length]))
            pieces.append(Pieces(some[:, None], np.zeros(len(some) - 1, int), some[:-1], *flags))
    starts = range(0, len(pieces), pieces_in_a_block)
    blocks = [Pieces.joined(pieces[start : start + pieces_in_a_block]) for start in starts]
    slots, grouping = sum(len(piece.frames) for piece in pieces), SimpleNamespace(held_out=np.zeros(len(pieces), bool))
    return SimpleNamespace(pieces=lambda: blocks, slots=slots, grouping=grouping), shown


def transitions(log, capacity, envs, stack, n_step):
    """By the frame acted on: both stacks, the return, and whether anything follows."""
    changes = {"env": {"num_envs": envs}, "learner": {"n_step": n_step}, "replay": {"capacity": capacity}}
    config = CONFIG.model_copy(update={key: getattr(CONFIG, key).model_copy(update=changes[key]) for key in changes})
    replay = Replay(config, EnvSpec(VECTOR.parts, stack, VECTOR.actions), np.random.default_rng(0))
    logged.fill(replay, log)
    replay.start(np.full((envs, stack, 1), -1, np.float32))
    slots = np.flatnonzero(replay.sampler.state_dict()["admitted"])
    replay.sampler.draw = lambda *_: (slots, np.ones(len(slots), np.float32))
    batch = replay.sample(len(slots), beta=0)
    rows = zip(batch.observations[..., 0], batch.next_observations[..., 0], batch.returns, batch.discounts, strict=True)
    return {int(before[-1]): (before.tolist(), after.tolist(), total, bool(on)) for before, after, total, on in rows}


@settings(max_examples=250)
@example([(4_000, True)], 8, 4, 3, 200, 3, "least")
@example([(1, True)] * 50, 7, 1, 1, 1, 50, "least")
@given(EPISODES, *(st.integers(1, most) for most in (6, 4, 4, 50, 5)), st.sampled_from(["least", "ample", "too small"]))
def test_a_replay_gives_only_the_logs_transitions_and_all_if_it_is_as_large_as_the_rule_says(
    episodes, envs, stack, n_step, piece_steps, pieces_in_a_block, size
):
    log, shown = numbered_log(episodes, piece_steps, pieces_in_a_block)
    least = capacity_for_log(log.slots, envs, stack)
    capacity = {"least": least, "ample": 400 * envs, "too small": (stack + n_step + 2) * envs}[size]
    found = transitions(log, capacity, envs, stack, n_step)
    assert max(found) == shown[-1][-2]
    for frames, (length, terminal) in zip(shown, episodes, strict=True):
        padded = [0] * (stack - 1) + frames
        assert size == "too small" or set(frames[:-1]) <= found.keys()
        for row in (row for row in range(length) if frames[row] in found):
            before, after, total, goes_on = found.pop(frames[row])
            # Where an episode goes on in another ring, a return has fewer steps.
            end = frames.index(after[-1])
            assert row < end <= row + n_step and (size != "ample" or end == min(row + n_step, length))
            assert (before, after) == (padded[row : row + stack], padded[end : end + stack])
            assert (total, goes_on) == (sum(frames[row:end]), not (terminal and end == length))
    assert not found

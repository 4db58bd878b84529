"""Where a file's episodes end, and whether for good or by a time limit.

Where the log does not mark time limits, an episode is cut at the environment's. If the log calls that very step
terminal, a few random episodes show whether the environment ends there by itself. Where they do not get so far, it is
an ending if it pays what no other step does, or if the observation foretells it. With no environment, `terminals` is
believed, and `dones` that pile up at one length of 25 steps or more are a time limit.
"""

from dataclasses import dataclass

import numpy as np

from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.data.arrays.layout import Layout
from dqn_cli.data.episodes import MIN_ALIKE, hold_most_of_the_reward, positions_in_episodes
from dqn_cli.data.rows import Rows
from dqn_cli.data.trial import Trial

# Short episodes of one length are more likely the shortest way to a goal.
MIN_GUESSED_LIMIT = 25


@dataclass(frozen=True)
class Endings:
    """Each array has a flag for each row."""

    terminal: Array
    """Nothing follows the step."""
    last: Array
    """The row below is of another episode. OGBench goes on after a terminal step, so this need not be set there."""
    whole: Array
    """It is the last row of an episode that the log has in full."""
    final: Array
    """It holds only an episode's final observation, and no step."""
    warnings: tuple[str, ...]

    @property
    def breaks(self) -> Array:
        return np.asarray(self.terminal | self.last)


def read_endings(layout: Layout, rewards: Array, trial: Trial) -> Endings:
    terminals, timeouts, dones = map(layout.flags, ("terminals", "timeouts", "dones"))
    if "terminals" in layout and "dones" in layout:
        layout.rows("dones").refuse(terminals & ~dones, "is 0, but terminals is 1 there")
    terminal = terminals if "terminals" in layout else dones & ~timeouts
    marked, fragments = _episode_ends(layout, terminals | timeouts | dones)
    has_all_ends = any(role == "timeouts" or role.startswith("episode_") for role in layout.roles)
    has_all_ends |= "terminals" in layout and "dones" in layout
    if "continues" in layout:
        terminal = _not_continued(layout, terminal)
        marked |= terminal & {"terminals", "dones", "episode_ends"}.isdisjoint(layout.roles)
    final = ~layout.flags("valids") if "valids" in layout else np.zeros_like(marked)
    if final.any():
        # OGBench's compact layout sets `terminals` on an episode's last step, and on the row of its final observation.
        before = np.append(final[1:], False) & marked & ~final
        closes = final & np.append(False, before[:-1]) & marked
        terminal = terminal & ~final if "continues" in layout else terminal & ~final & ~np.append(closes[1:], False)
        marked = marked & ~np.append(closes[1:], False) | closes
    has_all_ends |= bool((marked & ~terminal).any())
    last = marked | layout.gaps | final

    if trial.step_limit and not has_all_ends:
        marked |= (positions_in_episodes(last) + 1) % trial.step_limit == 0
        last |= marked
    lengths, doubtful = positions_in_episodes(last) + 1, np.zeros_like(terminal)
    warnings: list[str] = []
    if "timeouts" in layout:
        # Gymnasium sets both flags only by chance, but `dones` under another name has both at every time limit.
        if not layout.as_format_2 and timeouts.sum() >= 2 and terminal[timeouts].all():
            doubtful = timeouts
    elif not has_all_ends or ("episode_ids" in layout and terminal[marked].all()):
        longest = trial.step_limit or int(lengths.max())
        alike = terminal & last & (lengths == longest)
        if trial.step_limit:
            doubtful = alike
        elif alike.sum() >= MIN_ALIKE * max((last & (lengths == longest - 1)).sum(), 1) and not layout.as_format_2:
            doubtful, warnings = _alike_with_no_limit(layout, alike, longest, rewards)
    if doubtful.any() and (layout.as_format_2 or not _end_for_good(layout, doubtful, lengths, rewards, trial)):
        terminal = terminal & ~doubtful
    return Endings(terminal, last, marked & ~fragments, final, tuple(warnings))


def _alike_with_no_limit(layout: Layout, alike: Array, length: int, rewards: Array) -> tuple[Array, list[str]]:
    """`dones` does not say why an episode ended, so it may be doubted. `terminals` does."""
    if length == 1 or hold_most_of_the_reward(alike, rewards) or _show_a_clock(layout, alike):
        return np.zeros_like(alike), []
    fact = (
        f"No episode of {layout.name} is longer than {length:,} steps, and {alike.sum():,} end after {length:,} steps."
    )
    if "terminals" in layout or "continues" in layout or length < MIN_GUESSED_LIMIT:
        return np.zeros_like(alike), [f"{fact} If that is a time limit, mark those rows in an array timeouts."]
    return alike, [f"{fact} That is taken for a time limit. If they end for good, call the array terminals."]


def _end_for_good(layout: Layout, doubtful: Array, lengths: Array, rewards: Array, trial: Trial) -> bool:
    """Whether rows that the log calls terminal really are, though a time limit falls on them."""
    in_gymnasiums_words = any(name.startswith(("terminated", "termination")) for name in layout.written)
    if in_gymnasiums_words or hold_most_of_the_reward(doubtful, rewards):
        return True
    if (lengths[doubtful] == trial.step_limit).any() and trial.ends_at_the_limit is not None:
        return trial.ends_at_the_limit
    return bool(lengths[doubtful].max() == 1) or _show_a_clock(layout, doubtful)


def _show_a_clock(layout: Layout, rows: Array) -> bool:
    """Whether the ending can be foreseen: these rows share values of the observation that no other row has."""
    for name in layout.observed:
        values = next(layout.blocks(name)).values
        values, chosen = values.reshape(len(values), -1), rows[: len(values)]
        if chosen.sum() >= MIN_ALIKE:
            matches = values == values[chosen.argmax()]
            if not matches[~chosen][:, matches[chosen].all(axis=0)].all(axis=1).any():
                return True
    return False


def _not_continued(layout: Layout, terminal: Array) -> Array:
    stops = ~layout.flags("continues")
    if terminal.any() and not (stops & terminal).any() and stops.mean() > 0.5:
        raise InputError(
            f"{layout['continues'].name} has one flag for each step, so it should be 0 where an episode ends for good, "
            "as 1 - terminals is. It is 1 at every ending. Invert or remove it."
        )
    return np.asarray(stops)


def _episode_ends(layout: Layout, flagged: Array) -> tuple[Array, Array]:
    """The rows that any array marks as an episode's last, and those of them that close only a part of it."""
    marked, fragments = flagged | layout.flags("episode_ends"), np.zeros_like(flagged)
    flagged = marked.copy()
    marked[:-1] |= layout.flags("episode_starts")[1:] & ~layout.gaps[:-1]
    for role in ("episode_ends", "episode_starts", "episode_lengths"):
        for column in layout.roles.get(role, ()):
            if not layout.is_per_step(column):
                marked[_listed_ends(role, Rows(column.name, column.read(0, column.shape[0])), layout.steps)] = True
    for column in layout.roles.get("episode_ids", ()):
        ids = layout.values(column).ravel()
        changes = np.append(ids[1:] != ids[:-1], False)
        _, groups, runs = np.unique(ids[changes | layout.gaps], return_inverse=True, return_counts=True)
        # An id that comes back after a run with no flag is of one episode that was saved in parts.
        is_parted = (runs > 1) & (np.bincount(groups, ~flagged[changes | layout.gaps]) > 0)
        fragments[changes | layout.gaps] |= is_parted[groups]
        marked |= changes & ~layout.gaps
    # Ids and starts cannot mark the end of the last episode. It is whole if others were cut off at its length.
    lengths = positions_in_episodes(marked | layout.gaps) + 1
    marked |= layout.gaps & np.isin(lengths, lengths[marked & ~flagged])
    return marked, fragments


def _listed_ends(role: str, rows: Rows, steps: int) -> Array:
    numbers = rows.values.astype(np.float64).clip(-1, steps + 1).astype(np.int64)
    stops = {
        "episode_lengths": np.cumsum(numbers),
        "episode_starts": np.append(numbers[1:], steps),
        # They may be the last rows, or the rows after them.
        "episode_ends": numbers + (numbers[-1] == steps - 1),
    }[role]
    # The lengths may leave out a last episode that is cut short.
    is_short = stops[-1] < steps and role != "episode_lengths"
    if is_short or stops[-1] > steps or (np.diff(stops, prepend=0) < 1).any():
        raise InputError(f"{rows.name} does not divide the log's {steps:,} rows into episodes. Mend or remove it.")
    return np.asarray(stops - 1)

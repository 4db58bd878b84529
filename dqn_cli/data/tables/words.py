"""Which of an environment's actions a table's words mean: that of the same name, or else that of the same effect."""

from dataclasses import replace

import numpy as np

from dqn_cli.core.actions import DiscreteActions
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.messages import say
from dqn_cli.core.spec import EnvSpec
from dqn_cli.data.rows import listed
from dqn_cli.data.tables.table import word_key
from dqn_cli.data.trial import Trial

MAX_ROWS = 200_000
# A word's effect may lie this far along the way from its action's to any other's.
MAX_WAY = 1 / 3
# Two actions' effects must be this many standard deviations of the outcomes apart, beyond their own error.
MIN_DISTANCE = 0.5
STEPS_PER_INPUT = 5


def effects_of(
    observations: Array, actions: Array, rewards: Array, leads_on: Array, terminals: Array
) -> tuple[tuple[float, ...], ...]:
    """For each action: the means of the observation at which it was taken, the change that followed and the reward."""
    rows = np.flatnonzero(leads_on | terminals)
    rows = rows if len(rows) <= MAX_ROWS else np.random.default_rng(0).choice(rows, MAX_ROWS)
    before = observations[rows].astype(np.float64)
    values = np.column_stack([before, observations[rows + ~terminals[rows]] - before, rewards[rows]])
    count = int(actions.max()) + 1
    sums = np.stack([np.bincount(actions[rows], column, count) for column in values.T], axis=1)
    means = sums / np.maximum(np.bincount(actions[rows], minlength=count), 1)[:, None]
    return tuple(tuple(float(f"{value:.6g}") for value in row) for row in means)


def in_order_of(words: DiscreteActions, spec: EnvSpec, trial: Trial, source: str) -> DiscreteActions:
    """The actions of the environment's `spec`, each named by the word that means it."""
    actions = spec.actions
    assert isinstance(actions, DiscreteActions), "words are choices"
    by_name = {word_key(name): number for number, name in enumerate(actions.names)}
    numbers = [by_name.get(word_key(word), -1) for word in words.names]
    if -1 in numbers:
        found = _by_effects(np.array(words.effects), spec, trial)
        # A name that the environment shares with the log outranks any effect.
        if found is None or any(number not in (-1, each) for number, each in zip(numbers, found, strict=True)):
            raise InputError(
                f"The actions of {source} are words ({listed(words.names)}), and neither the names nor the effects of "
                f"the environment's ({listed(actions.names)}) show which is which. Give the environment a method "
                "get_action_meanings() that returns its words in order, or log the actions as its numbers."
            )
        numbers = found
        meanings = (f"{word} is {actions.names[number]}" for word, number in zip(words.names, numbers, strict=True))
        say(f"The environment does not name its actions as {source} does. By their effects, {listed(meanings)}.")
    named = dict(zip(numbers, words.names, strict=True))
    return replace(actions, names=tuple(named.get(number, name) for number, name in enumerate(actions.names)))


def _by_effects(effects: Array, spec: EnvSpec, trial: Trial) -> list[int] | None:
    """A linear model of each action, fitted to random play, predicts what it would have done where a word was taken.

    Where it was taken matters, as the logged policy chose by the observation. None unless every word is clear.
    """
    before, actions, outcomes = _random_steps(spec, trial)
    size, counts = before.shape[1], np.bincount(actions, minlength=spec.actions.count)
    if counts.min() < STEPS_PER_INPUT * (size + 1):
        return None
    center, spread = before.mean(axis=0), before.std(axis=0) + 1e-9
    inputs, asked = (
        np.column_stack([(each - center) / spread, np.ones(len(each))]) for each in (before, effects[:, :size])
    )
    models = np.stack(
        [np.linalg.lstsq(inputs[actions == each], outcomes[actions == each])[0] for each in range(len(counts))]
    )
    errors = outcomes - np.einsum("si,sio->so", inputs, models[actions])
    unit = np.maximum(errors.std(axis=0), 0.05 * outcomes.std(axis=0)) + 1e-9
    least = MIN_DISTANCE + 3 * np.sqrt(2 * len(unit) / counts.min())
    numbers = []
    for logged, predicted in zip(effects[:, size:] / unit, np.einsum("wi,aio->wao", asked, models) / unit, strict=True):
        best = int(np.linalg.norm(predicted - logged, axis=1).argmin())
        ways = np.delete(predicted, best, axis=0) - predicted[best]
        distances = np.linalg.norm(ways, axis=1)
        if (distances < least).any() or (ways @ (logged - predicted[best]) > MAX_WAY * distances**2).any():
            return None
        numbers.append(best)
    return numbers if len(set(numbers)) == len(numbers) else None


def _random_steps(spec: EnvSpec, trial: Trial) -> tuple[Array, Array, Array]:
    """Their observations, actions and outcomes, which are as in `effects_of`."""
    steps = []
    for episode in trial.episodes:
        seen = spec.split(episode.frames)[0].reshape(len(episode.frames), -1).astype(np.float64)
        changes = np.diff(seen, axis=0)
        changes[-1] *= not episode.terminal
        steps.append((seen[:-1], episode.actions, np.column_stack([changes, episode.rewards])))
    before, actions, outcomes = map(np.concatenate, zip(*steps, strict=True))
    return before, actions, outcomes

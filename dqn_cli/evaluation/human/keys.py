"""Which keys take which action. It goes by the actions' names, and a digit takes the action of that number."""

import pygame

from dqn_cli.core.actions import DiscreteActions

_WORDS = {
    pygame.K_UP: ("up", "north", "gas", "main"),
    pygame.K_DOWN: ("down", "south", "brake"),
    pygame.K_LEFT: ("left", "west"),
    pygame.K_RIGHT: ("right", "east"),
    pygame.K_SPACE: ("fire",),
}
_KEY_NAMES = dict(zip(_WORDS, ("Up", "Down", "Left", "Right", "Space"), strict=True))
_IDLE = ("noop", "idle", "coast")
DIGITS = 10


class Keys:
    def __init__(self, actions: DiscreteActions) -> None:
        self._names = actions.names
        self._chords: dict[frozenset[int], int] = {}
        for action, name in enumerate(actions.names):
            self._chords.setdefault(_chord(name.lower()), action)
        self._chords.pop(frozenset(), None)
        self.idle = next((action for action, name in enumerate(actions.names) if name.lower() in _IDLE), None)
        """The action while no key is held. With none, the game waits for a key."""

    @property
    def unreachable(self) -> list[str]:
        reached = {*self._chords.values(), self.idle, *range(DIGITS)}
        return [name for action, name in enumerate(self._names) if action not in reached]

    def action(self, held: set[int]) -> int | None:
        """The one that uses the most of these keys."""
        for digit in range(min(len(self._names), DIGITS)):
            if pygame.K_0 + digit in held:
                return digit
        fitting = [chord for chord in self._chords if chord <= held]
        return self._chords[max(fitting, key=len)] if fitting else self.idle

    def describe(self) -> str:
        single = {action: _KEY_NAMES[min(chord)] for chord, action in self._chords.items() if len(chord) == 1}
        others = set(range(len(self._names))) - {*self._chords.values(), self.idle}
        keys = single | {action: str(action) for action in others}
        return ", ".join(
            key if key == self._names[action] else f"{key}: {self._names[action]}" for action, key in keys.items()
        )


def _chord(name: str) -> frozenset[int]:
    """Atari's names are words run together, as in UPRIGHTFIRE. Of any other name, the first word counts."""
    rest, chord = "".join(name.split()[:1]), set()
    for key, words in _WORDS.items():
        for word in filter(rest.startswith, words):
            rest = rest.removeprefix(word)
            chord.add(key)
    return frozenset(() if rest else chord)

"""A game for two in the terminal."""

from typing import TextIO

from dqn_cli.core.terminal import fitted, width_of
from dqn_cli.evaluation.human.duel import Position

_QUIT, _VALUES = ("q", "quit", "exit"), ("?", "v", "values")


class TerminalScreen:
    def __init__(self, answers: TextIO, out: TextIO, shows_values: bool) -> None:
        self._answers, self._out, self._shows_values = answers, out, shows_values
        self.tell("Type a move and press Enter. ? shows the agent's value of each move, and q quits.")

    def ask(self, position: Position) -> int | None:
        self.tell(f"\n{position.text}\n")
        if self._shows_values:
            self.tell(_describe_values(position))
        while True:
            print("Your move: ", end="", file=self._out, flush=True)
            line = self._answers.readline()
            answer = line.strip().casefold()
            if not (line and self._answers.isatty()):
                self.tell("")
            if (move := named_move(position, answer)) is not None:
                return move
            if not line or answer in _QUIT:
                return None
            if answer in _VALUES:
                self.tell(_describe_values(position))
            else:
                self.tell(f"That is not a legal move. Choose from: {', '.join(position.moves.values())}.")

    def tell(self, news: str) -> None:
        print(fitted(news, width_of(self._out)), file=self._out, flush=True)

    def end(self, position: Position, result: str) -> bool:
        self.tell(f"\n{position.text}\n\n{result}")
        return True


def named_move(position: Position, answer: str) -> int | None:
    return next((move for move, name in position.moves.items() if name.casefold() == answer.casefold()), None)


def _describe_values(position: Position) -> str:
    if (values := position.values) is None:
        return "This opponent is a function, and has no values."
    best_first = sorted(position.moves, key=lambda move: -values[move])
    return "Values for you: " + ", ".join(f"{position.moves[move]} ({values[move]:+.2f})" for move in best_first)

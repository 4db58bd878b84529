"""A game for two in a window, where a move is clicked or typed."""

import math
from collections.abc import Iterator

import numpy as np
import pygame

from dqn_cli.core.experience import Array
from dqn_cli.evaluation.human.duel import Position
from dqn_cli.evaluation.human.terminal import named_move
from dqn_cli.evaluation.picture import BACKGROUND, BAR, CHOSEN, FAINT, TEXT, TRACK
from dqn_cli.evaluation.window import is_quitting

SIZE = (920, 680)
GAME, BUTTONS = pygame.Rect(16, 84, 580, 580), pygame.Rect(612, 84, 292, 580)
BUTTON_HEIGHT = 44
PIECES = {1: CHOSEN, 2: (220, 70, 70), -1: (220, 70, 70)}
HELP = "Click a move, or type it and press Enter. ? shows the values. Escape quits."
# Python handles a signal only between two waits.
WAIT_MILLISECONDS = 100


class WindowScreen:
    def __init__(self, title: str, shows_values: bool) -> None:
        pygame.font.init()
        pygame.display.set_caption(title)
        self._window = pygame.display.set_mode(SIZE)
        self._large, self._small = pygame.font.Font(None, 34), pygame.font.Font(None, 22)
        self._shows_values, self._news, self._typed = shows_values, "", ""
        self._targets: list[tuple[pygame.Rect, int]] = []
        self._seen: Array | None = None
        """The board before the last moves, whose cells are marked."""

    def ask(self, position: Position) -> int | None:
        self._news, self._typed = f"{self._news} Your move.".strip(), ""
        for event in self._events(position):
            chosen: int | None = None
            if event.type == pygame.MOUSEBUTTONDOWN:
                if (
                    chosen := next((move for area, move in self._targets if area.collidepoint(event.pos)), None)
                ) is None:
                    continue
            elif event.key in (pygame.K_RETURN, pygame.K_KP_ENTER):
                chosen, self._typed = named_move(position, self._typed.strip()), ""
            else:
                self._type(event)
                continue
            if chosen is not None and chosen in position.moves:
                self._news, self._seen = "", position.board
                return chosen
            self._news = "That is not a legal move. Choose another."
        return None

    def tell(self, news: str) -> None:
        self._news = news

    def end(self, position: Position, result: str) -> bool:
        self._news = f"{self._news} {result} Press a key.".strip()
        has_stayed = next(self._events(position), None) is not None
        self._news, self._seen = "", None
        return has_stayed

    def close(self) -> None:
        pygame.display.quit()

    def _type(self, event: pygame.Event) -> None:
        if event.unicode == "?":
            self._shows_values = not self._shows_values
        elif event.key == pygame.K_BACKSPACE:
            self._typed = self._typed[:-1]
        elif event.unicode.isprintable():
            self._typed += event.unicode

    def _events(self, position: Position) -> Iterator[pygame.Event]:
        """Keys and left clicks, until the person quits."""
        self._paint(position)
        while not is_quitting(event := pygame.event.wait(WAIT_MILLISECONDS)):
            if event.type == pygame.KEYDOWN or (event.type == pygame.MOUSEBUTTONDOWN and event.button == 1):
                yield event
            if event.type in (pygame.KEYDOWN, pygame.MOUSEBUTTONDOWN, pygame.WINDOWEXPOSED):
                self._paint(position)

    def _paint(self, position: Position) -> None:
        self._window.fill(BACKGROUND)
        self._window.blit(self._large.render(f"{self._news} {self._typed}", True, TEXT), (16, 16))
        self._window.blit(self._small.render(HELP, True, FAINT), (16, 52))
        self._targets = []
        if position.board is not None and position.moves_by_cell is not None:
            self._paint_board(position.board, position.moves_by_cell)
        elif position.picture is not None:
            picture = pygame.surfarray.make_surface(position.picture.swapaxes(0, 1))
            area = picture.get_rect().fit(GAME)
            self._window.blit(pygame.transform.scale(picture, area.size), area)
        else:
            self._paint_text(position.text.splitlines())
        self._paint_buttons(position)
        pygame.display.flip()

    def _paint_board(self, board: Array, moves_by_cell: Array) -> None:
        side = GAME.width // max(board.shape)
        for (row, column), code in np.ndenumerate(board):
            cell = pygame.Rect(GAME.left + column * side, GAME.top + row * side, side, side)
            self._targets.append((cell, int(moves_by_cell[row, column])))
            pygame.draw.rect(self._window, BAR, cell)
            pygame.draw.circle(self._window, PIECES.get(code, FAINT) if code else TRACK, cell.center, 0.42 * side)
            if self._seen is not None and self._seen[row, column] != code:
                pygame.draw.circle(self._window, TEXT, cell.center, 0.42 * side, width=max(side // 20, 1))

    def _paint_text(self, lines: list[str]) -> None:
        """Character by character, since pygame's own font is not of a fixed width."""
        width = min(GAME.width // max([1, *map(len, lines)]), GAME.height // max(2 * len(lines), 1), 32) or 1
        font = pygame.font.Font(None, 2 * width)
        for row, line in enumerate(lines):
            for column, character in enumerate(line):
                center = GAME.left + (column + 0.5) * width, GAME.top + (2 * row + 1) * width
                self._write(character if character.isprintable() else " ", font, center)

    def _paint_buttons(self, position: Position) -> None:
        columns = math.ceil(math.sqrt(len(position.moves) / 12)) or 1
        width = BUTTONS.width // columns
        height = min(BUTTON_HEIGHT, BUTTONS.height // max(math.ceil(len(position.moves) / columns), 1))
        for place, (move, name) in enumerate(position.moves.items()):
            row, column = divmod(place, columns)
            area = pygame.Rect(BUTTONS.left + column * width, BUTTONS.top + row * height, width - 4, height - 4)
            self._targets.append((area, move))
            pygame.draw.rect(self._window, TRACK, area)
            value = f"  {position.values[move]:+.2f}" if self._shows_values and position.values is not None else ""
            self._write(name + value, self._small, area.center)

    def _write(self, text: str, font: pygame.Font, center: tuple[float, float]) -> None:
        rendered = font.render(text, True, TEXT)
        self._window.blit(rendered, rendered.get_rect(center=center))

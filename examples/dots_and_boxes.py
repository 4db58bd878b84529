"""Dots and Boxes. The players take turns to draw a line, and whoever closes a box takes it and moves again.

The player with more boxes wins. On 2×2 boxes the first player can always win.
"""

import gymnasium
import numpy as np
from pettingzoo import AECEnv


class DotsAndBoxes(AECEnv):
    metadata = {"name": "dots_and_boxes", "render_modes": ["ansi"]}  # noqa: RUF012

    def __init__(self, rows=2, columns=2, render_mode=None):
        super().__init__()
        self.possible_agents, self.render_mode = ["A", "B"], render_mode
        # On a drawing with a dot at each even place, lines lie beside the dots and boxes between the lines.
        self.size = (2 * rows + 1, 2 * columns + 1)
        self.lines = [place for place in np.ndindex(self.size) if sum(place) % 2]
        self.boxes = {
            (y, x): [self.lines.index(side) for side in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1))]
            for y, x in np.ndindex(self.size)
            if y % 2 and x % 2
        }

    def action_space(self, agent):
        return gymnasium.spaces.Discrete(len(self.lines))

    def observation_space(self, agent):
        seen = gymnasium.spaces.Box(0, len(self.boxes), (len(self.lines) + 2,), np.int8)
        return gymnasium.spaces.Dict(observation=seen, action_mask=gymnasium.spaces.MultiBinary(len(self.lines)))

    def observe(self, agent):
        """The lines that are drawn, then this player's boxes, then the other's."""
        own = list(self.owners.values()).count(agent)
        return {"observation": np.int8([*self.drawn, own, len(self.owners) - own]), "action_mask": 1 - self.drawn}

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = ["A", "B"], "A"
        self.rewards, self._cumulative_rewards = {"A": 0, "B": 0}, {"A": 0, "B": 0}
        self.terminations, self.truncations = {"A": False, "B": False}, {"A": False, "B": False}
        self.infos = {"A": {}, "B": {}}
        self.drawn, self.owners = np.zeros(len(self.lines), np.int8), {}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        self.drawn[action] = 1
        closed = [box for box, sides in self.boxes.items() if action in sides and self.drawn[sides].all()]
        self.owners |= dict.fromkeys(closed, mover)
        if self.drawn.all():
            win = int(np.sign(2 * list(self.owners.values()).count("A") - len(self.boxes)))
            self.rewards, self.terminations = {"A": win, "B": -win}, {"A": True, "B": True}
            self._accumulate_rewards()
        if not closed:
            self.agent_selection = "B" if mover == "A" else "A"

    def render(self):
        """A line that is not drawn shows its number."""
        cells = np.full(self.size, "o", "U3")
        for number, (y, x) in enumerate(self.lines):
            cells[y, x] = ("|" if y % 2 else "---") if self.drawn[number] else number
        for box in self.boxes:
            cells[box] = self.owners.get(box, "")
        return "\n".join("".join(f"{cell:^3}" for cell in row).rstrip() for row in cells)

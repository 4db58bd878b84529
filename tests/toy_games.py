"""Small games for two, and their exact solutions."""

import copy
import os
import signal

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv, ParallelEnv


class Game(AECEnv):
    """A subclass has `begin`, `view` and `move`."""

    metadata = {"name": "toy"}  # noqa: RUF012
    possible_agents = ("a", "b")
    actions, numbers = 2, 1

    def __init__(self):
        super().__init__()

    def action_space(self, agent):
        return Discrete(self.actions)

    def observation_space(self, agent):
        return Box(-100, 100, (self.numbers,))

    def observe(self, agent):
        return np.float32(self.view(agent))

    @property
    def other(self):
        return "b" if self.agent_selection == "a" else "a"

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.rng = list(self.possible_agents), "a", np.random.default_rng(seed)
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos = {agent: {} for agent in self.agents}
        self.begin()

    def step(self, action):
        if self.terminations[self.agent_selection] or self.truncations[self.agent_selection]:
            return self._was_dead_step(action)
        self._clear_rewards()
        if not self.move(int(action)):
            self.agent_selection = self.other
        return self._accumulate_rewards()

    def pay(self, amount, ends=False):
        self.rewards |= {self.agent_selection: amount, self.other: -amount}
        self.terminations = dict.fromkeys(self.agents, ends)


class Stones(Game):
    """Take one to three stones. Whoever leaves five moves again, and whoever takes the last loses."""

    actions, numbers = 3, 12

    def begin(self):
        self.left = 11
        self._mask()

    def view(self, agent):
        return np.arange(12) == self.left

    def move(self, action):
        assert action < self.left, "the mask bars it"
        self.left -= action + 1
        self._mask()
        if not self.left:
            self.pay(-1, ends=True)
        return self.left == 5

    def _mask(self):
        self.infos = {agent: {"action_mask": np.int8(np.arange(3) < self.left)} for agent in self.agents}


def stones():
    return Stones()


class RandomStones(Stones):
    """It dies at the move that KILL_AT names, as under `kill -9`."""

    moves = 0

    def begin(self):
        self.left = int(self.rng.integers(6, 12))
        self._mask()

    def move(self, action):
        RandomStones.moves += 1
        if str(RandomStones.moves) == os.environ.get("KILL_AT"):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().move(action)


class Scripted(Game):
    """Each move of the script is what it pays the mover, whether that moves again, and how the game ends."""

    def __init__(self, script):
        super().__init__()
        self.script = script

    def begin(self):
        self.made = 0

    def view(self, agent):
        return [self.made]

    def move(self, action):
        reward, again, ending = self.script[self.made]
        self.made += 1
        self.pay(reward, ends=ending == "over")
        self.truncations = dict.fromkeys(self.agents, ending == "cut")
        return again


class LossComesLater(Game):
    """The first move wins a point, and the other player is charged for it a move later."""

    def begin(self):
        self.made = 0

    def view(self, agent):
        return [self.made]

    def move(self, action):
        self.made += 1
        self.rewards[self.agent_selection] = 1 if self.made == 1 else -1
        self.terminations = dict.fromkeys(self.agents, self.made == 2)


class Circle(Game):
    """It never ends."""

    def begin(self):
        self.place = 0

    def view(self, agent):
        return [self.place]

    def move(self, action):
        self.place = (self.place + 1 + action) % 5


class Claims(Game):
    """A move adds a piece to a cell of 5×5, and the last is a pass."""

    actions, cells = 26, np.arange(25).reshape(5, 5)

    def observation_space(self, agent):
        return Box(0, 20, (5, 5), np.int8)

    def begin(self):
        self.board, self.made = np.zeros((5, 5)), 0

    def view(self, agent):
        return self.board

    def move(self, action):
        self.board[self.cells == action] += 1
        self.made += 1
        self.pay(0, ends=self.made == 12)


class ClaimsByColumn(Claims):
    cells = Claims.cells.T


class ScrambledClaims(Claims):
    cells = Claims.cells * 7 % 25


class ThreePlayers(Stones):
    possible_agents = ("a", "b", "c")


class LoserGetsNothing(Stones):
    def pay(self, amount, ends=False):
        super().pay(amount, ends)
        self.rewards[self.agent_selection] = 0


class EndlessOwnPoints(Circle):
    def move(self, action):
        super().move(action)
        self.rewards = {self.agent_selection: action, self.other: 0}


class NoTruncations(Stones):
    def begin(self):
        super().begin()
        del self.truncations


class UnequalSpaces(Stones):
    def action_space(self, agent):
        return Discrete(3 if agent == "a" else 4)


class Pennies(Game):
    """The second player cannot see the first one's coin, and no metadata says so."""

    def begin(self):
        self.coin = None

    def view(self, agent):
        return [0]

    def move(self, action):
        if self.coin is not None:
            self.pay(1 if action == self.coin else -1, ends=True)
        self.coin = action


class AllAtOnce(ParallelEnv):
    possible_agents = ("a", "b")


class TugOfWar(Game):
    """Both see the rope from the first player's side, and cannot tell which end is theirs."""

    def begin(self):
        self.rope = 0

    def view(self, agent):
        return [self.rope]

    def move(self, action):
        self.rope += (action + 1) * (1 if self.agent_selection == "a" else -1)
        if abs(self.rope) > 3:
            self.pay(1, ends=True)


class TugOfWarFromOwnSide(TugOfWar):
    def view(self, agent):
        return [self.rope if agent == "a" else -self.rope]


def negamax(game, action, gamma):
    """The value of a move in `Stones` to whoever makes it, by trying every way that the game can go on."""
    mover, game = game.agent_selection, copy.deepcopy(game)
    game.step(action)
    if game.terminations[mover]:
        return game.rewards[mover]
    best = max(negamax(game, reply, gamma) for reply in range(min(game.left, 3)))
    return game.rewards[mover] + gamma * (best if game.agent_selection == mover else -best)

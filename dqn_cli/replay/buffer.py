"""The replay: steps go in, and n-step transitions come out."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dqn_cli.config.schema import Config
from dqn_cli.core.experience import Array, Batch, State, Step
from dqn_cli.core.spec import EnvSpec
from dqn_cli.replay.frames import FrameStore
from dqn_cli.replay.samplers import PrioritizedSampler, Sampler, Slots, UniformSampler

# Reward, flags and stack history, and the sum tree's share, rounded up.
BOOKKEEPING_BYTES = 16


class LoggedSlots(NamedTuple):
    """What a log puts in slots that follow one another. An episode's final frame has no action, and pays nothing."""

    frames: Array
    actions: Array
    rewards: Array
    starts: Array
    """Whether each frame is the first of an episode."""
    terminals: Array


class Replay:
    """A slot holds a frame, the action taken on seeing it, and what that paid.

    An episode's final frame has a slot of its own, which is never drawn. Any other slot can be drawn from when its
    n-step window is complete until the ring overwrites the oldest frame of its stack.
    """

    def __init__(self, config: Config, spec: EnvSpec, rng: np.random.Generator, sampler: Sampler | None = None) -> None:
        num_envs = config.env.num_envs
        size = config.replay.capacity // num_envs * num_envs
        self._clip_rewards = config.env.clip_rewards
        self._terminal_on_life_loss = bool(config.env.terminal_on_life_loss)
        self._frame_stack = spec.frame_stack
        self._reach_back = spec.frame_stack - 1
        """How many frames before a slot it needs."""
        self._window = np.arange(config.learner.n_step)
        self._gamma_powers = config.learner.gamma ** np.arange(config.learner.n_step + 1)
        self._frames = FrameStore(size, num_envs, spec, config.replay.compress)
        self.sampler: Sampler = sampler or (
            PrioritizedSampler(size, config.replay.alpha, config.replay.priority_offset, rng)
            if config.replay.prioritized
            else UniformSampler(size, rng, config.replay.with_replacement)
        )
        self._actions = spec.actions.blank(size)
        self._rewards = np.zeros(size, np.float32)
        self._closes_window = np.zeros(size, np.bool_)
        self._terminal = np.zeros(size, np.bool_)
        self._passes = np.zeros(size, np.bool_) if spec.is_game else None
        # For each environment: the slot of the frame being acted on, and how many before it await their window.
        self._heads = np.arange(num_envs)
        self._waiting = np.zeros(num_envs, np.int64)
        self.transitions_seen = 0
        self.num_envs = num_envs
        self.logged_slots_per_ring = size // num_envs - spec.frame_stack
        """With more, the agent's first frame would retire the first of them."""

    def start(self, observations: Array) -> None:
        self._frames.write(self._heads, observations[:, -1], starts_episode=True)

    def add(self, actions: Array, step: Step) -> None:
        terminal = step.terminated | (step.life_lost & self._terminal_on_life_loss)
        closes_window = terminal | step.truncated
        envs: slice | NDArray[np.bool_] = slice(None)
        if step.idle is not None:
            envs = ~step.idle
            self._frames.write(self._heads[step.idle], step.observations[step.idle, -1], starts_episode=True)
        heads, rewards = self._heads[envs], step.rewards[envs]
        self._actions[heads] = actions[envs]
        self._rewards[heads] = rewards.clip(-1, 1) if self._clip_rewards else rewards
        self._terminal[heads] = terminal[envs]
        self._closes_window[heads] = closes_window[envs]
        if self._passes is not None:
            self._passes[heads] = step.passes
        self._heads[envs] = self._append(heads, step.next_observations[envs, -1], starts_episode=False)

        self._waiting[envs] += 1
        self._admit(np.where(closes_window, self._waiting, self._waiting == len(self._window)))
        self._begin_episodes(step.ended, step.observations)

    def add_logged(self, env: int, logged: LoggedSlots) -> None:
        """Before `start`. The last frame is a final one. Unless the first starts an episode, it was added last."""
        follows = not logged.starts[0]
        slots = self._frames.shift(self._heads[env], np.arange(len(logged.starts) + 1) - follows)
        slots, self._heads[env] = slots[:-1], slots[-1]
        # Up to the slot that the next episode's first frame will take.
        self.sampler.retire(self._frames.shift(slots, self._frame_stack))
        self._frames.write_in_order(slots, logged.frames, logged.starts)
        if follows:
            self._closes_window[self._frames.shift(slots[0], -1)] = False
        is_final = np.append(logged.starts[1:], True)
        rewards = np.where(is_final, 0, logged.rewards)
        self._actions[slots] = logged.actions
        self._rewards[slots] = rewards.clip(-1, 1) if self._clip_rewards else rewards
        self._closes_window[slots], self._terminal[slots] = np.append(is_final[1:], False), logged.terminals
        self.sampler.admit(slots[~is_final])
        self.transitions_seen += int((~is_final).sum())

    def copy_last_stack(self, source: int, env: int) -> int:
        """Lets a logged episode go on in another environment's ring. Returns the number of slots that this took."""
        frames = self._frames.stacks(self._frames.shift(self._heads[[source]], -1))[0]
        slots = self._frames.shift(self._heads[env], np.arange(len(frames)))
        self.sampler.retire(self._frames.shift(slots, self._frame_stack))
        self._frames.write_in_order(slots, frames, starts=np.arange(len(frames)) == 0)
        self._heads[env] = self._frames.shift(slots[-1], 1)
        return len(frames)

    def truncate(self, envs: NDArray[np.bool_], observations: Array) -> None:
        """Ends these environments' episodes where they stand, as a time limit would, and begins new ones."""
        self._closes_window[self._frames.shift(self._heads[envs], -1)] = True
        self._admit(self._waiting * envs)
        self._begin_episodes(envs, observations)

    def sample(self, count: int, beta: float, batches: int = 1, n_step: int | None = None) -> Batch:
        """This many batches of `count` transitions, one after another. `n_step` may shorten their windows."""
        slots, weights = self.sampler.draw(count, beta, batches)
        actions, returns, discounts, lengths = self._windows(slots, n_step)
        before, after = self._frames.stacks(slots), self._frames.stacks(self._frames.shift(slots, lengths))
        return Batch(before, actions, returns, discounts, after, weights, slots)

    def _windows(self, slots: Slots, n_step: int | None) -> tuple[Array, Array, Array, Array]:
        """Each slot's action, its n-step return, the discount of what follows that, and its number of steps."""
        window = self._frames.shift(slots[:, None], self._window)
        closes = self._closes_window[window]
        closes[:, (n_step or len(self._window)) - 1] = True
        lengths = closes.argmax(axis=1) + 1
        rewards = np.where(self._window < lengths[:, None], self._rewards[window], 0)
        terminal = self._terminal[self._frames.shift(slots, lengths - 1)]
        actions, discounts = self._actions[slots], self._gamma_powers[lengths]
        if self._passes is not None:
            # What the other player gains, the mover loses. A sign is that of whoever moves after that step.
            signs = np.where(self._passes[window], -1, 1).cumprod(axis=1)
            rewards[:, 1:] *= signs[:, :-1]
            discounts = discounts * signs[np.arange(len(slots)), lengths - 1]
        return (
            actions if actions.dtype.kind == "f" else actions.astype(np.int64),
            (rewards * self._gamma_powers[:-1]).sum(axis=1).astype(np.float32),
            np.where(terminal, 0, discounts).astype(np.float32),
            lengths,
        )

    def prioritize(self, slots: Slots, priorities: Array) -> None:
        self.sampler.prioritize(slots, priorities)

    def median_parts(self) -> list[Array]:
        """Of each observed part. That of an image is its background."""
        return [np.sort(frames, axis=0, kind="stable")[len(frames) // 2] for frames in self._frames.sample_parts()]

    def largest_values(self) -> list[float]:
        """Of each observed part, whatever their sign."""
        return [max(float(frames.max()), -float(frames.min())) for frames in self._frames.sample_parts()]

    def sample_observations(self, count: int) -> Array:
        """Always the same for the same contents. It leaves the sampler's generator alone."""
        return self._frames.stacks(self._frames.sample_slots(count))

    def sample_states(self, count: int) -> Array | None:
        """A recurrent network's, for `sample_observations`."""
        return None

    def reward_range(self) -> tuple[float, float]:
        """As they are learnt from. 0 counts among them, and in a game so does what the other player gets."""
        lowest, highest = float(self._rewards.min(initial=0)), float(self._rewards.max(initial=0))
        return (lowest, highest) if self._passes is None else (min(lowest, -highest), max(highest, -lowest))

    def win_rate(self, steps: int) -> float:
        """The share of positive rewards among those that are not 0, over this many last steps of each environment."""
        ages = np.arange(1, min(max(steps, 1) + 1, len(self._rewards) // len(self._heads)))
        rewards = self._rewards[self._frames.shift(self._heads[:, None], -ages)]
        return int(np.count_nonzero(rewards > 0)) / max(int(np.count_nonzero(rewards)), 1)

    def rms_reward(self) -> float:
        steps = min(self.transitions_seen + int(self._waiting.sum()), len(self._rewards))
        return float(np.sqrt(np.square(self._rewards, dtype=np.float64).sum() / steps))

    def holds_a_batch(self, size: int) -> bool:
        return self.transitions_seen >= size

    def _admit(self, counts: Array) -> None:
        """Lets this many of each environment's waiting slots be drawn, oldest first."""
        waiting = self._frames.shift(self._heads[:, None], self._window - self._waiting[:, None])
        self.sampler.admit(waiting[self._window < counts[:, None]])
        self._waiting -= counts
        self.transitions_seen += int(counts.sum())

    def _begin_episodes(self, envs: NDArray[np.bool_], observations: Array) -> None:
        if envs.any():
            # A final frame pays nothing, whatever its slot held before.
            self._rewards[self._heads[envs]] = 0
            self._heads[envs] = self._append(self._heads[envs], observations[envs, -1], starts_episode=True)

    def _append(self, heads: Slots, frames: Array, starts_episode: bool) -> Slots:
        heads = self._frames.shift(heads, 1)
        # The one slot still admitted that reaches back to the frame being overwritten.
        self.sampler.retire(self._frames.shift(heads, self._reach_back))
        self._frames.write(heads, frames, starts_episode)
        return heads

    def _arrays(self) -> dict[str, Array]:
        names = ("actions", "rewards", "closes_window", "terminal", "heads", "waiting", "passes")
        return {name: array for name in names if (array := getattr(self, f"_{name}")) is not None}

    def state_dict(self) -> State:
        parts = {"frames": self._frames.state_dict(), "sampler": self.sampler.state_dict()}
        return {**parts, **self._arrays(), "transitions_seen": self.transitions_seen}

    def load_state_dict(self, state: State) -> None:
        self._frames.load_state_dict(state["frames"])
        self.sampler.load_state_dict(state["sampler"])
        for name, array in self._arrays().items():
            array[:] = state[name]
        self.transitions_seen = state["transitions_seen"]

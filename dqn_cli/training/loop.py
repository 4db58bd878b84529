"""The one training loop. It names no algorithm: that is the agent's business. Each rank has one."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch

from dqn_cli.agent.agent import Agent
from dqn_cli.backends.compute import Compute, restoring_torch_threads
from dqn_cli.config.schema import Config
from dqn_cli.core import hardware
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array, Episode, State
from dqn_cli.core.global_generators import seeded_globals
from dqn_cli.core.ranges import Ranges
from dqn_cli.core.ranks import ALONE, Ranks
from dqn_cli.core.seeding import Stream, env_seed, generator
from dqn_cli.envs.base import Envs
from dqn_cli.envs.factory import make_envs
from dqn_cli.envs.scores import Scorekeeper
from dqn_cli.runs.checkpoints import Checkpoint, write_rank_state
from dqn_cli.training.inputs import Inputs
from dqn_cli.training.saved_state import check_envs, check_like


class Loop:
    envs: Envs
    """Offline there are none."""

    def __init__(
        self,
        config: Config,
        compute: Compute,
        initial_weights: dict[str, Array] | None = None,
        inputs: Inputs | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        """A config with no log needs no `inputs`."""
        assert inputs or not config.data.path, "a log comes from Prober().inputs(config)"
        self.config = config
        self.step = 0
        self.stride = config.env.num_envs * ranks.size
        """The steps that one call of `advance` takes, over all ranks."""
        self.awaits_envs = False
        """It stays true if their step never returns. The agent can then still be saved, though they cannot."""
        self.mean_reward = 0.0
        """Of the last step."""
        self._ranks = ranks
        self._runs_user_code = config.network.has_user_code or any(key != "callbacks" for key, _ in config.plugins())
        self._scorekeeper = Scorekeeper(config.env.num_envs, config.env.log_info, config.env.self_play)
        cores = hardware.usable_cores()
        with ExitStack() as stack:
            stack.enter_context(restoring_torch_threads())
            if not config.is_offline:
                envs = make_envs(config.env, config.env.num_envs, cores, self._global_seed())
                self.envs = stack.enter_context(closing(envs))
            spec = inputs.spec if inputs else self.envs.spec
            log = inputs.log if inputs else None
            agent = Agent(config, spec, compute.within(cores), initial_weights, ranks, log)
            self.agent = stack.enter_context(closing(agent))
            self.close = stack.pop_all().close

    def start(self) -> None:
        """Begins a new episode in every environment, and the warm-up."""
        self.agent.start(None if self.config.is_offline else self._reset_envs(), self.step)

    def advance(self) -> list[Episode]:
        """Takes one step in every environment, learns while they step, and returns the episodes that ended."""
        with self._seeded_user_code():
            if self.config.is_offline:
                self._learn()
                return []
            actions = self.agent.act(self.envs.observations, self.step)
            self.envs.send(actions)
            self._learn()
        self.awaits_envs = True
        outcome = self.envs.recv()
        self.awaits_envs = False
        self.agent.observe(actions, outcome)
        self.mean_reward = float(outcome.rewards.sum()) / len(actions)
        return self._scorekeeper.add(outcome)

    def learn_from_demonstrations(self) -> None:
        with self._seeded_user_code():
            self.agent.learn_from_demonstrations()

    def _seeded_user_code(self) -> AbstractContextManager[None]:
        """Seeded afresh at each step, so there is nothing to save, and nothing that an evaluation could move."""
        if not self._runs_user_code:
            return nullcontext()
        return _seeded_on(self.agent.learner.compute.device, self._global_seed(self.agent.updates))

    def _global_seed(self, *index: int) -> int:
        rng = generator(self.config.seed, Stream.GLOBAL_GENERATORS, self._ranks.rank, self.step, *index)
        return int(rng.integers(2**62))

    def _learn(self) -> None:
        first, self.step = self.step + 1, self.step + self.stride
        self.agent.learn(range(first, self.step + 1))

    def take_scalars(self) -> dict[str, float]:
        return self.agent.take_scalars(self.step)

    def ranges(self) -> Ranges:
        return self.agent.range_tracker.ranges()

    def state_dict(self, with_replay: bool = True) -> State:
        state: State = {"step": self.step, **self.agent.state_dict(with_replay)}
        if "replay" in state and not self.awaits_envs:
            state |= {"envs": self.envs.state_dict(), "scorekeeper": self._scorekeeper.state_dict()}
        return state

    def load_state_dict(self, state: State) -> list[str]:
        """Takes the place of `start`. Returns the reasons, if any, why the run will not go on as it would have."""
        self._load_own_state(state)
        return self._load_envs(state)

    def restore(self, checkpoint: Checkpoint) -> tuple[list[str], State]:
        """Loads this rank's part. Returns what `load_state_dict` does, and whatever else that part holds."""
        with refusing_damage(checkpoint):
            state = checkpoint.state(self._ranks.rank)
            own = state.pop("loop")
            check_like(own, {"step": 0, "scorekeeper": self._scorekeeper.state_dict(), **self.agent.state_dict(True)})
            if own["step"] != checkpoint.step:
                raise ValueError("its state is of another step")
            if "envs" in own:
                check_envs(own["envs"], self.envs.spec, self.config.env.num_envs)
            self._load_own_state(own)
        # Outside, since an environment's exceptions are its own.
        return self._load_envs(own), state

    def save_beside_first_rank(self, folder: Path, with_replay: bool) -> OSError | None:
        """The error is returned, since rank 0 is the one to report it."""
        try:
            if self._ranks.rank:
                write_rank_state(folder, self._ranks.rank, {"loop": self.state_dict(with_replay)})
        except OSError as error:
            return error
        return None

    def _reset_envs(self) -> Array:
        rng = generator(self.config.seed, Stream.TRAINING_ENVS, self.step, *self._ranks.seed_index)
        return self.envs.reset([env_seed(rng, Stream.TRAINING_ENVS) for _ in range(self.config.env.num_envs)])

    def _load_own_state(self, state: State) -> None:
        self.step = state["step"]
        self.agent.load_state_dict(state)
        if "envs" in state:
            self._scorekeeper.load_state_dict(state["scorekeeper"])

    def _load_envs(self, state: State) -> list[str]:
        if self.config.is_offline:
            return []
        if "replay" not in state:
            self.start()
            dropped = "the replay was dropped (checkpoint.keep_replay), so the warm-up is repeated"
            return [dropped] if self.step < self.config.steps else []
        if "envs" not in state:
            self.agent.truncate(np.ones(self.config.env.num_envs, np.bool_), self._reset_envs())
            return ["the environments never finished their last step, and their episodes were truncated"]
        strayed = self.envs.load_state_dict(state["envs"])
        if not strayed.any():
            return []
        self.agent.truncate(strayed, self.envs.observations)
        # A part of an episode is no score.
        self._scorekeeper.forget(strayed)
        if not state["envs"]["logs"]:
            return ["a vector environment cannot be replayed from so far back, so its episodes were truncated"]
        return [f"{strayed.sum()} environment(s) did not replay to the same state, and their episodes were truncated"]


@contextmanager
def _seeded_on(device: torch.device, seed: int) -> Iterator[None]:
    """A GPU has a generator of its own."""
    with seeded_globals(seed):
        if device.type != "cpu":
            torch.get_device_module(device).manual_seed(seed)
        yield


@contextmanager
def refusing_damage(checkpoint: Checkpoint) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
        raise InputError(
            f"{checkpoint.path} is damaged: its state.json does not fit this run. "
            "Restore it from a backup, or move the folder away to go on from the checkpoint before."
        ) from None

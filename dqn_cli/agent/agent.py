"""What the loop talks to. It knows no environment: observations and outcomes are handed to it."""

import numpy as np
from numpy.typing import NDArray

from dqn_cli.agent.exploration import Explorer, make_explorer
from dqn_cli.agent.learner import LatePriorities, Learner, Watcher
from dqn_cli.agent.plugins.exploration import RuleExplorer
from dqn_cli.agent.plugins.sampling import PluginSampler
from dqn_cli.agent.plugins.state import load_states, saved_states
from dqn_cli.agent.probe import STATES, probe
from dqn_cli.agent.self_check import checked_learner
from dqn_cli.backends.compute import Compute, unrepeatable_kernels
from dqn_cli.config.schema import Config
from dqn_cli.core.experience import Array, State, Step
from dqn_cli.core.messages import say
from dqn_cli.core.ranks import Ranks
from dqn_cli.core.schedules import Every, Exponential, Linear
from dqn_cli.core.seeding import Stream, generator
from dqn_cli.core.spec import EnvSpec
from dqn_cli.networks.network import build_network
from dqn_cli.replay.buffer import Replay

# Drawing batches together saves NumPy calls, and lets a back end look ahead. More would take memory, and leave the
# priorities stale for longer.
MAX_BATCHES_AT_ONCE = 8


class Agent:
    def __init__(
        self, config: Config, spec: EnvSpec, compute: Compute, initial_weights: dict[str, Array] | None, ranks: Ranks
    ) -> None:
        seed, rule = config.seed, config.learner
        network = build_network(
            config.network, spec, generator(seed, Stream.NETWORK), compute.device, rule.shift_pixels
        )
        if initial_weights:
            network.load_weights(initial_weights)
        make_learner = checked_learner if compute.backend == "cuda_graph" else Learner
        rng = generator(seed, Stream.LEARNER, *ranks.seed_index)
        self.learner = make_learner(config, network, compute, rng, ranks)
        if initial_weights:
            # These weights were learnt against the statistics that came with them.
            self.learner.calibration.freeze()
        plugins = list(self.learner.extra_losses.terms) if self.learner.extra_losses else []
        rng = generator(seed, Stream.EXPLORATION, *ranks.seed_index)
        own_rule = RuleExplorer(config, spec, rng, self.learner.q_values) if config.exploration.rule else None
        self.explorer: Explorer = own_rule or make_explorer(config, spec, rng)
        rng = generator(seed, Stream.REPLAY, *ranks.seed_index)
        self._own_sampler = PluginSampler(config, rng) if config.replay.sampler else None
        self.replay = Replay(config, spec, rng, self._own_sampler)
        plugins += [each.plugin for each in (own_rule, self._own_sampler) if each]
        self._plugins = {f"{plugin.key}: {plugin.name}": plugin.call for plugin in plugins}
        self.watcher: Watcher | None = None
        self._config, self._ranks = config, ranks
        self._beta = Linear(config.replay.beta_start, config.replay.beta_end, config.replay.beta_steps or 0)
        self._n_step = Exponential(rule.n_step, min(rule.n_step_end or rule.n_step, rule.n_step), rule.decay_steps or 0)
        self._updates, self._target_refreshes = Every(rule.update_every), Every(rule.target_every)
        self._warm_up_ends = 0
        self._has_a_batch = False
        self._late: tuple[Array, LatePriorities] | None = None

    @property
    def updates(self) -> int:
        return self.learner.updates

    @property
    def backend(self) -> str:
        """The one in use, which is `eager` if `cuda_graph` has failed its self-check."""
        return self.learner.compute.backend

    def start(self, observations: Array, step: int) -> None:
        """Begins the warm-up, on the first observations of new episodes."""
        self.replay.start(observations)
        if isinstance(self.explorer, RuleExplorer):
            self.explorer.end_episodes(np.ones(len(observations), np.bool_))
        self._warm_up_ends = step + self._config.learner.learning_starts

    def act(self, observations: Array, step: int) -> Array:
        self.learner.calibration.observe(observations)
        return self.explorer.act(self.learner.greedy, observations, step)

    def greedy(self, observations: Array) -> Array:
        """The actions of an evaluation. It changes nothing that is learnt."""
        return self.learner.backend.greedy(observations)

    def observe(self, actions: Array, outcome: Step) -> None:
        self._take_late_priorities()
        self.replay.add(actions, outcome)
        self.explorer.end_episodes(outcome.ended)

    def truncate(self, envs: NDArray[np.bool_], observations: Array) -> None:
        """These environments have begun new episodes, with no step that ended the last."""
        self.explorer.end_episodes(envs)
        self.replay.truncate(envs, observations)

    def learn(self, steps: range) -> None:
        """Does what falls due at these steps. Counting them one by one keeps the schedule free of `num_envs`."""
        if not self._has_a_batch:
            self._has_a_batch = all(self._ranks.gather(self.replay.transitions_seen >= self._config.learner.batch_size))
        due: list[int] = []
        for step in steps:
            if step > self._warm_up_ends and self._has_a_batch:
                due += [step] * self._updates.due(step - 1, step)
            if self._target_refreshes.due(step - 1, step):
                self._update(due)
                self.learner.refresh_target()
                due = []
        self._update(due)

    def _update(self, due: list[int]) -> None:
        for first in range(0, len(due), MAX_BATCHES_AT_ONCE):
            steps = due[first : first + MAX_BATCHES_AT_ONCE]
            self.learner.calibration.end_warm_up(self.replay)
            beta, n_step = self._beta.at(steps[0]), round(self._n_step.at(steps[0]))
            if self._own_sampler:
                self._own_sampler.step = steps[0]
            drawn = self.replay.sample(self._config.learner.batch_size, beta, len(steps), n_step)
            priorities = self.learner.update(drawn, steps, self.watcher)
            # Only now, when the device has these updates to get on with.
            self._take_late_priorities()
            if callable(priorities):
                self._late = drawn.slots, priorities
            elif priorities is not None:
                self.replay.prioritize(drawn.slots, priorities)

    def _take_late_priorities(self) -> None:
        """It must come before the replay is saved, or stores a frame: that may retire a slot which these are for."""
        if self._late:
            (slots, priorities), self._late = self._late, None
            self.replay.prioritize(slots, priorities())

    def take_scalars(self, step: int) -> dict[str, float]:
        """What to log: the schedules, and the learner's means since the last call."""
        values = self.learner.take_statistics() | self.explorer.scalars(step)
        values["lr"] = self.learner.optimizer.learning_rate.at(step)
        return values | ({"beta": self._beta.at(step)} if self._config.replay.prioritized else {})

    def diagnostics(self) -> dict[str, float]:
        """What the findings go by, beyond the usual curves."""
        lowest, highest = self.replay.reward_range()
        health = probe(self.learner.online, self.replay.sample_observations(STATES)) if self.updates else {}
        return health | {"lowest_reward": lowest, "highest_reward": highest}

    def weights(self) -> dict[str, Array]:
        """The policy's. Raises unless all that a checkpoint would save is finite."""
        self.learner.check_finite()
        return self.learner.online.weights()

    def state_dict(self, with_replay: bool) -> State:
        self._take_late_priorities()
        state: State = {"learner": self.learner.state_dict(), "explorer": self.explorer.state_dict()}
        if self._plugins:
            state["plugins"] = saved_states(self._plugins)
        return state | ({"replay": self.replay.state_dict(), "warm_up_ends": self._warm_up_ends} if with_replay else {})

    def load_state_dict(self, state: State) -> None:
        reasons = unrepeatable_kernels(self._config, self.learner.compute.device)
        if reasons and self._ranks.rank == 0:
            say(f"This resume is not exact, as no two runs of this config are on this device: {'; '.join(reasons)}.")
        self.learner.load_state_dict(state["learner"])
        self.explorer.load_state_dict(state["explorer"])
        load_states(self._plugins, state.get("plugins", {}))
        if "replay" in state:
            self.replay.load_state_dict(state["replay"])
            self._warm_up_ends = state["warm_up_ends"]

    def close(self) -> None:
        self.learner.backend.close()

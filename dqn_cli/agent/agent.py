"""What the loop talks to. It knows no environment: observations and outcomes are handed to it."""

import numpy as np
from numpy.typing import NDArray

from dqn_cli.agent import logged
from dqn_cli.agent.exploration import Explorer, Greedy, make_explorer
from dqn_cli.agent.final_masks import FinalMasks
from dqn_cli.agent.learner import LatePriorities, Watcher
from dqn_cli.agent.memory import Memory
from dqn_cli.agent.plugins.exploration import RuleExplorer
from dqn_cli.agent.plugins.sampling import PluginSampler
from dqn_cli.agent.plugins.state import load_states, saved_states
from dqn_cli.agent.probe import STATES, probe
from dqn_cli.agent.range_tracker import RangeTracker
from dqn_cli.agent.self_check import checked_learner
from dqn_cli.agent.support import GrowingSupport
from dqn_cli.backends.compute import Compute, unrepeatable_kernels
from dqn_cli.config.schema import Config
from dqn_cli.core.experience import Array, State, Step
from dqn_cli.core.global_generators import seeded_globals
from dqn_cli.core.logs import Log
from dqn_cli.core.messages import say
from dqn_cli.core.ranks import Ranks
from dqn_cli.core.schedules import Every, Exponential, Linear
from dqn_cli.core.seeding import Stream, generator
from dqn_cli.core.spec import EnvSpec
from dqn_cli.networks.heads import CategoricalHead
from dqn_cli.networks.network import QNetwork, build_network
from dqn_cli.networks.values import ActionValues
from dqn_cli.replay.buffer import Replay
from dqn_cli.replay.sequences import SequenceReplay

# Drawing batches together saves NumPy calls. More would take memory, and leave the priorities stale for longer.
MAX_BATCHES_AT_ONCE = 8


class Agent:
    _values: ActionValues
    """With memory: those of the observations that are being acted on."""

    def __init__(
        self,
        config: Config,
        spec: EnvSpec,
        compute: Compute,
        initial_weights: dict[str, Array] | None,
        ranks: Ranks,
        log: Log | None = None,
    ) -> None:
        seed, rule = config.seed, config.learner
        network = build_network(
            config.network, spec, generator(seed, Stream.NETWORK), compute.device, rule.shift_pixels
        )
        if initial_weights:
            network.load_weights(network.weights() | initial_weights)
        rng, reward_scale = generator(seed, Stream.LEARNER, *ranks.seed_index), log.reward_scale if log else 1
        self.learner = checked_learner(config, network, compute, rng, ranks, reward_scale)
        if initial_weights:
            # These weights were learnt against the statistics that came with them.
            self.learner.calibration.freeze(network.parts_missing_from(initial_weights))
        can_grow = isinstance(network.head, CategoricalHead) and network.head.can_grow
        self._support = GrowingSupport(config, self.learner, ranks) if can_grow else None
        plugins = list(self.learner.extra_losses.terms) if self.learner.extra_losses else []
        rng = generator(seed, Stream.EXPLORATION, *ranks.seed_index)
        self._memory = Memory(network, config.env.num_envs, self.learner.recurrent_values)
        own_rule = RuleExplorer(config, spec, rng, self._q_values) if config.exploration.rule else None
        self.explorer: Explorer = own_rule or make_explorer(config, spec, rng)
        rng = generator(seed, Stream.REPLAY, *ranks.seed_index)
        of_replay = logged.sized_for(config, log) if log and config.is_offline else config
        self._own_sampler = PluginSampler(of_replay, rng) if config.replay.sampler else None
        self.replay = (SequenceReplay if network.memory else Replay)(of_replay, spec, rng, self._own_sampler)
        self._final_masks = FinalMasks(spec, config.env.num_envs) if spec.is_masked and not config.is_offline else None
        self.range_tracker = RangeTracker(spec)
        self._log = log
        self._dataset = (
            logged.Dataset(config, spec, log, self.replay, ranks) if log and config.data.use != "prefill" else None
        )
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
        """The one in use, which is `eager` if the chosen one has failed its self-check."""
        return self.learner.compute.backend

    def start(self, observations: Array | None, step: int) -> None:
        """Begins the warm-up, on the first observations of new episodes. Offline there are none."""
        if self._log and not self._dataset:
            logged.fill(self.replay, self._log)
        if self._log and not step:
            self.learner.calibration.observe_log(self._first_replay.sample_observations)
            self.range_tracker.include_replay(self._first_replay.sample_observations)
        if observations is None:
            return
        self.replay.start(observations)
        self._memory.forget()
        if isinstance(self.explorer, RuleExplorer):
            self.explorer.end_episodes(np.ones(len(observations), np.bool_))
        self._warm_up_ends = step + self._config.learner.learning_starts

    def act(self, observations: Array, step: int) -> Array:
        self.learner.calibration.observe(observations)
        self.range_tracker.observe(observations)
        if self._final_masks:
            self._final_masks.remember(observations)
        if not isinstance(self.replay, SequenceReplay):
            return self.explorer.act(self.learner.greedy, observations, step)
        self.replay.remember(self._memory.states)
        # The state must see every observation, also where the action will be random.
        self._values = self._memory.advance(observations)
        return self.explorer.act(lambda _: self._values.greedy().cpu().numpy(), observations, step)

    def _q_values(self, observations: Array) -> Array:
        if self._config.network.memory:
            return self._values.q_values().cpu().numpy().copy()
        return self.learner.q_values(observations)

    @property
    def policy(self) -> Greedy | QNetwork:
        """For an evaluation, which changes nothing that is learnt."""
        return self.learner.backend.policy

    def observe(self, actions: Array, outcome: Step) -> None:
        self._take_late_priorities()
        self.replay.add(actions, self._final_masks.fill_in(outcome) if self._final_masks else outcome)
        self._end_episodes(outcome.restarted)

    def truncate(self, envs: NDArray[np.bool_], observations: Array) -> None:
        """These environments have begun new episodes, with no step that ended the last."""
        self._end_episodes(envs)
        self.replay.truncate(envs, observations)

    def _end_episodes(self, envs: NDArray[np.bool_]) -> None:
        self.explorer.end_episodes(envs)
        self._memory.forget(envs)

    @property
    def owes_first_updates(self) -> bool:
        return self._config.data.use == "demonstrations" and self.updates < self._config.data.first_updates

    def learn_from_demonstrations(self) -> None:
        """Some of the updates before the first step. The target network follows as often as it will afterwards."""
        rule, done = self._config.learner, self.updates
        period = max(round(rule.target_every / rule.update_every), 1)
        self._update([0] * min(period - done % period, MAX_BATCHES_AT_ONCE, self._config.data.first_updates - done))
        if self.updates % period == 0:
            self.learner.refresh_target()

    def learn(self, steps: range) -> None:
        """Does what falls due at these steps. The order is the same for any `num_envs`."""
        if not self._has_a_batch:
            needed = 1 if self._config.is_offline else self._config.learner.batch_size
            self._has_a_batch = all(self._ranks.gather(self.replay.holds_a_batch(needed)))
        done, last = steps.start - 1, steps.stop - 1
        for refresh in self._target_refreshes.steps_due(done, last):
            self._update_between(done, refresh)
            self.learner.refresh_target()
            done = refresh
        self._update_between(done, last)

    def _update_between(self, after: int, through: int) -> None:
        if self._has_a_batch:
            self._update(self._updates.steps_due(max(after, self._warm_up_ends), through))

    def _update(self, due: list[int]) -> None:
        for first in range(0, len(due), MAX_BATCHES_AT_ONCE):
            steps = due[first : first + MAX_BATCHES_AT_ONCE]
            self.learner.calibration.end_warm_up(self._first_replay)
            beta, n_step = self._beta.at(steps[0]), round(self._n_step.at(steps[0]))
            if self._own_sampler:
                self._own_sampler.step = steps[0]
            if self._dataset:
                drawn = self._dataset.sample(steps, beta, n_step)
            else:
                drawn = self.replay.sample(self._config.learner.batch_size, beta, len(steps), n_step)
            if self._support and self._support.is_due(len(steps)):
                self._support.widen(drawn.split(len(steps))[0], *self._reward_range())
            priorities = self.learner.update(drawn, steps, self.watcher)
            # Only now, when the device has these updates to get on with.
            self._take_late_priorities()
            if callable(priorities):
                self._late = drawn.slots, priorities
            elif priorities is not None:
                has_slot = drawn.slots != logged.NO_SLOT
                if has_slot.any():
                    self.replay.prioritize(drawn.slots[has_slot], drawn.slot_priorities(priorities)[has_slot])

    @property
    def _first_replay(self) -> Replay:
        """The one that is learnt from first."""
        return self._dataset.replay if self._dataset else self.replay

    def _take_late_priorities(self) -> None:
        """It must come before the replay is saved, or stores a frame: that may retire a slot which these are for."""
        if self._late:
            (slots, priorities), self._late = self._late, None
            self.replay.prioritize(slots, priorities())

    def take_scalars(self, step: int) -> dict[str, float]:
        """What to log: the schedules, and the learner's means since the last call."""
        values = self.learner.take_statistics() | ({} if self._config.is_offline else self.explorer.scalars(step))
        values["lr"] = self.learner.optimizer.learning_rate.at(step)
        return values | ({"beta": self._beta.at(step)} if self._config.replay.prioritized else {})

    @seeded_globals(0)
    def diagnostics(self) -> dict[str, float]:
        """What the findings go by, beyond the usual curves."""
        health: dict[str, float] = {}
        if self.updates:
            health = probe(
                self.learner.online, self.replay.sample_observations(STATES), self.replay.sample_states(STATES)
            )
        health |= self._dataset.held_out.measure(self.learner) if self._dataset and self._dataset.held_out else {}
        lowest, highest = self._reward_range()
        return health | {"lowest_reward": lowest, "highest_reward": highest}

    def _reward_range(self) -> tuple[float, float]:
        rewards = (*self.replay.reward_range(), *self._first_replay.reward_range())
        return min(rewards), max(rewards)

    def weights(self) -> dict[str, Array]:
        """The policy's. Raises unless all that a checkpoint would save is finite."""
        self.learner.check_finite()
        return self.learner.online.weights()

    def state_dict(self, with_replay: bool) -> State:
        self._take_late_priorities()
        state: State = {"learner": self.learner.state_dict(), "explorer": self.explorer.state_dict()}
        state["ranges"] = self.range_tracker.state_dict()
        if self._config.network.memory:
            state["memory"] = self._memory.states
        if self._final_masks:
            state["final_masks"] = self._final_masks.state_dict()
        if self._plugins:
            state["plugins"] = saved_states(self._plugins)
        if self._dataset:
            # Its steps are read from the log again.
            state["log_sampler"] = self._dataset.replay.sampler.state_dict()
        with_replay &= not self._config.is_offline
        return state | ({"replay": self.replay.state_dict(), "warm_up_ends": self._warm_up_ends} if with_replay else {})

    def load_state_dict(self, state: State) -> None:
        reasons = unrepeatable_kernels(self._config, self.learner.compute.device)
        if reasons and self._ranks.rank == 0:
            say(f"This resume is not exact, since this config never repeats on this device: {'; '.join(reasons)}.")
        self.learner.load_state_dict(state["learner"])
        self.explorer.load_state_dict(state["explorer"])
        if self._config.network.memory:
            self._memory.states[:] = state["memory"]
        if self._final_masks and "final_masks" in state:
            self._final_masks.load_state_dict(state["final_masks"])
        load_states(self._plugins, state.get("plugins", {}))
        if self._dataset:
            self._dataset.replay.sampler.load_state_dict(state["log_sampler"])
        if "replay" in state:
            self.replay.load_state_dict(state["replay"])
            self._warm_up_ends = state["warm_up_ends"]
        if "ranges" in state:
            self.range_tracker.load_state_dict(state["ranges"])
        else:
            # Formats 1 to 3 kept no range. What the replays still hold is the nearest to it.
            for replay in {self.replay, self._first_replay}:
                self.range_tracker.include_replay(replay.sample_observations)

    def close(self) -> None:
        self.learner.backend.close()

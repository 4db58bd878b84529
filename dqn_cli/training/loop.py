"""The one training loop. It names no algorithm: the parts that it is given decide that."""

from dqn_cli.agent.exploration import Explorer
from dqn_cli.agent.learner import Learner
from dqn_cli.config.schema import Config
from dqn_cli.core.experience import Episode, State
from dqn_cli.core.schedules import Every, Exponential, Linear
from dqn_cli.core.seeding import Stream, env_seed, generator
from dqn_cli.distributed.ranks import Team
from dqn_cli.envs.base import Envs
from dqn_cli.envs.scores import Scorekeeper
from dqn_cli.replay.buffer import Replay
from dqn_cli.training.callbacks import Hooks

# Drawing batches together saves NumPy calls, and lets the learner look ahead. More would take memory, and leave the
# priorities stale for longer.
MAX_BATCHES_AT_ONCE = 8


class Loop:
    def __init__(
        self, config: Config, envs: Envs, explorer: Explorer, replay: Replay, learner: Learner, team: Team
    ) -> None:
        self.config = config
        self.envs = envs
        self.explorer = explorer
        self.replay = replay
        self.learner = learner
        self.beta = Linear(config.replay.beta_start, config.replay.beta_end, config.replay.beta_steps or 0)
        first_n, last_n = config.learner.n_step, config.learner.n_step_end
        self.n_step = Exponential(first_n, min(last_n or first_n, first_n), config.learner.decay_steps or 0)
        self.team = team
        self.step = 0
        self.stride = config.env.num_envs * team.size
        """The steps that one call of `advance` takes, over all ranks."""
        self._has_a_batch = False
        self.hooks: Hooks | None = None
        self._warm_up_ends = 0
        self._scorekeeper = Scorekeeper(config.env.num_envs, config.env.log_info)
        self._updates = Every(config.learner.update_every)
        self._target_refreshes = Every(config.learner.target_every)

    def start(self) -> None:
        """Begins a new episode in every environment, and the warm-up."""
        rng = generator(self.config.seed, Stream.TRAINING_ENVS, self.step, *self.team.seed_index)
        seeds = [env_seed(rng, Stream.TRAINING_ENVS) for _ in range(self.config.env.num_envs)]
        self.replay.start(self.envs.reset(seeds))
        self._warm_up_ends = self.step + self.config.learner.learning_starts

    def advance(self) -> list[Episode]:
        """Takes one step in every environment, learns what is due, and returns the episodes that ended."""
        self.learner.calibration.observe(self.envs.observations)
        actions = self.explorer.act(self.learner.greedy, self.envs.observations, self.step)
        self.envs.send(actions)
        if not self._has_a_batch:
            self._has_a_batch = self.team.all(self.replay.transitions_seen >= self.config.learner.batch_size)
        self._learn_while_the_environments_step()
        outcome = self.envs.recv()
        self.replay.add(actions, outcome)
        self.explorer.end_episodes(outcome.ended)
        return self._scorekeeper.add(outcome)

    def _learn_while_the_environments_step(self) -> None:
        """Counts one step at a time, which keeps the schedule free of `num_envs`."""
        due: list[int] = []
        for _ in range(self.stride):
            self.step += 1
            if self.step > self._warm_up_ends and self._has_a_batch:
                due += [self.step] * self._updates.due(self.step - 1, self.step)
            if self._target_refreshes.due(self.step - 1, self.step):
                self._update(due)
                self.learner.refresh_target()
        self._update(due)

    def _update(self, due: list[int]) -> None:
        """Takes an update for each of these steps, and empties the list."""
        while due:
            steps, due[:] = due[:MAX_BATCHES_AT_ONCE], due[MAX_BATCHES_AT_ONCE:]
            self.learner.calibration.end_warm_up(self.replay)
            beta, n_step = self.beta.at(steps[0]), round(self.n_step.at(steps[0]))
            drawn = self.replay.sample(self.config.learner.batch_size, beta, len(steps), n_step)
            updates = self.learner.update(drawn, *steps, watcher=self.hooks)
            # Reading them makes the host wait for a GPU, so a uniform replay does not.
            if self.config.replay.prioritized:
                self.replay.prioritize(drawn.slots, updates.priorities.cpu().numpy())

    def take_scalars(self) -> dict[str, float]:
        """What to log: the schedules, and the learner's means since the last call."""
        values = self.learner.take_statistics() | self.explorer.scalars(self.step)
        values["lr"] = self.learner.optimizer.learning_rate.at(self.step)
        return values | ({"beta": self.beta.at(self.step)} if self.config.replay.prioritized else {})

    def state_dict(self, with_replay: bool = True) -> State:
        state: State = {"step": self.step, "learner": self.learner.state_dict(), "explorer": self.explorer.state_dict()}
        if with_replay:
            state["replay"] = self.replay.state_dict()
            state["envs"] = self.envs.state_dict()
            state["scorekeeper"] = self._scorekeeper.state_dict()
            state["warm_up_ends"] = self._warm_up_ends
        return state

    def load_state_dict(self, state: State) -> list[str]:
        """Takes the place of `start`. Returns the reasons, if any, why the run will not go on as it would have."""
        self.step = state["step"]
        self.learner.load_state_dict(state["learner"])
        self.explorer.load_state_dict(state["explorer"])
        if "replay" not in state:
            self.start()
            return ["the replay was dropped (checkpoint.keep_replay), so the warm-up is repeated"]
        self.replay.load_state_dict(state["replay"])
        self._scorekeeper.load_state_dict(state["scorekeeper"])
        self._warm_up_ends = state["warm_up_ends"]
        strayed = self.envs.load_state_dict(state["envs"])
        if not strayed.any():
            return []
        self.explorer.end_episodes(strayed)
        self.replay.truncate(strayed, self.envs.observations)
        # A part of an episode is no score.
        self._scorekeeper.forget(strayed)
        return [f"{strayed.sum()} environment(s) did not replay to the same state, and their episodes were truncated"]

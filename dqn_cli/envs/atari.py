"""Atari games: ALE's native vector env for speed, and its single env for watching."""

from collections.abc import Sequence
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from ale_py import Action, AtariEnv, roms
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import AtariPreprocessing, TimeLimit
from numpy.typing import NDArray

from dqn_cli.config.atari import shows_ram, variation
from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.actions import DiscreteActions
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array, State, Step
from dqn_cli.core.spec import EnvSpec, Part
from dqn_cli.envs.action_log import ActionLog
from dqn_cli.envs.ids import MULTIPLAYER_ROMS, rom_name

FRAMES_PER_SECOND = 60
# A seeded reset reloads the ROM, which costs about 200 steps, so a new log is begun only at the end of a game that
# has made the old one this long. It trades training time against the time that a resume spends replaying.
RESEED_AFTER_STEPS = 2_000


class AtariEnvs:
    """Emulates on its own threads between `send` and `recv`."""

    observations: Array

    def __init__(self, config: EnvConfig, count: int, threads: int) -> None:
        assert config.frame_skip and config.image_size and config.max_episode_steps, "the config is resolved"
        # Every option is given: the defaults clip the score, press FIRE and ignore the id's sticky actions.
        self._ale = AtariVectorEnv(
            _playable_rom(config),
            count,
            num_threads=min(threads, count),
            autoreset_mode=AutoresetMode.SAME_STEP,
            max_num_frames_per_episode=config.max_episode_steps * config.frame_skip,
            repeat_action_probability=config.sticky_actions or 0.0,
            full_action_space=bool(config.kwargs.get("full_action_space")),
            img_height=config.image_size,
            img_width=config.image_size,
            grayscale=bool(config.grayscale),
            stack_num=config.frame_stack,
            frameskip=config.frame_skip,
            maxpool=bool(config.max_pool) and config.frame_skip > 1,
            noop_max=config.noop_max or 0,
            episodic_life=False,
            life_loss_info=False,
            reward_clipping=False,
            use_fire_reset=False,
        )
        shape = (config.image_size, config.image_size, *(() if config.grayscale else (3,)))
        names = tuple(action.name for action in self._ale.ale.get_action_set())
        screen = Part("image", shape, "uint8", "uint8", scale=1 / 255)
        self.spec = EnvSpec((screen,), config.frame_stack, DiscreteActions(names, sizes=(len(names),), starts=(0,)))
        self._logs: list[ActionLog] = []
        self._lives: Array = np.zeros(count, np.int32)
        self._actions: Array = np.zeros(count, np.int64)

    def reset(self, seeds: Sequence[int]) -> Array:
        self._logs = [ActionLog(seed) for seed in seeds]
        self.observations, info = self._ale.reset(seed=np.array(seeds))
        self._lives = info["lives"]
        return self.observations

    def send(self, actions: Array) -> None:
        if actions.min() < 0 or actions.max() >= self.spec.actions.count:
            # ALE would hang for ever.
            raise ValueError(f"The game has {self.spec.actions.count} actions, but got {actions}.")
        self._actions = actions
        self._ale.send(actions)

    def recv(self) -> Step:
        self.observations, rewards, terminated, truncated, info = self._ale.recv()
        ended = terminated | truncated
        life_lost = (info["lives"] < self._lives) & ~ended
        self._lives = info["lives"]
        for log, action, reward in zip(self._logs, self._actions.tolist(), rewards.tolist(), strict=True):
            log.add(action, reward)
        next_observations = self.observations
        if ended.any():
            # The other rows of `final_obs` are uninitialised.
            next_observations = self.observations.copy()
            next_observations[ended] = info["final_obs"][ended]
            self._restart(ended & [len(log.actions) >= RESEED_AFTER_STEPS for log in self._logs])
        return Step(next_observations, self.observations, rewards.astype(np.float64), terminated, truncated, life_lost)

    def state_dict(self) -> State:
        return {"logs": [log.state_dict() for log in self._logs], "observations": self.observations}

    def load_state_dict(self, state: State) -> NDArray[np.bool_]:
        logs = [ActionLog.from_state(log) for log in state["logs"]]
        self.reset([log.seed for log in logs])
        self._logs = logs
        # All step together, so a game with a shorter log idles, and starts just in time to end with the others.
        lengths = np.array([len(log.actions) for log in logs])
        totals = np.zeros(len(logs))
        for steps_left in range(lengths.max(), 0, -1):
            actions = [log.actions[-steps_left] if steps_left <= len(log.actions) else 0 for log in logs]
            self.send(np.array(actions))
            self.observations, rewards, _, _, info = self._ale.recv()
            self._lives = info["lives"]
            totals += rewards * (steps_left <= lengths)
            self._reset_to_seeds(lengths == steps_left - 1)
        strayed: NDArray[np.bool_] = totals != [log.total_reward for log in logs]
        strayed |= (self.observations != state["observations"]).reshape(len(logs), -1).any(axis=1)
        self._restart(strayed)
        return strayed

    def _restart(self, chosen: NDArray[np.bool_]) -> None:
        self._logs = [log.successor() if is_chosen else log for log, is_chosen in zip(self._logs, chosen, strict=True)]
        self._reset_to_seeds(chosen)

    def _reset_to_seeds(self, chosen: NDArray[np.bool_]) -> None:
        if chosen.any():
            seeds = np.array([self._logs[index].seed for index in np.flatnonzero(chosen).tolist()])
            self.observations, info = self._ale.reset(seed=seeds, options={"reset_mask": chosen})
            self._lives = info["lives"]

    def close(self) -> None:
        self._ale.close()


def make_single_game(config: EnvConfig) -> gymnasium.Env[Any, Any]:
    """One game that gives the frames that `AtariEnvs` would, or its RAM. It can be wrapped, and can render."""
    assert config.frame_skip and config.image_size and config.max_episode_steps, "the config is resolved"
    # AtariPreprocessing pools whenever it skips, so without pooling the emulator does the skipping.
    emulator_skip = 1 if config.max_pool else config.frame_skip
    game = AtariEnv(
        _playable_rom(config),
        frameskip=emulator_skip,
        repeat_action_probability=config.sticky_actions or 0.0,
        full_action_space=bool(config.kwargs.get("full_action_space")),
        render_mode="rgb_array",
        **_offered_variation(config),
    )
    game.metadata = game.metadata | {"render_fps": FRAMES_PER_SECOND / config.frame_skip}
    started = _IdleStart(game, (config.noop_max or 0) // emulator_skip, emulator_skip)
    preprocessed = AtariPreprocessing(
        _Deflickered(started) if config.max_pool else started,
        noop_max=0,
        frame_skip=config.frame_skip // emulator_skip,
        screen_size=config.image_size,
        grayscale_obs=bool(config.grayscale),
    )
    return TimeLimit(_Ram(preprocessed) if shows_ram(config) else preprocessed, config.max_episode_steps)


def _playable_rom(config: EnvConfig) -> str:
    rom = rom_name(config.id)
    if rom in MULTIPLAYER_ROMS or roms.get_rom_path(rom) is None:
        raise InputError(f"{config.id} has no one-player mode in ALE. Choose another game.")
    return rom


def _offered_variation(config: EnvConfig) -> dict[str, Any]:
    if asked := variation(config):
        ale = AtariEnv(_playable_rom(config)).ale
        offered = {"mode": ale.getAvailableModes(), "difficulty": ale.getAvailableDifficulties()}
        for name, value in asked.items():
            if value not in offered[name]:
                choices = ", ".join(map(str, offered[name]))
                raise InputError(f"{config.id} has no {name} {value}. Set env.kwargs.{name} to one of: {choices}.")
    return asked


class _IdleStart(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Idles for a random number of steps after a reset. Gymnasium does so with action 0, which some games fire with."""

    def __init__(self, game: AtariEnv, max_steps: int, frames_per_step: int) -> None:
        super().__init__(game)
        self._ale, self._max_steps, self._frames_per_step = game.ale, max_steps, frames_per_step

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        _, info = self.env.reset(seed=seed, options=options)
        for _ in range(self.np_random.integers(1, self._max_steps + 1) if self._max_steps else 0):
            for _ in range(self._frames_per_step):
                self._ale.act(Action.NOOP)
            if self._ale.game_over():
                self.env.reset(seed=seed, options=options)
        frames = {"episode_frame_number": self._ale.getEpisodeFrameNumber(), "frame_number": self._ale.getFrameNumber()}
        return self._ale.getScreenRGB(), info | frames | {"lives": self._ale.lives()}


class _Ram(gymnasium.ObservationWrapper[Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self._ale = env.get_wrapper_attr("ale")
        self.observation_space = gymnasium.spaces.Box(0, 255, (self._ale.getRAMSize(),), np.uint8)

    def observation(self, observation: Any) -> Any:
        return self._ale.getRAM()


class _Deflickered(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Renders the last two frames pooled. Some games draw a sprite only on the frames that skipping hides."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        frame, info = self.env.reset(seed=seed, options=options)
        self._frames = (frame, frame)
        return frame, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        self._frames = (self._frames[1], result[0])
        return result

    def render(self) -> Any:
        return np.maximum(*self._frames)

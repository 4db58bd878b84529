"""A person plays a one-player environment from the keyboard."""

import time
from collections.abc import Callable, Generator
from contextlib import closing

import numpy as np
import pygame

from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.actions import DiscreteActions
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.logs import Trajectory
from dqn_cli.core.messages import say
from dqn_cli.core.spec import EnvSpec
from dqn_cli.envs.factory import for_scoring
from dqn_cli.envs.gym import GymEnvs
from dqn_cli.envs.making import make_env
from dqn_cli.evaluation.human.keys import DIGITS, Keys
from dqn_cli.evaluation.picture import Moment, Painter
from dqn_cli.evaluation.rollout import Game, Seeds
from dqn_cli.evaluation.watchable import require_pictures
from dqn_cli.evaluation.watching import DEFAULT_FPS, Camera
from dqn_cli.evaluation.window import draw, is_quitting

# Where the game waits for keys, one that is held repeats after this long.
REPEAT_MILLISECONDS = 250
POLL_SECONDS = 0.005


def play_by_hand(
    config: EnvConfig, count: int, seeds: Seeds, fps: float | None, cancelled: Callable[[], bool]
) -> Generator[tuple[Trajectory, bool], None, None]:
    """Yields each episode, and whether it is whole. The one in which the person leaves is not, and is the last."""
    config = for_scoring(config)
    require_pictures(config)
    camera = Camera(make_env(config, render=True), config.id)
    with closing(GymEnvs([camera], config)) as env:
        keys = _keys_for(env.spec, config.id)
        say(f"Keys: {keys.describe()}. Any key begins an episode, P pauses and Escape quits.")
        camera.reset(seed=0)
        painter = Painter(camera.screen().shape, env.spec.actions)
        fps = fps or camera.metadata.get("render_fps") or DEFAULT_FPS
        with closing(_Keyboard(f"dqn: {config.id}", painter.size, fps, keys, cancelled)) as keyboard:
            for number in range(count):
                episode, is_whole = _play(Game(env, 0, seeds, number), camera, painter, keyboard)
                if len(episode.actions):
                    yield episode, is_whole
                if not is_whole:
                    return


def _keys_for(spec: EnvSpec, name: str) -> Keys:
    if not isinstance(spec.actions, DiscreteActions):
        raise InputError(f"The keyboard needs discrete actions, and {name} has {spec.actions.describe()}.")
    keys = Keys(spec.actions)
    if keys.unreachable:
        raise InputError(
            f"{name} has no key for the action {keys.unreachable[0]}. The digits take the first {DIGITS} actions, and "
            "the others need names such as UP or LEFTFIRE, from a method get_action_meanings()."
        )
    return keys


def _play(game: Game, camera: Camera, painter: Painter, keyboard: "_Keyboard") -> tuple[Trajectory, bool]:
    env, spec, step = game.env, game.env.spec, None
    frames, actions, rewards = [env.observations[0, -1].copy()], list[int](), list[float]()
    keyboard.is_paused = True
    while not (step and step.ended[0]):
        last = np.array(actions[-1]) if actions else None
        picture = painter.paint(Moment(camera.screen(), game.number + 1, len(actions), sum(rewards), None, last))
        allowed = spec.masks(env.observations)[0] if spec.is_masked else np.ones(spec.actions.count)
        if (action := keyboard.choose(picture, allowed)) is None:
            return Trajectory(np.array(frames), np.array(actions), np.array(rewards), terminal=False), False
        env.send(np.array([action]))
        step = env.recv()
        frames.append(step.next_observations[0, -1].copy())
        actions.append(action)
        rewards.append(float(step.rewards[0]))
    return Trajectory(np.array(frames), np.array(actions), np.array(rewards), bool(step.terminated[0])), True


class _Keyboard:
    def __init__(
        self, title: str, size: tuple[int, int], fps: float, keys: Keys, cancelled: Callable[[], bool]
    ) -> None:
        self._title, self._seconds_per_frame, self._keys, self._cancelled = title, 1 / fps, keys, cancelled
        self._held: set[int] = set()
        self._next_frame_at = time.monotonic()
        self.is_paused = True
        pygame.display.set_mode(size, pygame.RESIZABLE)
        pygame.key.set_repeat(REPEAT_MILLISECONDS, max(round(1_000 / fps), 1))

    def choose(self, picture: pygame.Surface, allowed: Array) -> int | None:
        """Shows the picture until an action is due. None if the person has quit."""
        self._show(picture)
        # A tap may be over before the frame is.
        pressed: set[int] = set()
        self._next_frame_at = max(self._next_frame_at + self._seconds_per_frame, time.monotonic())
        while not self._cancelled():
            while (event := pygame.event.poll()).type != pygame.NOEVENT:
                if is_quitting(event):
                    return None
                self._note(event, pressed)
                if event.type in (pygame.WINDOWEXPOSED, pygame.WINDOWSIZECHANGED) or self.is_paused:
                    self._show(picture)
                if self._keys.idle is None and pressed:
                    break
            is_due = bool(pressed) if self._keys.idle is None else time.monotonic() >= self._next_frame_at
            action = self._keys.action(pressed | self._held)
            if is_due and not self.is_paused and action is not None and allowed[action]:
                return action
            if is_due:
                pressed.clear()
            time.sleep(POLL_SECONDS)
        return None

    def close(self) -> None:
        pygame.display.quit()

    def _note(self, event: pygame.Event, pressed: set[int]) -> None:
        if event.type == pygame.KEYDOWN:
            if event.key not in self._held:
                self.is_paused = event.key == pygame.K_p and not self.is_paused
            self._held.add(event.key)
            pressed.add(event.key)
        elif event.type == pygame.KEYUP:
            self._held.discard(event.key)

    def _show(self, picture: pygame.Surface) -> None:
        pygame.display.set_caption(f"{self._title} ({'press a key to go on' if self.is_paused else 'P pauses'})")
        draw(picture)

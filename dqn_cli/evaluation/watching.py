"""What `dqn play` does: episodes, one at a time, drawn to a window, a video or both."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import Any

import gymnasium
import pygame
import torch

from dqn_cli.agent.memory import Memory
from dqn_cli.backends.compute import restoring_torch_threads
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array, Episode
from dqn_cli.core.messages import say
from dqn_cli.core.outputs import Output
from dqn_cli.core.seeding import Stream
from dqn_cli.envs.factory import for_scoring
from dqn_cli.envs.gym import GymEnvs
from dqn_cli.envs.making import make_env
from dqn_cli.evaluation.function_player import OpenFunction
from dqn_cli.evaluation.opening import Opened
from dqn_cli.evaluation.picture import Moment, Painter
from dqn_cli.evaluation.rollout import Game, Seeds
from dqn_cli.evaluation.screens import ScreenReader
from dqn_cli.evaluation.video import recording
from dqn_cli.evaluation.watchable import require_pictures
from dqn_cli.evaluation.window import Window
from dqn_cli.networks.values import DiscreteValues

DEFAULT_FPS = 30
# After its first game against itself, a policy would otherwise play the same again.
RANDOM_OPENING_MOVES = 2


def watch(
    policy: Opened,
    *,
    episodes: int,
    seed: int,
    render: bool,
    video: Output | None,
    fps: float | None,
    on_episode: Callable[[int, Episode], object],
    cancelled: Callable[[], bool],
) -> None:
    """Plays until the episodes are done, the window is closed or `cancelled` says so. The video is kept either way."""
    config = for_scoring(policy.config.env)
    require_pictures(config)
    camera = Camera(make_env(config, render=True), config.id)
    fps = fps or camera.metadata.get("render_fps") or DEFAULT_FPS
    with ExitStack() as stack:
        stack.enter_context(restoring_torch_threads())
        torch.set_num_threads(1)
        env = stack.enter_context(closing(GymEnvs([camera], config)))
        camera.reset(seed=0)
        painter = Painter(camera.screen().shape, policy.spec.actions)
        record = stack.enter_context(recording(video, painter.size, fps)) if video else None
        window = stack.enter_context(closing(Window(f"dqn: {config.id}", painter.size, fps))) if render else None
        epsilon = 0 if isinstance(policy, OpenFunction) else policy.config.eval.epsilon
        for number in range(episodes):
            game = Game(env, epsilon, Seeds(seed, Stream.FINAL_EVALUATION), number)
            for moment in _moments(game, policy, camera, on_episode):
                picture = painter.paint(moment)
                if record:
                    record(pygame.image.tobytes(picture, "RGB"))
                if cancelled() or (window and not window.show(picture, cancelled)):
                    return
    if camera.is_blank:
        say("Warning: every picture was black. Some environments draw nothing if SDL_VIDEODRIVER=dummy.")


def _moments(
    game: Game, policy: Opened, camera: "Camera", on_episode: Callable[[int, Episode], object]
) -> Iterator[Moment]:
    episode, decide = None, _decider(policy)
    while episode is None:
        greedy, q_values = decide(game.env.observations)
        actions = game.choose(greedy)
        if policy.spec.is_game and game.number and game.length < RANDOM_OPENING_MOVES:
            actions = policy.spec.random_actions(game.env.observations, game.rng)
        steps, score = int(game.scorekeeper.lengths[0]), float(game.scorekeeper.scores[0])
        yield Moment(camera.screen(), game.number + 1, steps, score, q_values, actions[0])
        game.env.send(actions)
        episode = game.recv()
    on_episode(game.number + 1, episode)
    yield Moment(camera.final_screen, game.number + 1, episode.length, episode.score, q_values, action=None)


def _decider(policy: Opened) -> Callable[[Array], tuple[Array, Array | None]]:
    """For one episode: from an observation to the best action, and the values to show. A function has none."""
    if isinstance(policy, OpenFunction):
        return lambda observations: (policy.greedy(observations)[0], None)
    memory = Memory(policy.network, 1)

    def decide(observations: Array) -> tuple[Array, Array]:
        values = memory.advance(observations)
        shown = values.q_values() if isinstance(values, DiscreteValues) else values.returns_of(values.greedy()).atoms
        return values.greedy()[0].numpy(), shown[0].numpy()

    return decide


class Camera(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps an episode's final screen, which the reset that follows at once would wipe."""

    final_screen: Array

    def __init__(self, env: gymnasium.Env[Any, Any], name: str) -> None:
        super().__init__(env)
        self.is_blank = True
        self._name = name
        self._reader = ScreenReader()

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if result[2] or result[3]:
            self.final_screen = self.screen()
        return result

    def screen(self) -> Array:
        rendered: Any = self.env.render()
        try:
            screen = self._reader.read(rendered)
        except ValueError as error:
            raise InputError(
                f"The render() of {self._name} returned {error}. In the mode rgb_array it should return a picture, "
                "such as an array of height × width × 3."
            ) from None
        self.is_blank = self.is_blank and not screen.any()
        return screen

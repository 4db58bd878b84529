"""What `dqn record` does: plays episodes, and writes every step to a log."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dqn_cli import user_code
from dqn_cli.agent.memory import Actor
from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.errors import InputError, RunError
from dqn_cli.core.logs import Trajectory
from dqn_cli.core.notebook import ShownAsTable
from dqn_cli.core.outputs import Kind, Output
from dqn_cli.core.seeding import Stream
from dqn_cli.core.spec import EnvSpec
from dqn_cli.data.arrays.writing import write_npz
from dqn_cli.data.minari_datasets.source import require_minari
from dqn_cli.data.minari_datasets.writing import minari_metadata, register_namespace, write_minari
from dqn_cli.envs.base import Envs
from dqn_cli.envs.factory import for_scoring, make_one
from dqn_cli.envs.ids import is_vector
from dqn_cli.envs.making import needs_single_env
from dqn_cli.evaluation.progress import EvaluationProgress
from dqn_cli.evaluation.rollout import Game, Seeds
from dqn_cli.evaluation.scoring import Player

NPZ = Kind("a log", None, (".npz",))
MINARI = Kind("a Minari dataset", None, is_folder=True)


@dataclass(frozen=True)
class Recording(ShownAsTable):
    """Its fields are those of `dqn record --json`."""

    path: str
    steps: int
    returns: tuple[float, ...]


def check_log_path(path: Path) -> Output:
    """A log may be the only copy of its steps, so none is written over."""
    if path.suffix and path.suffix.lower() != ".npz":
        raise InputError(f"--out {path}: the name must end in .npz, or have no suffix for a Minari dataset's folder.")
    if not path.suffix:
        require_minari()
    return Output(path, "--out", NPZ if path.suffix else MINARI)


def require_recordable(config: EnvConfig) -> None:
    if config.self_play:
        raise InputError(f"{config.id} is a game for two, and a log cannot say whose turn it was. Try dqn play.")
    if is_vector(config):
        raise needs_single_env(config)


def record(player: Player, path: Path, count: int, seed: int) -> Recording:
    greedy, config, epsilon = player.greedy, player.env, player.epsilon
    assert greedy, "random play is not recorded"
    require_recordable(config)

    def episodes(env: Envs, progress: EvaluationProgress) -> Iterator[Trajectory]:
        for number in range(count):
            # Not the seeds of an evaluation, which a policy must not have learnt from.
            episode = _play(Game(env, epsilon, Seeds(seed, Stream.RECORDING), number), Actor(greedy, 1))
            progress.advance(len(episode.rewards), 1, len(episode.rewards))
            yield episode

    with user_code.using_snapshot(), closing(EvaluationProgress(config, count, "recording")) as progress:
        write = log_writer(path, config)
        with closing(make_one(for_scoring(config))) as env:
            return write(env.spec, episodes(env, progress))


def log_writer(path: Path, config: EnvConfig) -> Callable[[EnvSpec, Iterable[Trajectory]], Recording]:
    """What can be refused is refused now, before anything is played."""
    output = check_log_path(path)
    metadata = None if path.suffix else minari_metadata(path, for_scoring(config))

    def write(spec: EnvSpec, episodes: Iterable[Trajectory]) -> Recording:
        returns, lengths = [], []

        def counted() -> Iterator[Trajectory]:
            for episode in episodes:
                returns.append(float(episode.rewards.sum()))
                lengths.append(len(episode.rewards))
                yield episode
            if not returns:
                raise RunError("No step was played, so no log was written.")

        with output.writing() as scratch:
            if metadata is None:
                write_npz(scratch, spec, counted())
            elif cause := write_minari(scratch, metadata, spec, counted()):
                raise output.failure(cause)
        if metadata:
            register_namespace(metadata["dataset_id"])
        return Recording(str(path), sum(lengths), tuple(returns))

    return write


def _play(game: Game, actor: Actor) -> Trajectory:
    env = game.env
    frames, actions, rewards = [env.observations[0, -1].copy()], [], []
    while True:
        chosen = game.choose(actor.act(env.observations)[0])
        env.send(chosen)
        step = env.recv()
        frames.append(step.next_observations[0, -1].copy())
        actions.append(chosen[0])
        rewards.append(float(step.rewards[0]))
        if step.ended[0]:
            return Trajectory(np.array(frames), np.array(actions), np.array(rewards), bool(step.terminated[0]))

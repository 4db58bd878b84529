"""From a config to the objects that train."""

import torch

from dqn_cli.agent.exploration import make_explorer
from dqn_cli.agent.learner import Learner
from dqn_cli.backends.compute import Compute, keep_freed_memory
from dqn_cli.config.schema import Config
from dqn_cli.core import hardware
from dqn_cli.core.experience import Array
from dqn_cli.core.seeding import Stream, generator
from dqn_cli.distributed.ranks import ALONE, Team
from dqn_cli.envs.factory import make_envs
from dqn_cli.networks.network import build_network
from dqn_cli.replay.buffer import Replay
from dqn_cli.training.loop import Loop


def build_loop(
    config: Config, compute: Compute, initial_weights: dict[str, Array] | None = None, team: Team = ALONE
) -> Loop:
    """The caller closes the loop's environments."""
    torch.set_num_threads(compute.main_threads)
    keep_freed_memory()
    envs = make_envs(config.env, config.env.num_envs, hardware.usable_cores())
    try:
        network = build_network(config.network, envs.spec, generator(config.seed, Stream.NETWORK), compute.device)
        if initial_weights:
            network.load_weights(initial_weights)
        learner = Learner(config, network, compute, generator(config.seed, Stream.LEARNER, *team.seed_index))
        if initial_weights:
            # These weights were learnt against the statistics that came with them.
            learner.calibration.freeze()
        learner.optimizer.share_gradients, learner.calibration.pool = team.averager(compute.device), team.pool
        learner.optimizer.broadcast = team.broadcast if team.size > 1 else None
        explorer = make_explorer(config, envs.spec, generator(config.seed, Stream.EXPLORATION, *team.seed_index))
        replay = Replay(config, envs.spec, generator(config.seed, Stream.REPLAY, *team.seed_index))
    except BaseException:
        envs.close()
        raise
    return Loop(config, envs, explorer, replay, learner, team)

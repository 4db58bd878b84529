"""What a new run needs of its environment."""

from dqn_cli.config.schema import EnvConfig
from dqn_cli.envs.vector import require_autoreset_mode


def env_cautions(config: EnvConfig) -> list[str]:
    require_autoreset_mode(config)
    return []

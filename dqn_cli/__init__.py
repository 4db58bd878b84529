"""Deep Q-learning from a YAML file. The `dqn` command is the interface; names outside `__all__` are internal."""

__all__: list[str] = []

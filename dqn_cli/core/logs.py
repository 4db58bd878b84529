"""The records of logged steps."""

from dqn_cli.core.experience import Log, Piece

__all__ = ["Log", "Piece"]

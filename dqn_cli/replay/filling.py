"""Putting a log into a replay."""


def capacity_for_log(slots: int, num_envs: int, frame_stack: int) -> int:
    """A replay of this capacity, or more, keeps every step of a log with this many `slots`."""
    share = -(-slots // num_envs)
    return num_envs * ((share + frame_stack + 3) * 16 // 15 + 1)

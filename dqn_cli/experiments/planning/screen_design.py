"""Which switches each run of a screen turns: a two-level fractional factorial design of resolution IV.

A block is one environment and seed. It holds rows of a Hadamard matrix, each with its opposite. Within such a pair
every switch changes, and the block's own luck and every interaction of two switches cancel.
"""

import numpy as np

# Below this, Student's t is so large that the runs would show little.
LEAST_DEGREES = 6


def pairs_per_block(switches: int, blocks: int) -> int:
    """The fewest that use every row of the matrix, and leave enough runs to measure the noise."""
    pairs, order = 1, _order(switches)
    while pairs < order and (pairs * blocks < order or (2 * pairs - 1) * blocks - switches < LEAST_DEGREES):
        pairs *= 2
    return pairs


def block_rows(block: int, switches: int, pairs: int) -> list[str]:
    """A letter for each switch of each run: A for its first value, and B for its second.

    Blocks take the rows of one matrix in turn, and then of another that is shuffled anew, so more can be added.
    """
    order = _order(switches)
    cycle, first = divmod(block * pairs, order)
    rng = np.random.default_rng(cycle)
    # With column 0 and the powers of two among the columns, no row equals another or its opposite.
    columns = rng.permutation(sorted(range(order), key=lambda column: column.bit_count() > 1)[:switches]).tolist()
    flips, rows = rng.integers(2, size=switches).tolist(), rng.permutation(order)[first : first + pairs].tolist()
    return [
        "".join(
            "AB"[((row & column).bit_count() + flip + side) % 2] for column, flip in zip(columns, flips, strict=True)
        )
        for row in rows
        for side in (0, 1)
    ]


def _order(switches: int) -> int:
    return 1 << (switches - 1).bit_length()

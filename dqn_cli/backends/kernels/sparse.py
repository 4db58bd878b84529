"""The product of a sparse vector and a dense matrix. The bits of one word say which of the vector's entries count."""

from typing import Any, NamedTuple

from dqn_cli.backends.kernels.compiler import helper
from dqn_cli.backends.kernels.memory import Floats, Ints, at
from dqn_cli.backends.kernels.simd import fma, load, lowest_bit, splat, store, without_lowest_bit

WORD_BITS = 64


class Sparse(NamedTuple):
    bits: int
    factors: Floats
    factor_stride: int
    row_offsets: Ints
    """For each entry: where its row of the matrix begins."""


@helper
def _add_columns(sums: Floats, vector: Sparse, matrix: Floats, lanes: Any) -> None:
    values, bits = load(sums, 0, lanes), vector.bits
    while bits:
        entry, bits = lowest_bit(bits), without_lowest_bit(bits)
        row = load(matrix, vector.row_offsets[entry], lanes)
        values = fma(vector.factors[entry * vector.factor_stride], row, values)
    store(sums, 0, values)


@helper
def _add_columns_as_two(sums: Floats, vector: Sparse, matrix: Floats, width: int, lanes: Any, rest: Any) -> None:
    """LLVM would take one vector apart, where its width is no power of two. `width` is that of `lanes`."""
    first, second, bits = load(sums, 0, lanes), load(sums, width, rest), vector.bits
    while bits:
        entry, bits = lowest_bit(bits), without_lowest_bit(bits)
        factor, row = vector.factors[entry * vector.factor_stride], at(matrix, vector.row_offsets[entry])
        first, second = fma(factor, load(row, 0, lanes), first), fma(factor, load(row, width, rest), second)
    store(sums, 0, first)
    store(sums, width, second)


@helper
def add_sparse_product(sums: Floats, width: int, vector: Sparse, matrix: Floats) -> None:
    """96 sums fill AVX2's registers, less a few. 128 go as two halves, since 32 alone would wait on one another."""
    while width > 0:
        if width >= 96 and width != 128:
            done = 96
            _add_columns_as_two(sums, vector, matrix, 64, splat(0, 64), splat(0, 32))
        elif width >= 64:
            done = 64
            _add_columns(sums, vector, matrix, splat(0, 64))
        elif width == 48:
            done = 48
            _add_columns_as_two(sums, vector, matrix, 32, splat(0, 32), splat(0, 16))
        elif width == 32:
            done = 32
            _add_columns(sums, vector, matrix, splat(0, 32))
        else:
            done = 16
            _add_columns(sums, vector, matrix, splat(0, 16))
        sums, matrix, width = at(sums, done), at(matrix, done), width - done

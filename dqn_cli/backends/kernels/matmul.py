"""The matrix product."""

from typing import Any, NamedTuple

from numba.core import registry

from dqn_cli.backends.kernels.compiler import helper, kernel
from dqn_cli.backends.kernels.memory import Floats, at, read, scratch
from dqn_cli.backends.kernels.simd import LANES, fma, load, splat, store, transpose_8x8

# A tile of sums stays in registers: 12 of AVX2's 16 or of AVX-512's 32, or 24 of NEON's 32. A larger one would spill.
TILE_ROWS = 6
_FEATURES = registry.cpu_target.target_context.codegen().magic_tuple()[2]
TILE_COLUMNS = 2 * LANES if "+avx512f" in _FEATURES else LANES
# A panel of this many rows of the right matrix stays in the first-level cache.
PANEL_DEPTH = 320
_PANEL_FLOATS, _TILE_FLOATS = PANEL_DEPTH * TILE_COLUMNS, TILE_ROWS * TILE_COLUMNS


class Matrix(NamedTuple):
    values: Floats
    row_stride: int
    column_stride: int


class Product(NamedTuple):
    """out = alpha × left × right + beta × addend. The rows of `out` are contiguous, and parts share its columns out."""

    out: Matrix
    left: Matrix
    right: Matrix
    addend: Matrix
    alpha: float
    beta: float
    rows: int
    depth: int
    columns: int
    parts: int


@helper
def multiply_tile(
    tile: Floats, width: int, left: Matrix, rows: int, right: Floats, stride: int, depth: int, zero: Any
) -> None:
    """Up to `TILE_ROWS` rows of `left`, times as many columns of `right` as `zero` has lanes, which is `width`."""
    last, step = (rows - 1) * left.row_stride, left.row_stride
    row0, row1, row2 = left.values, at(left.values, min(step, last)), at(left.values, min(2 * step, last))
    row3, row4 = at(left.values, min(3 * step, last)), at(left.values, min(4 * step, last))
    row5 = at(left.values, min(5 * step, last))
    sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = zero
    for index in range(depth):
        values, k = load(right, index * stride, zero), index * left.column_stride
        sum0, sum1, sum2 = fma(row0[k], values, sum0), fma(row1[k], values, sum1), fma(row2[k], values, sum2)
        sum3, sum4, sum5 = fma(row3[k], values, sum3), fma(row4[k], values, sum4), fma(row5[k], values, sum5)
    store(tile, 0, sum0)
    store(tile, width, sum1)
    store(tile, 2 * width, sum2)
    store(tile, 3 * width, sum3)
    store(tile, 4 * width, sum4)
    store(tile, 5 * width, sum5)


@helper
def corner(matrix: Matrix, row: int, column: int) -> Matrix:
    first = at(matrix.values, row * matrix.row_stride + column * matrix.column_stride)
    return Matrix(first, matrix.row_stride, matrix.column_stride)


@helper
def _pack(panel: Floats, source: Matrix, depth: int, columns: int) -> None:
    done = 0
    if columns < TILE_COLUMNS:
        for index in range(0, depth * TILE_COLUMNS, LANES):
            store(panel, index, splat(0, LANES))
    elif source.column_stride == 1:
        done = depth
        for row in range(depth):
            store(panel, row * TILE_COLUMNS, load(source.values, row * source.row_stride, TILE_COLUMNS))
    elif source.row_stride == 1:
        done = depth // 8 * 8
        for column in range(0, TILE_COLUMNS, 8):
            for row in range(0, done, 8):
                block = corner(source, row, column).values
                transpose_8x8(block, source.column_stride, at(panel, row * TILE_COLUMNS + column), TILE_COLUMNS)
    for column in range(columns):
        for row in range(done, depth):
            panel[row * TILE_COLUMNS + column] = corner(source, row, column).values[0]


@helper
def _write(out: Matrix, tile: Floats, alpha: float, addend: Matrix, beta: float, rows: int, columns: int) -> None:
    if columns == TILE_COLUMNS and addend.column_stride == 1:
        for row in range(rows):
            values = load(tile, row * TILE_COLUMNS, TILE_COLUMNS) * alpha
            if beta:
                values = fma(beta, load(addend.values, row * addend.row_stride, TILE_COLUMNS), values)
            store(out.values, row * out.row_stride, values)
        return
    for row in range(rows):
        for column in range(columns):
            value = tile[row * TILE_COLUMNS + column] * alpha
            corner(out, row, column).values[0] = value + beta * corner(addend, row, column).values[0] if beta else value


@kernel
def multiply(address: int, part: int) -> None:
    job, panel, tile = read(address, Product), scratch(_PANEL_FLOATS), scratch(_TILE_FLOATS)
    panels, zero = -(-job.columns // TILE_COLUMNS), splat(0, TILE_COLUMNS)
    for index in range(part * panels // job.parts, (part + 1) * panels // job.parts):
        column = index * TILE_COLUMNS
        columns = min(job.columns - column, TILE_COLUMNS)
        for start in range(0, job.depth, PANEL_DEPTH):
            depth = min(job.depth - start, PANEL_DEPTH)
            addend, beta = (job.out, 1.0) if start else (job.addend, job.beta)
            _pack(panel, corner(job.right, start, column), depth, columns)
            for first in range(0, job.rows, TILE_ROWS):
                rows = min(job.rows - first, TILE_ROWS)
                multiply_tile(
                    tile, TILE_COLUMNS, corner(job.left, first, start), rows, panel, TILE_COLUMNS, depth, zero
                )
                _write(
                    corner(job.out, first, column), tile, job.alpha, corner(addend, first, column), beta, rows, columns
                )

"""Elementwise operations, reductions and gathers, on tensors with any strides."""

from typing import Any, NamedTuple

from dqn_cli.backends.kernels.compiler import helper, kernel
from dqn_cli.backends.kernels.memory import Bytes, Floats, Ints, at, read, scratch
from dqn_cli.backends.kernels.simd import LANES, fma, if_greater, load, splat, sqrt, store, total, transpose_8x8

COPY, MULTIPLY_ADD, MULTIPLY, DIVIDE, CLAMP, IF_POSITIVE, SQRT = range(7)
_THREE_VECTORS = 3 * LANES


@helper
def load_some(pointer: Floats, stride: int, count: int) -> Any:
    """Up to a vector of floats, and zeros after them."""
    if stride == 1 and count >= LANES:
        return load(pointer, 0, LANES)
    lanes = scratch(LANES)
    store(lanes, 0, splat(0, LANES))
    for lane in range(min(count, LANES)):
        lanes[lane] = pointer[lane * stride]
    return load(lanes, 0, LANES)


@helper
def store_some(pointer: Floats, stride: int, count: int, values: Any) -> None:
    if stride == 1 and count >= LANES:
        store(pointer, 0, values)
        return
    lanes = scratch(LANES)
    store(lanes, 0, values)
    for lane in range(min(count, LANES)):
        pointer[lane * stride] = lanes[lane]


class Axes(NamedTuple):
    """Sizes or strides."""

    outer: int
    middle: int
    inner: int


class Operand(NamedTuple):
    floats: Floats
    bytes: Bytes
    """The same address."""
    is_bytes: int
    strides: Axes


class Elementwise(NamedTuple):
    operation: int
    is_plain: int
    """Whether all are floats, and contiguous or constant along the inner axis."""
    sizes: Axes
    out: Operand
    a: Operand
    b: Operand
    c: Operand


@helper
def _fetch(operand: Operand, outer: int, middle: int, inner: int, count: int) -> Any:
    strides, first = operand.strides, _offset(operand.strides, outer, middle, inner)
    if operand.is_bytes:
        if strides.inner == 1 and count >= LANES:
            return load(operand.bytes, first, LANES)
        lanes = scratch(LANES)
        for lane in range(LANES):
            lanes[lane] = operand.bytes[first + min(lane, count - 1) * strides.inner]
        return load(lanes, 0, LANES)
    if strides.inner == 0:
        return splat(operand.floats[first], LANES)
    return load_some(at(operand.floats, first), strides.inner, count)


@helper
def _apply(operation: int, a: Any, b: Any, c: Any) -> Any:
    if operation == COPY:
        return a
    if operation == MULTIPLY_ADD:
        return fma(b, c, a)
    if operation == MULTIPLY:
        return a * b
    if operation == CLAMP:
        return if_greater(b, a, b, if_greater(a, c, c, a))
    if operation == IF_POSITIVE:
        return if_greater(a, 0, b, c)
    return a / b if operation == DIVIDE else sqrt(a)


@helper
def _offset(strides: Axes, outer: int, middle: int, inner: int) -> int:
    return outer * strides.outer + middle * strides.middle + inner * strides.inner


@helper
def _stream(operand: Operand, outer: int, middle: int, spare: Floats) -> tuple[Floats, int]:
    """Where a row's vectors are, and 1 if they advance. A constant is spread over the spare vector."""
    first = at(operand.floats, _offset(operand.strides, outer, middle, 0))
    if operand.strides.inner:
        return first, 1
    store(spare, 0, splat(first[0], LANES))
    return spare, 0


@helper
def _whole_vectors(job: Elementwise, outer: int, middle: int, count: int) -> None:
    spare, out = scratch(_THREE_VECTORS), at(job.out.floats, _offset(job.out.strides, outer, middle, 0))
    a, a_step = _stream(job.a, outer, middle, spare)
    b, b_step = _stream(job.b, outer, middle, at(spare, LANES))
    c, c_step = _stream(job.c, outer, middle, at(spare, 2 * LANES))
    for i in range(0, count, LANES):
        operands = load(a, i * a_step, LANES), load(b, i * b_step, LANES), load(c, i * c_step, LANES)
        store(out, i, _apply(job.operation, *operands))


@kernel
def elementwise(address: int, part: int) -> None:
    job, lanes = read(address, Elementwise), scratch(LANES)
    strides, plain = job.out.strides, job.sizes.inner // LANES * LANES if job.is_plain else 0
    for outer in range(job.sizes.outer):
        for middle in range(job.sizes.middle):
            if plain:
                _whole_vectors(job, outer, middle, plain)
            for inner in range(plain, job.sizes.inner, LANES):
                count, first = job.sizes.inner - inner, _offset(strides, outer, middle, inner)
                values = _fetch(job.a, outer, middle, inner, count)
                if job.operation != COPY:
                    b, c = _fetch(job.b, outer, middle, inner, count), _fetch(job.c, outer, middle, inner, count)
                    values = _apply(job.operation, values, b, c)
                if job.out.is_bytes:
                    store(lanes, 0, values)
                    for lane in range(min(count, LANES)):
                        job.out.bytes[first + lane * strides.inner] = int(lanes[lane])
                else:
                    store_some(at(job.out.floats, first), strides.inner, count, values)


class Transposition(NamedTuple):
    """A copy that is contiguous along the inner axis in `out`, and along the middle one in `source`, by blocks of 8."""

    out: Operand
    source: Operand
    sizes: Axes


@kernel
def transpose(address: int, part: int) -> None:
    job = read(address, Transposition)
    for outer in range(job.sizes.outer):
        for inner in range(0, job.sizes.inner, 8):
            for middle in range(0, job.sizes.middle, 8):
                source = at(job.source.floats, _offset(job.source.strides, outer, middle, inner))
                out = at(job.out.floats, _offset(job.out.strides, outer, middle, inner))
                transpose_8x8(source, job.source.strides.inner, out, job.out.strides.middle)


class Sum(NamedTuple):
    """Over the middle axis, into a contiguous `out`."""

    out: Floats
    source: Floats
    sizes: Axes
    strides: Axes
    squares: int


@kernel
def add_up(address: int, part: int) -> None:
    job = read(address, Sum)
    sizes, strides = job.sizes, job.strides
    # A vector lies across the inner axis if there is one, and otherwise along the sum.
    step, stride = (1, strides.inner) if sizes.inner > 1 else (LANES, strides.middle)
    for outer in range(sizes.outer):
        for inner in range(0, sizes.inner, LANES):
            sums, first = splat(0, LANES), at(job.source, outer * strides.outer + inner * strides.inner)
            for middle in range(0, sizes.middle, step):
                count = sizes.inner - inner if sizes.inner > 1 else sizes.middle - middle
                values = load_some(at(first, middle * strides.middle), stride, count)
                sums = sums + (values * values if job.squares else values)
            if sizes.inner > 1:
                store_some(at(job.out, outer * sizes.inner + inner), 1, sizes.inner - inner, sums)
            else:
                job.out[outer] = total(sums)


class Argmax(NamedTuple):
    """Of each row of a contiguous matrix. The first of equals wins, and a NaN wins outright, as in torch."""

    out: Ints
    source: Floats
    rows: int
    columns: int


@kernel
def argmax(address: int, part: int) -> None:
    job = read(address, Argmax)
    for row in range(job.rows):
        values, best = at(job.source, row * job.columns), 0
        for column in range(1, job.columns):
            if values[best] == values[best] and not values[column] <= values[best]:
                best = column
        job.out[row] = best


class Gather(NamedTuple):
    """Along the middle axis: `picked` gets the entries of `table` at `index`, or is added to them."""

    picked: Operand
    table: Operand
    index: Ints
    index_strides: Axes
    sizes: Axes
    choices: int
    scatters: int


@kernel
def gather(address: int, part: int) -> None:
    job = read(address, Gather)
    for outer in range(job.sizes.outer):
        for middle in range(job.sizes.middle):
            for inner in range(job.sizes.inner):
                # Clamped, so that not even a damaged replay can reach other memory.
                choice = min(max(job.index[_offset(job.index_strides, outer, middle, inner)], 0), job.choices - 1)
                entry = at(job.table.floats, _offset(job.table.strides, outer, choice, inner))
                picked = at(job.picked.floats, _offset(job.picked.strides, outer, middle, inner))
                if job.scatters:
                    entry[0] += picked[0]
                else:
                    picked[0] = entry[0]

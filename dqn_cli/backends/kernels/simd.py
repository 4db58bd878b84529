"""Vectors of floats for numba. LLVM splits each into the registers that the processor has: AVX2, AVX-512 or NEON.

Where a function takes `lanes`, that is a constant, or a vector of the wanted width. Numbers may stand in for vectors.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
_FLOAT, _INDEX, _WORD = ir.FloatType(), ir.IntType(32), ir.IntType(64)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(name=f"Vector{lanes}")


@register_model(Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_FLOAT, vector.lanes))


def _vector_of(lanes: Any) -> Any:
    return lanes if isinstance(lanes, Vector) else Vector(lanes.literal_value)


def _address(builder: Any, pointer: Any, index: Any, pointee: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), pointee.as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INDEX, len(lanes)), lanes))


def _widen(context: Any, builder: Any, value: Any, kind: Any, lanes: int) -> Any:
    if isinstance(kind, Vector):
        return value
    number = context.cast(builder, value, kind, types.float32)
    one = builder.insert_element(ir.Constant(ir.VectorType(_FLOAT, 1), None), number, _INDEX(0))
    return _shuffle(builder, one, one, [0] * lanes)


def _llvm(builder: Any, name: str, result: Any, *arguments: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{arguments[-1].type.count}f32")
    return builder.call(function, arguments, **flags)


def _by_lane(emit: Callable[..., Any], *kinds: Any, result: Any = None) -> tuple[Any, Callable[..., Any]]:
    """The signature and the code of an operation on vectors."""
    vector = next(kind for kind in kinds if isinstance(kind, Vector))

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_widen(context, builder, value, kind, vector.lanes) for value, kind in pairs))

    return (result or vector)(*kinds), code


def _define_operator(function: Any, instruction: str) -> None:
    @type_callable(function)
    def typer(_: Any) -> Any:
        return lambda left, right: left if isinstance(left, Vector) else None

    @lower_builtin(function, Vector, types.Any)
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, code = _by_lane(getattr(ir.IRBuilder, instruction), *signature.args)
        return code(context, builder, signature, arguments)


for _operator in {operator.add: "fadd", operator.sub: "fsub", operator.mul: "fmul", operator.truediv: "fdiv"}.items():
    _define_operator(*_operator)


@intrinsic(prefer_literal=True)
def splat(_: Any, number: Any, lanes: Any) -> Any:
    vector = _vector_of(lanes)
    return vector(number, lanes), lambda context, builder, _, given: _widen(
        context, builder, given[0], number, vector.lanes
    )


@intrinsic(prefer_literal=True)
def load(_: Any, pointer: Any, index: Any, lanes: Any) -> Any:
    """From floats or from bytes."""
    vector = _vector_of(lanes)

    def code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        stored = ir.VectorType(context.get_value_type(pointer.dtype), vector.lanes)
        values = builder.load(_address(builder, arguments[0], arguments[1], stored), align=1)
        return values if pointer.dtype == types.float32 else builder.uitofp(values, context.get_value_type(vector))

    return vector(pointer, types.int64, lanes), code


@intrinsic
def load_4x4(_: Any, pointer: Any, stride: Any) -> Any:
    """Four rows of four bytes."""

    def code(_context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        rows = ir.Constant(ir.VectorType(_INDEX, 4), None)
        for row in range(4):
            address = _address(builder, arguments[0], builder.mul(arguments[1], _WORD(row)), _INDEX)
            rows = builder.insert_element(rows, builder.load(address, align=1), _INDEX(row))
        return builder.uitofp(builder.bitcast(rows, ir.VectorType(ir.IntType(8), 16)), ir.VectorType(_FLOAT, 16))

    return Vector(16)(pointer, types.int64), code


@intrinsic
def store(_: Any, pointer: Any, index: Any, vector: Any) -> Any:
    def code(_context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(builder, arguments[0], arguments[1], arguments[2].type), align=4)

    return types.void(pointer, types.int64, vector), code


@intrinsic
def fma(_: Any, left: Any, right: Any, addend: Any) -> Any:
    return _by_lane(lambda builder, *given: _llvm(builder, "fmuladd", given[0].type, *given), left, right, addend)


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    return _by_lane(lambda builder, values: _llvm(builder, "sqrt", values.type, values), vector)


@intrinsic
def if_greater(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """A NaN is not greater."""

    def emit(builder: Any, *given: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *given[:2]), *given[2:])

    return _by_lane(emit, left, right, then, otherwise)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def emit(builder: Any, values: Any) -> Any:
        return _llvm(builder, "vector.reduce.fadd", _FLOAT, _FLOAT(0), values, fastmath=("reassoc",))

    return _by_lane(emit, vector, result=types.float32)


def _bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), _WORD)


@intrinsic
def nonzero_bits(_: Any, vector: Any) -> Any:
    def emit(builder: Any, values: Any) -> Any:
        return _bits(builder, builder.fcmp_unordered("!=", values, ir.Constant(values.type, None)))

    return _by_lane(emit, vector, result=types.int64)


@intrinsic
def mark_differences(_: Any, marks: Any, left: Any, right: Any) -> Any:
    """Treats a vector as plain bytes, and makes each nonzero where the bytes at two pointers differ."""

    def code(_context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        kind = ir.VectorType(_INDEX, marks.lanes)
        rows = (builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1) for pointer in arguments[1:])
        return builder.bitcast(builder.or_(builder.bitcast(arguments[0], kind), builder.xor(*rows)), arguments[0].type)

    return marks(marks, left, right), code


@intrinsic
def marked_bits(_: Any, marks: Any) -> Any:
    """A bit for each nonzero byte."""

    def emit(builder: Any, values: Any) -> Any:
        kind = ir.VectorType(ir.IntType(8), 4 * marks.lanes)
        return _bits(builder, builder.icmp_unsigned("!=", builder.bitcast(values, kind), ir.Constant(kind, None)))

    return _by_lane(emit, marks, result=types.int64)


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    return bits(bits), lambda _context, builder, _, given: builder.cttz(given[0], ir.IntType(1)(1))


@intrinsic
def without_lowest_bit(_: Any, bits: Any) -> Any:
    """Numba's own subtraction may not overflow, which this one does where only the highest bit is set."""
    return bits(bits), lambda _context, builder, _, given: builder.and_(given[0], builder.sub(given[0], _WORD(1)))


@intrinsic
def transpose_8x8(_: Any, source: Any, source_stride: Any, target: Any, target_stride: Any) -> Any:
    def code(_context: Any, builder: Any, _: Any, arguments: Any) -> None:
        def row(pointer: Any, stride: Any, index: int) -> Any:
            return _address(builder, pointer, builder.mul(stride, _WORD(index)), ir.VectorType(_FLOAT, 8))

        rows = [builder.load(row(arguments[0], arguments[1], index), align=4) for index in range(8)]
        # Swaps the off-diagonal blocks, of side 4, 2 and then 1.
        for side in (4, 2, 1):
            upper = [8 + lane - side if lane & side else lane for lane in range(8)]
            for index in (index for index in range(8) if not index & side):
                pair = rows[index], rows[index + side]
                rows[index] = _shuffle(builder, *pair, upper)
                rows[index + side] = _shuffle(builder, *pair, [lane + side for lane in upper])
        for index, values in enumerate(rows):
            builder.store(values, row(arguments[2], arguments[3], index), align=4)

    return types.void(source, types.int64, target, types.int64), code

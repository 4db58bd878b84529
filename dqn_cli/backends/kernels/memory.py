"""Raw memory for kernels. A job is a NamedTuple, laid out as 64-bit words: numbers, and the addresses of tensors."""

import itertools
import struct
from typing import Annotated, Any, get_args

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

Floats = Annotated[Any, types.CPointer(types.float32)]
Doubles = Annotated[Any, types.CPointer(types.float64)]
Ints = Annotated[Any, types.CPointer(types.int64)]
Bytes = Annotated[Any, types.CPointer(types.uint8)]

_WORD = ir.IntType(64)
_DOUBLE, _BITS = struct.Struct("d"), struct.Struct("q")


def words(job: tuple[Any, ...]) -> list[int]:
    laid_out: list[int] = []
    for value in job:
        if isinstance(value, int):
            laid_out.append(value)
        elif isinstance(value, tuple):
            laid_out += words(value)
        else:
            laid_out.append(_BITS.unpack(_DOUBLE.pack(value))[0] if isinstance(value, float) else value.data_ptr())
    return laid_out


def _type_of(annotation: Any) -> Any:
    if hasattr(annotation, "_fields"):
        return types.BaseTuple.from_types(list(map(_type_of, annotation.__annotations__.values())), annotation)
    return get_args(annotation)[1] if get_args(annotation) else types.float64 if annotation is float else types.int64


@intrinsic
def read(_: Any, address: Any, job_class: Any) -> Any:
    """The job that `words` laid out at this address."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, count = builder.inttoptr(arguments[0], _WORD.as_pointer()), itertools.count()

        def value(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [value(field) for field in kind])
            word, wanted = builder.load(builder.gep(first, [_WORD(next(count))])), context.get_value_type(kind)
            return builder.inttoptr(word, wanted) if isinstance(kind, types.CPointer) else builder.bitcast(word, wanted)

        return value(signature.return_type)

    return _type_of(job_class.instance_class)(types.int64, job_class), code


@intrinsic
def at(_: Any, pointer: Any, index: Any) -> Any:
    """The pointer, moved on by this many elements."""
    return pointer(pointer, types.int64), lambda _context, builder, _signature, given: builder.gep(given[0], given[1:])


def _on_stack(element: Any, count: Any) -> Any:
    def code(context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        with builder.goto_entry_block():
            pointer = builder.alloca(context.get_value_type(element), count.literal_value)
        pointer.align = 64
        return pointer

    return types.CPointer(element)(count), code


@intrinsic(prefer_literal=True)
def scratch(_: Any, count: Any) -> Any:
    """Floats on the stack."""
    return _on_stack(types.float32, count)


@intrinsic(prefer_literal=True)
def scratch_ints(_: Any, count: Any) -> Any:
    return _on_stack(types.int64, count)


@intrinsic
def fetch_add(_: Any, pointer: Any, amount: Any) -> Any:
    def code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", *arguments, "seq_cst")

    return types.int64(pointer, types.int64), code


@intrinsic
def exchange(_: Any, pointer: Any, value: Any) -> Any:
    def code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("xchg", *arguments, "seq_cst")

    return types.int64(pointer, types.int64), code


@intrinsic
def peek(_: Any, pointer: Any) -> Any:
    """Reads what another thread may be writing."""
    return types.int64(pointer), lambda _context, builder, _, given: builder.load_atomic(given[0], "acquire", 8)


@intrinsic
def call(_: Any, function: Any, first: Any, second: Any) -> Any:
    """Calls the C function at this address with two integers."""

    def code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_WORD, _WORD])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])

    return types.void(types.int64, types.int64, types.int64), code

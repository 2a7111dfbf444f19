"""Vector operations for images: unsigned integers in memory, eight float32 lanes in registers."""

from typing import Any

from llvmlite import ir
from numba import types

from gpufgt._cpu.simd import Emitter, Vector, intrinsic, operation

_FLOATS = Vector(types.float32)
LANES = _FLOATS.count


@intrinsic
def load_levels(typing: Any, array: Any, position: Any) -> Any:
    """Eight uint8 or uint16 elements from a flat position, as floats."""

    def emit(e: Emitter) -> Any:
        levels = e.builder.load(e.address(0, e.integer(1), LANES), align=1)
        return e.builder.uitofp(levels, ir.VectorType(ir.FloatType(), LANES))

    return operation(_FLOATS, (array, position), emit)


@intrinsic
def store_levels(typing: Any, array: Any, position: Any, value: Any) -> Any:
    """Truncate floats that the array's unsigned type can hold, and write them from a flat position."""

    def emit(e: Emitter) -> None:
        levels = e.builder.fptoui(e.values[2], ir.VectorType(ir.IntType(array.dtype.bitwidth), LANES))
        e.builder.store(levels, e.address(0, e.integer(1), LANES), align=1)

    return operation(types.none, (array, position, value), emit)


@intrinsic
def count_from(typing: Any, first: Any) -> Any:
    """`first`, `first + 1` and so on."""
    steps = ir.VectorType(ir.FloatType(), LANES)([float(lane) for lane in range(LANES)])
    return operation(_FLOATS, (first,), lambda e: e.builder.fadd(e.vector(0, _FLOATS), steps))


@intrinsic
def divide(typing: Any, a: Any, b: Any) -> Any:
    """`a / b`, where `b` is a vector."""
    return operation(b, (a, b), lambda e: e.builder.fdiv(e.vector(0, b), e.values[1]))


@intrinsic
def square_root(typing: Any, value: Any) -> Any:
    return operation(value, (value,), lambda e: e.call("sqrt", e.values[0]))


@intrinsic
def all_at_least(typing: Any, value: Any, bound: Any) -> Any:
    """Whether every lane has reached `bound`."""

    def emit(e: Emitter) -> Any:
        short = e.builder.fcmp_ordered("<", e.values[0], e.vector(1, value))
        bits = e.builder.bitcast(short, ir.IntType(value.count))
        return e.builder.icmp_unsigned("==", bits, bits.type(0))

    return operation(types.boolean, (value, bound), emit)

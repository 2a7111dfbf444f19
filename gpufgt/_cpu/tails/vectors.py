"""Operations on vectors that read or write their bits, by which a pack chooses the sources that matter."""

from typing import Any

from llvmlite import ir
from numba import types

from gpufgt._cpu.simd import Emitter, intrinsic, operation

_FIXED_POINT = 1023.0 + 2.0**32
"""Added to an exponent, this leaves it biased in the low half of a float64, with 20 bits after the point."""


@intrinsic
def powers_above(typing: Any, exponents: Any) -> Any:
    """`tree.power_above` in each lane, to five digits. Exponents are at most 127, and the least result is zero."""

    def emit(e: Emitter) -> Any:
        floats, count = e.values[0].type, exponents.count
        integers = ir.VectorType(ir.IntType(exponents.dtype.bitwidth), count)
        clamped = e.pick(">", e.values[0], floats([-127.0 if count == 8 else -1023.0] * count))
        if count == 8:
            scaled = e.call("fmuladd", clamped, floats([2.0**23] * 8), floats([127 * 2.0**23] * 8))
            return e.builder.bitcast(e.builder.fptosi(scaled, integers), floats)
        fixed = e.builder.bitcast(e.builder.fadd(clamped, floats([_FIXED_POINT] * 4)), integers)
        return e.builder.bitcast(e.builder.shl(fixed, integers([32] * 4)), floats)

    return operation(exponents, (exponents,), emit)


@intrinsic
def logs_below(typing: Any, values: Any) -> Any:
    """The inverse of `powers_above` in float64: up to 0.09 below the base-two log, and -1023 for zero."""

    def emit(e: Emitter) -> Any:
        floats, integers = e.values[0].type, ir.VectorType(ir.IntType(64), 4)
        high_half = e.builder.lshr(e.builder.bitcast(e.values[0], integers), integers([32] * 4))
        fixed = e.builder.or_(high_half, e.builder.bitcast(floats([2.0**32] * 4), integers))
        return e.builder.fsub(e.builder.bitcast(fixed, floats), floats([_FIXED_POINT] * 4))

    return operation(values, (values,), emit)


@intrinsic
def negative_lanes(typing: Any, values: Any) -> Any:
    """A bit for each lane whose sign is set."""

    def emit(e: Emitter) -> Any:
        integers = ir.VectorType(ir.IntType(values.dtype.bitwidth), values.count)
        signs = e.builder.icmp_signed("<", e.builder.bitcast(e.values[0], integers), integers(None))
        return e.builder.zext(e.builder.bitcast(signs, ir.IntType(values.count)), ir.IntType(64))

    return operation(types.int64, (values,), emit)


@intrinsic
def count_bits(typing: Any, mask: Any) -> Any:
    return operation(types.int64, (types.int64,), lambda e: e.builder.ctpop(e.values[0]))

"""The vector operations that people's loops need, besides those of `gpufgt._cpu.simd`. All are on float32."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from gpufgt._cpu.simd import Emitter, Vector, intrinsic, operation

_FLOATS = Vector(types.float32)
LANES = _FLOATS.count
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


def _constant(number: float) -> Any:
    return ir.VectorType(ir.FloatType(), LANES)([float(number)] * LANES)


@intrinsic
def load_bytes(typing: Any, array: Any, position: Any) -> Any:
    """The values of a uint8 array from `position` on."""

    def emit(e: Emitter) -> Any:
        return e.builder.uitofp(e.builder.load(e.address(0, e.integer(1), LANES), align=1), _constant(0).type)

    return operation(_FLOATS, (array, position), emit)


@intrinsic
def load_colors(typing: Any, array: Any, position: Any) -> Any:
    """The red, green and blue of the uint8 pixels from byte `position` on."""
    result = types.UniTuple(_FLOATS, 3)

    def emit(e: Emitter) -> Any:
        pixels = e.builder.load(e.address(0, e.integer(1), 3 * LANES), align=1)
        channels = (e.shuffle(pixels, pixels, range(first, 3 * LANES, 3)) for first in range(3))
        return e.context.make_tuple(e.builder, result, [e.builder.uitofp(each, _constant(0).type) for each in channels])

    return operation(result, (array, position), emit)


@intrinsic
def look_up(typing: Any, table: Any, stride: Any, slots: Any, position: Any) -> Any:
    """A vector from each of the four rows of `table`, which lie `stride` apart, at the `slots` from `position` on."""
    result = types.UniTuple(_FLOATS, 4)

    def emit(e: Emitter) -> Any:
        build, stride, rows = e.builder, e.integer(1), [_constant(0)] * 4
        for lane in range(LANES):
            at = build.zext(build.load(e.address(2, build.add(e.integer(3), stride.type(lane)))), stride.type)
            for row in range(4):
                rows[row] = build.insert_element(rows[row], build.load(e.address(0, at)), _INTEGERS.element(lane))
                at = build.add(at, stride)
        return e.context.make_tuple(build, result, rows)

    return operation(result, (table, stride, slots, position), emit)


@intrinsic
def store_bytes(typing: Any, array: Any, position: Any, value: Any) -> Any:
    """Write the whole parts of lanes from 0 to 255 into a uint8 array."""

    def emit(e: Emitter) -> None:
        narrow = e.builder.trunc(e.builder.fptosi(e.values[2], _INTEGERS), ir.VectorType(ir.IntType(8), LANES))
        e.builder.store(narrow, e.address(0, e.integer(1), LANES), align=1)

    return operation(types.none, (array, position, value), emit)


@intrinsic
def absolute(typing: Any, value: Any) -> Any:
    return operation(value, (value,), lambda e: e.call("fabs", e.values[0]))


@intrinsic
def divide(typing: Any, a: Any, b: Any) -> Any:
    return operation(_FLOATS, (a, b), lambda e: e.builder.fdiv(e.vector(0, _FLOATS), e.vector(1, _FLOATS)))


@intrinsic
def clamp(typing: Any, value: Any, low: Any, high: Any) -> Any:
    """Each lane held between two limits."""

    def emit(e: Emitter) -> Any:
        return e.pick("<", e.pick(">", e.values[0], e.vector(1, value)), e.vector(2, value))

    return operation(value, (value, low, high), emit)


@intrinsic
def all_negative(typing: Any, value: Any) -> Any:
    def emit(e: Emitter) -> Any:
        signs = e.builder.bitcast(e.builder.fcmp_ordered("<", e.values[0], _constant(0)), ir.IntType(LANES))
        return e.builder.icmp_unsigned("==", signs, signs.type(-1))

    return operation(types.boolean, (value,), emit)


@intrinsic
def as_bits(typing: Any, value: Any) -> Any:
    """The floats whose bits spell these whole numbers."""

    def emit(e: Emitter) -> Any:
        return e.builder.bitcast(e.builder.fptosi(e.values[0], _INTEGERS), e.values[0].type)

    return operation(value, (value,), emit)


@intrinsic
def log(typing: Any, value: Any) -> Any:
    """The natural log of positive, normal lanes, within 2e-5."""
    # The Chebyshev interpolant of log(1 + f) / f on [0, 1], so that log(1) is exactly 0.
    series = np.polynomial.Chebyshev.interpolate(lambda f: np.log1p(f) / f, 5, [0, 1])
    coefficients = series.convert(kind=np.polynomial.Polynomial).coef

    def emit(e: Emitter) -> Any:
        build, floats, bits = e.builder, e.values[0].type, e.builder.bitcast(e.values[0], _INTEGERS)
        exponent = build.fsub(build.sitofp(build.lshr(bits, _INTEGERS([23] * LANES)), floats), _constant(127))
        mantissa = build.sitofp(build.and_(bits, _INTEGERS([2**23 - 1] * LANES)), floats)
        fraction, ratio = build.fmul(mantissa, _constant(2**-23)), _constant(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            ratio = e.call("fmuladd", ratio, fraction, _constant(coefficient))
        return e.call("fmuladd", ratio, fraction, build.fmul(exponent, _constant(math.log(2))))

    return operation(value, (value,), emit)

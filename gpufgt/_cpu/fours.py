"""Operations on tuples of four vectors or scalars, the unit in which the hot loops fill the registers.

They are intrinsics rather than helpers because Numba takes a tenth of a second to compile each helper.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from gpufgt._cpu.simd import Emitter, Vector, intrinsic, operation


def _members(e: Emitter, argument: int) -> list[Any]:
    return cgutils.unpack_tuple(e.builder, e.values[argument], 4)


def _vectors(e: Emitter, argument: int, kind: Vector) -> list[Any]:
    return [e.spread(value, e.kinds[argument].dtype, kind) for value in _members(e, argument)]


def _addresses(e: Emitter, count: int) -> list[Any]:
    """For the arguments (array, position, apart), where `apart` is a stride or a tuple of four offsets."""
    if isinstance(e.kinds[2], types.Integer):
        offsets = [e.builder.mul(e.integer(2), e.integer(2).type(i)) for i in range(4)]
    else:
        offsets = _members(e, 2)
    return [e.address(0, e.builder.add(e.integer(1), offset), count) for offset in offsets]


def _reading(member: Any, count: int, kinds: tuple[Any, ...]) -> Any:
    def emit(e: Emitter) -> Any:
        return cgutils.pack_array(e.builder, [e.builder.load(at, align=4) for at in _addresses(e, count)])

    return operation(types.UniTuple(member, 4), kinds, emit)


@intrinsic
def items(typing: Any, array: Any, position: Any, apart: Any) -> Any:
    """Four elements from `position` on, a stride apart or at a tuple of offsets."""
    return _reading(array.dtype, 1, (array, position, apart))


@intrinsic
def load(typing: Any, array: Any, position: Any, apart: Any) -> Any:
    """Four vectors, placed as for `items`."""
    return _reading(Vector(array.dtype), Vector(array.dtype).count, (array, position, apart))


@intrinsic
def store(typing: Any, array: Any, position: Any, apart: Any, values: Any) -> Any:
    def emit(e: Emitter) -> None:
        for at, value in zip(_addresses(e, values.dtype.count), _members(e, 3), strict=True):
            e.builder.store(value, at, align=4)

    return operation(types.none, (array, position, apart, values), emit)


@intrinsic
def zeros(typing: Any, like: Any) -> Any:
    kind = types.UniTuple(Vector(like.dtype), 4)
    return operation(kind, (like,), lambda e: e.context.get_constant_null(kind))


def _each(kinds: tuple[Any, ...], combine: Any) -> Any:
    """For the arguments (sums, four, vector): `combine(e, sum, member, vector)` four times."""
    kind = kinds[0].dtype

    def emit(e: Emitter) -> Any:
        pairs = zip(_members(e, 0), _vectors(e, 1, kind), strict=True)
        return cgutils.pack_array(e.builder, [combine(e, *pair, e.values[2]) for pair in pairs])

    return operation(kinds[0], kinds, emit)


@intrinsic
def add_products(typing: Any, sums: Any, four: Any, vector: Any) -> Any:
    """`sums[i] + four[i] * vector`."""
    return _each((sums, four, vector), lambda e, total, a, b: e.call("fmuladd", a, b, total))


@intrinsic
def less_squares(typing: Any, sums: Any, four: Any, vector: Any) -> Any:
    """`sums[i] - (vector - four[i]) ** 2`."""

    def combine(e: Emitter, total: Any, a: Any, b: Any) -> Any:
        gap = e.builder.fsub(b, a)
        return e.call("fmuladd", e.builder.fneg(gap), gap, total)

    return _each((sums, four, vector), combine)


@intrinsic
def dot(typing: Any, vectors: Any, scalars: Any) -> Any:
    """The sum of `vectors[i] * scalars[i]`, from the last to the first."""

    def emit(e: Emitter) -> Any:
        *pairs, last = zip(_members(e, 0), _vectors(e, 1, vectors.dtype), strict=True)
        total = e.builder.fmul(*last)
        for pair in reversed(pairs):
            total = e.call("fmuladd", *pair, total)
        return total

    return operation(vectors.dtype, (vectors, scalars), emit)

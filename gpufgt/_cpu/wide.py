"""Float64 vectors of any number of lanes, which LLVM splits over several registers.

They take the operations of `simd.py`. One line then does for a whole group of points, so loops compile sooner.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from gpufgt._cpu.simd import Emitter, Vector, intrinsic, operation

_with_constants: Any = extending.intrinsic(prefer_literal=True)


class Wide(Vector):
    def __init__(self, count: int) -> None:
        self.dtype, self.count = types.float64, count
        types.Type.__init__(self, name=f"Wide({count})")


@extending.register_model(Wide)
class _WideModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Wide) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.DoubleType(), kind.count))


@_with_constants
def load(typing: Any, array: Any, position: Any, lanes: Any) -> Any:
    """So many `lanes`, a constant, from `position` on."""
    kind = Wide(lanes.literal_value)
    return operation(
        kind, (array, position, lanes), lambda e: e.builder.load(e.address(0, e.integer(1), kind.count), align=8)
    )


@_with_constants
def full(typing: Any, lanes: Any, value: Any) -> Any:
    kind = Wide(lanes.literal_value)
    return operation(kind, (lanes, value), lambda e: e.vector(1, kind))


@intrinsic
def add_to(typing: Any, array: Any, position: Any, value: Any) -> Any:
    """Add the lanes to the elements from `position` on."""

    def emit(e: Emitter) -> None:
        at = e.address(0, e.integer(1), value.count)
        e.builder.store(e.builder.fadd(e.builder.load(at, align=8), e.values[2]), at, align=8)

    return operation(types.none, (array, position, value), emit)


@intrinsic
def fold(typing: Any, value: Any) -> Any:
    """Four partial sums of the lanes."""

    def emit(e: Emitter) -> Any:
        rest = e.values[0]
        while (count := rest.type.count) > 4:
            rest = e.builder.fadd(*(e.shuffle(rest, rest, range(at, at + count // 2)) for at in (0, count // 2)))
        return rest

    return operation(Vector(types.float64), (value,), emit)


@intrinsic
def add_square(typing: Any, total: Any, offset: Any, factor: Any) -> Any:
    """`total + offset ** 2 * factor`. The square is rounded, and a factor that is a power of two adds no rounding.

    So ties on a sphere fall as in scikit-learn.
    """

    def emit(e: Emitter) -> Any:
        square = e.builder.fmul(e.values[1], e.values[1])
        return e.call("fmuladd", square, e.vector(2, total), e.values[0])

    return operation(total, (total, offset, factor), emit)


@intrinsic
def sqrt(typing: Any, value: Any) -> Any:
    return operation(value, (value,), lambda e: e.call("sqrt", e.values[0]))


@intrinsic
def divide(typing: Any, top: Any, bottom: Any) -> Any:
    return operation(bottom, (top, bottom), lambda e: e.builder.fdiv(e.vector(0, bottom), e.values[1]))


@intrinsic
def at_most(typing: Any, value: Any, limit: Any) -> Any:
    """A bit for each lane, set where `value <= limit`."""

    def emit(e: Emitter) -> Any:
        flags = e.builder.fcmp_ordered("<=", e.values[0], e.vector(1, value))
        return e.builder.zext(e.builder.bitcast(flags, ir.IntType(value.count)), ir.IntType(64))

    return operation(types.int64, (value, limit), emit)


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set. There must be one."""
    return operation(types.int64, (types.int64,), lambda e: e.builder.cttz(e.values[0], cgutils.true_bit))


@intrinsic
def where_at_most(typing: Any, value: Any, limit: Any, then: Any) -> Any:
    """`then` in the lanes where `value <= limit`, and zero in the rest, NaN among them."""

    def emit(e: Emitter) -> Any:
        flags = e.builder.fcmp_ordered("<=", e.values[0], e.vector(1, value))
        return e.builder.select(flags, e.values[2], e.values[2].type(None))

    return operation(value, (value, limit, then), emit)


@intrinsic
def without_lane(typing: Any, value: Any, lane: Any) -> Any:
    """`value`, with zero in one lane."""
    zero = ir.DoubleType()(0.0)
    return operation(value, (value, lane), lambda e: e.builder.insert_element(e.values[0], zero, e.integer(1)))

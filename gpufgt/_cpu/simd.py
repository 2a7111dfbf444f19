"""Explicit 256-bit vectors for Numba loops: 8 float32 or 4 float64 lanes.

Numba's own vectoriser gives up on short loops, reductions and `exp`. These map straight to LLVM's portable
vector instructions. Vectors support `+`, `-` and `*` with each other and with scalars. Positions are flat
offsets into C-contiguous arrays of any shape, and `NUMBA_BOUNDSCHECK=1` checks them too.
"""

import ctypes
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model

from gpufgt._cpu.recycling import allocate

VECTOR_BITS = 256
_INT32 = ir.IntType(32)

# Callers do not pass an intrinsic's first parameter, so its own signature would mislead the type checker.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = VECTOR_BITS // dtype.bitwidth
        super().__init__(name=f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.count))


class Emitter:
    """The few LLVM idioms that the operations below share."""

    def __init__(self, context: Any, builder: Any, kinds: Any, values: Any) -> None:
        self.context, self.builder, self.kinds, self.values = context, builder, kinds, values

    def integer(self, argument: int) -> Any:
        return self.context.cast(self.builder, self.values[argument], self.kinds[argument], types.intp)

    def address(self, argument: int, position: Any, count: int = 1) -> Any:
        """A pointer to `count` elements of an array argument."""
        if self.context.enable_boundscheck:
            for index in (position, self.builder.add(position, position.type(count - 1))):
                cgutils.do_boundscheck(self.context, self.builder, index, self._field(argument, "nitems"))
        element = self.context.get_data_type(self.kinds[argument].dtype)
        pointer = self.builder.gep(self._field(argument, "data"), [position], inbounds=True)
        return pointer if count == 1 else self.builder.bitcast(pointer, ir.VectorType(element, count).as_pointer())

    def _field(self, argument: int, name: str) -> Any:
        """Of an array. Numba's `make_array` would copy the whole record, for LLVM to take apart again."""
        return self.context.data_model_manager[self.kinds[argument]].get(self.builder, self.values[argument], name)

    def vector(self, argument: int, kind: Vector) -> Any:
        """An argument as a vector."""
        return self.spread(self.values[argument], self.kinds[argument], kind)

    def spread(self, value: Any, given: Any, kind: Vector) -> Any:
        """A vector as it is, or a scalar in every lane."""
        if isinstance(given, Vector):
            return value
        value = self.context.cast(self.builder, value, given, kind.dtype)
        first = self.builder.insert_element(ir.VectorType(value.type, kind.count)(None), value, _INT32(0))
        return self.shuffle(first, first, [0] * kind.count)

    def shuffle(self, first: Any, second: Any, lanes: Any) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(lanes))(list(lanes)))

    def call(self, name: str, *values: Any) -> Any:
        kind = values[0].type
        suffix = f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else "f64"
        declared = ir.FunctionType(kind, [kind] * len(values))
        function = cgutils.get_or_insert_function(self.builder.module, declared, f"llvm.{name}.{suffix}")
        return self.builder.call(function, values)

    def prefetch(self, position: Any) -> None:
        pointer = self.builder.bitcast(self.builder.gep(self._field(0, "data"), [position]), cgutils.voidptr_t)
        declared = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(self.builder.module, declared, "llvm.prefetch.p0")
        self.builder.call(function, [pointer, _INT32(0), _INT32(3), _INT32(1)])

    def pick(self, comparison: str, first: Any, second: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(comparison, first, second), first, second)

    def convert(self, value: Any, dtype: Any) -> Any:
        """Lanes of floats as another real type, or truncated to integers."""
        wanted = ir.VectorType(self.context.get_data_type(dtype), value.type.count)
        if wanted == value.type:
            return value
        if isinstance(dtype, types.Integer):
            return self.builder.fptosi(value, wanted)
        return (self.builder.fpext if dtype == types.float64 else self.builder.fptrunc)(value, wanted)


def operation(result: Any, kinds: tuple[Any, ...], emit: Callable[[Emitter], Any]) -> Any:
    """What an intrinsic returns to Numba: its signature, and a generator of its code."""

    def generate(context: Any, builder: Any, called: Any, values: Any) -> Any:
        value = emit(Emitter(context, builder, called.args, values))
        return context.get_dummy_value() if result is types.none else value

    return signature(result, *kinds), generate


def _vector_among(*kinds: Any) -> Vector:
    return next(kind for kind in kinds if isinstance(kind, Vector))


def _define_operator(symbols: tuple[Any, ...], instruction: str) -> None:
    class Typing(AbstractTemplate):
        def generic(self, kinds: Any, keywords: Any) -> Any:
            vectors = {kind for kind in kinds if isinstance(kind, Vector)}
            return signature(vectors.pop(), *kinds) if len(vectors) == 1 else None

    def generate(context: Any, builder: Any, called: Any, values: Any) -> Any:
        emit = Emitter(context, builder, called.args, values)
        return getattr(builder, instruction)(*(emit.vector(i, called.return_type) for i in range(2)))

    for symbol in symbols:
        infer_global(symbol)(Typing)
        for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(symbol, *kinds)(generate)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")


@intrinsic
def lanes(typing: Any, array: Any) -> Any:
    """How many of the array's elements make a vector; a constant once compiled."""
    return operation(types.intp, (array,), lambda e: ir.IntType(64)(Vector(array.dtype).count))


@intrinsic
def splat(typing: Any, like: Any, value: Any) -> Any:
    """`value` in every lane, with the element type of the array or vector `like`."""
    kind = Vector(like.dtype)
    return operation(kind, (like, value), lambda e: e.vector(1, kind))


@intrinsic
def item(typing: Any, array: Any, position: Any) -> Any:
    """One element by flat position, without the test for a negative index."""
    return operation(array.dtype, (array, position), lambda e: e.builder.load(e.address(0, e.integer(1))))


@intrinsic
def put(typing: Any, array: Any, position: Any, value: Any) -> Any:
    """Write one element by flat position."""

    def emit(e: Emitter) -> None:
        e.builder.store(e.context.cast(e.builder, e.values[2], value, array.dtype), e.address(0, e.integer(1)))

    return operation(types.none, (array, position, value), emit)


@intrinsic
def load(typing: Any, array: Any, position: Any) -> Any:
    """The vector that starts at `position`."""
    kind = Vector(array.dtype)
    return operation(kind, (array, position), lambda e: e.builder.load(e.address(0, e.integer(1), kind.count), align=4))


@intrinsic
def store(typing: Any, array: Any, position: Any, value: Any) -> Any:
    """Write a vector's lanes from `position` on, converted to the array's type."""

    def emit(e: Emitter) -> None:
        e.builder.store(e.convert(e.values[2], array.dtype), e.address(0, e.integer(1), value.count), align=2)

    return operation(types.none, (array, position, value), emit)


@intrinsic
def gather(typing: Any, array: Any, rows: Any, position: Any, stride: Any, column: Any) -> Any:
    """`array[rows[position + lane] * stride + column]` for four lanes, as float64."""

    def emit(e: Emitter) -> Any:
        value = ir.VectorType(e.context.get_data_type(array.dtype), 4)(None)
        for lane in range(4):
            row = e.builder.load(e.address(1, e.builder.add(e.integer(2), ir.IntType(64)(lane))))
            row = e.context.cast(e.builder, row, rows.dtype, types.intp)
            where = e.builder.add(e.builder.mul(row, e.integer(3)), e.integer(4))
            value = e.builder.insert_element(value, e.builder.load(e.address(0, where)), _INT32(lane))
        return e.convert(value, types.float64)

    return operation(Vector(types.float64), (array, rows, position, stride, column), emit)


@intrinsic
def prefetch(typing: Any, array: Any, position: Any) -> Any:
    """Ask for the cache line at `position`, which may lie outside the array."""
    return operation(types.none, (array, position), lambda e: e.prefetch(e.integer(1)))


@intrinsic
def prefetch_row(typing: Any, array: Any, row: Any, length: Any) -> Any:
    """Ask for the cache lines at both ends of a row of `length` elements."""

    def emit(e: Emitter) -> None:
        first = e.builder.mul(e.integer(1), e.integer(2))
        e.prefetch(first)
        e.prefetch(e.builder.add(first, e.builder.sub(e.integer(2), first.type(1))))

    return operation(types.none, (array, row, length), emit)


@intrinsic
def short_loop(typing: Any) -> Any:
    """Stop LLVM from unrolling the enclosing loop: over a few turns, the set-up costs more than it saves."""

    def emit(e: Emitter) -> None:
        # An empty instruction that is marked as one that must not be copied under new conditions.
        nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
        e.builder.call(nothing, [], attrs=("convergent", "nounwind"))

    return operation(types.none, (), emit)


@intrinsic
def opaque(typing: Any, number: Any) -> Any:
    """An integer whose origin LLVM cannot see, or it would keep every address of an unrolled loop, on the stack."""

    def emit(e: Emitter) -> Any:
        value = e.integer(0)
        return e.builder.call(ir.InlineAsm(ir.FunctionType(value.type, [value.type]), "", "=r,0"), [value])

    return operation(types.intp, (number,), emit)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` with one rounding, on vectors or on float64 scalars."""
    if not any(isinstance(kind, Vector) for kind in (a, b, c)):
        return operation(types.float64, (types.float64,) * 3, lambda e: e.call("fma", *e.values))
    kind = _vector_among(a, b, c)
    return operation(kind, (a, b, c), lambda e: e.call("fma", *(e.vector(i, kind) for i in range(3))))


@intrinsic
def minimum(typing: Any, a: Any, b: Any) -> Any:
    """The smaller in each lane; `b` where either is NaN."""
    kind = _vector_among(a, b)
    return operation(kind, (a, b), lambda e: e.pick("<", e.vector(0, kind), e.vector(1, kind)))


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    """The larger in each lane; `b` where either is NaN."""
    kind = _vector_among(a, b)
    return operation(kind, (a, b), lambda e: e.pick(">", e.vector(0, kind), e.vector(1, kind)))


def _selection(comparison: str, arguments: tuple[Any, Any, Any, Any]) -> Any:
    kind = _vector_among(*arguments)

    def emit(e: Emitter) -> Any:
        left, right, yes, no = (e.vector(i, kind) for i in range(4))
        return e.builder.select(e.builder.fcmp_ordered(comparison, left, right), yes, no)

    return operation(kind, arguments, emit)


@intrinsic
def where_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where `a < b`, and `otherwise` in the rest."""
    return _selection("<", (a, b, then, otherwise))


@intrinsic
def where_equal(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where `a == b`, and `otherwise` in the rest."""
    return _selection("==", (a, b, then, otherwise))


@intrinsic
def floor(typing: Any, value: Any) -> Any:
    return operation(value, (value,), lambda e: e.call("floor", e.values[0]))


def _reduction(value: Vector, combine: Callable[[Emitter, Any, Any], Any]) -> Any:
    def emit(e: Emitter) -> Any:
        rest = e.values[0]
        while (count := rest.type.count) > 1:
            halves = (e.shuffle(rest, rest, range(start, start + count // 2)) for start in (0, count // 2))
            rest = combine(e, *halves)
        return e.builder.extract_element(rest, _INT32(0))

    return operation(value.dtype, (value,), emit)


@intrinsic
def total(typing: Any, value: Any) -> Any:
    """The sum of the lanes."""
    return _reduction(value, lambda e, a, b: e.builder.fadd(a, b))


@intrinsic
def smallest(typing: Any, value: Any) -> Any:
    return _reduction(value, lambda e, a, b: e.pick("<", a, b))


@intrinsic
def largest(typing: Any, value: Any) -> Any:
    return _reduction(value, lambda e, a, b: e.pick(">", a, b))


@intrinsic
def totals(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The sums of four vectors, as the four lanes of one float64 vector."""

    def emit(e: Emitter) -> Any:
        def fold(first: Any, second: Any, left: list[int], right: list[int]) -> Any:
            return e.builder.fadd(e.shuffle(first, second, left), e.shuffle(first, second, right))

        if a.count == 4:
            ab, cd = (fold(e.values[i], e.values[i + 1], [0, 4, 2, 6], [1, 5, 3, 7]) for i in (0, 2))
            return fold(ab, cd, [0, 1, 6, 7], [2, 3, 4, 5])
        even, odd = [0, 2, 8, 10, 4, 6, 12, 14], [1, 3, 9, 11, 5, 7, 13, 15]
        ab, cd = (fold(e.values[i], e.values[i + 1], even, odd) for i in (0, 2))
        both = fold(ab, cd, even, odd)
        return e.convert(fold(both, both, [0, 1, 2, 3], [4, 5, 6, 7]), types.float64)

    return operation(Vector(types.float64), (a, b, c, d), emit)


def _power_of_two(value: Vector, degree: int, kinds: tuple[Any, ...]) -> Any:
    # The Chebyshev interpolant of (2^f - 1) / f on [-1/2, 1/2], so that 2^0 is exactly 1.
    def slope(f: np.ndarray) -> np.ndarray:
        return np.divide(np.expm1(f * math.log(2)), f, out=np.full_like(f, math.log(2)), where=abs(f) > 1e-12)

    series = np.polynomial.Chebyshev.interpolate(slope, degree - 1, [-0.5, 0.5])
    coefficients = [1.0, *series.convert(kind=np.polynomial.Polynomial).coef]
    bits = value.dtype.bitwidth
    mantissa, bias = (23, 127) if bits == 32 else (52, 1023)

    def emit(e: Emitter) -> Any:
        floats, integers = e.values[0].type, ir.VectorType(ir.IntType(bits), value.count)

        def constant(number: float) -> Any:
            return floats([float(number)] * value.count)

        x = e.pick(">", e.values[0], constant(-bias))
        # Adding this rounds x to a whole number and leaves that in the lowest bits.
        rounder = constant(1.5 * 2**mantissa)
        shifted = e.builder.fadd(x, rounder)
        fraction = e.builder.fsub(x, e.builder.fsub(shifted, rounder))
        power = constant(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            power = e.call("fmuladd", power, fraction, constant(coefficient))
        exponent = e.builder.shl(e.builder.bitcast(shifted, integers), integers([mantissa] * value.count))
        return e.builder.bitcast(e.builder.add(e.builder.bitcast(power, integers), exponent), floats)

    return operation(value, kinds, emit)


@intrinsic
def exp2(typing: Any, value: Any) -> Any:
    """`2 ** value` for values up to the type's largest exponent; exactly 0 from -127 (float64: -1023) down.

    For normal results the relative error is under 3e-7 in float32 and 2e-15 in float64.
    """
    return _power_of_two(value, 5 if value.count == 8 else 11, (value,))


@intrinsic
def rough_exp2(typing: Any, value: Any) -> Any:
    """A cheaper `exp2`, with a relative error under 8e-6 in float32 and 6e-9 in float64."""
    return _power_of_two(value, 4 if value.count == 8 else 6, (value,))


def aligned(count: int, dtype: np.dtype, *, zeroed: bool = True) -> np.ndarray:
    """An array that starts on a cache line. Vectors that straddle two lines take twice as long to store."""
    spare = allocate(count + 64 // dtype.itemsize, dtype, zeroed=zeroed)
    skip = -ctypes.addressof(ctypes.c_char.from_buffer(spare.data)) % 64 // dtype.itemsize
    return spare[skip : skip + count]

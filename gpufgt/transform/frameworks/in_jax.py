"""The operation in JAX: a primitive, which compiled code runs by calling back to Python. This module is a `Framework`.

Without its 64-bit mode JAX rounds float64 arrays. So constants, and what a call saves for its derivatives, cross it as
pairs of 32-bit words.
"""

import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from gpufgt._arrays import Array, as_array, like, to_host
from gpufgt.transform.frameworks import operation
from gpufgt.transform.frameworks.operation import Call, Flags, Framework, Job

xp = jnp

_FRAMEWORK = cast(Framework, sys.modules[__name__])
_WORDS = np.dtype(np.uint32)
_PRIMITIVE = Primitive("gpufgt_transform")
_PRIMITIVE.multiple_results = True
# XLA's threads flush subnormals to zero, and so would any thread that they started. This one is started now.
_WORKER = ThreadPoolExecutor(1, "gpufgt")
_WORKER.submit(int)


def owns(value: Any) -> bool:
    return isinstance(value, jax.Array)


def is_tracked(value: Any) -> bool:
    return False  # JAX says so later, in `_push`.


def may_be_long(array: jax.Array) -> bool:
    return array.dtype in (np.int64, np.uint64) and not isinstance(array, jax.core.Tracer)


def floats(array: jax.Array, name: str) -> jax.Array:
    if jnp.iscomplexobj(array):
        raise TypeError(f"{name} must hold real numbers, not {array.dtype} values")
    if array.dtype in (np.float32, np.float64):
        return array
    return array.astype(np.float32 if array.dtype == jnp.bfloat16 else float)


def constant(array: Array, beside: Any) -> np.ndarray:
    """It is copied, since JAX would not notice a later edit."""
    array = np.array(to_host(array), order="C")
    return array.view(_WORDS) if array.dtype == np.float64 else array


def finish(values: jax.Array, beside: Any, eps: float | None) -> jax.Array:
    return values


def apply(job: Job, call: Call) -> Sequence[jax.Array]:
    if call.order > job.highest_order:
        raise job.too_high()
    present = tuple(array is not None for array in call.flat)
    return _PRIMITIVE.bind(*(array for array in call.flat if array is not None), job=job, present=present)


def _flat(operands: Sequence[Any], present: Flags) -> list[Any]:
    remaining = iter(operands)
    return [next(remaining) if flag else None for flag in present]


def _shapes(*operands: Any, job: Job, present: Flags) -> list[ShapedArray]:
    unpacked = [
        jax.ShapeDtypeStruct((*each.shape[:-1], each.shape[-1] // 2), np.float64) if each.dtype == _WORDS else each
        for each in operands
    ]
    call = Call.of(_flat(unpacked, present))
    return [
        ShapedArray((*shape[:-1], 2 * shape[-1]), _WORDS)
        if index and not call.order and dtype == np.float64
        else ShapedArray(shape, jax.dtypes.canonicalize_dtype(dtype))
        for index, (shape, dtype, _) in enumerate(job.results(call))
    ]


def _run(job: Job, present: Flags, operands: Sequence[Any], shapes: Sequence[ShapedArray]) -> list[Array]:
    """Given NumPy arrays it makes no call to JAX, which could wait for ever for the thread that called back."""
    with (home := job.home(Call.of(_flat(operands, present)))).scope(*operands):
        arrays = [as_array(operand, "array") for operand in operands]
        arrays = [home.asarray(array).view(np.float64) if array.dtype == _WORDS else array for array in arrays]
        return [
            home.asarray(array, np.float64).view(_WORDS) if shape.dtype == _WORDS else home.asarray(array, shape.dtype)
            for array, shape in zip(job.run(operation.moved_to(home, _flat(arrays, present))), shapes, strict=True)
        ]


def _run_now(*operands: Any, job: Job, present: Flags) -> list[jax.Array]:
    """Outside `jit`, arrays on a card are read where they lie."""
    arrays = [jnp.asarray(operand) for operand in operands]
    beside = Call.of(_flat(arrays, present)).variables.targets
    return [like(array, beside) for array in _run(job, present, arrays, _shapes(*arrays, job=job, present=present))]


def _lower(context: Any, *operands: Any, job: Job, present: Flags) -> Any:
    """`jax.pure_callback` would wrap the operands in JAX arrays, which deadlocks when they are large and cores few."""
    shapes = context.avals_out

    def callback(*arrays: np.ndarray) -> list[np.ndarray]:
        return _WORKER.submit(_run, job, present, arrays, shapes).result()

    given = context, callback, None, list(operands), context.avals_in, shapes
    return mlir.emit_python_callback(*given, has_side_effect=False)[0]


def _push(operands: Sequence[Any], tangents: Sequence[Any], *, job: Job, present: Flags) -> tuple[Any, Any]:
    count = job.count_results(call := Call.of(_flat(operands, present)))
    moves = _flat([None if type(tangent) is ad.Zero else tangent for tangent in tangents], present)
    if not call.order and count == 1:
        job = replace(job, tracked=Call.of(moves).variables.given)
    results = apply(job, call)
    if not call.order and len(results) > 1:
        call = call._replace(saved=jax.lax.stop_gradient(results[1]))
    found = operation.pushed(_FRAMEWORK, job, call, moves)
    zeros = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results[len(found) : count]]
    return results[:count], found + zeros


def _pull(cotangents: Sequence[Any], *operands: Any, job: Job, present: Flags) -> list[Any]:
    shapes = _flat([each.aval.shape if ad.is_undefined_primal(each) else None for each in operands], present)
    cotangents = [None if type(each) is ad.Zero else each for each in cotangents]
    found = operation.pulled(_FRAMEWORK, job, Call.of(_flat(operands, present)), shapes, cotangents)
    return [gradient for gradient, flag in zip(found, present, strict=True) if flag]


def _map(operands: Sequence[Any], axes: Sequence[int | None], *, job: Job, present: Flags) -> tuple[Any, list[int]]:
    results = operation.mapped(_FRAMEWORK, job, _flat(operands, present), _flat(axes, present))
    return results, [0] * len(results)


_PRIMITIVE.def_impl(_run_now)
_PRIMITIVE.def_abstract_eval(_shapes)
mlir.register_lowering(_PRIMITIVE, _lower)
ad.primitive_jvps[_PRIMITIVE] = _push
ad.primitive_transposes[_PRIMITIVE] = _pull
batching.primitive_batchers[_PRIMITIVE] = _map

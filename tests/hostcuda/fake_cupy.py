"""Stands in for the `cupy` module.

A function exists here if the installed CuPy has it and can run it without cuBLAS, cuFFT, cuRAND or
cuSOLVER. It takes the arguments that CuPy's takes, and NumPy computes its result.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import cupy as _real_cupy
import numpy as np

from tests.hostcuda import card
from tests.hostcuda.arrays import compute, ndarray, require_operands, upload
from tests.hostcuda.driver import cuda, memory_pool
from tests.hostcuda.modules import RawModule
from tests.hostcuda.signatures import check_call

__all__ = ["RawModule", "cuda", "ndarray"]
__version__ = _real_cupy.__version__

_NEED_LIBRARIES = {
    *("matmul", "dot", "vdot", "inner", "tensordot", "einsum", "kron", "cov", "corrcoef"),
    *("convolve", "correlate", "polyfit", "roots", "linalg", "fft", "random"),
}
_CREATORS = {"zeros", "ones", "full", "arange", "linspace", "eye", "identity", "indices", "tri"}
_QUERIES = {"shape", "ndim", "size", "result_type", "can_cast", "isscalar", "shares_memory", "may_share_memory"}


def array(obj: Any, dtype: Any = None, copy: bool | None = True, order: str = "K") -> ndarray:
    if isinstance(obj, ndarray):
        values = np.array(obj._values, dtype, copy=copy or obj.device.id != cuda.Device().id or None, order=order)
        card.current().array_operations += values is not obj._values
        return obj if values is obj._values else ndarray(values)
    if isinstance(obj, list | tuple) and obj and all(isinstance(item, ndarray) for item in obj):
        return compute("array", np.array, (obj, dtype), {})
    return upload(np.asarray(obj, dtype, order=order))


def asarray(a: Any, dtype: Any = None, order: str | None = None) -> ndarray:
    return array(a, dtype, None, order or "K")


def asnumpy(a: Any) -> np.ndarray:
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


def from_dlpack(array: Any) -> ndarray:
    opened = array.__dlpack__(stream=card.current().current_stream.ptr or 1)
    if not isinstance(opened, ndarray):
        raise TypeError("CPU arrays cannot be directly imported to CuPy")
    return opened[...]


def empty(shape: Any, dtype: Any = float, order: str = "C") -> ndarray:
    """An array with every bit set, so that reading it before writing it gives NaN or -1."""
    card.current().require_room(int(np.prod(shape, dtype=object)) * np.dtype(dtype).itemsize)
    values = np.empty(shape, dtype, order)
    values.ravel("K").view(np.uint8).fill(1 if values.dtype == np.bool_ else 0xFF)
    return ndarray(values)


def empty_like(prototype: ndarray, dtype: Any = None, *, shape: Any = None) -> ndarray:
    order = "C" if prototype.flags.c_contiguous or not prototype.flags.f_contiguous else "F"
    return empty(prototype.shape if shape is None else shape, dtype or prototype.dtype, order)


def get_default_memory_pool() -> Any:
    return memory_pool


class _Ufunc:
    """Only some of CuPy's ufuncs have methods. Its add.reduceat is left out, since it loses precision."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        require_operands(arguments)
        if unknown := keywords.keys() - {"out", "dtype", "casting"}:
            raise TypeError(f"Wrong arguments {unknown}")
        return compute(self.__name__, getattr(np, self.__name__), arguments, keywords)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        ufunc = getattr(np, self.__name__)
        having = {"reduce": ("add", "multiply"), "accumulate": ("add", "multiply"), "outer": (self.__name__,)}
        having["at"] = ("add", "subtract", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor")
        if self.__name__ not in having.get(method, ()):
            raise AttributeError(f"cupy.{self.__name__}.{method} is missing from CuPy, or unsafe in it")

        def call(*arguments: Any, **keywords: Any) -> Any:
            check_call(getattr(_real_cupy.ufunc, method), len(arguments), keywords)
            if self.__name__ in ("maximum", "minimum") and method == "at" and arguments[0].dtype == float:
                raise TypeError(f"cupy.{self.__name__}.at rounds float64 values to float32")
            return compute(method, getattr(ufunc, method), arguments, keywords)

        return call


def _holds_device_array(value: Any) -> bool:
    return any(map(_holds_device_array, value)) if isinstance(value, list | tuple) else isinstance(value, ndarray)


@cache
def __getattr__(name: str) -> Any:
    if name in _NEED_LIBRARIES:
        raise AttributeError(f"cupy.{name} needs a CUDA library that gpufgt does not install")
    if name.startswith("_") or not hasattr(_real_cupy, name) or not hasattr(np, name):
        raise AttributeError(f"module 'cupy' has no attribute {name!r}")
    real, host = getattr(_real_cupy, name), getattr(np, name)
    if real is host:
        return host
    if isinstance(real, _real_cupy.ufunc) and isinstance(host, np.ufunc):
        return _Ufunc(host.__name__)

    def function(*arguments: Any, **keywords: Any) -> Any:
        check_call(real, len(arguments), keywords)
        if name in _QUERIES:
            return host(*(a._values if isinstance(a, ndarray) else a for a in arguments), **keywords)
        if name not in _CREATORS and not _holds_device_array(arguments[:1]):
            raise TypeError(f"cupy.{name} takes device arrays, not {type(arguments[0]).__name__}")
        return compute(name, host, arguments, keywords)

    if not callable(host) or inspect.isclass(host):
        raise AttributeError(f"the host executor has no cupy.{name}")
    return function

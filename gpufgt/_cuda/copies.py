"""Bringing an array onto the current card, in a given type: kernels/convert.cu."""

import cupy
import numpy as np
from numpy.typing import DTypeLike

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import blocks_for, kernel, launch, wait

_MOST_STAGED_BYTES = 1 << 23
"""CuPy stages an upload in pinned memory, so that the host need not wait. It rounds that memory up to a power of
two and keeps it, so larger arrays are left to the driver's own buffers."""


def to_card(array: Array, dtype: DTypeLike | None) -> Array:
    """A C-contiguous copy of a NumPy or CuPy array, or `array` itself if that will do."""
    on_card = isinstance(array, cupy.ndarray)
    if on_card and array.data.device_id != cupy.cuda.runtime.getDevice():
        array = _from_another_card(array)
    change = "" if dtype is None else array.dtype.char + np.dtype(dtype).char
    if change == "fd" or (change == "df" and on_card):  # an upload is in the narrower type
        return _convert(to_card(array, None), np.dtype(dtype))
    if on_card:
        return cupy.asarray(array, dtype, order="C")
    return _upload(np.asarray(array, dtype, order="C"))


def _from_another_card(array: Array) -> Array:
    """CuPy queues the copy on this card's stream, which knows nothing of the other's. So the host orders them."""
    with array.device:
        array = cupy.asarray(array, order="C")
        wait()
    copy = array.copy()
    wait()  # before the other card may use that memory again
    return copy


def _upload(array: np.ndarray) -> Array:
    if array.nbytes <= _MOST_STAGED_BYTES:
        copy = cupy.asarray(array)
    else:
        copy = cupy.empty(array.shape, array.dtype)
        copy.set(array)
    # The card reads pinned memory when it comes to it, by which time the owner may have written there again.
    if array.size and cupy.cuda.pinned_memory.is_memory_pinned(array.ctypes.data):
        cupy.cuda.get_current_stream().synchronize()
    return copy


def _convert(values: Array, dtype: np.dtype) -> Array:
    out = cupy.empty(values.shape, dtype)
    convert = kernel("convert", "convert_floats", values.dtype, dtype)
    launch(convert, blocks_for(out.size, 256), 256, values, out.size, out)
    return out

"""The kinds of array that users pass in and get back.

Inside gpufgt an array is a NumPy array on the host or a CuPy array on a GPU. CuPy, PyTorch, JAX and
pandas are looked up in `sys.modules`: whoever holds one of their arrays has imported them already.
"""

import sys
from contextlib import AbstractContextManager, nullcontext
from decimal import Decimal
from numbers import Real
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpufgt._probe import require_gpu

Array: TypeAlias = Any
"""A NumPy or CuPy array. The two share no base class, and CuPy is optional."""

_DLPACK_CUDA = (2, 13)  # DLPack's codes for device memory and managed memory
_LEGACY_STREAM, _PER_THREAD_STREAM = 1, 2  # DLPack's codes for the two default streams
_NO_CARD = nullcontext()
_TORCH_FLOATS_IN_NUMPY = ("torch.float16", "torch.float32", "torch.float64")


def is_torch(value: object) -> bool:
    """Whether `value` is a PyTorch tensor."""
    return _is_instance(value, "torch", "Tensor")


def is_float_array(value: Any) -> bool:
    """Whether `value` is a NumPy or CuPy array of float32 or float64, and so needs no conversion."""
    return (type(value) is np.ndarray or _is_cupy(value)) and value.dtype.char in "fd"


def is_mps(value: Any) -> bool:
    """Whether `value` is a PyTorch tensor on Apple's GPU, which has no float64."""
    return type(value) is not np.ndarray and is_torch(value) and value.device.type == "mps"


def card_of(value: Any) -> int | None:
    """The index of the GPU that holds `value`, of any library; None if no GPU does."""
    if type(value) is np.ndarray or not hasattr(value, "__dlpack_device__"):
        return None
    if _is_cupy(value):
        return value.data.device_id  # DLPack's answer costs a call to the driver
    if is_torch(value):
        return value.device.index if value.is_cuda else None
    if _is_instance(value, "jax", "Array") and len(value.devices()) > 1:
        return None  # sharded arrays are gathered on the host
    kind, index = value.__dlpack_device__()
    return int(index) if kind in _DLPACK_CUDA else None


def on_its_card(array: Array) -> AbstractContextManager[Any]:
    """A context in which CuPy can compute with `array`, whichever card was current."""
    return sys.modules["cupy"].cuda.Device(array.data.device_id) if _is_cupy(array) else _NO_CARD


def off_card(value: Any, name: str) -> Any:
    """`value` as a NumPy array if it lies on a GPU, and otherwise as it is."""
    return value if value is None or card_of(value) is None else to_host(view_array(value, name))


def as_array(value: Any, name: str) -> Array:
    """View `value` as a NumPy array, or as a CuPy array if it lies on a GPU.

    The dtype (boolean, integer or float), shape and strides are kept, and memory is shared wherever it
    can be, so never write to the result. Errors call the argument `name`.
    """
    array = value if type(value) is np.ndarray else view_array(value, name)
    dtype = array.dtype
    if dtype.kind in "fiub":
        return array if dtype.isnative else array.astype(dtype.newbyteorder("="))
    if dtype.kind == "O":
        return _objects_to_floats(array, name)
    if dtype.name == "bfloat16":
        with on_its_card(array):
            return array.astype(np.float32)
    raise TypeError(f"{name} must hold real numbers, not {dtype} values")


def like(result: Array, template: Any) -> Any:
    """Return `result` as the kind of array that `template` is, on its device.

    `template` is what the user passed. Lists, scalars and pandas objects give NumPy arrays. float64 narrows
    to float32 on Apple's MPS, which has none, and in JAX unless its 64-bit mode is on.
    """
    if type(template) is np.ndarray:
        return to_host(result)
    if type(result) is type(template) and _is_cupy(result) and result.data.device_id == template.data.device_id:
        return result
    if is_torch(template):
        torch = sys.modules["torch"]
        if template.is_cuda and _is_cupy(result):
            return torch.from_dlpack(result).to(template.device)
        dtype = np.float32 if result.dtype == np.float64 and is_mps(template) else None
        return torch.from_numpy(np.require(to_host(result), dtype, ["C", "W"])).to(template.device)
    card = card_of(template)
    if _is_instance(template, "jax", "Array"):
        jax = sys.modules["jax"]
        if card is not None and _is_cupy(result):
            result = jax.numpy.from_dlpack(result if result.flags.c_contiguous else result.copy())
        else:
            result = to_host(result)
        return jax.device_put(result, template.device) if len(template.devices()) == 1 else jax.device_put(result)
    if card is None:
        return to_host(result)
    cupy = require_gpu()
    if card_of(result) != card:  # a copy between two cards would not wait for the first one's stream
        result = to_host(result)
    with cupy.cuda.Device(card):
        return cupy.asarray(result)


def namespace(array: Array) -> ModuleType:
    """The module whose functions work on `array`: numpy or cupy."""
    return sys.modules["cupy"] if _is_cupy(array) else np


def to_host(array: Array) -> np.ndarray:
    """`array` as a NumPy array. For a CuPy array this copies, and waits for the GPU."""
    if not _is_cupy(array):
        return np.asarray(array)
    with on_its_card(array):
        return array.get()


def _is_instance(value: object, module: str, class_name: str) -> bool:
    # The default also covers a module that another thread is still importing.
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def _is_cupy(value: object) -> bool:
    return type(value) is not np.ndarray and _is_instance(value, "cupy", "ndarray")


def view_array(value: Any, name: str) -> Array:
    """`as_array` for any dtype."""
    if _is_cupy(value):
        return value
    if is_torch(value):
        value = _plain_tensor(value, name)
        if not value.is_cuda:
            return value.numpy(force=True)
    elif _is_instance(value, "jax.core", "Tracer"):
        raise TypeError(f"{name} is being traced by JAX, but this call needs its numbers; make it outside jax.jit")
    elif _is_instance(value, "numpy.ma", "MaskedArray") and np.ma.is_masked(value):
        row = np.argwhere(np.atleast_1d(value.mask))[0, 0]
        raise ValueError(f"{name} has masked entries, first in row {row}; drop or fill them")
    if (card := card_of(value)) is not None:
        cupy = require_gpu()
        with cupy.cuda.Device(card):
            # DLPack, unlike __cuda_array_interface__, makes our stream wait for the producer's.
            return cupy.from_dlpack(_TensorExport(value) if is_torch(value) else value)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array of numbers: {error}") from error


class _TensorExport(NamedTuple):
    """PyTorch refuses the per-thread default stream. That one waits for the legacy stream, which can stand in."""

    tensor: Any

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        return self.tensor.__dlpack__(stream=_LEGACY_STREAM if stream == _PER_THREAD_STREAM else stream, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.tensor.__dlpack_device__()


def _plain_tensor(tensor: Any, name: str) -> Any:
    """A tensor that NumPy or CuPy can view, provided that no gradient is lost by viewing it."""
    torch = sys.modules["torch"]
    tracked = tensor.requires_grad and torch.is_grad_enabled()
    if tracked or torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise TypeError(
            f"{name} requires a gradient, but this call is not differentiable in it; "
            f"pass {name}.detach(), or call under torch.no_grad()"
        )
    if tensor.is_complex() or tensor.layout != torch.strided:
        raise TypeError(f"{name} must be a dense tensor of real numbers, not {tensor.layout} {tensor.dtype}")
    tensor = tensor.detach().resolve_neg()
    if tensor.is_floating_point() and str(tensor.dtype) not in _TORCH_FLOATS_IN_NUMPY:
        return tensor.float()
    return tensor


def _objects_to_floats(array: np.ndarray, name: str) -> np.ndarray:
    """Convert what mixed or nullable pandas columns give. `astype` alone would accept "1" and None."""
    kinds = set(map(type, array.flat))
    foreign = {kind for kind in kinds if kind is np.timedelta64 or not issubclass(kind, Real | Decimal | np.bool_)}
    if foreign:
        index, item = next(pair for pair in np.ndenumerate(np.atleast_1d(array)) if type(pair[1]) in foreign)
        raise TypeError(f"{name} must hold real numbers, but row {index[0]} has a {type(item).__name__}")
    return array.astype(np.float64)

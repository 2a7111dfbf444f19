"""Device arrays of the simulated card. NumPy does the work, but only what CuPy would accept."""

import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import cupy as real_cupy
import numpy as np

from tests.hostcuda import card
from tests.hostcuda.signatures import check_call

_DLPACK_CUDA = 2
_NO_KERNEL = {
    *("reshape", "ravel", "view", "squeeze", "transpose", "swapaxes", "moveaxis", "expand_dims", "split"),
    *("atleast_1d", "atleast_2d", "broadcast_to", "broadcast_arrays", "diagonal", "flip"),
}
# The size of these results depends on the data, so the host has to wait for it.
_WAITS = {
    **dict.fromkeys(("nonzero", "flatnonzero", "argwhere", "compress", "extract", "unique"), 1),
    **dict.fromkeys(("unique_all", "unique_counts", "unique_inverse", "unique_values"), 1),
    **dict.fromkeys(("item", "tolist", "tobytes"), 1),
    "bincount": 2,
}


class ndarray:
    """Stands in for cupy.ndarray."""

    __slots__ = ("__weakref__", "_index", "_values")
    __hash__ = None
    __array_priority__ = 100

    def __init__(self, values: np.ndarray, index: int | None = None) -> None:
        if values.dtype.kind not in "biufc" or values.dtype == np.longdouble:
            raise ValueError(f"Unsupported dtype {values.dtype}")
        card.current().charge(values)
        self._values = values
        self._index = card.current().current_index if index is None else index

    shape = property(lambda self: self._values.shape)
    dtype = property(lambda self: self._values.dtype)
    ndim = property(lambda self: self._values.ndim)
    size = property(lambda self: self._values.size)
    nbytes = property(lambda self: self._values.nbytes)
    itemsize = property(lambda self: self._values.itemsize)
    strides = property(lambda self: self._values.strides)
    T = property(lambda self: ndarray(self._values.T, self._index))
    device = property(lambda self: card.current().cupy.cuda.Device(self._index))

    @property
    def flags(self) -> SimpleNamespace:
        flags = self._values.flags  # CuPy has no `writeable`
        return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    @property
    def data(self) -> SimpleNamespace:
        return SimpleNamespace(ptr=self._values.ctypes.data if self.size else 0, device_id=self._index)

    def get(self, *, order: str = "C") -> np.ndarray:
        card.current().waits += 1
        card.current().bytes_to_host += self.nbytes
        return self._values.copy(order)

    def set(self, values: np.ndarray) -> None:
        if not isinstance(values, np.ndarray) or (values.dtype, values.shape) != (self.dtype, self.shape):
            raise TypeError("set takes a NumPy array of the same dtype and shape")
        card.current().bytes_to_device += self.nbytes
        self._values[...] = values

    def __getattr__(self, name: str) -> Callable[..., Any]:
        real = getattr(real_cupy.ndarray, name, None)
        if name.startswith("_") or name == "dot" or not callable(real):
            raise AttributeError(f"device arrays have no {name} in CuPy's small install")

        def method(*arguments: Any, **keywords: Any) -> Any:
            check_call(real, len(arguments), keywords)
            if name in ("item", "tolist", "tobytes"):
                return getattr(self.get(), name)(*arguments)
            return compute(name, getattr(np.ndarray, name), (self, *arguments), keywords)

        return method

    def __getitem__(self, key: Any) -> "ndarray":
        return ndarray(self._values[_host_key(key)], self._index)

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(value, list | tuple):
            raise ValueError("CuPy cannot assign a list to a device array")
        card.current().array_operations += 1
        with np.errstate(all="ignore"):
            self._values[_host_key(key)] = unwrap(value)

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Any:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.get())

    def __int__(self) -> int:
        return int(self.get())

    def __float__(self) -> float:
        return float(self.get())

    def __repr__(self) -> str:
        return repr(self._values)

    def __format__(self, specification: str) -> str:
        return format(self.get(), specification)

    def __reduce__(self) -> tuple[Any, ...]:
        return upload, (self.get(),)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *arguments: Any, **keywords: Any) -> Any:
        # NumPy turns its scalars into 0-d arrays before it compares them, and CuPy turns them back.
        arguments = tuple(each[()] if isinstance(each, np.ndarray) else each for each in arguments)
        if "out" in keywords:
            (keywords["out"],) = keywords["out"]
        return getattr(getattr(card.current().cupy, ufunc.__name__), method)(*arguments, **keywords)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        return getattr(card.current().cupy, function.__name__)(*arguments, **keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self._index

    def __dlpack__(self, **options: Any) -> "ndarray":
        return self  # only the stand-in from_dlpack can open this


def upload(values: np.ndarray) -> ndarray:
    """Copy a host array to the card."""
    card.current().bytes_to_device += values.nbytes
    return ndarray(values.copy("K"))


def unwrap(value: Any) -> Any:
    """Replace device arrays by the NumPy arrays inside them, and refuse host arrays."""
    if isinstance(value, ndarray):
        if value._index != card.current().current_index:
            raise ValueError(f"the array is on GPU {value._index}, which is not the current one")
        return value._values
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>: CuPy does not mix host and device arrays")
    return type(value)(map(unwrap, value)) if type(value) in (list, tuple) else value


def require_operands(operands: tuple) -> None:
    """CuPy's operators and ufuncs take device arrays and scalars, and not even a 0-d host array."""
    for operand in operands:
        if isinstance(operand, list | tuple | np.ndarray):
            raise TypeError(f"Unsupported type {type(operand)}: CuPy takes device arrays and scalars")


def compute(name: str, function: Callable[..., Any], arguments: tuple, keywords: dict[str, Any]) -> Any:
    """Call a NumPy function on device arrays, and count what CuPy's would cost."""
    if name in ("sort", "argsort") and keywords.setdefault("kind", "stable") not in (None, "stable"):
        raise ValueError("kind can only be None or 'stable'")
    counted_repeat = name == "repeat" and isinstance(arguments[-1], ndarray)
    card.current().waits += _WAITS.get(name, int(counted_repeat or (name, len(arguments)) == ("where", 1)))
    inputs = unwrap(arguments)
    with np.errstate(all="ignore"):  # a card never warns
        result = function(*inputs, **{key: unwrap(value) for key, value in keywords.items()})
    if name in ("astype", "ascontiguousarray") and result is inputs[0]:
        return arguments[0]
    card.current().array_operations += name not in _NO_KERNEL
    return _wrap(result) if keywords.get("out") is None else keywords["out"]


def _wrap(result: Any) -> Any:
    if isinstance(result, list | tuple):
        items = map(_wrap, result)
        return result._make(items) if hasattr(result, "_make") else type(result)(items)
    return None if result is None else ndarray(np.asarray(result))  # reductions give 0-d device arrays


def _host_key(key: Any) -> tuple[Any, ...]:
    """An index for NumPy. It ends in an ellipsis, so that single elements are views, as in CuPy."""
    parts = []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, ndarray | np.ndarray | list):
            on_host = not isinstance(part, ndarray)
            part = np.asarray(part) if on_host else unwrap(part)
            card.current().array_operations += 1
            card.current().bytes_to_device += part.nbytes * on_host
            card.current().waits += part.dtype == np.bool_
        parts.append(part)
    return tuple(parts) if any(part is ... for part in parts) else (*parts, ...)


def _add_operator(name: str, function: Callable[..., Any]) -> None:
    def apply(*operands: Any) -> Any:
        require_operands(operands)
        return compute(name, function, operands, {})

    setattr(ndarray, f"__{name}__", apply)


for _name in ("neg", "pos", "abs", "invert", "lt", "le", "eq", "ne", "ge", "gt"):
    _add_operator(_name, getattr(operator, _name))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor"):
    for _variant in (_name, f"r{_name}", f"i{_name}"):
        _add_operator(_variant, getattr(np.ndarray, f"__{_variant}__"))
_add_operator("divmod", divmod)

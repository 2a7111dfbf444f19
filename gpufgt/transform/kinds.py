"""Spot the inputs that take a path of their own: arrays that PyTorch or JAX traces, Dask arrays and mapped files."""

import mmap
import sys
from importlib import import_module
from typing import Any, Literal, NamedTuple

import numpy as np

from gpufgt._arrays import is_torch

Handler = Literal["frameworks", "distributed", "streaming"]

MAX_POINTS = 2**31 - 2**10
"""The most rows that the loops index. Longer inputs are streamed."""
_SMALL_MAP = 1 << 21
"""Mapped arrays of up to this many values are read whole."""


class Inputs(NamedTuple):
    """The arrays of a call. The last three may be None."""

    sources: Any
    targets: Any
    weights: Any
    source_scales: Any
    target_scales: Any


def handler_for(*values: Any) -> Handler | None:
    """The module that must take a call with these arguments, or None if they are ordinary."""
    found: Handler | None = None
    for value in values:
        if value is None or type(value) is float:
            continue
        if isinstance(value, np.ndarray):
            if value.size > _SMALL_MAP and (len(value) > MAX_POINTS or _owner(value)[1] is not None):
                found = found or "streaming"
        elif is_dask(value):
            return "distributed"
        elif is_traced(value):
            found = "frameworks"
    return found


def is_dask(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("dask.array"), "Array", ()))


def is_traced(value: Any) -> bool:
    """Whether PyTorch or JAX is recording the uses of `value`: for derivatives, in a `vmap`, or to compile them."""
    if not is_torch(value):
        return isinstance(value, getattr(sys.modules.get("jax.core"), "Tracer", ()))
    torch = sys.modules["torch"]
    return (
        (value.requires_grad and torch.is_grad_enabled())
        or torch._C._are_functorch_transforms_active()
        or torch.compiler.is_compiling()
        or torch.autograd.forward_ad.unpack_dual(value).tangent is not None
    )


def framework_for(*values: Any) -> Any:
    """The module of the `Framework` that traces some of `values`. Each is optional, so it loads on first use."""
    names = {"in_torch" if is_torch(value) else "in_jax" for value in values if is_traced(value)}
    if len(names) > 1:
        raise TypeError("one call cannot be traced by both PyTorch and JAX")
    return import_module(f"gpufgt.transform.frameworks.{names.pop()}")


def releasable_map(array: object) -> mmap.mmap | None:
    """The map under `array`, if dropping its pages loses nothing. A copy-on-write map would lose edits."""
    holder, mapping = _owner(array)
    shared = isinstance(holder, np.memmap) and holder.mode != "c"
    return mapping if shared and hasattr(mmap, "MADV_DONTNEED") else None


def _owner(array: object) -> tuple[object, mmap.mmap | None]:
    """The first array in a chain of views, and the map that it lies on, if any."""
    while isinstance(base := getattr(array, "base", None), np.ndarray):
        array = base
    base = base.obj if isinstance(base, memoryview) else base
    return array, base if isinstance(base, mmap.mmap) else None

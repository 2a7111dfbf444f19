"""How every CPU loop is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

Loop = TypeVar("Loop", bound=Callable[..., Any])

# Contraction into fused multiply-adds is the only liberty: NaN tests and the order of sums must survive.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}

int64 = cast(Callable[[Any], int], np.int64)
"""Widens an integer inside a loop, where Numba treats it as any other `int`."""


def jit(loop: Loop) -> Loop:
    """Compile on first use, without the GIL, and cache on disk where a folder is writable.

    The cache does not notice edits to callees in other files: delete `__pycache__` after making one.
    """
    return _cached(loop)


def bare(loop: Loop) -> Loop:
    """Like `jit`, for a loop that makes no arrays: with no reference counts it compiles and starts sooner."""
    return _cached(loop, _nrt=False)


def _cached(loop: Loop, **options: Any) -> Loop:
    dispatcher = numba.njit(**_OPTIONS, **options)(loop)
    try:  # noqa: SIM105
        dispatcher.enable_caching()
    except RuntimeError:
        pass  # A read-only install with no home folder compiles once in each process.
    return cast(Loop, dispatcher)


def inline(helper: Loop) -> Loop:
    """A helper that only compiled loops call, and that LLVM copies into them."""
    return cast(Loop, numba.njit(forceinline=True, **_OPTIONS)(helper))


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view, so that users' writable and read-only arrays share one compiled loop."""
    view = array.view()
    view.setflags(write=False)
    return view

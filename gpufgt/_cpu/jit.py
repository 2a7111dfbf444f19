"""How every CPU loop is compiled."""

import gc
import math
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

from gpufgt._cpu.cache import LoopCache
from gpufgt._progress import on_terminal
from gpufgt._threads import run_aside, run_has_failed

Loop = TypeVar("Loop", bound=Callable[..., Any])

# Contraction into fused multiply-adds is the only liberty: NaN tests and the order of sums must survive.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
_HELPER_OPTIONS: dict[str, Any] = {"forceinline": True}
_NEWEST_TESTED_NUMBA = (0, 68)
# The lean compiler is built from Numba's private classes. A later release compiles the usual way, in twice the time.
_IS_LEAN = tuple(map(int, numba.__version__.split(".")[:2])) <= _NEWEST_TESTED_NUMBA
if _IS_LEAN:
    from gpufgt._cpu.compiler import LoopCompiler

    _OPTIONS["pipeline_class"], _HELPER_OPTIONS["no_cpython_wrapper"] = LoopCompiler, True
_SILENT_SECONDS = 1.0

int64 = cast(Callable[[Any], int], np.int64)
"""Widens an integer inside a loop, where Numba treats it as any other `int`."""


def jit(loop: Loop) -> Loop:
    """Compile on first use, without the GIL, and cache on disk where a folder is writable."""
    return _cached(loop)


def bare(loop: Loop) -> Loop:
    """Like `jit`, for a loop that makes no arrays: with no reference counts it compiles and starts sooner."""
    return _cached(loop, _nrt=False)


def _cached(loop: Loop, **options: Any) -> Loop:
    dispatcher = numba.njit(**_OPTIONS, **options)(loop)
    with suppress(RuntimeError, OSError):  # A read-only install with no home folder compiles once in each process.
        dispatcher._cache = LoopCache(loop)
    # An exception from a signal handler, inside the compiler, can be swallowed by a finalizer or leave a lock held.
    compile_for = dispatcher._compile_for_args
    dispatcher._compile_for_args = lambda *args, **named: run_aside(partial(_compile, compile_for, args, named))
    return cast(Loop, dispatcher)


@global_compiler_lock
def _compile(compile_for: Callable[..., Any], args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    # The compiler makes so many objects that collecting them as it goes would take a tenth of its time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return compile_for(*args, **named)
    finally:
        if collecting:
            gc.enable()


class _Abandoned(BaseException):
    """Ends a compilation that no one waits for. Numba would report an `Exception` as a typing error."""


class _StopBetweenPasses(event.Listener):
    def on_start(self, started: event.Event) -> None:
        if run_has_failed():
            raise _Abandoned

    def on_end(self, ended: event.Event) -> None:
        pass


class _ExplainTheWait(event.Listener):
    """Says on a terminal that loops are being compiled, once that has gone on for a second with no long pause."""

    began = latest = -math.inf

    def on_start(self, started: event.Event) -> None:
        if not started.data["module"].startswith("gpufgt."):
            return
        if (now := monotonic()) > self.latest + 5 * _SILENT_SECONDS:
            self.began = now
        self.latest = now
        if now > self.began + _SILENT_SECONDS and on_terminal():
            self.began = math.inf
            print("gpufgt: compiling loops for this CPU (cached for later runs)", file=sys.stderr, flush=True)

    def on_end(self, ended: event.Event) -> None:
        pass


_explainer = _ExplainTheWait()
event.register("numba:run_pass", _StopBetweenPasses())
event.register("numba:run_pass", _explainer)


def inline(helper: Loop) -> Loop:
    """A helper that only compiled loops call, and that LLVM copies into them."""
    dispatcher = numba.njit(**_OPTIONS, **_HELPER_OPTIONS)(helper)
    if _IS_LEAN:
        dispatcher._insert = lambda *_: None  # With no entry point on record, a call from Python raises.
    return cast(Loop, dispatcher)


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view, so that users' writable and read-only arrays share one compiled loop."""
    view = array.view()
    view.setflags(write=False)
    return view

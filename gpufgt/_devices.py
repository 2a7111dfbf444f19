"""Where work runs: the CPU or one GPU, behind one small interface."""

import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpufgt._arrays import Array, card_of, namespace, to_host
from gpufgt._cuda.probe import require_gpu, why_no_gpu

# Both are estimates, not measurements on a card.
_GPU_CALL_SECONDS = 2e-3  # the copies, launches and waits of one call
_GPU_START_SECONDS = 2.0  # importing CuPy, creating a context and loading kernels

_ON_HOST = frozenset({np.ndarray, type(None)})
_NO_SCOPE = nullcontext()
_seconds_kept_on_cpu = 0.0


@dataclass(frozen=True)
class Device:
    """The CPU or one GPU. A plain value: it compares, hashes and pickles, and holds no resources."""

    name: str
    """Either "cpu" or "cuda"."""
    index: int = 0
    """Which GPU."""

    @property
    def xp(self) -> ModuleType:
        """The array module: numpy or cupy."""
        return np if self.name == "cpu" else require_gpu()

    def asarray(self, array: Array, dtype: DTypeLike | None = None) -> Array:
        """A C-contiguous array on this device, which is `array` itself if that will do."""
        if self.name == "cpu":
            return np.asarray(array if type(array) is np.ndarray else to_host(array), dtype, order="C")
        cupy = require_gpu()
        if namespace(array) is np:
            array = np.asarray(array, dtype, order="C")
        elif dtype is None and array.flags.c_contiguous and card_of(array) == self.index:
            return array
        with self.scope():
            return cupy.asarray(array, dtype, order="C")

    def loops(self, stage: str) -> Any:
        """The module that holds this device's inner loops for `stage`."""
        return _loops(self.name, stage)

    def scope(self, *user_arrays: Any) -> AbstractContextManager[None]:
        """A context that selects this card and the stream on which the caller made `user_arrays`."""
        if self.name == "cpu":
            return _NO_SCOPE
        require_gpu()
        return self.loops("scope").card_scope(self.index, user_arrays)

    def describe(self) -> str:
        """One line for people to read."""
        if self.name == "cpu":
            return "cpu"
        card = self.xp.cuda.runtime.getDeviceProperties(self.index)
        return (
            f"cuda:{self.index} {card['name'].decode()}, sm_{card['major']}{card['minor']}, "
            f"{card['multiProcessorCount']} multiprocessors, {card['totalGlobalMem'] / 2**30:.0f} GiB"
        )


CPU = Device("cpu")


@cache
def _loops(device: str, stage: str) -> ModuleType:
    return import_module(f"gpufgt._{device}.{stage}")


def device_of(array: Any) -> Device:
    """The device that holds `array`, of any library."""
    card = card_of(array)
    return CPU if card is None else Device("cuda", card)


def list_devices() -> list[Device]:
    """The CPU and every usable GPU. If there is no GPU, `why_no_gpu()` gives the reason."""
    count = 0 if why_no_gpu() else require_gpu().cuda.runtime.getDeviceCount()
    return [CPU, *(Device("cuda", index) for index in range(count))]


def choose_device(device: str | Device, *user_arrays: Any, cpu_seconds: float = 0.0) -> Device:
    """Resolve a user's `device` argument for a job that would take `cpu_seconds` on the CPU.

    Arrays on a GPU keep the job there unless `device` is "cpu". With host arrays, "auto" takes a GPU
    when that pays, and "cuda" takes CuPy's current one or raises a RuntimeError saying what is missing.
    """
    if isinstance(device, Device):
        return device
    if not isinstance(device, str) or device not in ("auto", "cpu", "cuda"):
        raise ValueError(f'device must be "auto", "cpu" or "cuda", not {device!r}')
    if device == "cpu":
        return CPU
    if device == "auto" and cpu_seconds < _GPU_CALL_SECONDS and _ON_HOST.issuperset(map(type, user_arrays)):
        return CPU
    cards = {card for array in user_arrays if (card := card_of(array)) is not None}
    if len(cards) > 1:
        raise ValueError(f"the arrays lie on different GPUs, {sorted(cards)}; move them to one")
    if not cards and device == "auto" and not _gpu_pays(cpu_seconds):
        return CPU
    cupy = require_gpu()
    return Device("cuda", cards.pop() if cards else cupy.cuda.runtime.getDevice())


def _gpu_pays(cpu_seconds: float) -> bool:
    """Start the GPU only once the CPU has spent as long as starting takes, in one call or in many."""
    global _seconds_kept_on_cpu
    if cpu_seconds < _GPU_CALL_SECONDS:
        return False
    if "cupy" not in sys.modules:
        _seconds_kept_on_cpu += cpu_seconds
        if _seconds_kept_on_cpu < _GPU_START_SECONDS:
            return False
    return why_no_gpu() is None

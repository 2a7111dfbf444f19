"""Whether this process can use a GPU, and if not, what is missing."""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import ModuleType

_INSTALL = 'pip install ".[cuda13]" in a clone of gpufgt (or ".[cuda12]" if nvidia-smi shows CUDA 12)'
_OLDEST_CAPABILITY = 75
_DRIVER_FILES = "/dev/nvidiactl", "/proc/driver/nvidia", "/dev/dxg"  # the last is WSL's

_forked_from_cuda = False


class CardMemoryError(MemoryError):
    """A GPU ran out of memory. `Device.scope` raises it, whichever of CuPy and the driver found no room."""


def why_no_gpu(index: int | None = None) -> str | None:
    """What keeps card `index`, or the current one, from working and how to mend it; None if it works.

    Imports CuPy, and starts the card. One that is busy or full is tried again at the next call.
    """
    if reason := _why_no_cuda():
        return reason
    try:
        return _start_card(sys.modules["cupy"].cuda.runtime.getDevice() if index is None else index)
    except RuntimeError as error:
        return (
            f"the GPU cannot be started ({error}). Check in nvidia-smi whether another process holds it or has "
            "filled its memory, or choose another card with CUDA_VISIBLE_DEVICES"
        )


def require_gpu(index: int | None = None) -> ModuleType:
    """Return CuPy, or raise a RuntimeError that says what is missing. Only card `index`, if any, is started."""
    if reason := _why_no_cuda() or (index is not None and why_no_gpu(index)):
        raise RuntimeError(f"No usable GPU: {reason}.")
    return sys.modules["cupy"]


def count_gpus() -> int:
    """How many cards CUDA shows, usable or not."""
    if "cupy" not in sys.modules and not _has_driver():  # importing CuPy to learn the same takes half a second
        return 0
    return 0 if _why_no_cuda() else sys.modules["cupy"].cuda.runtime.getDeviceCount()


@cache
def _has_driver() -> bool:
    """Whether there is any sign of NVIDIA's driver. Loading its library starts no card."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        # CuPy may know of a folder that this process does not search, as under Nix.
        return any(map(os.path.exists, _DRIVER_FILES))
    return True


@cache
def _why_no_cuda() -> str | None:
    if _forked_from_cuda:
        return 'CUDA does not survive a fork. Start worker processes with the "spawn" method'
    try:
        cupy = import_module("cupy")
    except OSError as error:
        return f"CuPy fails to import ({error}). It needs a writable home folder, or CUPY_CACHE_DIR set to one"
    except Exception as error:  # A broken install of an optional package must not stop work on the CPU.
        is_missing = isinstance(error, ImportError) and error.name == "cupy"
        return f"CuPy {'is not installed' if is_missing else f'fails to import ({error})'}. Run {_INSTALL}"
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        return (
            f"CuPy finds no NVIDIA GPU with a driver recent enough ({error}). "
            f"Check that nvidia-smi lists a card, and that CuPy matches its CUDA version: {_INSTALL}"
        )
    if count == 0:
        return "CuPy finds no NVIDIA GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES"
    try:
        cupy.cuda.nvrtc.getVersion()
    except (RuntimeError, ImportError, OSError):
        return f"NVRTC, which compiles the kernels, is not installed. Run {_INSTALL}"
    _survive_a_full_disk(cupy)
    return None


@cache
def _start_card(index: int) -> str | None:
    """Why the card will never do, or None. A passing failure is raised, so that it is not remembered."""
    card = sys.modules["cupy"].cuda.Device(index)
    capability = int(card.compute_capability)
    if capability < _OLDEST_CAPABILITY:
        return f"the GPU has compute capability {capability / 10}; gpufgt needs {_OLDEST_CAPABILITY / 10}"
    card.mem_info  # noqa: B018 - the first call that needs a context
    return None


def _survive_a_full_disk(cupy: ModuleType) -> None:
    """CuPy raises when it cannot store a kernel that it has compiled, and has no public way to change that."""
    with suppress(AttributeError):
        store = cupy.cuda.compiler._kernel_cache_backend
        save = type(store).save

        def save_if_possible(*arguments: object) -> None:
            with suppress(OSError):
                save(store, *arguments)

        store.save = save_if_possible


def _forget_gpu_after_fork() -> None:
    global _forked_from_cuda
    if _why_no_cuda.cache_info().currsize and _why_no_cuda() is None:
        _forked_from_cuda = True
        _why_no_cuda.cache_clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_gpu_after_fork)

"""Whether this process can use a GPU, and if not, what is missing."""

import os
import sys
from functools import cache
from importlib import import_module
from types import ModuleType

_INSTALL = 'pip install ".[cuda13]" in a clone of gpufgt (or ".[cuda12]" if nvidia-smi shows CUDA 12)'
_OLDEST_CAPABILITY = 75

_forked_from_cuda = False


@cache
def why_no_gpu() -> str | None:
    """What keeps CUDA from working and how to mend it; None if it works. Imports CuPy."""
    if _forked_from_cuda:
        return 'CUDA does not survive a fork. Start worker processes with the "spawn" method'
    try:
        cupy = import_module("cupy")
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else f"fails to import ({error})"
        return f"CuPy {problem}. Run {_INSTALL}"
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
    except (RuntimeError, ImportError):
        return f"NVRTC, which compiles the kernels, is not installed. Run {_INSTALL}"
    capability = int(cupy.cuda.Device().compute_capability)
    if capability < _OLDEST_CAPABILITY:
        return f"the GPU has compute capability {capability / 10}; gpufgt needs {_OLDEST_CAPABILITY / 10}"
    return None


def require_gpu() -> ModuleType:
    """Return CuPy, or raise a RuntimeError that says what is missing."""
    if reason := why_no_gpu():
        raise RuntimeError(f"No usable GPU: {reason}.")
    return sys.modules["cupy"]


def _forget_gpu_after_fork() -> None:
    global _forked_from_cuda
    if why_no_gpu.cache_info().currsize and why_no_gpu() is None:
        _forked_from_cuda = True
        why_no_gpu.cache_clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_gpu_after_fork)

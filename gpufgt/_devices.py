"""Where work runs: the CPU or one GPU, behind one small interface."""

import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from gpufgt._arrays import Array, card_of, namespace, to_host
from gpufgt._plan.card import FASTEST_COPY_RATE, Card
from gpufgt._plan.card_costs import prices_for
from gpufgt._plan.costs import Workload
from gpufgt._probe import count_gpus, require_gpu, why_no_gpu
from gpufgt._stored import stored
from gpufgt._threads import get_num_threads

if TYPE_CHECKING:
    from gpufgt._layouts import (
        background,
        camera,
        color,
        density,
        image,
        machine,
        matrices,
        people,
        points,
        sums,
        tails,
        tracker,
    )

# These two are estimates, not measurements on a card.
_COPY_CALL_SECONDS = 3e-4  # the allocations and waits around a call's copies
_GPU_START_SECONDS = 2.0  # importing CuPy, creating a context and loading kernels

_CPU_START_SECONDS = 0.7  # importing Numba and loading loops from its cache
_SECONDS_A_PAIR = 3e-8  # several times what NumPy takes, so that any call in doubt is priced
_SERIAL_SHARE = 0.08  # of a call on one thread: planning, merging, and what memory bandwidth holds back
_LEAST_FREE_BYTES = 1 << 27  # on a fuller card, chunks would be too small to pay

_ON_HOST = frozenset({np.ndarray, type(None)})
_NO_SCOPE = nullcontext()
_forgone_seconds = 0.0
"""The most that a GPU could have saved so far, had it been started."""
_start_seconds = 0.0
"""What starting takes once CuPy is imported. A program that imports it uses the card, unless that has failed."""


@stored("device", "name index")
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
        if namespace(array) is np:
            array = np.asarray(array)
        elif (dtype is None or array.dtype == dtype) and array.flags.c_contiguous and card_of(array) == self.index:
            return array
        with self.scope():
            return _family("cuda", "copies").to_card(array, dtype)

    # Each family's loops on this device. Their contracts are in `_layouts/`.

    @property
    def machine(self) -> "machine.Loops":
        return _family(self.name, "machine")

    @property
    def sums(self) -> "sums.Loops":
        return _family(self.name, "sums")

    @property
    def tails(self) -> "tails.Loops":
        return _family(self.name, "tails")

    @property
    def points(self) -> "points.Loops":
        return _family(self.name, "points")

    @property
    def density(self) -> "density.Loops":
        return _family(self.name, "density")

    @property
    def matrices(self) -> "matrices.Loops":
        return _family(self.name, "matrices")

    @property
    def color(self) -> "color.Loops":
        return _family(self.name, "color")

    @property
    def image(self) -> "image.Loops":
        return _family(self.name, "image")

    @property
    def background(self) -> "background.Loops":
        return _family(self.name, "background")

    @property
    def camera(self) -> "camera.Loops":
        return _family(self.name, "camera")

    @property
    def people(self) -> "people.Loops":
        return _family(self.name, "people")

    @property
    def tracker(self) -> "tracker.Loops":
        return _family(self.name, "tracker")

    def scope(self, *user_arrays: Any) -> AbstractContextManager[None]:
        """A context that selects this card and the stream on which the caller made `user_arrays`."""
        if self.name == "cpu":
            return _NO_SCOPE
        require_gpu(self.index)
        return _family("cuda", "scope").card_scope(self.index, user_arrays)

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
def _family(device: str, family: str) -> Any:
    """Loaded on first use, since Numba and CuPy are slow to import. `_contract.py` checks it against its Protocol."""
    return import_module(f"gpufgt._{device}.{family}")


def device_of(array: Any) -> Device:
    """The device that holds `array`, of any library."""
    card = card_of(array)
    return CPU if card is None else Device("cuda", card)


def list_devices() -> list[Device]:
    """The CPU and every usable GPU. If there is no GPU, `why_no_gpu()` gives the reason."""
    return [CPU, *(Device("cuda", index) for index in range(count_gpus()) if why_no_gpu(index) is None)]


def choose_device(device: str | Device, *user_arrays: Any, workload: Workload | None = None) -> Device:
    """Resolve a user's `device` argument.

    Arrays on a GPU keep the work there unless `device` is "cpu". With host arrays, "auto" takes a GPU when that
    pays for `workload`, and "cuda" takes CuPy's current one or raises a RuntimeError saying what is missing.
    """
    if isinstance(device, Device):
        return device
    if not isinstance(device, str) or device not in ("auto", "cpu", "cuda"):
        raise ValueError(f'device must be "auto", "cpu" or "cuda", not {device!r}')
    if device == "cpu":
        return CPU
    cards = {card for array in user_arrays if type(array) not in _ON_HOST and (card := card_of(array)) is not None}
    if len(cards) > 1:
        raise ValueError(f"the arrays lie on different GPUs, {sorted(cards)}; move them to one")
    if not cards and device == "auto" and not (workload and _gpu_pays(workload)):
        return CPU
    index = cards.pop() if cards else require_gpu().cuda.runtime.getDevice()
    require_gpu(index)
    return Device("cuda", index)


def worth_pricing(pairs: int) -> bool:
    """Whether a sum over so many pairs could bring a GPU nearer to paying. NumPy's sums are too short for that."""
    return "cupy" in sys.modules or not CPU.machine.numpy_serves("sums", _SECONDS_A_PAIR * pairs, charge=False)


def cpu_seconds(workload: Workload) -> float:
    """The modelled time on as many threads as are in use. The CPU's prices are those of two."""
    threads = get_num_threads()
    share = (_SERIAL_SHARE + (1 - _SERIAL_SHARE) / threads) / (_SERIAL_SHARE + (1 - _SERIAL_SHARE) / 2)
    return share * workload.seconds(CPU.machine.prices())


def gpu_seconds(workload: Workload, card: Card) -> float:
    """The modelled time on a card that has been started, for arrays that begin and end on the host."""
    return _copy_seconds(workload, card.copy_rate) + workload.seconds(prices_for(card))


def _copy_seconds(workload: Workload, rate: float) -> float:
    return _COPY_CALL_SECONDS + workload.copied_bytes / rate


def _gpu_pays(workload: Workload) -> bool:
    """Whether the current card is the faster. It is started once it could have saved what starting takes."""
    global _forgone_seconds, _start_seconds
    on_cpu = cpu_seconds(workload)
    most_saved = on_cpu - _copy_seconds(workload, FASTEST_COPY_RATE)
    if most_saved <= 0:
        return False
    start = _start_seconds if "cupy" in sys.modules else _GPU_START_SECONDS
    if start:
        _forgone_seconds += most_saved
        if _forgone_seconds + _CPU_START_SECONDS * ("numba" not in sys.modules) < start:
            return False
    if not count_gpus():
        return False
    if why_no_gpu():  # A card that is busy now may be free later, but asking is slow.
        _forgone_seconds, _start_seconds = 0.0, _GPU_START_SECONDS
        return False
    _start_seconds = 0.0
    runtime = _family("cuda", "runtime")
    if gpu_seconds(workload, runtime.current_card()) >= on_cpu:
        return False
    return runtime.free_bytes() >= _LEAST_FREE_BYTES

"""Loops are compiled apart for each arithmetic and each type of array. Finer ones that are loaded can stand in."""

import math
from collections.abc import Callable

from gpufgt._devices import Device
from gpufgt._plan.lattice import FLOAT32_EPS, working_dtype


def stand_in_eps(device: Device, eps: float, itemsizes: tuple[int, ...], seconds: Callable[[float], float]) -> float:
    """The tolerance at which float64 copies should serve a call, or 0 if its own loops should be used.

    `itemsizes` are those of its arrays, and `seconds` models its time at any tolerance.
    """
    machine, own = device.machine, _name(eps, itemsizes)
    if machine.has_loaded(own):
        return 0.0
    for finer in (eps, min(eps, 0.999 * FLOAT32_EPS)):
        if machine.has_loaded(_name(finer, (8,) * len(itemsizes))):
            return finer if machine.numpy_serves(own, seconds(finer)) else 0.0
    machine.numpy_serves(own, math.inf)
    return 0.0


def _name(eps: float, itemsizes: tuple[int, ...]) -> str:
    return f"sums {working_dtype(eps).itemsize} {itemsizes}"

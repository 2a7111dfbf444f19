"""Rounding to integers in one instruction. Numba turns `math.floor` and `math.ceil` into library calls."""

import numpy as np

from gpufgt._cpu.jit import inline


@inline
def round_down(value: float) -> int:
    return int(np.floor(value))


@inline
def round_up(value: float) -> int:
    return int(np.ceil(value))

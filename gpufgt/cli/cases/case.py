"""What one check consists of."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Case(NamedTuple):
    """One computation, and how to judge it."""

    compute: Callable[[str], np.ndarray]
    """The result on the device of this name."""
    error: Callable[[np.ndarray], float]
    limit: float
    against: str = "direct"
    """What `error` compares with: a "direct" sum in NumPy, or the "truth" of a made-up picture."""
    cpu_limit: float | None = None
    """If given, the largest share of a GPU's result that may differ from the CPU's."""


def largest_gap(expected: np.ndarray, scale: Any = 1.0) -> Callable[[np.ndarray], float]:
    """A measure of error: the largest difference from `expected`, in units of `scale`."""
    return lambda result: float((abs(result.reshape(expected.shape) - expected) / scale).max())

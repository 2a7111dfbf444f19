"""The loops of mean shift. Each runs in NumPy until its compiled twin is worth loading."""

from importlib import import_module
from typing import Any

import numpy as np

from gpufgt._cpu.ledger import numpy_serves
from gpufgt._layouts.points import CellNumbers

_CALL_NANOSECONDS = 4e4


def _twin(module: str, nanoseconds: float) -> Any:
    """The module for a call that NumPy would take so long over."""
    serves = numpy_serves(f"points.{module}", 1e-9 * (_CALL_NANOSECONDS + nanoseconds))
    return import_module(f"gpufgt._cpu.points.{'uncompiled' if serves else module}")


def CellTable(sides: np.ndarray, capacity: int) -> CellNumbers:
    return _twin("groups", capacity * (250 + 10 * len(sides))).CellTable(sides, capacity)


def advance_flat(sums: np.ndarray, points: np.ndarray, unit: np.ndarray) -> np.ndarray:
    return _twin("modes", 50 * points.size).advance_flat(sums, points, unit)


def advance_smooth(
    steps: np.ndarray, points: np.ndarray, memory: np.ndarray, unit: np.ndarray, limits: tuple[float, ...]
) -> np.ndarray:
    return _twin("modes", 80 * points.size).advance_smooth(steps, points, memory, unit, limits)


def nearest_centers(points: np.ndarray, centers: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return _twin("modes", 2 * len(points) * (centers.size + 10)).nearest_centers(points, centers, factors)


def squared_radii(points: np.ndarray, counts: np.ndarray, rank: int) -> np.ndarray:
    pair = 0.3 * points.shape[1] + (2 if counts.max() == 1 else 12)
    return _twin("neighbors", len(points) ** 2 * pair).squared_radii(points, counts, rank)

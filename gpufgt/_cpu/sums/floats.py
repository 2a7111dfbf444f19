"""Pass float32 and float64 arrays to one compiled loop."""

from typing import Any

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.jit import frozen, inline
from gpufgt._layouts.sums import Output, Weights


def either_float(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Flat views of a C-contiguous array: as float64, which is empty if it holds float32, and as float32.

    A loop reads the first unless that is empty. The second always has the array's address, for prefetches.
    """
    flat = array.reshape(-1)
    return (flat if array.itemsize == 8 else flat[:0].view(np.float64)), flat.view(np.float32)


def as_points(points: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
    """The dimensions, and `either_float` of points that may be read-only."""
    return points.shape[1], *either_float(frozen(points))


def as_sources(points: np.ndarray, weights: Weights, rows: slice = slice(None)) -> tuple[Any, ...]:
    """`as_points` of some rows, then their weights, the stride of those, and the columns' scales."""
    values = weights.values[rows] if weights.row_stride else weights.values
    return *as_points(points[rows]), *either_float(frozen(values)), weights.row_stride, weights.scales


def as_results(output: Output, rows: slice = slice(None)) -> tuple[Any, ...]:
    return output.factors, output.floors, *either_float(output.values[rows])


@inline
def row_words(doubles: np.ndarray, length: int) -> int:
    """The float32 that a row of `length` numbers takes the room of."""
    return 2 * length if len(doubles) else length


@inline
def gather_either(doubles: np.ndarray, singles: np.ndarray, rows: np.ndarray, at: int, stride: int, column: int) -> Any:
    """As `simd.gather`."""
    if len(doubles):
        return simd.gather(doubles, rows, at, stride, column)
    return simd.gather(singles, rows, at, stride, column)


@inline
def put_either(doubles: np.ndarray, singles: np.ndarray, at: int, value: float) -> None:
    if len(doubles):
        simd.put(doubles, at, value)
    else:
        simd.put(singles, at, value)

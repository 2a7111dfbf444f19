"""A kernel matrix with every entry stored."""

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device
from gpufgt._layouts.matrices import Dense, strip_shapes

_STRIP_ENTRIES = 1 << 18
"""A product uses each strip of a symmetric matrix twice, so it should fit in a cache. BLAS gives it one thread."""
_FEWEST_STRIPS, _FEWEST_STRIP_ROWS = 8, 16


def dense_bytes(shape: tuple[int, int], symmetric: bool) -> int:
    """What the matrix would take: about half, if it is symmetric."""
    return 4 * shape[0] * min(shape[0] + _strip(shape), 2 * shape[0]) if symmetric else 8 * shape[0] * shape[1]


def _strip(shape: tuple[int, int]) -> int:
    is_small = shape[0] ** 2 <= _FEWEST_STRIPS * _STRIP_ENTRIES
    return shape[0] if is_small else max(_STRIP_ENTRIES // shape[0], _FEWEST_STRIP_ROWS)


class DenseMatrix:
    """Points are float64 on `device`. The matrix is symmetric if `targets` is `sources`."""

    def __init__(self, sources: Array, targets: Array, bandwidth: np.ndarray, device: Device) -> None:
        shape, self._loops = (len(targets), len(sources)), device.matrices
        strip = _strip(shape) if targets is sources else shape[0]
        matrix = Dense(device.xp.empty(sum(a * b for _, a, b in strip_shapes(shape, strip))), shape, strip)
        for first, block in matrix.strips():
            self._loops.fill_kernel(targets[first : first + len(block)], sources[: block.shape[1]], bandwidth, block)
        self._kept, self.nbytes = self._loops.keep_dense(matrix), matrix.values.nbytes

    def multiply(self, vectors: Array, transposed: bool = False) -> Array:
        return self._loops.multiply_dense(self._kept, vectors, transposed)

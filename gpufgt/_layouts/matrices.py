"""Kernel matrices that are stored, for many products with the same points."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from gpufgt._arrays import Array

THREADS = 256
"""In a block of a kernel."""
FAINTEST_EXPONENT = -300.0
"""Entries below the exponential of this are stored as zero, since subnormal products are slow."""


class Dense(NamedTuple):
    """A matrix by rows. A symmetric one is cut into strips of rows, each of which ends with its diagonal block."""

    values: Array
    """float64, flat, on the device."""
    shape: tuple[int, int]
    strip: int
    """The rows in a strip. With a single strip, the matrix is whole and need not be symmetric."""

    def strips(self) -> list[tuple[int, Array]]:
        """Each strip's first row, and a view of it."""
        views, done = [], 0
        for first, rows, columns in strip_shapes(self.shape, self.strip):
            views.append((first, self.values[done : done + rows * columns].reshape(rows, columns)))
            done += rows * columns
        return views


def strip_shapes(shape: tuple[int, int], strip: int) -> list[tuple[int, int, int]]:
    """The first row, the rows and the columns of each strip."""
    rows, columns = shape
    if strip >= rows:
        return [(0, rows, columns)]
    return [(first, min(strip, rows - first), min(first + strip, rows)) for first in range(0, rows, strip)]


class RowBlock(NamedTuple):
    """Some rows of a sparse matrix, on the host."""

    rows: np.ndarray
    matrix: Any
    """A float64 `scipy.sparse.csr_array`."""


class EntryCosts(NamedTuple):
    """Nanoseconds of a whole device, in a product with one vector."""

    dense: float
    sparse: float
    sparse_row: float


class Loops(Protocol):
    """Vectors are C-contiguous float64 (n, k) on the device. The CPU's loops are those of BLAS and SciPy."""

    def entry_costs(self) -> EntryCosts:
        """What the products cost."""

    def fill_kernel(self, targets: Array, sources: Array, bandwidth: np.ndarray, block: Array) -> None:
        """Write the kernel between float64 targets (m, d) and sources (n, d) to the C-contiguous `block` (m, n)."""

    def keep_dense(self, matrix: Dense) -> Any:
        """The matrix as `multiply_dense` takes it."""

    def multiply_dense(self, kept: Any, vectors: Array, transposed: bool) -> Array:
        """The matrix, or the transpose of a whole one, times `vectors`."""

    def keep_sparse(self, blocks: list[RowBlock]) -> Any:
        """Blocks that have every row once, as `multiply_sparse` takes them."""

    def multiply_sparse(self, kept: Any, vectors: Array) -> Array:
        """The matrix times `vectors`."""

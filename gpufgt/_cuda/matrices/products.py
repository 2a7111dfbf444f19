"""Fill and multiply stored matrices on the GPU: kernels/matrices/products.cu."""

from typing import NamedTuple

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.runs import short_runs
from gpufgt._cuda.runtime import blocks_for, current_card, kernel, launch
from gpufgt._layouts.matrices import THREADS, Dense, EntryCosts, RowBlock
from gpufgt._plan.card_costs import SHARE_OF_PEAK

_MOST_LANES = THREADS // 4
"""The most threads that share a row. Four rows to a block read whole sectors of a transposed matrix."""
_COLUMNS = 4
"""How many of several vectors share one pass over the matrix."""


class _Sparse(NamedTuple):
    values: Array
    columns: Array
    starts: Array
    rows: Array
    """Where each stored row goes in the result."""


def entry_costs() -> EntryCosts:
    nanoseconds = 1e9 * current_card().seconds(memory=1) / SHARE_OF_PEAK
    return EntryCosts(dense=8 * nanoseconds, sparse=12 * nanoseconds, sparse_row=120 * nanoseconds)


def fill_kernel(targets: Array, sources: Array, bandwidth: np.ndarray, block: Array) -> None:
    dims, function = len(bandwidth), kernel("matrices/products", "fill_kernel")
    given = targets, sources, len(sources), dims, cupy.asarray(1 / bandwidth), block
    entry = current_card().seconds(float32=40 + 4 * dims, float64=18 + 3 * dims, memory=8)
    for first, length in short_runs(block.size, entry):
        launch(function, blocks_for(length, THREADS), THREADS, first, first + length, *given)


def keep_dense(matrix: Dense) -> Dense:
    return matrix


def multiply_dense(kept: Dense, vectors: Array, transposed: bool) -> Array:
    rows, columns = kept.shape[::-1] if transposed else kept.shape
    strip = kept.strip if kept.strip < kept.shape[0] else 0
    return _multiply("multiply_dense", rows, columns, vectors, kept.values, columns, strip, rows * transposed)


def keep_sparse(blocks: list[RowBlock]) -> _Sparse:
    lengths = np.concatenate([[0], *(np.diff(block.matrix.indptr) for block in blocks)])
    starts = np.cumsum(lengths, dtype=np.int64)
    rows = cupy.asarray(np.concatenate([block.rows for block in blocks], dtype=np.int32))
    kept = _Sparse(cupy.empty(starts[-1], np.float64), cupy.empty(starts[-1], np.int32), cupy.asarray(starts), rows)
    done = 0
    for _, matrix in blocks:
        if matrix.nnz:
            kept.values[done : done + matrix.nnz].set(matrix.data)
            kept.columns[done : done + matrix.nnz].set(matrix.indices.astype(np.int32, copy=False))
        done += matrix.nnz
    return kept


def multiply_sparse(kept: _Sparse, vectors: Array) -> Array:
    return _multiply("multiply_sparse", len(kept.rows), len(kept.values) / len(kept.rows), vectors, *kept)


def _multiply(name: str, rows: int, entries_a_row: float, vectors: Array, *matrix: object) -> Array:
    count = vectors.shape[1]
    at_once = 1 if count == 1 else _COLUMNS
    function = kernel("matrices/products", name, at_once)
    lanes = min(1 << max(int(entries_a_row / 4).bit_length(), 2), _MOST_LANES)
    row = (entries_a_row + 8) * current_card().seconds(float32=12, float64=at_once, memory=12) / SHARE_OF_PEAK
    products = cupy.empty((rows, count), np.float64)
    for vector in range(0, count, at_once):
        for first, length in short_runs(rows, row):
            given = first, first + length, lanes, vectors, count, vector, products
            launch(function, blocks_for(length * lanes, THREADS), THREADS, *given, *matrix)
    return products

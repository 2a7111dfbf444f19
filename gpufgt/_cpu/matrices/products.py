"""Fill and multiply stored matrices on the CPU. Nothing here is compiled by Numba."""

from functools import reduce

import numpy as np
from scipy.spatial.distance import cdist

from gpufgt._layouts.matrices import FAINTEST_EXPONENT, Dense, EntryCosts, RowBlock
from gpufgt._threads import run_chunks, run_jobs

_ENTRIES_IN_CACHE = 1 << 15
_MOST_SHARES = 16
"""Each share of the strips has its own totals, so the bits do not depend on the number of threads."""


def entry_costs() -> EntryCosts:
    return EntryCosts(dense=0.25, sparse=0.5, sparse_row=4.0)


def fill_kernel(targets: np.ndarray, sources: np.ndarray, bandwidth: np.ndarray, block: np.ndarray) -> None:
    def fill(start: int, stop: int) -> None:
        part = cdist(targets[start:stop], sources, "sqeuclidean", w=0.5 / bandwidth**2, out=block[start:stop])
        is_bright = part < -FAINTEST_EXPONENT
        np.maximum(np.negative(part, out=part), FAINTEST_EXPONENT, out=part)
        np.multiply(np.exp(part, out=part), is_bright, out=part)

    run_chunks(fill, len(targets), _ENTRIES_IN_CACHE // len(sources))


def keep_dense(matrix: Dense) -> list[tuple[int, np.ndarray]]:
    return matrix.strips()


def multiply_dense(kept: list[tuple[int, np.ndarray]], vectors: np.ndarray, transposed: bool) -> np.ndarray:
    if len(kept) == 1:
        return (kept[0][1].T if transposed else kept[0][1]).dot(vectors)
    shares = min(len(kept) // 2, _MOST_SHARES)

    def multiply(share: int) -> np.ndarray:
        products = np.zeros_like(vectors)
        for first, strip in kept[share::shares]:
            rows = slice(first, first + len(strip))
            products[rows] += strip.dot(vectors[: rows.stop])
            products[:first] += vectors[rows].T.dot(strip).T[:first]  # while the strip is still in the cache
        return products

    return reduce(np.add, run_jobs(multiply, shares))


def keep_sparse(blocks: list[RowBlock]) -> list[RowBlock]:
    return blocks


def multiply_sparse(kept: list[RowBlock], vectors: np.ndarray) -> np.ndarray:
    products = np.empty((sum(len(block.rows) for block in kept), vectors.shape[1]))
    into, operand = (products[:, 0], vectors[:, 0]) if vectors.shape[1] == 1 else (products, vectors)

    def multiply(index: int) -> None:
        into[kept[index].rows] = kept[index].matrix @ operand

    run_jobs(multiply, len(kept))
    return products

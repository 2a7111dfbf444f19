"""Moments and linear maps of (d, n) data on the CPU."""

from collections.abc import Iterator

import numpy as np

from gpufgt._arrays import Array, to_host
from gpufgt._cpu.ledger import numpy_serves
from gpufgt._layouts.density import Binning

_FEWEST_COMPILED = 1 << 15


def moments(data: np.ndarray, weights: np.ndarray | None, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    suits = data.shape[1] > _FEWEST_COMPILED and len(data) <= 2 and data.dtype == np.float64 and data.flags.c_contiguous
    if suits and not numpy_serves("bins", 0.0, charge=False):  # It saves too little to load Numba for its own sake.
        from gpufgt._cpu.density.plane import plane_moments

        return plane_moments(data, weights, centre)

    first, second = np.zeros(len(data)), np.zeros((len(data), len(data)))
    with np.errstate(invalid="ignore", over="ignore"):
        for columns, offsets in _centred_blocks(data, centre):
            weighted = offsets if weights is None else offsets * weights[columns]
            first += weighted.sum(axis=1)
            # For a few rows, BLAS's product of matrices is much slower than its dot products.
            second += np.vecdot(weighted[:, None], offsets) if len(data) <= 3 else weighted @ offsets.T
    return first, (second + second.T) / 2


def shear(data: Array, centre: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    rows = np.empty(data.shape[::-1])
    with np.errstate(invalid="ignore", over="ignore"):
        for columns, offsets in _centred_blocks(to_host(data), centre):
            np.matmul(offsets.T, matrix.T, out=rows[columns])
    return rows


def binning() -> Binning:
    from gpufgt._cpu.density import binned

    return binned


def _centred_blocks(data: np.ndarray, centre: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    # Blocks this small stay in cache, and BLAS leaves its threads asleep, which would compete with ours.
    step = min(8192, max(256, 2**17 // len(data) ** 2))
    for start in range(0, data.shape[1], step):
        columns = slice(start, start + step)
        yield columns, np.subtract(data[:, columns], centre[:, None], dtype=np.float64, order="C")

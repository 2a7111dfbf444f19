"""The loops of mean shift in NumPy, for fits that would end before Numba had loaded. See `_layouts/points.py`."""

import numpy as np
from scipy.spatial.distance import cdist

from gpufgt._layouts.points import FLAT_TOLERANCE, MOMENT_ROUNDING, POSITION_ROUNDING, SNAP
from gpufgt._threads import run_chunks

_BLOCK_VALUES = 1 << 16


class CellTable:
    def __init__(self, sides: np.ndarray, capacity: int) -> None:
        self.count, self._sides = 0, sides
        self._numbers: dict[bytes, int] = {}

    @np.errstate(all="ignore")
    def add(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells, known = points / self._sides, self._numbers
        keys = np.add(np.where(np.isfinite(cells), np.rint(cells), points), 0.0, order="C")  # -0 becomes 0
        rows = keys.view(f"V{8 * len(self._sides)}").ravel().tolist()
        numbers = np.array([known.setdefault(row, len(known)) for row in rows], np.int64)
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(np.append(self.count - 1, numbers))))
        self.count = len(known)
        return firsts, numbers


@np.errstate(all="ignore")
def advance_flat(sums: np.ndarray, points: np.ndarray, unit: np.ndarray) -> np.ndarray:
    masses, moments = sums[:, :1], sums[:, 1:]
    totals = points * masses + moments
    snapped = np.rint(totals * SNAP) / SNAP
    exact = abs(snapped - totals) <= masses * (POSITION_ROUNDING * abs(points) + MOMENT_ROUNDING * unit)
    means = np.where(masses > 0, np.where(exact, snapped / masses, points + moments / masses), points)
    moving = (((means - points) / unit) ** 2).sum(axis=1) > FLAT_TOLERANCE**2
    points[...] = means
    return moving


@np.errstate(all="ignore")
def advance_smooth(
    steps: np.ndarray, points: np.ndarray, memory: np.ndarray, unit: np.ndarray, limits: tuple[float, ...]
) -> np.ndarray:
    (stride, bend, tolerance, noise), steps, last_gains = limits, steps[:, 1:], memory[:, :1]
    trends = (steps - memory[:, 1:]) * np.where(last_gains > 0, 1 / last_gains, 0.0)
    lengths, changes = (np.linalg.norm(each, axis=1, keepdims=True) for each in (steps, trends))
    gains = np.maximum(1.0, np.minimum(stride / lengths, bend * lengths / changes))
    gains = np.where((last_gains > 0) & (lengths > noise), gains, 1.0)
    ends = points + gains * (steps + 0.5 * (gains - 1) * trends) * unit
    arrived = ((steps * trends).sum(axis=1) < 0) & (lengths**2 < tolerance * np.minimum(changes, lengths))[:, 0]
    moving = (ends != points).any(axis=1) & (lengths[:, 0] > noise) & ~arrived
    points[...], memory[:, :1], memory[:, 1:] = ends, gains, steps
    return moving


def nearest_centers(points: np.ndarray, centers: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, squares = np.empty(len(points), np.int64), np.empty(len(points))

    @np.errstate(over="ignore", under="ignore")
    def job(start: int, stop: int) -> None:
        table = np.zeros((len(centers), stop - start))
        for axis, factor in enumerate(factors.tolist()):
            table += ((points[start:stop, axis] - centers[:, axis, None]) * factor) ** 2
        rows[start:stop], squares[start:stop] = table.argmin(axis=0), table.min(axis=0)

    run_chunks(job, len(points), _BLOCK_VALUES // len(centers))
    return rows, squares


def squared_radii(points: np.ndarray, counts: np.ndarray, rank: int) -> np.ndarray:
    all_single = bool((counts == 1).all())

    def job(start: int, stop: int) -> np.ndarray:
        squares = cdist(points[start:stop], points, "sqeuclidean")
        if all_single:
            squares.partition(rank - 1, axis=1)
            return squares[:, rank - 1].copy()
        order, rows = squares.argsort(axis=1), np.arange(len(squares))
        return squares[rows, order[rows, (counts[order].cumsum(axis=1) < rank).sum(axis=1)]]

    return np.concatenate(run_chunks(job, len(points), _BLOCK_VALUES // len(points)))

"""The last step of a backward pass on the CPU: slopes, weighted and summed over their columns."""

import numpy as np

from gpufgt._cpu.jit import bare, frozen
from gpufgt._threads import run_chunks

_CHUNK_VALUES = 1 << 18
_BLOCK_ROWS = 256
"""They stay in the cache from one axis to the next."""


def pull_slopes(
    table: np.ndarray, weights: np.ndarray | None, points: np.ndarray, centre: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    weights = np.ones((1, 1), table.dtype) if weights is None else weights
    given = frozen(table), frozen(weights), frozen(points), frozen(np.empty(0) if centre is None else centre)
    pulls = np.empty_like(points)

    def sweep(start: int, stop: int) -> np.ndarray:
        moments = np.zeros(points.shape[1])
        _pull_rows(*given, start, stop, pulls, moments)
        return moments

    moments = run_chunks(sweep, len(points), max(1, _CHUNK_VALUES // table[0].size))
    return pulls, None if centre is None else np.sum(moments, axis=0)


@bare
def _pull_rows(
    table: np.ndarray,
    weights: np.ndarray,
    points: np.ndarray,
    centre: np.ndarray,
    start: int,
    stop: int,
    pulls: np.ndarray,
    moments: np.ndarray,
) -> None:
    stride, centred = np.uint64(len(weights) > 1), len(centre) > 0
    for first in range(start, stop, _BLOCK_ROWS):
        # Rows are innermost, since there are few axes and columns. Unsigned indices are not tested for a sign.
        low, high = np.uint64(first), np.uint64(min(first + _BLOCK_ROWS, stop))
        for axis in range(points.shape[1]):
            middle, moment = centre[axis] if centred else 0.0, 0.0
            for column in range(table.shape[1]):
                for row in range(low, high):
                    term = np.float64(table[row, column, 1 + axis]) * weights[row * stride, column]
                    pulls[row, axis] = term + pulls[row, axis] if column else term
                    if centred:
                        moment += (points[row, axis] - middle) * term
            moments[axis] += moment

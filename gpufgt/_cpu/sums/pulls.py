"""The last step of a backward pass on the CPU: slopes, weighted and summed over their columns."""

import numpy as np

from gpufgt._cpu.jit import bare, frozen
from gpufgt._threads import run_chunks

_CHUNK_VALUES = 1 << 18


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
    stride = len(weights) > 1
    for row in range(np.uint64(start), np.uint64(stop)):  # unsigned, so that no index is tested for a sign
        weight_row = row if stride else np.uint64(0)
        for axis in range(points.shape[1]):
            pull = 0.0
            for column in range(table.shape[1]):
                pull += np.float64(table[row, column, 1 + axis]) * weights[weight_row, column]
            pulls[row, axis] = pull
            if len(centre):
                moments[axis] += (points[row, axis] - centre[axis]) * pull

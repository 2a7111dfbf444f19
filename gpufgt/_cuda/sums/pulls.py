"""The last step of a backward pass on the GPU: kernels/sums/pulls.cu."""

import cupy

from gpufgt._arrays import Array
from gpufgt._cuda.runs import short_runs
from gpufgt._cuda.runtime import blocks_for, current_card, kernel, launch

THREADS = 256


def pull_slopes(table: Array, weights: Array | None, points: Array, centre: Array | None) -> tuple[Array, Array | None]:
    (count, dims), columns = points.shape, table.shape[1]
    pulls, blocks = cupy.empty_like(points), blocks_for(count, THREADS)
    partial = None if centre is None else cupy.empty((dims, blocks))
    types = table.dtype, table.dtype if weights is None else weights.dtype, points.dtype
    given = table, weights, points, centre, count, columns, dims
    seconds = THREADS * dims * current_card().seconds(float64=2 * columns + 12, memory=16 * (columns + 1))
    for first, length in short_runs(blocks, seconds):
        launch(kernel("sums/pulls", "pull_slopes", *types), length, THREADS, *given, first, blocks, pulls, partial)
    return pulls, None if partial is None else partial.sum(axis=1)

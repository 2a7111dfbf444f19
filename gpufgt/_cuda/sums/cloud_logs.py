"""Exact log-sums within each of many small clouds: kernels/sums/cloud_logs.cu."""

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda import machine
from gpufgt._cuda.runs import short_runs
from gpufgt._cuda.runtime import blocks_for, current_card, kernel, launch
from gpufgt._layouts.sums import PAIR_THREADS
from gpufgt._plan.pairs import pair_cost

_MOST_SLOPES = 8
"""Of a gradient's axes, that one thread keeps in registers."""


def log_sum_clouds(sources: Array, targets: Array, log_weights: Array, bandwidth: np.ndarray, variants: int) -> Array:
    (clouds, count, columns), dims, each = log_weights.shape, len(bandwidth), targets.shape[1]
    logs, slopes = cupy.empty((clouds, each, columns, variants)), min(variants - 1, _MOST_SLOPES)
    groups = blocks_for(dims, slopes) if slopes else 1
    sums, card = clouds * each * columns * groups, current_card()
    # A warp to each sum, if a thread to each would leave most of the card idle.
    lanes = 32 if count >= 32 and 8 * sums < card.multiprocessors * card.threads_per_multiprocessor else 1
    function, scales = kernel("sums/cloud_logs", "cloud_logs", slopes), cupy.asarray(1 / bandwidth)
    arguments = (sources, targets, log_weights, scales, dims, count, each, columns, groups, lanes)
    for first, length in short_runs(sums, 1e-9 * count * pair_cost(machine.prices(), "float64", 4 * dims, slopes + 1)):
        launch(function, blocks_for(lanes * length, PAIR_THREADS), PAIR_THREADS, *arguments, first, length, logs)
    return logs

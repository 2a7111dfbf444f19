"""Log-domain Gaussian sums over every source: kernels/tails/scan.cu."""

import math

import cupy

from gpufgt._arrays import Array
from gpufgt._cuda.runs import most_in_a_launch, short_runs
from gpufgt._cuda.runtime import blocks_for, current_card, kernel, launch
from gpufgt._cuda.tails.tree import WARP

_WARPS_A_MULTIPROCESSOR = 16
_FEWEST_SLICE_SOURCES = 256  # a slice's first sources all matter to it, so it must be long for the cull to pay


def scan_slices(
    sources: Array,
    log_weights: Array,
    scales: Array | None,
    unit: Array,
    targets: Array,
    target_scales: Array | None,
    excluded: Array | None,
    budget: float,
    gradient: bool,
) -> Array:
    (count, dimensions), card = sources.shape, current_card()
    # Runs are sized for the worst case, in which every pair matters.
    exact = 30 + (6 + 2 * gradient) * dimensions + 10 * (scales is not None)
    pair_seconds = card.seconds(float32=2 * exact, float64=exact)
    # Many targets go in runs too, so that each launch has time for a whole slice of the sources.
    target_seconds = min(count, _FEWEST_SLICE_SOURCES) * pair_seconds
    groups = blocks_for(min(len(targets), most_in_a_launch(target_seconds)), WARP)
    slices = max(1, min(card.multiprocessors * _WARPS_A_MULTIPROCESSOR // groups, count // _FEWEST_SLICE_SOURCES))
    source_seconds = groups * WARP * pair_seconds
    tiles, runs = blocks_for(count, WARP), blocks_for(count, most_in_a_launch(source_seconds))
    cull = math.log2(budget / (count / slices + 2 * WARP * runs))
    function, parts = kernel("tails/scan", "scan_sums", dimensions), []
    for start, size in short_runs(len(targets), target_seconds, WARP):
        some = [None if each is None else each[start : start + size] for each in (targets, target_scales, excluded)]
        parts.append(sums := cupy.empty((slices, size, 1 + gradient * dimensions)))
        for first, length in short_runs(tiles, WARP * source_seconds):
            given = sources, log_weights, scales, first * WARP, min((first + length) * WARP, count), unit
            launch(function, slices * blocks_for(size, WARP), WARP, *given, *some, size, slices, cull, gradient, sums)
    return parts[0] if len(parts) == 1 else cupy.concatenate(parts, axis=1)

"""Exact log-sums within each of many small clouds."""

import math

import numpy as np

from gpufgt._cpu import fours, simd
from gpufgt._cpu.jit import bare, frozen
from gpufgt._cpu.simd import fma, item, load, put, splat, store
from gpufgt._layouts.sums import FARTHEST_GAP
from gpufgt._layouts.tails import LOWEST
from gpufgt._threads import run_chunks

_LOG2_E = math.log2(math.e)
_JOB_TERMS = 1 << 20


def log_sum_clouds(
    sources: np.ndarray, targets: np.ndarray, log_weights: np.ndarray, bandwidth: np.ndarray, variants: int
) -> np.ndarray:
    (clouds, count, columns), dims = log_weights.shape, len(bandwidth)
    logs, pitch = np.empty((clouds, targets.shape[1], columns, variants)), count + -count % 16
    arrays = (frozen(sources), frozen(targets), frozen(log_weights), 1 / bandwidth, logs)

    def sum_chunk(start: int, stop: int) -> None:
        _log_sums(*arrays, start, stop, np.empty((dims + columns + 2, pitch)))

    terms = (count + 20) * (dims + columns * (4 + variants))
    run_chunks(sum_chunk, clouds * targets.shape[1], max(16, _JOB_TERMS // terms))
    return logs


@bare
def _log_sums(
    sources: np.ndarray,
    targets: np.ndarray,
    log_weights: np.ndarray,
    scales: np.ndarray,
    logs: np.ndarray,
    start: int,
    stop: int,
    buffer: np.ndarray,
) -> None:
    """Write the results of the targets from `start` to `stop`, counted through all the clouds.

    `buffer` has rows of a cloud's coordinates and log-weights, and then of one target's exponents and terms.
    """
    count, dims, pitch = sources.shape[1], len(scales), buffer.shape[1]
    each, columns, variants = logs.shape[1], logs.shape[2], logs.shape[3]
    weights, exponents = dims * pitch, (dims + columns) * pitch
    terms, zero = exponents + pitch, splat(buffer, 0)
    for target in range(start, stop):
        if target == start or target % each == 0:
            first = target // each * count
            for i in range(pitch):
                for axis in range(dims):
                    simd.short_loop()
                    put(buffer, axis * pitch + i, item(sources, (first + i) * dims + axis) if i < count else 0.0)
                for column in range(columns):
                    simd.short_loop()
                    weight = item(log_weights, (first + i) * columns + column) if i < count else -np.inf
                    put(buffer, weights + column * pitch + i, weight)
        for i in range(0, pitch, 16):
            e0 = e1 = e2 = e3 = zero
            for axis in range(dims):
                simd.short_loop()
                place, scale = item(targets, target * dims + axis), item(scales, axis)
                s0, s1, s2, s3 = fours.load(buffer, axis * pitch + i, 4)
                g0, g1, g2, g3 = (s0 - place) * scale, (s1 - place) * scale, (s2 - place) * scale, (s3 - place) * scale
                e0, e1, e2, e3 = fma(g0, g0, e0), fma(g1, g1, e1), fma(g2, g2, e2), fma(g3, g3, e3)
            fours.store(buffer, exponents + i, 4, (e0 * -0.5, e1 * -0.5, e2 * -0.5, e3 * -0.5))
        for column in range(columns):
            tops, totals = splat(buffer, LOWEST), zero
            for i in range(0, count, 4):
                simd.short_loop()
                exponent = load(buffer, exponents + i) + load(buffer, weights + column * pitch + i)
                store(buffer, terms + i, exponent)
                tops = simd.maximum(exponent, tops)
            top = simd.largest(tops)
            for i in range(0, count, 4):
                simd.short_loop()
                term = simd.exp2((load(buffer, terms + i) - top) * _LOG2_E)
                store(buffer, terms + i, term)
                totals += term
            total, at = simd.total(totals), (target * columns + column) * variants
            put(logs, at, top + math.log(total))
            for axis in range(variants - 1):
                place, scale, pulls = item(targets, target * dims + axis), item(scales, axis), zero
                for i in range(0, count, 4):
                    simd.short_loop()
                    gap = (load(buffer, axis * pitch + i) - place) * scale
                    pulls += load(buffer, terms + i) * simd.minimum(simd.maximum(gap, -FARTHEST_GAP), FARTHEST_GAP)
                put(logs, at + 1 + axis, simd.total(pulls) / total * scale if total > 0 else 0.0)

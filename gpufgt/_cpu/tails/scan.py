"""Log-domain Gaussian sums over every source, for a few targets. Only blocks that matter take exponentials."""

import math

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.jit import bare, frozen
from gpufgt._cpu.tails.costs import route_prices
from gpufgt._cpu.tails.tree import NO_ROWS, NOTHING
from gpufgt._layouts.tails import LOWEST
from gpufgt._threads import run_chunks

_BLOCK = 64  # sources that are laid out by axis once, for all targets
_SHRINK = 2.0**-100  # on offsets, and made up for by the sources' sharpness, so that no square overflows needlessly
_SLICES, _FEWEST_SLICE_PAIRS, _MOST_SLICE_PAIRS = 16, 400_000, 200_000_000


def scan_slices(
    sources: np.ndarray,
    log_weights: np.ndarray,
    scales: np.ndarray | None,
    unit: np.ndarray,
    targets: np.ndarray,
    target_scales: np.ndarray | None,
    excluded: np.ndarray | None,
    budget: float,
    gradient: bool,
) -> np.ndarray:
    given = frozen(sources), frozen(log_weights), frozen(NOTHING if scales is None else scales), frozen(targets)
    narrowing = np.full(len(targets), _SHRINK) if target_scales is None else _SHRINK / target_scales
    left_out = frozen(NO_ROWS if excluded is None else excluded.astype(np.int64))

    def job(start: int, stop: int) -> np.ndarray:
        out = np.zeros((len(targets), 1 + gradient * len(unit)))
        # Each target's sums are in units of 2^top, the largest exponent that it has met.
        tops, lost = np.full(len(targets), LOWEST), np.zeros(len(targets))
        block = np.empty((len(unit), _BLOCK)), np.empty(_BLOCK), np.empty(_BLOCK), np.full(_BLOCK, _SHRINK**-2)
        cull = math.log2(budget / (stop - start))
        _scan(*given, unit, narrowing, left_out, start, stop, cull, out, tops, lost, *block)
        return out

    passes = len(targets) + route_prices(len(unit)).scan_idle_targets
    pairs = min(max(len(sources) * passes // _SLICES, _FEWEST_SLICE_PAIRS), _MOST_SLICE_PAIRS)
    return np.stack(run_chunks(job, len(sources), pairs // passes))


@bare
def _scan(
    sources: np.ndarray,
    log_weights: np.ndarray,
    scales: np.ndarray,
    targets: np.ndarray,
    unit: np.ndarray,
    narrowing: np.ndarray,
    excluded: np.ndarray,
    start: int,
    stop: int,
    cull: float,
    out: np.ndarray,
    tops: np.ndarray,
    lost: np.ndarray,
    places: np.ndarray,
    terms: np.ndarray,
    heights: np.ndarray,
    sharpness: np.ndarray,
) -> None:
    dimensions, width = len(unit), out.shape[1]
    for first in range(start, stop, _BLOCK):
        heaviest = -np.inf
        for member in range(_BLOCK):
            source = min(first + member, stop - 1)
            height = simd.item(log_weights, source) * math.log2(math.e) if first + member < stop else -np.inf
            simd.put(heights, member, height)
            heaviest = max(heaviest, height)
            for axis in range(dimensions):
                simd.short_loop()
                simd.put(places, axis * _BLOCK + member, simd.item(sources, source * dimensions + axis))
            if len(scales):
                simd.put(sharpness, member, 1 / (_SHRINK * simd.item(scales, source)) ** 2)

        for row in range(len(targets)):
            peaks = simd.splat(terms, -np.inf)
            for lane in range(0, _BLOCK, 16):
                a = b = c = d = simd.splat(terms, 0.0)
                for axis in range(dimensions):
                    here, at = simd.item(targets, row * dimensions + axis), axis * _BLOCK + lane
                    factor = simd.item(unit, axis) * simd.item(narrowing, row)
                    e, f = (simd.load(places, at) - here) * factor, (simd.load(places, at + 4) - here) * factor
                    g, h = (simd.load(places, at + 8) - here) * factor, (simd.load(places, at + 12) - here) * factor
                    a, b, c, d = a + e * e, b + f * f, c + g * g, d + h * h
                for part in range(4):
                    at, squares = lane + 4 * part, (a, b, c, d)[part]
                    simd.store(terms, at, simd.load(heights, at) - squares * simd.load(sharpness, at))
            if len(excluded) and first <= excluded[row] < first + _BLOCK:
                terms[excluded[row] - first] = -np.inf
            for lane in range(0, _BLOCK, 16):
                a = simd.maximum(simd.load(terms, lane), simd.load(terms, lane + 4))
                b = simd.maximum(simd.load(terms, lane + 8), simd.load(terms, lane + 12))
                peaks = simd.maximum(peaks, simd.maximum(a, b))
            peak, top = simd.largest(peaks), simd.item(tops, row)
            # A gradient's term is larger by the distance r in bandwidths, and log2 r is below both bounds here.
            margin = 0.0 if width == 1 else min(512.0, 4 + (heaviest - peak) / 128)
            if peak + margin < top + cull:
                continue

            if peak > top:
                shrink = np.exp2(top - peak)
                top, tops[row], lost[row] = peak, peak, lost[row] * shrink
                for column in range(width):
                    simd.short_loop()
                    out[row, column] *= shrink
            subtotals = simd.splat(terms, 0.0)
            for lane in range(0, _BLOCK, 4):
                term = simd.exp2(simd.load(terms, lane) - top)
                simd.store(terms, lane, term * simd.load(sharpness, lane))
                subtotals += term
            before, subtotal = out[row, 0], simd.total(subtotals) - lost[row]
            out[row, 0], lost[row] = before + subtotal, (before + subtotal - before) - subtotal
            for axis in range(width - 1):
                pulls, here, factor = simd.splat(terms, 0.0), targets[row, axis], unit[axis] * narrowing[row]
                for lane in range(0, _BLOCK, 4):
                    term = simd.load(terms, lane)
                    pull = term * ((simd.load(places, axis * _BLOCK + lane) - here) * factor)
                    pulls += simd.where_less(0.0, term, pull, 0.0)
                out[row, 1 + axis] += simd.total(pulls) * narrowing[row]

    for row in range(len(targets)):
        total = out[row, 0]
        out[row, 0] = tops[row] + np.log2(total)
        for column in range(1, width):
            simd.short_loop()
            out[row, column] = out[row, column] / total if total else 0.0

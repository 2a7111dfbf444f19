"""Log sums over a few thousand sources in a plane, for many targets at which only a handful of them matter.

The targets are halved again and again, and each half keeps the sources that can rival its strongest. The difference
between the logs of two Gaussians is linear in the target, so the test is exact over a box, however far out it lies.
"""

import math

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.jit import bare, frozen, inline, int64
from gpufgt._layouts.tails import LOWEST
from gpufgt._threads import run_chunks

_DEEPEST = 48
_LEAF_PAIRS, _LEAF_TARGETS = 2048, 16  # below either, halving a box costs more than the pairs that it spares
LEVELS = 48  # whole numbers, into which minus the logs of the rivals' shares are sorted
_FINEST_ROUGH_RTOL = 2e-7
_TARGETS_AT_ONCE = 1 << 13
_FEW_SAMPLES = 32.0  # to take so many needlessly costs less than to look closer
_MOST_PAIRS, _MOST_PAIRS_A_TARGET = 3_000_000, 2000  # beyond these, the routes of any log sum are faster
_LOG2_E = math.log2(math.e)


def log_sums_of_few(
    sources: np.ndarray, logs: np.ndarray, targets: np.ndarray, units: np.ndarray, rtol: float
) -> np.ndarray | None:
    found = np.full((2, targets.shape[1]), np.nan)
    _walk_all(sources, logs, targets, units, rtol, 0.0, np.empty(0), found)
    return None if np.isnan(found[1]).any() else found[0] + np.log(found[1])


def cells_that_matter(
    centres: np.ndarray, logs: np.ndarray, counts: np.ndarray, side: float, targets: np.ndarray, rtol: float
) -> np.ndarray:
    units, unused = np.full(2, side), np.empty((2, 0))
    return np.min(_walk_all(centres, logs, targets, units, rtol / 2, side, counts, unused), axis=0) < 0


def _walk_all(
    sources: np.ndarray,
    logs: np.ndarray,
    targets: np.ndarray,
    units: np.ndarray,
    rtol: float,
    side: float,
    counts: np.ndarray,
    found: np.ndarray,
) -> list[np.ndarray]:
    given = frozen(np.ascontiguousarray(sources)), frozen(logs), float(units[0]), float(units[1]), rtol, side

    def job(start: int, stop: int) -> np.ndarray:
        places, order = np.zeros((2, stop - start + 3)), np.arange(start, stop)
        places[:, :-3], unmarked = targets[:, start:stop], counts.copy()
        rivals, boxes = np.empty((_DEEPEST + 3) * len(logs) + 4, np.int32), np.empty((_DEEPEST + 2, 5), np.int64)
        rivals[: len(logs)] = np.arange(len(logs))
        _walk(*given, places, order, rivals, boxes, np.empty(7 * len(logs) + LEVELS + 28), unmarked, found)
        return unmarked

    return run_chunks(job, targets.shape[1], _TARGETS_AT_ONCE)


@inline
def swap(array: np.ndarray, first: int, second: int) -> None:
    kept = simd.item(array, first)
    simd.put(array, first, simd.item(array, second))
    simd.put(array, second, kept)


@inline
def _push(boxes: np.ndarray, row: int, start: int, stop: int, first: int, last: int, depth: int) -> None:
    boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3], boxes[row, 4] = start, stop, first, last, depth


@inline
def size_of(value: float) -> float:
    return simd.maximum(value, value * -1.0)


@inline
def _spread_gain(reach: float) -> float:
    """By Hoeffding's lemma, the most that a cell can give beyond what it would if it were a point, along one axis."""
    return simd.minimum(reach * reach * 0.125, reach)


@inline
def least_share(shares: np.ndarray, count: int, spare_at: int, budget: float) -> float:
    """A log such that the shares up to it add less than `budget`. It needs room for `LEVELS` values at `spare_at`.

    Few rivals come close to a margin that would hold for them all, so adding up the faintest spares many more.
    """
    for level in range(LEVELS):
        simd.put(shares, spare_at + level, 0.0)
    for at in range(count):
        level = spare_at + int64(min(max(-simd.item(shares, at), 0.0), LEVELS - 1.0))
        simd.put(shares, level, simd.item(shares, level) + 1)
    level, share = LEVELS - 1, math.exp(1 - LEVELS)
    while level and share * simd.item(shares, spare_at + level) < budget:
        budget -= share * simd.item(shares, spare_at + level)
        level, share = level - 1, share * math.e
    return -level - 1.0 if level < LEVELS - 1 else -np.inf


@bare
def _walk(
    sources: np.ndarray,
    logs: np.ndarray,
    x_unit: float,
    y_unit: float,
    rtol: float,
    side: float,
    places: np.ndarray,
    order: np.ndarray,
    rivals: np.ndarray,
    boxes: np.ndarray,
    terms: np.ndarray,
    unmarked: np.ndarray,
    found: np.ndarray,
) -> None:
    """With a `side`, the sources are cells, those that matter get -1 in `unmarked`, and twice `rtol` is left out."""
    count, stride, waiting = len(logs), places.shape[1], 1
    # A quarter of `rtol` goes to the rivals that are dropped on the way down, and most of the rest at the leaf.
    margin, pairs_left = math.log(4 * count / rtol), _MOST_PAIRS + _MOST_PAIRS_A_TARGET * len(order)
    xs_at, ys_at, spare_at = count + 4, 2 * (count + 4), 3 * (count + 4)  # the parts of `terms`, after the shares
    _push(boxes, 0, 0, len(order), 0, count, 0)
    while waiting:
        waiting -= 1
        start, stop, depth = boxes[waiting, 0], boxes[waiting, 1], boxes[waiting, 4]
        first, last = boxes[waiting, 2], boxes[waiting, 3]
        left, right, bottom, top = np.inf, -np.inf, np.inf, -np.inf
        for target in range(start, stop):
            x, y = simd.item(places, target), simd.item(places, stride + target)
            left, right = x if x < left else left, x if x > right else right
            bottom, top = y if y < bottom else bottom, y if y > top else top
        x_middle, y_middle = left + (right - left) / 2, bottom + (top - bottom) / 2
        x_half = max(right - x_middle, x_middle - left) * x_unit
        y_half = max(top - y_middle, y_middle - bottom) * y_unit

        for at in range(last, last + 3):
            simd.put(rivals, at, simd.item(rivals, first))
        tops = top_xs = top_ys = simd.splat(terms, -np.inf)
        for at in range(0, last - first, 4):
            xs = (simd.gather(sources, rivals, first + at, 1, 0) - x_middle) * x_unit
            ys = (simd.gather(sources, rivals, first + at, 1, count) - y_middle) * y_unit
            heights = simd.fma(xs * xs + ys * ys, -0.5, simd.gather(logs, rivals, first + at, 1, 0))
            top_xs, top_ys = simd.where_less(tops, heights, xs, top_xs), simd.where_less(tops, heights, ys, top_ys)
            tops = simd.maximum(heights, tops)
            if side:
                heights += _spread_gain((size_of(xs) + x_half) * side) + _spread_gain((size_of(ys) + y_half) * side)
            simd.store(terms, at, heights)
            simd.store(terms, xs_at + at, xs)
            simd.store(terms, ys_at + at, ys)
        best = simd.largest(tops)
        top_xs = simd.where_less(tops, best, -np.inf, top_xs)
        best_x = simd.largest(top_xs)
        best_y = simd.largest(simd.where_less(top_xs, best_x, -np.inf, top_ys))
        # By Jensen's inequality a cell gives little less than a point. Far out, the terms are rounded.
        best -= side * side / 4 + 1e-14 * abs(best)
        for at in range(0, last - first, 4):
            gains = size_of(simd.load(terms, xs_at + at) - best_x) * x_half
            gains += size_of(simd.load(terms, ys_at + at) - best_y) * y_half
            simd.store(terms, at, simd.fma(gains, 1 + 1e-14, simd.load(terms, at)) - best)
        end, samples = last, 0.0
        for at in range(last - first):
            share = simd.item(terms, at)
            simd.put(terms, end - last, share)
            simd.put(rivals, end, simd.item(rivals, first + at))
            end += share >= -margin

        if side:
            few = max(_FEW_SAMPLES, (stop - start) / 4)
            for at in range(last, end):
                samples += max(simd.item(unmarked, simd.item(rivals, at)), 0.0)
                if samples > few:
                    break
            is_leaf = samples <= few or x_half + y_half <= 1
        else:
            is_leaf = (stop - start) * (end - last) <= _LEAF_PAIRS or end - last <= 2 or stop - start <= _LEAF_TARGETS
        axis, middle = (0, x_middle) if x_half > y_half else (stride, y_middle)
        split = start
        if not (is_leaf or depth == _DEEPEST):
            for target in range(start, stop):
                if simd.item(places, axis + target) < middle:
                    swap(places, split, target)
                    swap(places, stride + split, stride + target)
                    swap(order, split, target)
                    split += 1
        if split > start:
            _push(boxes, waiting, split, stop, last, end, depth + 1)
            _push(boxes, waiting + 1, start, split, last, end, depth + 1)
            waiting += 2
            continue

        if side:  # Cells that are marked already cost no budget.
            for at in range(end - last):
                if simd.item(unmarked, simd.item(rivals, last + at)) < 0:
                    simd.put(terms, at, 0.0)
        least = least_share(terms, end - last, spare_at, 0.7 * rtol)
        kept = 0
        for at in range(end - last):
            simd.put(rivals, end + kept, simd.item(rivals, last + at))
            kept += simd.item(terms, at) > least
        if side:
            for at in range(end, end + kept):
                simd.put(unmarked, simd.item(rivals, at), -1.0)
            continue

        pairs_left -= (stop - start) * kept
        if pairs_left < 0:
            return
        for at in range(kept):
            source = simd.item(rivals, end + at)
            simd.put(terms, 3 * at, simd.item(sources, source))
            simd.put(terms, 3 * at + 1, simd.item(sources, count + source))
            simd.put(terms, 3 * at + 2, simd.item(logs, source) * _LOG2_E)
        x_fall, y_fall = -_LOG2_E / 2 * x_unit * x_unit, -_LOG2_E / 2 * y_unit * y_unit
        for target in range(start, stop, 4):
            xs, ys = simd.load(places, target), simd.load(places, stride + target)
            tops, sums = simd.splat(terms, LOWEST), simd.splat(terms, 0.0)
            for at in range(kept):
                dx, dy = xs - simd.item(terms, 3 * at), ys - simd.item(terms, 3 * at + 1)
                exponents = simd.fma(dx * x_fall, dx, simd.fma(dy * y_fall, dy, simd.item(terms, 3 * at + 2)))
                tops = simd.maximum(exponents, tops)
                simd.store(terms, spare_at + 4 * at, exponents)
            for at in range(spare_at, spare_at + 4 * kept, 4):
                exponents = simd.load(terms, at) - tops
                sums += simd.exp2(exponents) if rtol < _FINEST_ROUGH_RTOL else simd.rough_exp2(exponents)
            simd.store(terms, spare_at, tops * math.log(2))
            simd.store(terms, spare_at + 4, sums)
            for lane in range(min(4, stop - target)):
                row = simd.item(order, target + lane)
                found[0, row], found[1, row] = simd.item(terms, spare_at + lane), simd.item(terms, spare_at + 4 + lane)

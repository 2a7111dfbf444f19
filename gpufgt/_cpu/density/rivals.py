"""Log sums over a few thousand sources in a plane, for many targets at which only a handful of them matter.

The targets are halved again and again, and each half keeps the sources that can rival its strongest. The difference
between the logs of two Gaussians is linear in the target, so the test is exact over a box, however far out it lies.
"""

import math

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.jit import bare, frozen, inline
from gpufgt._layouts.tails import LOWEST
from gpufgt._threads import run_chunks

_DEEPEST = 48
_LEAF_PAIRS = 1024  # below this, halving a box costs more than the pairs that it spares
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
        rivals, boxes = np.empty((_DEEPEST + 2) * len(logs), np.int32), np.empty((_DEEPEST + 2, 5), np.int64)
        rivals[: len(logs)] = np.arange(len(logs))
        _walk(*given, places, order, rivals, boxes, np.empty(4 * len(logs) + 8), unmarked, found)
        return unmarked

    return run_chunks(job, targets.shape[1], _TARGETS_AT_ONCE)


@inline
def _swap(array: np.ndarray, first: int, second: int) -> None:
    kept = simd.item(array, first)
    simd.put(array, first, simd.item(array, second))
    simd.put(array, second, kept)


@inline
def _push(boxes: np.ndarray, row: int, start: int, stop: int, first: int, last: int, depth: int) -> None:
    boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3], boxes[row, 4] = start, stop, first, last, depth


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
    margin, pairs_left = math.log(count / rtol), _MOST_PAIRS + _MOST_PAIRS_A_TARGET * len(order)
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

        best, best_x, best_y = -np.inf, 0.0, 0.0
        for at in range(last - first):
            source = simd.item(rivals, first + at)
            x, y = (
                (simd.item(sources, source) - x_middle) * x_unit,
                (simd.item(sources, count + source) - y_middle) * y_unit,
            )
            term = simd.item(logs, source) - 0.5 * (x * x + y * y)
            # By Hoeffding's lemma, the most that a cell can give beyond what it would if it were a point.
            across, along = side * (abs(x) + x_half), side * (abs(y) + y_half)
            across, along = across * across / 8 if across < 8 else across, along * along / 8 if along < 8 else along
            simd.put(terms, 3 * at, term + across + along)
            simd.put(terms, 3 * at + 1, x)
            simd.put(terms, 3 * at + 2, y)
            if term > best:
                best, best_x, best_y = term, x, y
        # By Jensen's inequality a cell gives little less than a point. Far out, the terms are rounded.
        best -= side * side / 4 + 1e-14 * abs(best)
        end, samples = last, 0.0
        for at in range(last - first):
            gain = (
                abs(simd.item(terms, 3 * at + 1) - best_x) * x_half
                + abs(simd.item(terms, 3 * at + 2) - best_y) * y_half
            )
            share = simd.item(terms, 3 * at) + gain * (1 + 1e-14) - best
            if share >= -margin:
                simd.put(terms, end - last, share)
                simd.put(rivals, end, simd.item(rivals, first + at))
                end += 1

        if side:
            few = max(_FEW_SAMPLES, (stop - start) / 4)
            for at in range(last, end):
                samples += max(simd.item(unmarked, simd.item(rivals, at)), 0.0)
                if samples > few:
                    break
            is_leaf = samples <= few or x_half + y_half <= 1
        else:
            is_leaf = (stop - start) * (end - last) <= _LEAF_PAIRS or end - last <= 2 or stop - start <= 4
        axis, middle = (0, x_middle) if x_half > y_half else (stride, y_middle)
        split = start
        if not (is_leaf or depth == _DEEPEST):
            for target in range(start, stop):
                if simd.item(places, axis + target) < middle:
                    _swap(places, split, target)
                    _swap(places, stride + split, stride + target)
                    _swap(order, split, target)
                    split += 1
        if split > start:
            _push(boxes, waiting, split, stop, last, end, depth + 1)
            _push(boxes, waiting + 1, start, split, last, end, depth + 1)
            waiting += 2
        elif side:
            # Few cells come close to the margin, so adding up what they could give spares the densest of them.
            budget = rtol
            for at in range(end - last):
                if simd.item(unmarked, simd.item(rivals, last + at)) >= 0:
                    share = math.exp(simd.item(terms, at))
                    if share < budget / 8:
                        budget -= share
                    else:
                        simd.put(unmarked, simd.item(rivals, last + at), -1.0)
        else:
            pairs_left -= (stop - start) * (end - last)
            if pairs_left < 0:
                return
            for target in range(start, stop, 4):
                xs, ys = simd.load(places, target), simd.load(places, stride + target)
                tops, sums = simd.splat(terms, LOWEST), simd.splat(terms, 0.0)
                for at in range(end - last):
                    source = simd.item(rivals, last + at)
                    dx, dy = (
                        (xs - simd.item(sources, source)) * x_unit,
                        (ys - simd.item(sources, count + source)) * y_unit,
                    )
                    exponents = simd.fma(dx * dx + dy * dy, -0.5, simd.item(logs, source))
                    tops = simd.maximum(exponents, tops)
                    simd.store(terms, 4 * at, exponents)
                for at in range(end - last):
                    sums += simd.exp2((simd.load(terms, 4 * at) - tops) * _LOG2_E)
                simd.store(terms, 0, tops)
                simd.store(terms, 4, sums)
                for lane in range(min(4, stop - target)):
                    row = simd.item(order, target + lane)
                    found[0, row], found[1, row] = simd.item(terms, lane), simd.item(terms, 4 + lane)

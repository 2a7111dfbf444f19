"""Takes swaying leaves and patches of light out of a mask. kernels/background/sifting.cu is the twin.

Leaves only move the background's colours about, and light keeps the steps of colour between neighbours as they were.
A person brings new colours and new steps.
"""

from typing import Any

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.background.exposure import noise_since
from gpufgt._cpu.background.regions import sum_regions
from gpufgt._cpu.background.subtraction import compare, lit_sample
from gpufgt._cpu.jit import bare, frozen, inline, int64
from gpufgt._cpu.simd_pixels import LANES, all_at_least, load_levels
from gpufgt._layouts import background as layout
from gpufgt._layouts.background import DARK, KEPT, RELIT, SLOTS, SWAY_UNIT, WINDOW, History, Rules
from gpufgt._threads import run_chunks

_NODES_A_JOB = 2000
_MARGIN = WINDOW // 2  # empty nodes around the sways, so that no window leaves them


def sift_regions(
    frame: np.ndarray, history: History, rules: Rules, newest: int, cell: int, reach: int, mask: np.ndarray
) -> None:
    occupied = np.ascontiguousarray(mask[::cell, ::cell])
    nodes, (rows, columns) = np.flatnonzero(occupied), occupied.shape
    if len(nodes) == 0:
        return
    frame, terms = frozen(frame), np.empty((rows * columns, layout.TERMS), np.int64)
    sways, fates = np.zeros((2, rows + WINDOW, columns + WINDOW), np.uint8)

    def job(start: int, end: int) -> None:
        _describe(frame, history, rules, newest, cell, reach, occupied, nodes[start:end], terms, sways)

    run_chunks(job, len(nodes), _NODES_A_JOB)
    wind = int(terms[nodes, layout.SWAY].sum()) / len(nodes)
    _clear(nodes, sum_regions(nodes, occupied, terms), terms, sways, rules, wind, cell, fates, mask, history.verdicts)


@bare
def _describe(
    frame: np.ndarray,
    history: History,
    rules: Rules,
    newest: int,
    cell: int,
    reach: int,
    occupied: np.ndarray,
    nodes: np.ndarray,
    terms: np.ndarray,
    sways: np.ndarray,
) -> None:
    """Fill the nodes' `terms` and `sways`."""
    rows, columns = occupied.shape
    least = max(rules.least_bandwidth, noise_since(history.light, newest))
    noise, flat_weight = np.float32(rules.step_noise * least), np.float32(rules.flat_weight)
    for node in nodes:
        row, column = _place(node, columns)
        y, x = row * cell, column * cell
        here, behind = _colours(frame, history, newest, y, x)
        sway = rules.flicker_weight / rules.flicker_limit * history.flicker[y, x]
        if not _is_solid(history.evidence, y, x, frame.shape[1]):
            sway += 1 + _has_source(history, rules, newest, reach, least, y, x, frame.shape[1], here, behind)
        # 0 is kept for places without a node.
        terms[node, layout.SWAY] = sways[row + _MARGIN, column + _MARGIN] = min(int(sway * SWAY_UNIT) + 1, 255)

        new = every = np.float32(0)
        for channel in range(3):
            change = (here[channel] - behind[channel]) / (here[channel] + behind[channel])
            every += flat_weight * change * change
        for side in range(4):
            step = 1 if side & 1 else -1
            v, u = (row + step, column) if side & 2 else (row, column + step)
            if 0 <= v < rows and 0 <= u < columns and (step > 0 or not occupied[v, u]):  # each pair counts once
                there, beside = _colours(frame, history, newest, v * cell, u * cell)
                for channel in range(3):
                    squares = _compare_steps(here[channel], there[channel], behind[channel], beside[channel], noise)
                    new, every = new + squares[0], every + squares[1]
        terms[node, layout.NODES] = 1
        terms[node, layout.NEW_STEPS], terms[node, layout.ALL_STEPS] = new * layout.STEP_UNIT, every * layout.STEP_UNIT


@inline
def _is_solid(evidence: np.ndarray, y: int, x: int, width: int) -> bool:
    """Whether all pixels around are sure foreground. Leaves have gaps, and most of a crowd is passed over."""
    (height, stride), left = evidence.shape, max(min(x - _MARGIN, width - WINDOW), 0)
    least = load_levels(evidence, y * stride + left)
    for v in range(y - _MARGIN, y + _MARGIN):
        least = simd.minimum(least, load_levels(evidence, min(max(v, 0), height - 1) * stride + left))
    return all_at_least(least, layout.CERTAIN)


@inline
def _place(node: int, columns: int) -> tuple[int, int]:
    row = int64(np.uint32(node) // np.uint32(columns))
    return row, node - row * columns


@inline
def _colours(frame: np.ndarray, history: History, slot: int, y: int, x: int) -> Any:
    """A pixel in the frame, and its sample in the present light."""
    pixel, stride = 3 * (y * frame.shape[1] + x), history.samples.shape[3]
    at, light, samples = (y * SLOTS + slot) * 3 * stride + x, history.light, history.samples
    return (_lit(frame, pixel, 1), _lit(frame, pixel + 1, 1), _lit(frame, pixel + 2, 1)), (
        _lit(samples, at, simd.item(light, 6 * slot)),
        _lit(samples, at + stride, simd.item(light, 6 * slot + 1)),
        _lit(samples, at + 2 * stride, simd.item(light, 6 * slot + 2)),
    )


@inline
def _lit(levels: np.ndarray, at: int, gain: float) -> Any:
    return min(np.float32(gain) * np.float32(simd.item(levels, at)), np.float32(255)) + np.float32(DARK)


@inline
def _has_source(
    history: History,
    rules: Rules,
    newest: int,
    reach: int,
    least: float,
    y: int,
    x: int,
    width: int,
    here: Any,
    behind: Any,
) -> bool:
    """Whether the colour `here` has come from close by: it is the sample of a neighbour that has changed too."""
    (height, stride), zero = history.evidence.shape, simd.splat(history.light, 0)
    total = here[0] + here[1] + here[2]
    colour = zero + here[0], zero + here[1], zero + here[2], zero + total
    across = rules.sway_chroma * least
    along = max(3 * across, rules.sway_lightness * total)
    scales = np.float32(1 / (along * along)), np.float32(1 / (across * across))
    own = zero + behind[0], zero + behind[1], zero + behind[2], zero + (behind[0] + behind[1] + behind[2])
    limit = simd.minimum(_distance(colour, own, scales) * rules.sway_nearness, 1)
    left = max(min(x - reach, width - 2 * reach), 0)
    nearest = limit
    for row in range(layout.SWAY_ROWS):
        v = min(max(y - reach + 2 * reach * row // (layout.SWAY_ROWS - 1), 0), height - 1)
        for u in range(left, left + 2 * reach, LANES):
            sample = lit_sample(history.samples, v * SLOTS * 3 * stride + u, history.light, newest, None)
            nearer = simd.minimum(_distance(colour, sample, scales), nearest)
            nearest = simd.where_less(0, load_levels(history.evidence, v * stride + u), nearer, nearest)
    return not all_at_least(nearest, limit)


@inline
def _distance(colour: Any, sample: Any, scales: Any) -> Any:
    return (colour[3] - sample[3]) * (colour[3] - sample[3]) * scales[0] + compare(colour, sample)[1] * scales[1]


@inline
def _compare_steps(here: Any, there: Any, behind: Any, beside: Any, noise: Any) -> Any:
    """Of the steps from `here` to `there` and from `behind` to `beside`: the squared difference, and both squares.

    A step is a difference over a sum, which no gain changes.
    """
    per_now, per_then, zero = np.float32(1) / (here + there), np.float32(1) / (behind + beside), np.float32(0)
    now, then, least = (here - there) * per_now, (behind - beside) * per_then, noise * max(per_now, per_then)
    new, now, then = max(abs(now - then) - least, zero), max(abs(now) - least, zero), max(abs(then) - least, zero)
    return new * new, now * now + then * then


@bare
def _clear(
    nodes: np.ndarray,
    roots: np.ndarray,
    terms: np.ndarray,
    sways: np.ndarray,
    rules: Rules,
    wind: float,
    cell: int,
    fates: np.ndarray,
    mask: np.ndarray,
    verdicts: np.ndarray,
) -> None:
    """Decide each node's fate, and clear the squares between nodes that have a corner to drop and none to keep."""
    (height, width), columns, dropped = mask.shape, sways.shape[1] - WINDOW, 0
    limit = SWAY_UNIT * rules.sway_limit - rules.wind_weight * wind
    for node in nodes:
        (row, column), region = _place(node, columns), terms[roots[node]]
        sway = count = simd.splat(load_levels(sways, 0), 0)
        for v in range(row, row + WINDOW):
            levels = load_levels(sways, v * sways.shape[1] + column)
            sway, count = sway + levels, count + simd.minimum(levels, 1)
        # The window spares someone who walks before leaves, and the region someone who passes a like colour.
        both = simd.total(sway) / simd.total(count) + region[layout.SWAY] / region[layout.NODES]
        fate = layout.SWAYING if both > 2 * limit else KEPT
        most_new = rules.relit_share * region[layout.NODES] * region[layout.ALL_STEPS]
        is_relit = region[layout.NEW_STEPS] * (region[layout.NODES] + rules.relit_nodes) < most_new
        fates[row + 1, column + 1] = fate = RELIT if is_relit else fate
        if fate != KEPT:
            nodes[dropped], dropped = node, dropped + 1
    for node in nodes[:dropped]:
        for corner in range(4):
            row, column = node // columns + corner // 2, node % columns + corner % 2
            fate = max(fates[row, column], fates[row, column + 1], fates[row + 1, column], fates[row + 1, column + 1])
            for y in range(max((row - 1) * cell, 0), 0 if fate == KEPT else min(row * cell, height)):
                for x in range(max((column - 1) * cell, 0), min(column * cell, width)):
                    simd.short_loop()
                    mask[y, x] = False
                    if fate == RELIT:
                        verdicts[y, x] = layout.CALM

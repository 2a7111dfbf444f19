"""Sums that walk the tree once for each target, with vectors across a leaf or a node's children."""

from collections.abc import Callable

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.jit import frozen, inline, jit
from gpufgt._cpu.tails.tree import (
    NOTHING,
    child_entry,
    leaf_moments,
    leaf_squares,
    nearest_squares,
    unpack,
)
from gpufgt._layouts.tails import FANOUT, LEAF, STACK, TreeGeometry
from gpufgt._threads import run_chunks

ROUGH_TOLERANCE = 1e-7
"""From this tolerance up, the 6e-9 of `rough_exp2` fits in the slack."""
_PACKET = 32


def over_targets(job: Callable[[slice], None], tree: TreeGeometry, count: int) -> None:
    """Run `job` on slices of the targets, each done within a second even if it meets every point."""
    longest = max(1, 1_000_000_000 // tree.points.size)
    worth_a_thread = max(4, 300_000 // tree.points.size)
    chunk = min(longest, max(worth_a_thread, count // 8))
    run_chunks(lambda start, stop: job(slice(start, stop)), count, chunk)


def gauss_sums(
    tree: TreeGeometry,
    weights: np.ndarray,
    unit: np.ndarray,
    targets: np.ndarray,
    sharpness: np.ndarray | None,
    limit: float,
    eps: float,
    gradient: bool,
) -> np.ndarray:
    out = np.zeros((len(targets), len(weights), 1 + gradient * len(unit)))
    arrays = tree.points, tree.low, tree.high, tree.starts, weights, unit
    targets, factors, rough = (frozen(targets), NOTHING if sharpness is None else sharpness, eps >= ROUGH_TOLERANCE)
    over_targets(
        lambda rows: _gauss_sums(*arrays, targets[rows], factors[rows], limit, rough, out[rows]), tree, len(out)
    )
    return out


@inline
def _lowest_bit(mask: int) -> int:
    return int(np.float64(mask & -mask).view(np.int64) >> 52) - 1023


@inline
def _add_compensated(sums: np.ndarray, lost: np.ndarray, at: int, value: float) -> None:
    value -= simd.item(lost, at)
    before = simd.item(sums, at)
    simd.put(sums, at, before + value)
    simd.put(lost, at, (before + value - before) - value)


@jit
def _gauss_sums(
    points: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    starts: np.ndarray,
    weights: np.ndarray,
    unit: np.ndarray,
    targets: np.ndarray,
    target_sharpness: np.ndarray,
    limit: float,
    rough: bool,
    out: np.ndarray,
) -> None:
    dimensions, (columns, padded), width = len(unit), weights.shape, out.shape[2]
    stack, members, child_members = (np.empty(STACK, np.int64), np.empty(STACK, np.int64), np.empty(FANOUT, np.int64))
    nearest, kernel, terms = np.empty(FANOUT), np.empty(LEAF), np.empty(LEAF)
    target, lost = np.empty(dimensions), np.empty(_PACKET * columns * width)
    # A packet of targets walks together, so that a leaf comes from memory once for all that need it.
    for packet in range(0, len(targets), _PACKET):
        size, sums = min(_PACKET, len(targets) - packet), out[packet:]
        lost[:] = 0
        stack[0], members[0], depth = len(starts) - 1, (1 << size) - 1, 1
        while depth:
            depth -= 1
            (level, index), waiting = unpack(stack[depth]), members[depth]
            child_members[:] = 0
            while waiting:
                member = _lowest_bit(waiting)
                waiting &= waiting - 1
                for axis in range(dimensions):
                    simd.put(target, axis, simd.item(targets, (packet + member) * dimensions + axis))
                sharpness = target_sharpness[packet + member] if len(target_sharpness) else 1.0
                if level:
                    first = starts[level - 1] + index * FANOUT
                    for lane in range(0, FANOUT, 4):
                        simd.store(nearest, lane, nearest_squares(low, high, first + lane, target, unit))
                    for child in range(FANOUT):
                        child_members[child] |= np.int64(nearest[child] * sharpness < limit) << member
                    continue
                leaf_squares(points, index, target, unit, kernel)
                for lane in range(0, LEAF, 4):
                    exponent = simd.load(kernel, lane) * -sharpness
                    simd.store(kernel, lane, simd.rough_exp2(exponent) if rough else simd.exp2(exponent))
                sharpness_at = (index * (dimensions + 1) + dimensions) * LEAF
                for column in range(columns):
                    subtotal, at = simd.splat(terms, 0.0), (member * columns + column) * width
                    for lane in range(0, LEAF, 4):
                        term = simd.load(kernel, lane) * simd.load(weights, column * padded + index * LEAF + lane)
                        if width > 1:
                            simd.store(terms, lane, term * simd.load(points, sharpness_at + lane))
                        subtotal += term
                    _add_compensated(sums, lost, at, simd.total(subtotal))
                    for axis in range(width - 1):
                        moment = simd.total(leaf_moments(points, index, axis, target, terms)) * sharpness
                        _add_compensated(sums, lost, at + 1 + axis, moment)
            for child in range(FANOUT if level else 0):
                stack[depth], members[depth] = child_entry(level, index, child), child_members[child]
                depth += child_members[child] != 0

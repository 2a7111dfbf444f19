"""Log sums for crowds of targets, by interpolation with a relative error bound, in up to three dimensions.

About the centre c of a cell of targets, let the sources weigh W_j, their share of the sum f(c), and
have the mean g. In bandwidths, and with x_j = s_j - c,

    f(c + u) = f(c) exp(u.g - |u|^2 / 2) F(u),    F(u) = sum_j W_j exp(u.(x_j - g)) >= 1.

However far out in the tail the cell lies, F is smooth and at least one, so an absolute bound on the error of
its Chebyshev interpolant is a relative bound on f. Each source costs one pass for the cell, and none for its
targets. Cells whose bound is too large are halved. docs/tails.md derives the bound.
"""

import math
from collections.abc import Iterator
from types import ModuleType

import numpy as np

from gpufgt._arrays import Array
from gpufgt._layouts.tails import LEAF, UNIT, Interpolation, TiltedCells
from gpufgt.transform.tails.bands import chebyshev_nodes
from gpufgt.transform.tails.tree import Tree, to_natural_logs

FINEST_RTOL = 1e-11

_FEWEST_TARGETS = 2 * LEAF  # sampling a cell costs about as much as walking the tree for half as many
_CENTRE_RTOL = 0.5  # F >= 1 holds for any subset of the sources, so a rough sum at the centre will do
_NARROWEST_HALF = 1e-6
_VALUES_AT_ONCE = 1 << 23


def tilted_log_sums(tree: Tree, targets: Array, rtol: float, gradient: bool) -> Array:
    """`tree.log_sums(targets, rtol, gradient=gradient)` for a tree without scales."""
    device, xp = tree.device, tree.device.xp
    targets = device.asarray(targets, np.float64)
    rule = _interpolation(targets.shape[1], rtol, gradient)
    size = rule.columns * len(rule.nodes) ** targets.shape[1]
    order = device.tails.kd_order(targets, tree.unit, None, _FEWEST_TARGETS)
    leaves, low, high = device.tails.gather_leaves(targets, None, order)

    sums = xp.full((len(targets), rule.columns), np.nan)
    numbers = xp.zeros(1, np.int64)
    for span, lows, highs in reversed(list(_runs(xp, low[:-1].T, high[:-1].T, _FEWEST_TARGETS // LEAF))):
        numbers = numbers[numbers < len(lows)]
        refused = []
        for start in range(0, len(numbers), step := _VALUES_AT_ONCE // size):
            cells = _cells(tree, numbers[start : start + step], lows, highs, span, rtol)
            accepted, values = device.tails.sample_cells(tree.geometry, tree.log_masses, tree.unit, cells, rule)
            device.tails.interpolate_cells(leaves, order, tree.unit, cells, rule, accepted, values, sums)
            refused.append(cells.numbers[~accepted])
        if not refused:
            break
        numbers = (2 * xp.concatenate(refused)[:, None] + xp.arange(2)).reshape(-1)

    logs = to_natural_logs(sums, tree.unit)
    rest = order[xp.isnan(sums[:, 0]).take(order)]
    logs[rest] = tree.log_sums(targets.take(rest, axis=0), rtol, gradient=gradient)
    return logs


def _interpolation(dimensions: int, rtol: float, gradient: bool) -> Interpolation:
    # A gradient multiplies a source's term by its distance r from the mean, and max(1, r) <= 1.5 e^(r / 4). The
    # exponential goes into the slack. The gradient is a quotient of up to 3 F bandwidths, so it also errs by three
    # times what F does. Hence 1.5 * (1 + 3).
    budget = 0.9 * rtol / (1.5 * 4 if gradient else 1)
    # Rounding is charged on all that a cell's sources could add, so float32 would keep cells of order 16 small.
    in_float32 = budget >= (5e-3 if dimensions < 3 else 5e-4)
    order = 16 if dimensions < 3 else 8 if budget >= 1e-4 else 12
    return Interpolation(
        *chebyshev_nodes(order),
        1 + dimensions * gradient,
        gradient / (4 * UNIT * math.log(2)),
        in_float32,
        4e-5 if in_float32 else 1e-13,
        budget,
    )


def _runs(xp: ModuleType, low: Array, high: Array, shortest: int) -> Iterator[tuple[int, Array, Array]]:
    """The boxes around runs of `shortest` leaves, of twice as many, and so on up to all of them."""
    span = 1
    while len(low) > 1:
        if len(low) % 2:
            low, high = xp.concatenate([low, low[-1:]]), xp.concatenate([high, high[-1:]])
        span, low, high = 2 * span, xp.minimum(low[::2], low[1::2]), xp.maximum(high[::2], high[1::2])
        if span >= shortest:
            yield span, low, high


def _cells(tree: Tree, numbers: Array, low: Array, high: Array, span: int, rtol: float) -> TiltedCells:
    xp = tree.device.xp
    low, high = low.take(numbers, axis=0), high.take(numbers, axis=0)
    centres = tree.device.asarray(low / 2 + high / 2)
    tilts = tree.device.tails.log_sums(
        tree.geometry, tree.log_masses, tree.unit, centres, None, None, _CENTRE_RTOL, True
    )
    with np.errstate(over="ignore", invalid="ignore"):
        halves = xp.maximum(xp.maximum(high - centres, centres - low) * tree.unit, _NARROWEST_HALF)
        # The terms of the formula cancel, so they must be small enough for their rounding not to count.
        magnitude = xp.abs(tilts[:, 0]) + (tilts[:, 1:] ** 2 + halves**2).sum(axis=1)
    tilts[:, 0] = xp.where(magnitude < 1e13 * rtol, tilts[:, 0], np.nan)
    return TiltedCells(numbers, centres, tree.device.asarray(halves), tilts, span)

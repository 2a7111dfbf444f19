"""Bounds for the tree's nodes under steep weights, such as those of optimal transport.

A node's plain bound puts all its weight at its point nearest to the target. If the log of the weights rises by
hundreds across the node, that is far too much. Any linear part of the log can be taken out and put into the kernel,
which only moves the target: see `LogMasses.slopes`. Every slope gives a true bound, and a good fit a tight one.
"""

from types import ModuleType

import numpy as np

from gpufgt._arrays import Array
from gpufgt._layouts.tails import LOWEST

_SWEEPS = 3


def add_powers(xp: ModuleType, logs: Array) -> Array:
    """log2 of the sums of 2^logs along the last axis."""
    top = xp.maximum(logs.max(axis=-1), LOWEST)
    shares = logs - top[..., None]
    return top + xp.log2(xp.exp2(shares, out=shares).sum(axis=-1))


def fit_leaves(xp: ModuleType, offsets: Array, logs: Array) -> Array:
    """`LogMasses.slopes` (d + 1, leaves), from offsets (d, leaves, LEAF) and log weights (leaves, LEAF)."""
    present = logs > -np.inf
    counts = xp.maximum(present.sum(axis=1, keepdims=True), 1)

    def centred(values: Array) -> Array:
        values = xp.where(present, values, 0.0)
        return (values - values.sum(axis=-1, keepdims=True) / counts) * present

    spreads, rest, slopes = centred(offsets), centred(logs), xp.zeros((len(offsets) + 1, len(logs)))
    sizes = xp.maximum((spreads * spreads).sum(axis=2), 1e-30)
    for axis in [*range(len(offsets))] * _SWEEPS:  # least squares, one axis at a time
        step = (rest * spreads[axis]).sum(axis=1) / sizes[axis]
        rest -= step[:, None] * spreads[axis]
        slopes[axis] += step / 2
    slopes[-1] = add_powers(xp, logs - 2 * (slopes[:-1, :, None] * offsets).sum(axis=0))
    return slopes


def merge_children(xp: ModuleType, children: Array, lows: Array, widths: Array) -> Array:
    """Parents' slopes (d + 1, parents) from their children's, whose boxes have `lows` and `widths` within them."""
    present = children[-1] > -np.inf
    theirs = xp.where(present, children[:-1], 0.0)
    ours = theirs.sum(axis=2, keepdims=True) / xp.maximum(present.sum(axis=1, keepdims=True), 1)
    logs = children[-1] + 2 * (xp.maximum(theirs - ours, 0.0) * widths - ours * lows).sum(axis=0)
    # A child whose fit overflowed is NaN, and so makes its parent's useless and not wrong.
    return xp.concatenate([ours[:, :, 0], add_powers(xp, xp.where(children[-1] == -np.inf, -np.inf, logs))[None]])

"""Piles of points at a fill value, which are too far away for one window and may be too far for the lattice.

In up to three dimensions they are moved next to the other points, just out of their reach. Otherwise, and for logs,
the targets of a pile are taken apart: they share a coordinate, so theirs is a sum with one axis less.
"""

from collections.abc import Callable
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from gpufgt._arrays import Array, namespace
from gpufgt._devices import Device
from gpufgt._layouts.sums import FARTHEST_CELL, Moves
from gpufgt._plan.piles import Pile
from gpufgt._plan.sample import Sample

OUT_OF_REACH = 9.0
"""In bandwidths. All that lies beyond it adds 1e-17 of P, far less than rounding does."""
_CEILING = 2.0**-12 * FARTHEST_CELL
"""Bandwidths above the median beyond which a source is a stray, and piles need not be put past it."""


class MovedSources(NamedTuple):
    """Sources whose piles lie just above all others on their axes, and the moves that take targets there too."""

    points: Array
    moves: Moves

    @classmethod
    def of(
        cls, points: Array, sample: Sample, piles: list[Pile], bandwidth: np.ndarray, device: Device
    ) -> "MovedSources | None":
        """None if some source is within reach of a pile that it is not in, or the points' type is too coarse."""
        reach, kind = OUT_OF_REACH * bandwidth, np.finfo(points.dtype)
        by_axis = [[pile.value for pile in piles if pile.axis == axis] for axis in range(len(bandwidth))]
        values = np.array(list(zip_longest(*by_axis, fillvalue=np.nan)))
        others = (column[~np.isin(column, own)] for column, own in zip(sample.in_order.T, by_axis, strict=True))
        middles = np.array([column[len(column) // 2] if len(column) else 0.0 for column in others])
        ceilings = middles + _CEILING * bandwidth
        _, tops, intruders = device.sums.move_piles(points, Moves(values, values, reach, ceilings, ceilings), False)
        # A ladder rises from the top: a rung left empty, the piles, and one for the targets that lay on the ladder.
        tops, rungs = np.maximum(tops, middles), np.arange(1, len(values) + 4)[:, None]
        with np.errstate(over="ignore"):
            steps = reach + 4 * float(kind.eps) * (abs(tops) + len(rungs) * reach)  # They stay apart once rounded.
            ladder = (tops + steps * rungs).astype(points.dtype).astype(np.float64)
        if intruders or not (ladder[-1] < ceilings).all() or reach.min() < 2.0**60 * float(kind.tiny):
            return None
        ends = np.array([ladder[len(own) + 1, axis] for axis, own in enumerate(by_axis)])
        moves = Moves(values, ladder[1:-2], reach, ladder[0], ends)
        return cls(device.sums.move_piles(points, moves, True)[0], moves)

    def move(self, targets: Array, device: Device) -> Array | None:
        """The targets in the same frame. None if one is within reach of a pile that it is not in."""
        moved, _, intruders = device.sums.move_piles(targets, self.moves, True)
        return None if intruders else moved


def by_piles(
    targets: Array,
    piles: list[Pile],
    at_pile: Callable[[Pile, Array], Array | None],
    elsewhere: Callable[[Array], Array],
    results: Array,
) -> Array:
    """Fill `results`. `at_pile` gets a pile's targets without its axis, and may decline; `elsewhere` gets the rest."""
    xp = namespace(targets)
    waiting = xp.ones(len(targets), bool)
    for pile in piles:
        rows = xp.flatnonzero(waiting & (targets[:, pile.axis] == pile.value))
        if len(rows) and (found := at_pile(pile, without_axis(targets, rows, pile.axis))) is not None:
            results[rows], waiting[rows] = found, False
    if len(rows := xp.flatnonzero(waiting)):
        results[rows] = elsewhere(targets.take(rows, axis=0))
    return results


def without_axis(points: Array, rows: Array | None, axis: int) -> Array:
    """Those rows of `points`, or all, less one column."""
    others = [other for other in range(points.shape[1]) if other != axis]
    points = points if rows is None else points.take(rows, axis=0)
    return points.take(namespace(points).asarray(np.array(others, np.intp)), axis=1)

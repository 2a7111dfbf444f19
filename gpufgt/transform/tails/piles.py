"""Logs at targets that share a far coordinate, such as a fill value. From there, no tree could tell sources apart.

Each source's factor along that axis joins its weight, which leaves a sum with one axis less and mostly few sources.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from gpufgt._arrays import Array, namespace, to_host
from gpufgt._layouts.tails import UNNOTICED
from gpufgt._plan.piles import Pile, piles_of_targets
from gpufgt._plan.sample import Sample, take_sample
from gpufgt.transform.core.piles import by_piles, without_axis

LowerLogs = Callable[[Array, Array, np.ndarray, Array], Array]
"""The logs from sources, log-weights, a bandwidth and targets."""


@np.errstate(over="ignore")
def logs_at_pile(
    sources: Array, log_weights: Array, bandwidth: np.ndarray, lower: LowerLogs, pile: Pile, targets: Array
) -> Array:
    """(m,) logs at the `targets` of a pile, which come without its axis."""
    xp, column, width = namespace(sources), sources[:, pile.axis].copy(), float(bandwidth[pile.axis])
    nearest = _nearest(column, pile.value)
    offset = (nearest - pile.value) / width
    if 0.5 * offset * offset == math.inf:
        return xp.full(len(targets), -np.inf)
    # Measured from the nearest source's, the exponents keep their differences however far away the pile is.
    column -= nearest
    column /= width
    terms = column + 2 * offset
    terms *= column
    terms *= -0.5
    terms += log_weights
    best = int(terms.argmax())
    if (top := float(terms[best])) == -math.inf:
        return xp.full(len(targets), -np.inf)
    peak = top - 0.5 * offset * offset
    faint = math.log(UNNOTICED / len(sources))
    if not targets.shape[1]:
        return xp.full(len(targets), peak + math.log(float(xp.exp(terms[terms >= top + faint] - top).sum())))
    widths, centre = np.delete(bandwidth, pile.axis), np.delete(to_host(sources[best]), pile.axis)

    def without_faint_sources(some: Array) -> Array:
        ends = np.array([[float(own.min()), float(own.max())] for own in some.T]).T
        # No target gets less than this from the best source alone.
        least = -0.5 * float((((ends - centre) / widths) ** 2).max(axis=0).sum())
        rows = xp.flatnonzero(terms >= top + least + faint)
        return lower(without_axis(sources, rows, pile.axis), terms[rows] - top, widths, some)

    # A target in a further pile is far from the best source, and would keep all the others.
    if not (piles := piles_among(centre[None], targets, widths)):
        return peak + without_faint_sources(targets)
    at_pile = partial(logs_at_pile, without_axis(sources, None, pile.axis), terms - top, widths, lower)
    return peak + by_piles(targets, piles, at_pile, without_faint_sources, xp.empty(len(targets)))


def piles_among(sources: Array, targets: Array, bandwidth: np.ndarray) -> list[Pile]:
    """The piles of `targets` that are worth taking apart."""
    ours, theirs = (Sample(take_sample(points), len(points)) for points in (sources, targets))
    return piles_of_targets(ours, theirs, bandwidth)


def _nearest(column: Array, value: float) -> float:
    """Differences from `value` may all round alike, so each side of it is searched apart."""
    low, high = float(column.min()), float(column.max())
    if low < value < high:
        xp, is_below = namespace(column), column <= value
        low, high = float(xp.where(is_below, column, low).max()), float(xp.where(is_below, high, column).min())
    return low if value <= low or (value < high and value - low <= high - value) else high

"""Logs at targets that share a far coordinate, such as a fill value. From there, no tree could tell sources apart.

Each source's factor along that axis joins its weight, which leaves a sum with one axis less and mostly few sources.
"""

import math
from collections.abc import Callable

import numpy as np

from gpufgt._arrays import Array, namespace, to_host
from gpufgt._layouts.sums import FARTHEST_GAP
from gpufgt._layouts.tails import UNNOTICED
from gpufgt._plan.piles import Pile
from gpufgt.transform.core.piles import without_axis

LowerLogs = Callable[[Array, Array, np.ndarray, Array], Array]
"""The logs from sources, log-weights, a bandwidth and targets."""


@np.errstate(over="ignore")
def logs_at_pile(
    sources: Array, log_weights: Array, bandwidth: np.ndarray, lower: LowerLogs, pile: Pile, targets: Array
) -> Array:
    """(m,) logs at the `targets` of a pile, which come without its axis."""
    xp, column, width = namespace(sources), sources[:, pile.axis].copy(), float(bandwidth[pile.axis])
    nearest = _nearest(column, log_weights > -np.inf, pile.value)
    # Measured from the nearest source's, the exponents keep their differences however far away the pile is.
    offset = min(max((nearest - pile.value) / width, -FARTHEST_GAP), FARTHEST_GAP)
    gaps = ((column - nearest) / width).clip(-FARTHEST_GAP, FARTHEST_GAP)
    terms = log_weights - 0.5 * abs(gaps * (gaps + 2 * offset))
    best = int(terms.argmax())
    if (top := float(terms[best])) == -math.inf:
        return xp.full(len(targets), -np.inf)
    terms -= top
    top -= 0.5 * offset * offset
    if not targets.shape[1]:
        return xp.full(len(targets), top + math.log(float(xp.exp(terms[terms > -700]).sum())))
    widths, centre = np.delete(bandwidth, pile.axis), np.delete(to_host(sources[best]), pile.axis)
    ends = np.array([[float(own.min()), float(own.max())] for own in targets.T]).T
    # No target gets less than this from the best source alone.
    least = -0.5 * float((((ends - centre) / widths) ** 2).max(axis=0).sum())
    rows = xp.flatnonzero(terms > least + math.log(UNNOTICED / len(sources)))
    return top + lower(without_axis(sources, rows, pile.axis), terms[rows], widths, targets)


def _nearest(column: Array, counts: Array, value: float) -> float:
    """Among the entries that count. Differences from `value` may all round alike, so each side is searched apart."""
    xp = namespace(column)
    below = float(xp.where(counts & (column <= value), column, -np.inf).max())
    above = float(xp.where(counts & (column > value), column, np.inf).min())
    found = [side for side in (below, above) if math.isfinite(side)]
    return min(found, key=lambda side: abs(side - value), default=value)

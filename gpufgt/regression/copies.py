"""Equal rows in a regression: which are copies of one observation, and which are observations that agree.

A copy would predict its original without error, and so send the bandwidth to zero. Copies are therefore left out
together. But where both the points and the outputs take few values, rows agree by chance, and leaving them all out
would leave only the rows that disagree. All of this runs on the host.
"""

from typing import NamedTuple

import numpy as np

_MIXED_SHARE = 0.1  # of the repeated rows; copies of continuous data never share their place with another output
_CROWD = 8  # observations in the average place; a bootstrap gives under two
_STEP_SLACK = 1.3


class Observations(NamedTuple):
    """The distinct rows in a fixed order, and then the further observations that agree with some of them."""

    points: np.ndarray
    outputs: np.ndarray
    weights: np.ndarray
    votes: np.ndarray
    """For each distinct row, its share of all the weight."""


def merge_copies(points: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> Observations:
    """Whole `weights` give the same result as repeated rows."""
    whole = bool(weights.max() < 2**31 and not (weights % 1).any())
    weights = weights if whole else weights / weights.max()
    order = _order(points, outputs)
    points, outputs, weights = points[order], outputs[order], weights[order]
    new_place = np.append(True, (points[1:] != points[:-1]).any(axis=1))
    firsts = np.flatnonzero(new_place | np.append(True, (outputs[1:] != outputs[:-1]).any(axis=1)))
    points, outputs, masses = points[firsts], outputs[firsts], np.add.reduceat(weights, firsts)
    if whole:
        own = np.full(len(masses), float(np.gcd.reduce(masses.astype(np.int64))))
    else:
        own = np.add.reduceat(weights * weights, firsts) / masses
    again = masses > own * (1 + 1e-9)
    if not (again.any() and _agree_by_chance(points, outputs, masses / own, np.cumsum(new_place[firsts]) - 1)):
        return Observations(points, outputs, masses, masses / masses.sum())
    points, outputs = np.concatenate([points, points[again]]), np.concatenate([outputs, outputs[again]])
    return Observations(points, outputs, np.append(own, (masses - own)[again]), masses / masses.sum())


def _order(points: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Equal places, and equal rows within them, come together. One column without ties is enough to sort by."""
    for column in points.T:
        if np.diff(np.sort(column)).all():
            return np.argsort(column)
    return np.lexsort([*outputs.T, *points.T[::-1]])


def _agree_by_chance(points: np.ndarray, outputs: np.ndarray, counts: np.ndarray, places: np.ndarray) -> bool:
    crowds, kinds = np.bincount(places, counts), np.bincount(places)
    few_outputs = all(2 * len(np.unique(column)) <= len(column) for column in outputs.T)
    if few_outputs and crowds[kinds > 1].sum() >= _MIXED_SHARE * crowds[crowds > 1.5].sum():
        return True
    # With no noise there is one output at each place. Then only crowds on a lattice tell the rows from copies.
    gaps = (np.diff(np.unique(column)) for column in points.T)
    return bool(crowds.mean() >= _CROWD * kinds.mean()) and all(
        np.median(each) <= _STEP_SLACK * each.min() for each in gaps if len(each)
    )

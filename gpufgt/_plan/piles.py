"""Find piles in samples: values that many points share, far from the rest, such as -9999 for a missing one."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpufgt._layouts.sums import FARTHEST_CELL
from gpufgt._plan.sample import Sample

_ISOLATION = 200.0
"""Bandwidths between a pile and any other value on its axis."""
_MOST_PILES, _FEWEST_SAMPLED = 32, 4
"""On one axis, which is passed over unless some value comes up so often in a sample."""
_HEAVY_SHARE = 0.02
"""A pile with so much of all the points upsets the planner's windows."""
_REMOTE_PAIRS = 30
"""Beyond the lattice's reach, a pile is summed pair by pair. So many pairs for each point double a call's time."""
_FEWEST_TARGETS = 64
"""A pass over the sources in array arithmetic costs about as much as so many targets that meet them all."""


class Pile(NamedTuple):
    """With about so many sources and targets."""

    axis: int
    value: float
    sources: float
    targets: float


def piles_to_move(sources: Sample, targets: Sample, bandwidth: np.ndarray) -> list[Pile]:
    """All piles if any is large enough to slow a call, and otherwise none."""
    piles, points = list(_find(sources, targets, bandwidth)), sources.count + targets.count

    def slows(pile: Pile) -> bool:
        is_remote = abs(pile.value) > FARTHEST_CELL * bandwidth[pile.axis]
        pairs = pile.sources * pile.targets if is_remote else 0
        return pile.sources + pile.targets >= _HEAVY_SHARE * points or pairs > _REMOTE_PAIRS * points

    return piles if any(map(slows, piles)) else []


def piles_of_targets(sources: Sample, targets: Sample, bandwidth: np.ndarray) -> list[Pile]:
    """Those with enough targets to be summed apart, the largest first."""
    least = max(_FEWEST_TARGETS, _FEWEST_SAMPLED * targets.count / len(targets.points))
    piles = (pile for pile in _find(sources, targets, bandwidth) if pile.targets >= 0.999 * least)
    return sorted(piles, key=lambda pile: -pile.targets)


def _find(sources: Sample, targets: Sample, bandwidth: np.ndarray) -> Iterator[Pile]:
    for axis, (width, *ends) in enumerate(zip(bandwidth.tolist(), *sources.bounds, *targets.bounds, strict=True)):
        if max(ends) - min(ends) < _ISOLATION * width and max(map(abs, ends)) < FARTHEST_CELL * width:
            continue
        columns = [sample.in_order[:, axis] for sample in (sources, targets)]
        if not any((column[_FEWEST_SAMPLED - 1 :] == column[: 1 - _FEWEST_SAMPLED]).any() for column in columns):
            continue
        values = np.union1d(*columns)
        ours, theirs = (column.searchsorted(values, "right") - column.searchsorted(values) for column in columns)
        with np.errstate(over="ignore"):
            apart = np.diff(values, prepend=-math.inf, append=math.inf) > _ISOLATION * width
        counts = np.maximum(ours, theirs) * (apart[:-1] & apart[1:])
        for i in np.sort(np.argsort(-counts, kind="stable")[: min(_MOST_PILES, int((counts > 1).sum()))]):
            shares = ours[i] / len(sources.points), theirs[i] / len(targets.points)
            yield Pile(axis, float(values[i]), shares[0] * sources.count, shares[1] * targets.count)

"""Equal values in real data: which ties rounding explains, and which are piles or copies.

A likelihood rewards a narrow kernel without limit for every tie, although ties say nothing about how smooth the
density is. So a value counts only as far as the values beside it bear it out. Rounding fills neighbouring values
alike, and a pile of zeros, a cap, a code for "missing" or a copied row does not. All of this runs on the host.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from gpufgt.density.weights import normalize

_WINDOW = 17  # distinct values, or gaps, that make a neighbourhood
_STEP_SLACK = 1.3
_LATTICE_SHARE = 0.6  # of nearby gaps are steps; among random values about 0.15 are
_PILE_FACTOR = 4
HEAVY_SHARE = 0.1  # of all weight, above which one weighted row may stand for a pile


class Column(NamedTuple):
    """The distinct values on one axis, in order, and what each stands for."""

    values: np.ndarray
    ranks: np.ndarray
    """(n,): which value each row has."""
    credit: np.ndarray
    """The share of each value's weight that its neighbours bear out. The rest is a pile."""
    cells: np.ndarray
    """The width of the interval that a tied value stands for, and zero for the others."""
    steps: np.ndarray
    """Whether the next value is the next point of a lattice."""

    def caps(self) -> tuple[float, float]:
        """Where piles close the axis below and above, as when values are clipped. Infinite where none does."""
        ends = []
        for side, end in zip((-1, 1), np.flatnonzero(self.credit)[[0, -1]], strict=True):
            pile = end if self.credit[end] < 1 else end + side
            closed = 0 <= pile < len(self.values)
            ends.append(self.values[pile] + side * self.cells[end] / 2 if closed else side * np.inf)
        return ends[0], ends[1]


class DistinctRows(NamedTuple):
    """The distinct rows of the data."""

    rows: np.ndarray
    """One row of the data for each."""
    masses: np.ndarray
    """Their weights, which sum to one."""
    support: np.ndarray
    """The part of each mass that counts as other observations, rounded to the same place."""

    @property
    def worth(self) -> float:
        """How many independent observations they are worth."""
        return 1 / float((self.masses * (self.masses - self.support)).sum())


def read_column(
    column: np.ndarray, weights: np.ndarray, repeats: np.ndarray | None, sizes: np.ndarray | None = None
) -> Column:
    """`weights` sum to one. `repeats` is how many observations each row stands for, if that is known.

    Where equal rows have been merged already, `sizes` says how many went into each.
    """
    values, ranks = _distinct(column)
    rows, masses = np.bincount(ranks, sizes), np.bincount(ranks, weights)
    tied = (rows if repeats is None else np.bincount(ranks, repeats)) > 1
    heavy = masses > HEAVY_SHARE + _PILE_FACTOR / len(values)
    if len(values) == 1 or not (tied | heavy).any():
        return Column(values, ranks, np.ones(len(values)), np.zeros(len(values)), np.zeros(len(values), bool))

    # A lattice's steps are the least gaps on one side or the other, also where a log or a root has stretched it.
    gaps, half = np.diff(values), _WINDOW // 2
    least = [ndimage.minimum_filter1d(gaps, _WINDOW, mode="nearest", origin=shift) for shift in (-half, half)]
    steps = gaps <= _STEP_SLACK * np.maximum(*least)
    lattice = ndimage.uniform_filter1d(steps.astype(np.float64), _WINDOW) > _LATTICE_SHARE
    steps, lattice = np.append(steps & lattice, False), np.append(lattice, lattice[-1])

    credit, places = np.ones(len(values)), np.flatnonzero(((rows > _PILE_FACTOR) | heavy) & (len(values) > 2))
    usual_rows, usual_mass = (_usual(amounts, places, lattice) for amounts in (rows, masses))
    excess = masses[places] / usual_mass
    piles = (rows[places] > _PILE_FACTOR * usual_rows) | (heavy[places] & (excess > _PILE_FACTOR))
    # A lattice keeps its usual share at a pile, since a hole there would look like detail.
    credit[places] = np.where(piles, lattice[places] / np.maximum(excess, 1.0), 1.0)
    # A cell runs halfway to each neighbour, but not across a void.
    around = sliding_window_view(np.pad(gaps, 2, "symmetric"), 4)
    cells = np.minimum(around[:, 1:3].mean(axis=1), 2 * np.sort(around, axis=1)[:, 1])
    return Column(values, ranks, credit, np.where(tied, cells, 0.0), steps)


def summarize(column: Column, weights: np.ndarray) -> tuple[float, float, float]:
    """Without the piles: the median, a standard deviation from the quartiles, and the median cell."""
    values, masses = column.values, normalize(np.bincount(column.ranks, weights) * column.credit)
    if len(values) == 1:
        return float(values[0]), 0.0, 0.0
    ranks = np.searchsorted(np.cumsum(masses), [0.2501, 0.5001, 0.7501])
    low, middle, high = values[ranks]
    gap = np.diff(values)[max(ranks[1] - 1, 0) : ranks[1] + 1].min()
    cell = np.quantile(column.cells, 0.5, weights=masses, method="inverted_cdf") if column.cells.any() else 0.0
    return float(middle), float(max((high - low) / 1.349, gap / 2)), float(cell)


def count_repeats(weights: np.ndarray) -> np.ndarray | None:
    """Unequal whole weights, as in a table of frequencies, stand for repeated rows. Other weights give None."""
    if weights[0] % 1 or not weights.min() < weights.max() < 2**53 or (weights % 1).any():
        return None
    return weights / np.gcd.reduce(weights.astype(np.int64))


def merge_rows(columns: list[Column], weights: np.ndarray, repeats: np.ndarray | None, axis: int) -> DistinctRows:
    """Merge the equal rows that have weight. Repeats support a row as far as the next cells along `axis` are filled."""
    rows = np.flatnonzero(weights)
    weights = weights[rows] / weights.sum()
    if not all(column.cells.any() or len(column.values) == 1 for column in columns):
        return DistinctRows(rows, weights, np.zeros(len(rows)))
    keys = np.stack([column.ranks[rows] for column in (columns[axis], *columns[:axis], *columns[axis + 1 :])])
    order = np.lexsort(keys)
    rows, weights, keys = rows[order], weights[order], keys[:, order]
    firsts = np.flatnonzero(np.append(True, np.diff(keys).any(axis=0)))
    masses, keys = np.add.reduceat(weights, firsts), keys[:, firsts]
    own = np.add.reduceat(weights * weights / (1 if repeats is None else repeats[rows]), firsts) / masses
    steps = columns[axis].steps[keys[0]]
    others, on_lattice = np.maximum(masses - own, 0.0), steps | np.append(False, columns[axis].steps)[keys[0]]

    # Under rounding, a row has on average as many others in its own cell as the cells one and two steps away suggest.
    beside = steps[:-1] & (np.diff(keys[0]) == 1) & ~np.diff(keys[1:]).any(axis=0)
    one_step = (masses[:-1] * masses[1:] * beside).sum()
    two_steps = (masses[:-2] * masses[2:] * (beside[:-1] & beside[1:])).sum()
    # Where the data ends, its mirror image stands in for the cells beyond.
    first, last = keys[0] == keys[0].min(), keys[0] == keys[0].max()
    one_step += (masses**2 * on_lattice * (first | last)).sum() / 2
    two_steps += (masses[:-1] * masses[1:] * beside * (1.0 * first[:-1] + last[1:])).sum()
    expected, found = (4 * one_step - two_steps) / 3, (masses * others).sum()
    return DistinctRows(
        rows[firsts], masses, others * on_lattice * (np.clip(expected / found, 0.0, 1.0) if found else 0.0)
    )


def _distinct(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in order, and each entry's rank. Values that only arithmetic's errors part are equal."""
    values, ranks = np.unique(column, return_inverse=True)
    gaps, quarter = np.diff(values), (len(values) - 1) // 4
    last_digits = np.minimum(4 * np.spacing(abs(values[1:])), 1e-12 * (values[-1] - values[0]))
    noise = np.maximum(last_digits, 1e-12 * (values[3 * quarter] - values[quarter]))
    # Larger errors, as in float32, show as a few close values at each of many places, with no gaps of a size between.
    places = max(_WINDOW // 2, len(gaps) // 10)
    sizes = np.sort(gaps)[: max(len(gaps) + 1 - places, 0)]
    if len(voids := np.flatnonzero(sizes[1:] > 300 * sizes[:-1])):
        noise = np.maximum(noise, sizes[voids[-1]])
    distinct = np.append(True, gaps > noise)
    return values[distinct], (np.cumsum(distinct) - 1)[ranks]


def _usual(amounts: np.ndarray, places: np.ndarray, lattice: np.ndarray) -> np.ndarray:
    """What the neighbours of `places` hold, even if one is a pile. On a lattice that changes fast, so fewer count."""
    near = sliding_window_view(np.pad(amounts, 2), 5)[places][:, [0, 1, 3, 4]]
    wide = sliding_window_view(np.pad(amounts, _WINDOW // 2, "reflect"), _WINDOW)[places]
    return np.where(lattice[places], np.sort(near, axis=1)[:, -2], np.median(wide, axis=1))

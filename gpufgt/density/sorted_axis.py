"""One axis of the data in rising order, without its piles and copies. All of this runs on the host.

`ties` tells those from rounding. Most data has neither, which a quick look shows. Where the rows are many, a look at
some of them will do, and the rest are never sorted.
"""

import math
from typing import NamedTuple

import numpy as np

from gpufgt._threads import run_chunks, run_jobs
from gpufgt.density.ties import HEAVY_SHARE, count_repeats, merge_rows, read_column, summarize
from gpufgt.density.weights import normalize, sum_of_squares

BLOCK = 1 << 15
"""Values that stay in a core's cache."""
_FEW_TIES = 0.2  # other rows that share a row's value, on average
_CROWD = 30  # observations that share a row's value, on average
_FINE_STEP = 1 / 60  # standard deviations
_FEWEST_FOR_QUICK_LOOK, _FEWEST_FOR_THREADS = 8, 200_000
_FEWEST_FOR_GLANCE, _GLANCED_PER_ROOT = 1 << 15, 32  # a glance takes this many rows times the root of their number
_FIRST_ROWS = 256
_QUARTILES = np.array([0.2501, 0.5001, 0.7501])
_FAINTEST_SHARE = 1e-100  # of the heaviest weight; fainter rows have no say


class SortedAxis(NamedTuple):
    """What a rule for one dimension needs."""

    values: np.ndarray
    masses: np.ndarray | None
    """They sum to one. None where all are equal."""
    cells: np.ndarray | None
    """The width of the interval that each value stands for. None where a quick look was enough."""
    worth: float
    """How many independent observations the masses are worth."""
    middle: float
    spread: float
    """A standard deviation from the quartiles."""
    narrowest: float
    """Under this bandwidth the rounding of the values would show."""
    caps: tuple[float, float] = (-np.inf, np.inf)
    """Where piles close the axis."""
    extremes: tuple[float, float] | None = None
    """The least and the greatest value, given only where `values` were left unsorted."""


def read_axis(column: np.ndarray, weights: np.ndarray | None, *, quickly: bool) -> SortedAxis | None:
    """None if the column does not vary. With `quickly`, ties on a fine lattice are left as they are."""
    if weights is not None and weights.min() <= (faint := _FAINTEST_SHARE * weights.max()):
        column, weights = column[weights > faint], weights[weights > faint]
    if quickly and len(column) >= _FEWEST_FOR_GLANCE and (unsorted := _glance(column, weights)):
        return unsorted
    if weights is None:
        values, masses, repeats = _sort(column.copy()), None, None
    else:
        values, weights = sorted_with(column, weights)
        masses, repeats = normalize(weights), count_repeats(weights)
    if values[0] == values[-1]:
        return None
    worth = len(values) if masses is None else 1 / sum_of_squares(masses)
    plain = SortedAxis(values, masses, None, worth, *_middle_and_spread(values, masses), 0.0)
    quickly &= worth >= _FEWEST_FOR_QUICK_LOOK and repeats is None and (masses is None or masses.max() < HEAVY_SHARE)

    differs = values[1:] != values[:-1]
    if quickly and (len(values) - np.count_nonzero(differs)) ** 2 <= _FEW_TIES * len(values):
        return plain
    firsts = np.append(0, np.flatnonzero(differs) + 1)
    rows = np.diff(firsts, append=len(values))
    distinct, totals = values[firsts], rows / len(values) if masses is None else np.add.reduceat(masses, firsts)
    if quickly and (step := _harmless_step(distinct, rows)) < _FINE_STEP * plain.spread:
        return plain._replace(values=distinct, masses=totals, narrowest=step) if step else plain

    # One entry stands for each run of equal values. `repeats` makes its own share that of one observation.
    if masses is None:
        return _without_piles(distinct, totals, rows * 1.0, rows)
    own = np.add.reduceat(masses * masses / (1 if repeats is None else repeats), firsts)
    repeats = np.where((rows > 1) | (repeats is not None), totals * totals / own, 1.0)
    return _without_piles(distinct, totals, repeats, rows)


def _glance(column: np.ndarray, weights: np.ndarray | None) -> SortedAxis | None:
    """The axis as it is, if a random few of its rows show that it has hardly any ties."""
    if len(run_starts(np.sort(column[:_FIRST_ROWS]))) < _FIRST_ROWS:
        return None  # Rounded data shows at once, and need not pay for the glance.
    count, masses = len(column), None if weights is None else normalize(weights)
    worth = count if masses is None else 1 / sum_of_squares(masses)
    share = _GLANCED_PER_ROOT / math.sqrt(count)
    if weights is not None and (worth * share < _GLANCED_PER_ROOT**2 or count_repeats(weights) is not None):
        return None
    steps = np.random.default_rng(0).geometric(share, int(1.1 * share * count))
    rows = (rows := steps.cumsum() - 1)[: rows.searchsorted(count)]
    values, few = (np.sort(column[rows]), None) if masses is None else sorted_with(column[rows], masses[rows])
    # A pair of rows is seen with the square of the share. Half the usual limit leaves room for chance.
    sizes = np.diff(run_starts(values), append=len(values))
    if sizes @ (sizes - 1) > _FEW_TIES / 2 * count * share**2:
        return None
    middle, spread = _middle_and_spread(values, None if few is None else normalize(few))
    return SortedAxis(column, masses, None, worth, middle, spread, 0.0, extremes=(column.min(), column.max()))


def run_starts(values: np.ndarray) -> np.ndarray:
    """Where each run of equal values begins."""
    return np.append(0, np.flatnonzero(values[1:] != values[:-1]) + 1)


def _middle_and_spread(values: np.ndarray, masses: np.ndarray | None) -> tuple[float, float]:
    ranks = (_QUARTILES * len(values)).astype(int) if masses is None else np.cumsum(masses).searchsorted(_QUARTILES)
    first, middle, third = values[ranks].tolist()
    return middle, (third - first) / 1.349


def _sort(values: np.ndarray) -> np.ndarray:
    """In place."""
    if len(values) < _FEWEST_FOR_THREADS:
        values.sort()
    else:
        values.partition(half := len(values) // 2)
        run_jobs(lambda side: (values[half:] if side else values[:half]).sort(), 2)
    return values


def sorted_with(column: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorting is several times quicker than `argsort`, so each row's number rides in the last bits of its key."""
    keys, mask = np.empty(len(column), np.int64), (1 << len(column).bit_length()) - 1
    values, masses = np.empty(len(column)), np.empty(len(column))

    def label(start: int, stop: int) -> None:
        leading = (column[start:stop] / 2 - column[0] / 2).view(np.int64) & ~mask
        np.bitwise_or(leading, np.arange(start, stop), out=keys[start:stop])

    def gather(start: int, stop: int) -> np.ndarray:
        order = keys[start:stop] & mask
        values[start:stop], masses[start:stop] = column[order], weights[order]
        leading = keys[start : stop + 1] & ~mask
        return start + np.flatnonzero(leading[1:] == leading[:-1])

    run_chunks(label, len(keys), BLOCK)
    _sort(keys.view(np.float64))
    alike = np.concatenate(run_chunks(gather, len(keys), BLOCK))
    if (values[alike] > values[alike + 1]).any():  # They differed only in those bits.
        doubtful = np.zeros(len(keys), bool)
        doubtful[alike] = doubtful[alike + 1] = True
        rows = np.flatnonzero(doubtful)
        order = rows[values[rows].argsort(kind="stable")]
        values[rows], masses[rows] = values[order], masses[order]
    return values, masses


def _harmless_step(values: np.ndarray, rows: np.ndarray) -> float:
    """For distinct values and their counts: 0 if few are tied, the step of a lattice that explains them, or inf."""
    count = int(rows.sum())
    if (pairs := int(rows @ rows) - count) <= _FEW_TIES * count:
        return 0.0
    gaps = np.diff(values)
    step = float(gaps.min())
    # Rounding makes as many pairs one step apart as it makes ties.
    explained = int((rows[1:] * (gaps < 1.5 * step)) @ rows[:-1])
    return step if pairs - explained <= _FEW_TIES * count else np.inf


def _without_piles(values: np.ndarray, totals: np.ndarray, repeats: np.ndarray, rows: np.ndarray) -> SortedAxis | None:
    column = read_column(values, totals, repeats, rows)
    if len(column.values) == 1:
        return None
    distinct = merge_rows([column], totals * column.credit[column.ranks], repeats, 0)
    places, (middle, spread, cell) = column.ranks[distinct.rows], summarize(column, totals)
    kept = column.values[places], distinct.masses, column.cells[places]
    # Crowds on a lattice are observations, even where sharp peaks keep their neighbours from bearing them out.
    is_table = column.steps.mean() > 0.5 and totals @ repeats > _CROWD
    observations = np.bincount(column.ranks, repeats)[places]
    worth = 1 / float(np.sum(distinct.masses**2 / observations)) if is_table else distinct.worth
    return SortedAxis(*kept, worth, middle, spread, cell / 2, column.caps())

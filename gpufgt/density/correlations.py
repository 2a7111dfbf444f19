"""How much of the data's mass lies at each short distance from itself, on a grid as fine as is asked for.

The data's range plays no part. Long gaps are closed up, and faint outlying stretches count only by their points' own
terms. All of this runs on the host.
"""

import math

import numpy as np
from scipy import fft

from gpufgt._threads import run_chunks
from gpufgt.density.sorted_axis import SortedAxis

_BLOCK = 1 << 16  # values that stay in a core's cache
_FAINT_STRETCH = 1e-3  # of the heaviest
_MOST_BINS = 1 << 22
_FARTHEST_WALL = 2.0**44  # bins from the median; measured from a farther wall, the bulk would lose its digits
_CELL_PARTS, _CROWDED_BIN = 8, 16


def autocorrelation(
    sample: SortedAxis, ends: tuple[float, float], periodic: bool, step: float, lags: int
) -> tuple[np.ndarray, float] | None:
    """The binned masses' autocorrelation up to `lags`, and the bins' width, or None if they would be too many.

    The data is reflected at finite `ends`, or repeats between them. The width is `step`, or a little less to fit them.
    """
    (low, high), values = ends, sample.values
    walls = [end for end, nearest in ((low, values[0]), (high, values[-1])) if abs(end - nearest) < lags * step]
    walls = [end for end in walls if abs(end - sample.middle) < _FARTHEST_WALL * step]
    ring = 0  # the bins after which all repeats
    if periodic or len(walls) == 2:
        inside = math.ceil((high - low) / step)
        walls, step, ring = [low], (high - low) / inside, inside * (1 if periodic else 2)
    # A wall must lie on a bin. Otherwise they are counted from the median, where the digits matter most.
    origin = walls[0] if walls else sample.middle
    places, masses = _bin(sample, origin, step)
    mirrored = bool(walls) and not periodic
    if mirrored:
        places, masses = np.append(places, -places), np.append(masses, masses)
    places, ranks = np.unique(places % ring if ring else places, return_inverse=True)
    masses = np.bincount(ranks, masses)

    stretches = np.cumsum(np.append(0, np.diff(np.floor(places / lags)) > 0))
    totals = np.bincount(stretches, masses)
    kept = totals[stretches] >= _FAINT_STRETCH * totals.max()
    places, masses, faint = places[kept], masses[kept], float(masses[~kept].sum())
    gaps = np.minimum(np.diff(places, append=places[0] + ring if ring else np.inf), lags + 1).astype(np.int64)
    if (length := int(gaps.sum())) > _MOST_BINS:
        return None
    wraps = gaps[-1] <= lags
    grid = np.zeros(length if wraps else fft.next_fast_len(length, real=True))
    grid[np.cumsum(gaps) - gaps] = masses
    spectrum = fft.rfft(grid)
    correlations = fft.irfft(spectrum.real**2 + spectrum.imag**2, len(grid)).take(np.arange(lags + 1), mode="wrap")
    correlations[:2] += faint / sample.worth * np.array([2 / 3, 1 / 6])  # what linear binning makes of a lone point
    return correlations / (1 + mirrored), step


def _bin(sample: SortedAxis, origin: float, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Linear binning: whole numbers, which may repeat, and the masses there."""

    @np.errstate(over="ignore")
    def block(start: int, stop: int) -> np.ndarray:
        values = sample.values[start:stop]
        is_crowd = values[-1] - values[0] < step * len(values) / _CROWDED_BIN and abs(values[0] - origin) < 1e15 * step
        if sample.masses is None and is_crowd:
            return _bin_crowd(values, origin, step, 1 / len(sample.values))
        places = np.clip((values - origin) / step, -1e300, 1e300)
        masses = np.full(len(values), 1 / len(sample.values)) if sample.masses is None else sample.masses[start:stop]
        if sample.cells is not None:
            # A rounded value is spread over its cell, or the lattice itself would look like detail.
            cells, parts = sample.cells[start:stop] / step, (np.arange(_CELL_PARTS) + 0.5) / _CELL_PARTS - 0.5
            wide = (cells > 1) & (cells < 1e300)
            places = np.append(places[~wide], places[wide, None] + cells[wide, None] * parts)
            masses = np.append(masses[~wide], np.repeat(masses[wide] / _CELL_PARTS, _CELL_PARTS))
        whole = np.floor(places)
        firsts = np.append(0, np.flatnonzero(whole[1:] != whole[:-1]) + 1)
        totals, upper = np.add.reduceat(masses, firsts), np.add.reduceat((places - whole) * masses, firsts)
        return _share_out(whole[firsts], totals, upper)

    places, masses = np.concatenate(run_chunks(block, len(sample.values), _BLOCK), axis=1)
    return places, masses


def _bin_crowd(values: np.ndarray, origin: float, step: float, mass: float) -> np.ndarray:
    """The same for sorted values of equal mass. With many to a bin, it is quicker to look up where each bin begins."""
    first, part = divmod((values[0] - origin) / step, 1.0)
    offsets = values - values[0]
    bins = np.arange(int(offsets[-1] / step + part) + 1)
    starts = offsets.searchsorted((bins - part) * step)
    counts = np.diff(starts, append=len(values))
    bins, starts, counts = bins[counts > 0], starts[counts > 0], counts[counts > 0]
    upper = np.add.reduceat(offsets, starts) / step + counts * (part - bins)
    return _share_out(first + bins, counts * mass, upper * mass)


def _share_out(bins: np.ndarray, totals: np.ndarray, upper: np.ndarray) -> np.ndarray:
    return np.concatenate([bins, bins + 1, totals - upper, upper]).reshape(2, -1)

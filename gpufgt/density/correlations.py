"""How much of the data's mass lies at each short distance from itself, on a grid as fine as is asked for.

The data's range plays no part. Long gaps are closed up, and faint outlying stretches count only by their points' own
terms. All of this runs on the host.
"""

import math

import numpy as np
from scipy import fft

from gpufgt._threads import run_chunks
from gpufgt.density.sorted_axis import BLOCK, SortedAxis, run_starts, sorted_with

_FAINT_STRETCH, _FAINT_SMOOTH_STRETCH = 1e-3, 0.03  # of the heaviest
_SPIKE = 0.03  # over the root of the rows: a bin with less mass is lost in the noise of all the points' own terms
_MOST_TABLE_REACH, _VALUES_PER_BIN = 1 << 18, 8  # a longer table would take more time than its values
_ROWS_AT_ONCE = 15
_MOST_BINS = 1 << 22
_FARTHEST_WALL = 2.0**44  # bins from the median; measured from a farther wall, the bulk would lose its digits
_CELL_PARTS, _CROWDED_BIN = 8, 16


def autocorrelation(
    sample: SortedAxis, ends: tuple[float, float], periodic: bool, step: float, lags: int
) -> tuple[np.ndarray, float] | None:
    """The binned masses' autocorrelation up to `lags`, and the bins' width, or None if they would be too many.

    The data is reflected at finite `ends`, or repeats between them. The width is `step`, or a little less to fit them.
    """
    (low, high), nearests = ends, sample.extremes or sample.values[[0, -1]]
    walls = [end for end, nearest in zip(ends, nearests, strict=True) if abs(end - nearest) < lags * step]
    walls = [end for end in walls if abs(end - sample.middle) < _FARTHEST_WALL * step]
    ring = 0  # the bins after which all repeats
    if periodic or len(walls) == 2:
        inside = math.ceil((high - low) / step)
        walls, step, ring = [low], (high - low) / inside, inside * (1 if periodic else 2)
    # A wall must lie on a bin. Otherwise they are counted from the median, where the digits matter most.
    origin = walls[0] if walls else sample.middle
    places, masses = (_bin_unsorted if sample.extremes else _bin)(sample, origin, step)
    mirrored = bool(walls) and not periodic
    if mirrored:
        places, masses = np.append(places, -places), np.append(masses, masses)
    places = places % ring if ring else places
    order = places.argsort(kind="stable")  # quick, since they come in rising runs
    places, masses = places[order], masses[order]

    starts = run_starts(np.floor(places / lags))
    totals = np.add.reduceat(masses, starts)
    has_spike = np.maximum.reduceat(masses, starts) > _SPIKE / math.sqrt(sample.worth)
    counts = totals >= np.where(has_spike, _FAINT_STRETCH, _FAINT_SMOOTH_STRETCH) * totals.max()
    kept = np.repeat(counts, np.diff(starts, append=len(places)))
    places, masses, faint = places[kept], masses[kept], float(masses[~kept].sum())
    gaps = np.minimum(np.diff(places, append=places[0] + ring if ring else np.inf), lags + 1).astype(np.int64)
    if (length := int(gaps.sum())) > _MOST_BINS:
        return None
    bins = np.cumsum(gaps) - gaps
    if gaps[-1] > lags:
        correlations = _along_line(np.bincount(bins, masses, (bins[-1] // lags + 1) * lags).reshape(-1, lags))
    else:
        spectrum = fft.rfft(np.bincount(bins, masses, length))
        correlations = fft.irfft(spectrum.real**2 + spectrum.imag**2, length).take(np.arange(lags + 1), mode="wrap")
    correlations[:2] += faint / sample.worth * np.array([2 / 3, 1 / 6])  # what linear binning makes of a lone point
    return correlations / (1 + mirrored), step


def _along_line(rows: np.ndarray) -> np.ndarray:
    """The autocorrelation of a line that is cut into rows, up to a row's length. Each meets itself and the next."""
    lags = rows.shape[1]

    def block(start: int, stop: int) -> np.ndarray:
        spectra = fft.rfft(rows[start : stop + 1], 2 * lags)
        own = spectra[: stop - start].conj()
        across = (own[: len(spectra) - 1] * spectra[1:]).sum(axis=0)
        across[1::2] *= -1  # which moves the next row along by its length
        return (own * spectra[: stop - start]).sum(axis=0) + across

    return fft.irfft(sum(run_chunks(block, len(rows), _ROWS_AT_ONCE)))[: lags + 1]


def _bin_unsorted(sample: SortedAxis, origin: float, step: float) -> tuple[np.ndarray, np.ndarray]:
    """`_bin` by a table around the median. Only the values beyond it are sorted."""
    assert sample.extremes is not None
    count = len(sample.values)
    reach = min(count // _VALUES_PER_BIN, _MOST_TABLE_REACH) * step
    low, high = max(sample.extremes[0], sample.middle - reach), min(sample.extremes[1], sample.middle + reach)
    # The first and the last bin of the table collect what lies outside it.
    first, part = divmod((low - origin) / step - 2, 1.0)
    size, has_strays = int((high - low) / step) + 5, (low, high) != sample.extremes
    totals, upper, strays = np.zeros(size + 1), np.zeros(size + 1), [np.empty(0, np.int64)]
    for start in range(0, count, BLOCK):
        with np.errstate(over="ignore"):
            places = sample.values[start : start + BLOCK] - low
            places /= step
        places += part + 2
        if has_strays:
            strays.append(start + np.flatnonzero((places < 1) | (places >= size)))
            places.clip(0, size, out=places)
        bins, masses = places.astype(np.int64), 1 / count if sample.masses is None else sample.masses[start:][:BLOCK]
        places -= bins
        places *= masses
        np.add.at(totals, bins, masses)
        np.add.at(upper, bins, places)
    totals[[0, -1]] = upper[[0, -1]] = 0.0
    totals -= upper
    totals[1:] += upper[:-1]
    used = np.flatnonzero(totals > 0)
    places, masses = first + used, totals[used]
    if len(rows := np.concatenate(strays)):
        shares = np.full(len(rows), 1 / count) if sample.masses is None else sample.masses[rows]
        values, shares = sorted_with(sample.values[rows], shares)
        far = _bin(sample._replace(values=values, masses=shares, extremes=None), origin, step)
        return np.append(places, far[0]), np.append(masses, far[1])
    return places, masses


def _bin(sample: SortedAxis, origin: float, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Linear binning: whole numbers, which may repeat, and the masses there."""

    @np.errstate(over="ignore")
    def block(start: int, stop: int) -> np.ndarray:
        values = sample.values[start:stop]
        is_crowd = values[-1] - values[0] < step * len(values) / _CROWDED_BIN and abs(values[0] - origin) < 1e15 * step
        masses = np.array([1 / len(sample.values)]) if sample.masses is None else sample.masses[start:stop]
        if sample.cells is None and is_crowd:
            return _bin_crowd(values, masses, origin, step)
        places, masses = np.clip((values - origin) / step, -1e300, 1e300), np.broadcast_to(masses, len(values))
        if sample.cells is not None:
            # A rounded value is spread over its cell, or the lattice itself would look like detail.
            cells, parts = sample.cells[start:stop] / step, (np.arange(_CELL_PARTS) + 0.5) / _CELL_PARTS - 0.5
            wide = (cells > 1) & (cells < 1e300)
            places = np.append(places[~wide], places[wide, None] + cells[wide, None] * parts)
            masses = np.append(masses[~wide], np.repeat(masses[wide] / _CELL_PARTS, _CELL_PARTS))
        whole = np.floor(places)
        firsts = run_starts(whole)
        totals, upper = np.add.reduceat(masses, firsts), np.add.reduceat((places - whole) * masses, firsts)
        return _share_out(whole[firsts], totals, upper)

    places, masses = np.concatenate(run_chunks(block, len(sample.values), 2 * BLOCK), axis=1)
    return places, masses


def _bin_crowd(values: np.ndarray, masses: np.ndarray, origin: float, step: float) -> np.ndarray:
    """The same, where `masses` may be (1,) for all. With many to a bin, it is quicker to seek where each begins."""
    first, part = divmod((values[0] - origin) / step, 1.0)
    offsets = values - values[0]
    bins = np.arange(int(offsets[-1] / step + part) + 1)
    starts = offsets.searchsorted((bins - part) * step)
    counts = np.diff(starts, append=len(values))
    bins, starts, counts = bins[counts > 0], starts[counts > 0], counts[counts > 0]
    if len(masses) == 1:
        totals, moments = counts * masses, np.add.reduceat(offsets, starts) * masses
    else:
        totals, moments = np.add.reduceat(masses, starts), np.add.reduceat(offsets * masses, starts)
    return _share_out(first + bins, totals, moments / step + totals * (part - bins))


def _share_out(bins: np.ndarray, totals: np.ndarray, upper: np.ndarray) -> np.ndarray:
    return np.concatenate([bins, bins + 1, totals - upper, upper]).reshape(2, -1)

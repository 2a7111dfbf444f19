"""Curves and grids over many samples: Gaussian log sums in one or two dimensions, from one pass that sorts nothing.

The pass keeps the moments of the samples in each small cell. The sum that they give errs by a share of the samples
near the target, and not of the highest peak, so it is certified a few bandwidths out into the tails. At the targets
beyond, only the samples of a few cells can matter, and a second pass picks those out.
"""

import math
from functools import lru_cache

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device
from gpufgt._layouts.density import MOST_CELLS, ORDER, Binning, CellMoments, CellRule, CellWindow
from gpufgt._lazy import lazy
from gpufgt.density.interpolation import NODES, ROUNDING, TO_POWERS, interpolation_error
from gpufgt.transform.core.pairs import Pairs
from gpufgt.transform.tails.logarithm import LogSum, working_rtol
from gpufgt.transform.tails.small_card import Staged

_FINEST_RTOL = 1e-10
_PAIRS_WORTH_LOADING = 1e8  # these loops are few, and so pay sooner than those of a transform
_LEAST_REACH, _MOST_REACH = 8.5, 12.0  # in bandwidths
_SHAPES = {1: (1, 1 << 14), 2: (1000, 1000)}  # columns a power of two apart would crowd each other in the cache
_LINE_SIDE, _LEAST_SIDE = 0.25, 0.4
"""In bandwidths, at rtol=1e-6. Smaller cells certify farther from a sharp edge, and larger ones stay in the cache."""
_SMOOTH_CELLS, _SHARP_CELLS = (300, 0.9), (130, 0.7)  # the samples to aim for in a cell, and its greatest side
_SHARP_SHARE = 0.7  # of the fullest box of probes: an edge is sharp if a box this full lies near an empty one
_FINE_SHRINK = 0.45
_FEWEST_SAMPLES_A_CELL = 2
_PROBES, _PROBE_SIDE, _MOST_STRAY_SHARE = 1024, 4.0, 0.1
_LINE_COST, _TARGET_COST = 200, 4  # in samples: of a line of targets in a plane, and of a target in one dimension
_LIKELY_CELLS = 20_000
_MOST_TARGETS_A_SAMPLE = 3
_FEWEST_TO_BIN_AGAIN = 20_000
_TRIAL_TARGETS, _TRIAL_ROWS = 32, 1024
_MOST_PAIRS = (2e6, 500)  # for the call and for a target: well below those at which `log_sums_of_few` gives up
_PAIR_COST, _TREE_COSTS = 2.5, (5e6, 200, 600)
"""Nanoseconds: of a pair that matters, and of a sum in the log domain for the call, for a target and for a sample."""
_FARTHEST = 1e100
_STEPS = 8  # places in a cell for which the bounds are tabled


class BinnedSum:
    """log sum_j w_j exp(-1/2 |A (t - s_j) / widths|^2), where A adds `slope` times the first axis to the second.

    Takes finite data (d, n) and weights (n,), or None for ones, on any device. Neither may change afterwards.
    With `fine`, the cells are small enough to certify targets seven bandwidths from a sharp edge.
    """

    def __init__(
        self,
        data: Array,
        weights: Array | None,
        widths: np.ndarray,
        slope: float,
        device: Device,
        *,
        fine: bool = False,
    ) -> None:
        self._given, self._slope, self._widths, self._device, self._fine = (data, weights), slope, widths, device, fine
        self._latest: dict[float, tuple[CellWindow, CellMoments | None]] = {}

    def log(self, targets: Array, rtol: float, floor: Array | None = None) -> np.ndarray | None:
        """As `LogSum.evaluate`, at finite targets (d, m). None where that is the faster."""
        count, device = self._given[0].shape[1], self._device
        rtol = working_rtol(rtol, count * targets.shape[1])
        if rtol < _FINEST_RTOL or isinstance(device, Staged):
            return None
        everything = Pairs(self._given[0].T, targets.T, self._widths)
        is_short = count * targets.shape[1] < _PAIRS_WORTH_LOADING and everything.serve(device, "bins", charge=False)
        if is_short or (loops := device.density.binning()) is None:
            return None
        if (lines := _into_lines(targets := device.asarray(targets, np.float64), count)) is None:
            return None
        device.machine.numpy_serves("bins", math.inf)  # The loops count as loaded only now that they will be.
        order, starts = lines
        if (side := self._side(rtol)) is None or not 1 / _FARTHEST < self._total < _FARTHEST:
            return None
        window, table = self._binned(loops, side)
        targets = targets if order is None else targets.take(order, axis=1)
        with np.errstate(over="ignore", invalid="ignore"):
            places = (self._flatten(targets) - self._flat_origin) * window.densities[:, None]
        places += np.reshape(window.shape, (2, 1)) / 2
        if table is None or not -_FARTHEST < places.min() <= places.max() < _FARTHEST:
            return None

        # Small cells stay accurate farther out, so they are summed from farther away.
        reach = math.sqrt(max(_LEAST_REACH, _MOST_REACH - 5 * side) ** 2 - 2 * math.log(min(rtol / 1e-6, 1.0)))
        sums, errors = loops.sums_on_lines(window, table, _rule(side, reach), places, starts)
        errors += self._total * math.exp(-(reach**2) / 2)
        allowed = sums = np.maximum(sums, 1e-6 * errors.min())
        if floor is not None:
            allowed = sums + np.exp(np.minimum(floor if order is None else floor[order], 700.0))
        logs, rest = np.log(sums), np.flatnonzero(~(errors * (1 + 1 / rtol) < allowed))
        if len(rest):
            rows = self._rows_that_matter(loops, window, table, side, places.take(rest, axis=1), rtol / 4)
            logs[rest] = self._sum_rows(loops, rows, targets.take(rest, axis=1), rtol / 2)
        if order is not None:
            logs[order] = logs.copy()
        return logs

    def _binned(self, loops: Binning, side: float) -> tuple[CellWindow, CellMoments | None]:
        """Only the latest side's moments are kept."""
        if (kept := self._latest.get(side)) is None:
            window = CellWindow(self._origin, self._units / side, self._slope, _SHAPES[len(self._widths)])
            # Fresh memory is slow to touch, so the first try takes no more than the samples are likely to need.
            rooms = max(round(2 * self._spread[1] / side**2), _LIKELY_CELLS), MOST_CELLS
            tries = (loops.cell_moments(self._data, self._weights, window, room) for room in rooms)
            kept = window, next(filter(None, tries), None)
            self._latest = {side: kept}
        return kept

    def _rows_that_matter(
        self, loops: Binning, window: CellWindow, table: CellMoments, side: float, places: np.ndarray, rtol: float
    ) -> np.ndarray:
        """All samples but those of the cells that together add less than `rtol` at each of these places."""
        masses, needed = table.moments[:, 0].copy(), np.zeros(len(table.cells), bool)
        if len(heavy := np.flatnonzero(masses)):
            centres, masses = np.stack(np.divmod(table.cells[heavy], window.shape[1])) + 0.5, masses[heavy]
            for axis, moment in enumerate((ORDER, 1)[-len(self._widths) :], 2 - len(self._widths)):
                centres[axis] += table.moments[heavy, moment] / (2 * masses)
            counts = masses * (self._data.shape[1] / self._total)
            needed[heavy] = loops.cells_that_matter(centres, np.log(masses), counts, side, places, rtol)
        rows = table.rows_outside(table.cells[~needed])
        return rows if self._weights is None else rows[self._weights[rows] > 0]

    def _sum_rows(self, loops: Binning, rows: np.ndarray, targets: np.ndarray, rtol: float) -> np.ndarray:
        """The logs from these samples alone, by the fastest of three ways that takes them."""
        data, weights = self._data[:, rows], None if self._weights is None else self._weights[rows]
        if len(rows) > max(_FEWEST_TO_BIN_AGAIN, _TARGET_COST * targets.shape[1]) and not self._fine:
            finer = BinnedSum(data, weights, self._widths, self._slope, self._device, fine=True)
            if (found := finer.log(targets, rtol)) is not None:
                return found
        logs = np.zeros(len(rows)) if weights is None else np.log(weights)
        terms = self._flatten(data), logs, self._flatten(targets), self._units, rtol
        if _few_matter(*terms) and (found := loops.log_sums_of_few(*terms)) is not None:
            return found
        sources, targets = (self._device.asarray(each[-len(data) :].T) for each in terms[:3:2])
        total = LogSum(sources, logs, self._widths, self._device, logs=True)
        return total.in_log_domain(targets, rtol, gradient=False, exclude=None, target_scales=None)

    def _side(self, rtol: float) -> float | None:
        """The side of a cell, in bandwidths. None if the samples would fill too many, or lie outside the window."""
        dimensions, count = self._data.shape
        shrink = min((rtol / 1e-6) ** (1 / ORDER), 1.4) * (_FINE_SHRINK if self._fine else 1)
        side, distances, area, is_sharp = _LINE_SIDE * shrink, *self._spread
        if dimensions == 2:
            samples, greatest = _SHARP_CELLS if is_sharp else _SMOOTH_CELLS
            side = shrink * min(max(round(math.sqrt(area * samples / count), 1), _LEAST_SIDE), greatest)
            if area / side**2 > min(MOST_CELLS / 2, count / _FEWEST_SAMPLES_A_CELL):
                return None
        return None if (distances > side * _SHAPES[dimensions][1] / 2).mean() > _MOST_STRAY_SHARE else side

    @lazy
    def _spread(self) -> tuple[np.ndarray, float, bool]:
        """How far a few samples lie from the origin and what area all cover, in bandwidths, and if it ends sharply."""
        with np.errstate(over="ignore", invalid="ignore"):
            offsets = (self._flatten(self._probes) - self._flat_origin) * self._units[:, None]
            if len(self._widths) == 1:
                return abs(offsets[1]), 0.0, False
            boxes = np.floor(offsets / _PROBE_SIDE)
            boxes, counts = np.unique(boxes[0] * 2**20 + boxes[1], return_counts=True)
        around = boxes[counts >= _SHARP_SHARE * counts.max(), None] + [-(2**21), -2, 2, 2**21]
        is_sharp = bool((boxes.take(boxes.searchsorted(around), mode="clip") != around).any())
        # Good and Turing: the boxes that were met once tell how many were missed.
        area = _PROBE_SIDE**2 * len(counts) / (1.001 - (counts == 1).sum() / counts.sum())
        return abs(offsets).max(axis=0), area, is_sharp

    def _flatten(self, points: np.ndarray) -> np.ndarray:
        """(2, m), with the shear undone. One dimension lies along the second axis."""
        if len(points) == 1:
            return np.concatenate([np.zeros_like(points), points])
        if not self._slope:
            return points
        with np.errstate(over="ignore", invalid="ignore"):
            return np.stack([points[0], (points[1] - self._origin[1]) + self._slope * (points[0] - self._origin[0])])

    @lazy
    def _flat_origin(self) -> np.ndarray:
        return self._flatten(self._origin[-len(self._widths) :, None])

    @lazy
    def _origin(self) -> np.ndarray:
        return np.sort(self._probes)[[0, -1], self._probes.shape[1] // 2]

    @lazy
    def _units(self) -> np.ndarray:
        return np.append(0.0, 1 / self._widths)[-2:]

    @lazy
    def _probes(self) -> np.ndarray:
        return self._data[:, :: self._data.shape[1] // _PROBES | 1].copy()

    @lazy
    def _data(self) -> np.ndarray:
        data = self._given[0]
        return (
            self._device.asarray(data.T, np.float64).T
            if data.T.flags.c_contiguous
            else self._device.asarray(data, np.float64)
        )

    @lazy
    def _weights(self) -> np.ndarray | None:
        return None if self._given[1] is None else self._device.asarray(self._given[1])

    @lazy
    def _total(self) -> float:
        with np.errstate(over="ignore"):
            return self._data.shape[1] if self._weights is None else float(self._weights.sum())


def _few_matter(sources: np.ndarray, logs: np.ndarray, targets: np.ndarray, units: np.ndarray, rtol: float) -> bool:
    """Whether, to judge by a few of them, the pairs that matter cost less than a tree over the samples."""
    pairs = len(logs) * targets.shape[1]
    affordable = np.dot(_TREE_COSTS, (1, targets.shape[1], len(logs))) / _PAIR_COST
    affordable = min(affordable, np.dot(_MOST_PAIRS, (1, targets.shape[1])))
    if pairs <= affordable or len(logs) <= _TRIAL_ROWS // 4:
        return True
    rows, trials = (
        slice(None, None, len(logs) // _TRIAL_ROWS + 1),
        targets[:, :: targets.shape[1] // _TRIAL_TARGETS + 1],
    )
    with np.errstate(over="ignore", invalid="ignore"):
        across, along = ((sources[axis, rows] - trials[axis, :, None]) * units[axis] for axis in range(2))
        terms = logs[rows] - 0.5 * (across**2 + along**2)
    return bool(pairs * (terms >= terms.max(axis=1, keepdims=True) + math.log(rtol / 30)).mean() <= affordable)


def _into_lines(targets: np.ndarray, samples: int) -> tuple[np.ndarray | None, np.ndarray] | None:
    """An order that puts equal first coordinates together, if they are not, and where each line starts in it.

    None if there are so many targets or lines that another route is faster.
    """
    dimensions, count = targets.shape
    if dimensions == 1:
        return (None, np.zeros(1, np.int64)) if count * _TARGET_COST <= samples else None
    if count > _MOST_TARGETS_A_SAMPLE * samples:
        return None
    order, firsts, most = None, targets[0], (samples + count) // _LINE_COST
    changes = firsts[1:] != firsts[:-1]
    if np.count_nonzero(changes) > count // 2 and count <= most * len(repeats := np.flatnonzero(firsts == firsts[0])):
        is_mesh = (
            count % len(repeats) == 0 and (firsts.reshape(len(repeats), -1) == firsts[: count // len(repeats)]).all()
        )
        order = np.arange(count).reshape(len(repeats), -1).T.ravel() if is_mesh else firsts.argsort()
        firsts = firsts[order]
        changes = firsts[1:] != firsts[:-1]
    return (order, np.append(0, np.flatnonzero(changes) + 1)) if np.count_nonzero(changes) <= most else None


@lru_cache(maxsize=8)
def _rule(side: float, reach: float) -> CellRule:
    behind = 2 * math.ceil((reach / side + 1) / 2)
    # For each step of a target across its cell, the least and the greatest offset of each cell in reach.
    starts = side * (np.arange(-behind, behind) - np.arange(1, _STEPS + 1)[:, None] / _STEPS)
    ends = starts + side * (1 + 1 / _STEPS)
    heights = np.exp(-0.5 * np.clip(0.0, starts, ends) ** 2)
    errors = interpolation_error(starts, ends, side, ORDER) + ROUNDING * heights
    return CellRule(side, (NODES + 1) / 2, TO_POWERS.T.copy(), TO_POWERS.copy(), heights + errors, errors)

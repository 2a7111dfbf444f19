"""A kernel matrix with only the entries of close pairs stored. The pairs are found on the host, by SciPy's k-d tree."""

import math
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist
from scipy.special import hyp0f1

from gpufgt._arrays import Array
from gpufgt._devices import CPU, Device
from gpufgt._layouts.matrices import RowBlock
from gpufgt._plan.lattice import ROUNDING_SHARE
from gpufgt._points import Points
from gpufgt._threads import run_jobs

ENTRY_BYTES, ROW_BYTES = 12, 16
_SAMPLE = 1024
_PROBE_STRIDE, _PROBE_ROUNDS = 16, 32
"""Before a matrix is built, every 16th row is counted, in rounds that stop once it is seen to be too large."""
_BLOCK_ENTRIES, _FEWEST_BLOCKS = 1 << 18, 8
_SMALLEST_BLOCK = 1 << 15
"""Fewer entries than this are not worth waking a thread for."""
_FARTHEST, _MARGIN = 1e12, 1e-3
"""In bandwidths. The search clips coordinates, which only brings points closer. Their rounding is within the margin."""


def ball_radius(dims: int, count: int, eps: float) -> float:
    """In bandwidths: the `count` sources beyond this from a target add less than `eps * P` (docs/operator.md)."""
    radii = np.linspace(1, math.sqrt(2 * math.log(count / eps)), 256)
    masses = np.exp(radii**2 / 2) / hyp0f1(dims / 2, radii**4 / 4)
    return float(radii[masses <= eps].min(initial=radii[-1]))


class ClosePairs:
    """The pairs that a sparse matrix would hold."""

    def __init__(self, sources: Points, targets: Points, bandwidth: np.ndarray, eps: float) -> None:
        self._sources, self._targets, self._bandwidth = sources, targets, bandwidth
        dims, count = len(bandwidth), len(sources.values)
        self._radius = ball_radius(dims, count, (1 - ROUNDING_SHARE) * eps) + _MARGIN * math.sqrt(dims)
        random = np.random.default_rng(0)
        self._samples = [_some(points, random) for points in (sources, targets)]
        self._centre = np.sort(self._samples[0].values, axis=0)[len(self._samples[0].values) // 2]

    def estimate(self) -> float:
        """About how many there are. Among too many points for the sample to tell, it is on the high side."""
        squares = cdist(*map(self._in_bandwidths, self._samples), "sqeuclidean")
        share = (np.count_nonzero(squares <= self._radius**2) + 0.5) / squares.size
        return share * len(self._sources.values) * len(self._targets.values)

    def matrix(self, most: float, device: Device) -> "SparseMatrix | None":
        """Their matrix, unless it would have over `most` entries."""
        sources = self._sources.to(CPU)
        targets = sources if self._targets is self._sources else self._targets.to(CPU)
        # In the order of a tree, neighbouring rows read the same few parts of a vector.
        order = _tree(self._in_bandwidths(sources)).indices
        rows = order if targets is sources else _tree(self._in_bandwidths(targets)).indices
        sources, targets = sources.take(order), targets.take(rows)
        tree, places = _tree(self._in_bandwidths(sources)), self._in_bandwidths(targets)
        if (cuts := self._cuts(tree, places, most)) is None:
            return None

        def block(index: int) -> RowBlock:
            part = slice(*cuts[index : index + 2])
            pairs = _tree(places[part]).sparse_distance_matrix(tree, self._radius, output_type="ndarray")
            at = pairs["i"].astype(np.int32), pairs["j"].astype(np.int32)
            values = self._kernel(targets.take(part), sources, *at)
            return RowBlock(rows[part], csr_array((values, at), (part.stop - part.start, len(order))))

        blocks = run_jobs(block, len(cuts) - 1)
        return SparseMatrix(blocks, order, device) if sum(each.matrix.nnz for each in blocks) <= most else None

    def _cuts(self, tree: Any, places: np.ndarray, most: float) -> list[int] | None:
        """Where blocks of rows with about as many entries begin and end, unless there seem to be over `most` in all."""
        counts: list[np.ndarray] = []
        for probes in np.array_split(places[::_PROBE_STRIDE], _PROBE_ROUNDS):
            counts.append(tree.query_ball_point(probes, self._radius, return_length=True))
            if _PROBE_STRIDE * sum(map(np.sum, counts)) > most:
                return None
        ends = _PROBE_STRIDE * np.concatenate(counts).cumsum()
        blocks = max(ends[-1] // _BLOCK_ENTRIES + 1, min(ends[-1] // _SMALLEST_BLOCK, _FEWEST_BLOCKS))
        inner = _PROBE_STRIDE * ends.searchsorted(np.arange(1, blocks) * ends[-1] / blocks)
        return sorted({0, *inner.tolist(), len(places)})

    @np.errstate(over="ignore")
    def _in_bandwidths(self, points: Points) -> np.ndarray:
        return (points.around(self._centre) / self._bandwidth).clip(-_FARTHEST, _FARTHEST)

    @np.errstate(over="ignore", under="ignore")
    def _kernel(self, targets: Points, sources: Points, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """From the coordinates as given: subtracting before scaling loses nothing, however far out they lie."""
        squares = np.zeros(len(rows))
        for axis, width in enumerate(self._bandwidth):
            gaps = targets.values[rows, axis] - sources.values[columns, axis]
            if targets.residues is not None:
                gaps += targets.residues[rows, axis]
            if sources.residues is not None:
                gaps -= sources.residues[columns, axis]
            squares += (gaps / width) ** 2
        return np.exp(-0.5 * squares)


class SparseMatrix:
    """Blocks of rows, whose columns are the sources in `order`."""

    def __init__(self, blocks: list[RowBlock], order: np.ndarray, device: Device) -> None:
        self._loops, self._order = device.matrices, device.asarray(order)
        self._kept = self._loops.keep_sparse(blocks)
        self.nbytes = order.nbytes + sum(ENTRY_BYTES * each.nnz + ROW_BYTES * len(rows) for rows, each in blocks)

    def multiply(self, vectors: Array) -> Array:
        return self._loops.multiply_sparse(self._kept, vectors.take(self._order, axis=0))


def _some(points: Points, random: np.random.Generator) -> Points:
    count = len(points.values)
    return points.take(random.choice(count, min(count, _SAMPLE), replace=False)).to(CPU)


def _tree(places: np.ndarray) -> Any:
    return cKDTree(places, balanced_tree=False)

"""The near route: a direct sum over the pairs within the cut-off."""

from gpufgt._arrays import Array
from gpufgt._checks import require_finite
from gpufgt._plan.lattice import cut_off
from gpufgt._plan.layout import Buckets, Cells, Output
from gpufgt._plan.planner import cells_for
from gpufgt._plan.sample import Sample
from gpufgt.transform.sources import Sources, checked_sample

_MOST_REMOTE_PAIRS = 1e10


class NearSum:
    """Sums over `rows` of the sources, or over all. The cut-off costs at most `share * eps * P`."""

    def __init__(self, sources: Sources, rows: Array | None, eps: float, share: float, gradient: bool) -> None:
        self._sources, self._rows, self._eps = sources, rows, eps
        self.cut_off = cut_off(sources.dims, share * eps, gradient)
        self.reach = self.cut_off * sources.bandwidth
        self._sample = sources.sample if rows is None else checked_sample(sources.points, "sources", rows)
        self._sorted: tuple[Cells, Buckets, int, Array] | None = None

    def write(self, targets: Array, rows: Array | None, sample: Sample, output: Output) -> None:
        """Write the results of `rows` of the targets, or of all, of which `sample` is a sample."""
        device = self._sources.device
        cells = cells_for(self.reach, self._sample, sample)
        if (kept := self._sorted) is None or kept[0] != cells:
            buckets, remote = self._by_cell(self._sources.points, self._rows, cells, "sources")
            packed = device.loops("direct").pack(self._sources.points, self._sources.weights, buckets)
            self._sorted = kept = cells, buckets, remote, packed
        _, source_buckets, remote_sources, packed = kept
        buckets, remote_targets = self._by_cell(targets, rows, cells, "targets")
        if remote_sources * remote_targets > _MOST_REMOTE_PAIRS:
            raise ValueError(
                f"{remote_sources} sources and {remote_targets} targets lie over 1e13 bandwidths from the sources' "
                "median; their product may be at most 1e10. Is the bandwidth in the units of the points?"
            )
        device.loops("direct").near_pairs(
            packed, source_buckets, targets, buckets, cells, self._sources.bandwidth, self._eps, output
        )

    def _by_cell(self, points: Array, rows: Array | None, cells: Cells, name: str) -> tuple[Buckets, int]:
        buckets, remote = self._sources.device.loops("partition").by_cell(points, rows, cells)
        if remote:
            require_finite(points, name)
        return buckets, remote

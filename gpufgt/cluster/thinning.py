"""Drop the seeds of a smooth kernel that can only lead where a higher seed will go."""

import numpy as np

from gpufgt._arrays import Array, namespace
from gpufgt._lazy import lazy
from gpufgt._progress import with_progress
from gpufgt.cluster.climb import FEW_SEEDS, step_limits
from gpufgt.cluster.landscape import COARSE, ROUGH, Landscape
from gpufgt.cluster.seeds import group

_SAME_SLOPE = 0.18  # the diagonal of a cell whose seeds count as one, in bandwidths
_WINDOW = 5  # steps over which thinning must pay
_MOST_LANDMARK_AXES = 5

# A landmark is the highest point yet met in a cell of this side. A seed looks at the one this far ahead of it.
_LANDMARK_SIDE, _AHEAD, _FARTHEST_LANDMARK = 0.7, 0.55, 0.9
# The landmark must lie within 45 degrees of the seed's step, and keep this share of the slope towards it. The rise must
# be this share of what the two slopes promise, or there is a dip between them.
_ALIGNED, _KEPT_SLOPE, _KEPT_RISE = 0.7, 0.4, 0.8


def thin_out(landscape: Landscape, seeds: Array, max_iter: int) -> tuple[Array, int]:
    """Fewer seeds that lead to the same maxima of a smooth kernel, and the steps taken to find them.

    Of the seeds in one small cell, only the highest climbs on. It is dropped too if an earlier path crossed
    the cell at a greater height, or if the density rises steadily from it to a point that another path has reached.
    That path, or one higher still, goes on in its place.
    """
    if len(seeds) <= FEW_SEEDS:
        return seeds, 0
    xp, loops, unit = landscape.device.xp, landscape.device.points, landscape.unit
    sides = unit * (_SAME_SLOPE / seeds.shape[1] ** 0.5)
    points = seeds.take(group(seeds, sides)[0], axis=0)
    memory, counts = xp.zeros((len(points), 1 + len(unit))), [len(points)]
    trail, landmarks = _Records(landscape, sides, 3 * len(points)), _Landmarks(landscape, len(points))
    # In many dimensions, paths seldom pass through each other's cells.
    looks_ahead = landscape.has_plain_slopes and len(unit) <= _MOST_LANDMARK_AXES
    rtol = COARSE if looks_ahead else ROUGH
    for _ in with_progress(range(max_iter), "mean shift, thinning the seeds"):
        if len(counts) > _WINDOW and counts[-1] > 0.8 * counts[-_WINDOW]:
            break
        table, before = landscape.steps(points, rtol), points.copy()
        loops.advance_smooth(table, points, memory, unit, step_limits(landscape, 1.0, rtol))
        # An earlier point must be higher beyond doubt, or a seed on its maximum could lose to its own past.
        heights, ceilings = _ordered_bits(table[:, 0]), _ordered_bits(table[:, 0] + 2 * rtol)
        cells = trail.add(before, heights)
        highest = xp.zeros(trail.count, np.uint64)
        xp.maximum.at(highest, cells, heights)
        # Seeds slow down near a maximum, and there the trail is ignored, lest a higher basin share the cell.
        moves = sum(((points[:, k] - before[:, k]) / width) ** 2 for k, width in enumerate(unit.tolist()))
        kept = (heights >= highest.take(cells)) & (
            (moves < (_SAME_SLOPE / 2) ** 2) | (ceilings >= trail.heights.take(cells))
        )
        if looks_ahead:
            kept &= ~landmarks.lie_ahead(before, table, heights, ceilings)
        kept = xp.flatnonzero(kept)
        points, memory = points.take(kept, axis=0), memory.take(kept, axis=0)
        counts.append(len(points))
    return points, len(counts) - 1


class _Records:
    """The greatest height met in each cell of a grid. When the table is full, it forgets them all and starts again."""

    def __init__(self, landscape: Landscape, sides: np.ndarray, capacity: int) -> None:
        self._device, self._sides, self._capacity = landscape.device, sides, capacity
        self._forget()

    @property
    def count(self) -> int:
        return self._cells.count

    def add(self, points: Array, heights: Array, room: int = 0) -> Array:
        """Note heights, as `_ordered_bits`, and leave `room` for so many more cells. Returns the points' cells."""
        if self.count + len(points) + room > self._capacity:
            self._forget()
        cells = self.find(points)
        self._device.xp.maximum.at(self.heights, cells, heights)
        return cells

    def find(self, points: Array) -> Array:
        """The points' cells. A new one has the height zero, which is below all others."""
        return self._cells.add(points)[1]

    def _forget(self) -> None:
        self._cells = self._device.points.CellTable(self._sides, self._capacity)
        self.heights = self._device.xp.zeros(self._capacity, np.uint64)


class _Landmarks:
    """The highest point of any path in each of some wide cells, with its row of `Landscape.steps`."""

    def __init__(self, landscape: Landscape, seeds: int) -> None:
        self._landscape, self._capacity = landscape, 3 * seeds

    @lazy
    def _records(self) -> _Records:
        return _Records(self._landscape, _LANDMARK_SIDE * self._landscape.unit, self._capacity)

    @lazy
    def _rows(self) -> Array:
        return self._landscape.device.xp.zeros((self._capacity, 1 + 2 * len(self._landscape.unit)))

    def lie_ahead(self, points: Array, table: Array, heights: Array, ceilings: Array) -> Array:
        """Note the points, and tell from which of them the density rises steadily to a landmark."""
        xp, records, dimensions = namespace(points), self._records, points.shape[1]
        cells, unit = records.add(points, heights, len(points)), xp.asarray(self._landscape.unit)
        # Of equally high points in a cell, the last is its landmark.
        best, last = xp.flatnonzero(heights == records.heights.take(cells)), xp.zeros(records.count, np.uint64)
        xp.maximum.at(last, cells[best], best.astype(np.uint64))
        best = best[last[cells[best]] == best]
        self._rows[cells[best]] = xp.concatenate([table[best], points[best]], axis=1)

        steps = table[:, 1:]
        lengths = xp.sqrt(_dot(steps, steps))
        ahead = records.find(points + steps * (_AHEAD / xp.maximum(lengths, 1e-300))[:, None] * unit)
        marks = self._rows.take(ahead, axis=0)
        way = (marks[:, 1 + dimensions :] - points) / unit
        distances, here, there = xp.sqrt(_dot(way, way)), _dot(steps, way), _dot(marks[:, 1 : 1 + dimensions], way)
        return (
            (records.heights.take(ahead) > ceilings)
            & (distances < _FARTHEST_LANDMARK)
            & (here > _ALIGNED * lengths * distances)
            & (there >= _KEPT_SLOPE * here)
            & (marks[:, 0] - table[:, 0] >= _KEPT_RISE * (here + there) / 2)
        )


def _dot(first: Array, second: Array) -> Array:
    return sum(first[:, axis] * second[:, axis] for axis in range(first.shape[1]))


def _ordered_bits(values: Array) -> Array:
    """uint64 keys in the order of float64 values, which CuPy's `maximum.at` would round to float32."""
    bits = values.copy().view(np.int64)
    return (bits ^ (bits >> 63 | np.int64(-(2**63)))).view(np.uint64)

"""Regular grids over a density: where they lie by default, and their points in the data's own types."""

import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gpufgt._arrays import Array, namespace, to_host
from gpufgt._points import WHOLE_FLOATS, Points, items_by_axis, split_points, write_points
from gpufgt._threads import run_chunks
from gpufgt.density.limits import one_axis, read_bounds
from gpufgt.density.profiles import PROFILES
from gpufgt.density.spaces import Sphere
from gpufgt.density.terms import Terms
from gpufgt.density.weights import log_sum, normalize

MOST_AXES = 3
MOST_POINTS = 1 << 28
_POINTS_AT_ONCE, _SCANNED_AT_ONCE = 1 << 21, 1 << 18
_EDGE_LOG = -8.0  # a grid ends where the outermost kernel has fallen this far: 4 bandwidths for the Gaussian
_BULK, _FENCE = 0.9, 4.0  # samples count as far out beyond this many lengths of the range that holds the bulk
_MOST_LEFT_OUT = 0.005  # of the weight, at each end of each axis
_FAINT = 1e-6  # of the mean weight: such samples together hold too little to show
_PROBES, _PROBED_WEIGHTS, _MOST_SAMPLING_ERROR = 2048, 1 << 15, 0.03


def grid_axes(terms: Terms, size: Any, extent: Any) -> list[np.ndarray]:
    """The evenly spaced values along each axis, in the type of the data."""
    samples, dimensions = terms.samples, terms.dimensions
    if dimensions > MOST_AXES:
        raise ValueError(f"grid takes up to {MOST_AXES} dimensions, not {dimensions}; take a marginal or a conditional")
    counts = _read_size(size, terms)
    if dimensions == 1 and not isinstance(extent, Mapping) and hasattr(extent, "__len__") and len(extent) == 2:
        extent = [extent]
    # Each limit is the sum of two floats, so that long integers and times stay exact.
    limits, rests = read_bounds(extent, samples.axes, dimensions, "extent")
    rests = np.zeros_like(limits) if rests is None else rests
    if (free := np.isinf(limits)).any():
        terms.require_volume("a grid without an extent")
        origin = samples.middle()
        limits = np.where(free, origin + terms.domain.anchor, limits)
        rests = np.where(free, _default_extent(terms, origin), rests)
    axes = []
    for axis, count in enumerate(counts):
        (low, high), (low_rest, high_rest) = limits[:, axis].tolist(), rests[:, axis].tolist()
        if not 0 < (high - low) + (high_rest - low_rest) < math.inf:
            raise ValueError(f"the extent of axis {axis} is empty or too long for float64; give both of its ends")
        kind = one_axis(samples.axes, axis)
        long = bool(samples.long and samples.long[axis]) or (abs(low) > WHOLE_FLOATS and not free[:, axis].all())
        if (long and samples.long) or kind.kinds:
            offsets = np.linspace(low_rest, (high - low) + high_rest, count)
            axes.append(write_points(offsets[:, None], np.array([low]), kind, (long,))[:, 0])
        else:
            axes.append(np.linspace(low + low_rest, high + high_rest, count))
    return axes


def grid_points(axes: list[np.ndarray], terms: Terms) -> Iterator[Points]:
    """All the points of a grid, with the last axis running fastest, in slabs of bounded size."""
    lines = [split_points(line, "extent", one_axis(terms.samples.axes, axis)) for axis, line in enumerate(axes)]
    long = tuple(bool(line.long) for line in lines)
    step = max(1, _POINTS_AT_ONCE // math.prod(map(len, axes[1:])))
    for start in range(0, len(axes[0]), step):
        slab = [lines[0].take(slice(start, start + step)), *lines[1:]]
        points = Points(_mesh([line.values for line in slab]), axes=terms.samples.axes)
        if any(long):
            residues = _mesh([line.residues if line.long else np.zeros(len(line.values)) for line in slab])
            points = points._replace(residues=residues, long=long)
        yield points


def points_left(axes: list[np.ndarray], density: np.ndarray) -> Iterator[tuple[np.ndarray, Points]]:
    """The flat positions of a plain grid at which `density` is NaN, and the points there, in slabs of bounded size."""
    rows = np.flatnonzero(np.isnan(density))
    for start in range(0, len(rows), _POINTS_AT_ONCE):
        places = np.unravel_index(slab := rows[start : start + _POINTS_AT_ONCE], density.shape)
        yield slab, Points(np.stack([axis[at] for axis, at in zip(axes, places, strict=True)], axis=1))


def _mesh(lines: list[Array]) -> np.ndarray:
    return np.stack(np.meshgrid(*lines, indexing="ij", copy=False), axis=-1, dtype=np.float64).reshape(-1, len(lines))


def _read_size(size: Any, terms: Terms) -> list[int]:
    items = items_by_axis(size, terms.samples.axes, "size") or (size if np.ndim(size) else [size] * terms.dimensions)
    try:
        counts = [operator.index(item) for item in items]
    except TypeError:
        raise TypeError(f"size must be a whole number, or one for each axis, not {size!r}") from None
    if len(counts) != terms.dimensions or min(counts) < 2:
        raise ValueError(f"size must be at least 2, for all {terms.dimensions} axes or for each, not {size!r}")
    if math.prod(counts) > MOST_POINTS:
        raise ValueError(f"a grid may have up to {MOST_POINTS} points, but size asks for {math.prod(counts)}")
    return counts


def _default_extent(terms: Terms, origin: np.ndarray) -> np.ndarray:
    """(2, d), from `origin`: the samples and their kernels, within the domain, without the few that lie far out."""
    samples, domain, scales = terms.samples, terms.domain.around(origin), terms.scales
    values = samples.around(origin) if samples.long else samples.values
    xp, shares = namespace(values), np.random.default_rng(0).random(_PROBES)
    if terms.weights is None:
        sizes, probes = None, xp.asarray((shares * len(values)).astype(np.int64))
    else:
        sizes = abs(terms.weights) if terms.signed else terms.weights
        sizes = sizes if math.isclose(log_sum(sizes), 0, abs_tol=1e-9) else normalize(sizes)
        # Cumulating every weight would take longer than the grid, so probes come from a share of the samples.
        step = len(sizes) // _PROBED_WEIGHTS + 1
        if abs(step * float(sizes[::step].sum()) - 1) > _MOST_SAMPLING_ERROR:
            step = 1
        totals = sizes[::step].cumsum()
        probes = step * xp.searchsorted(totals[:-1], totals[-1] * xp.asarray(shares))

    margins = terms.metric.extents(terms.widths)[1] * PROFILES[terms.kernel].reach(_EDGE_LOG)
    extent, on_sphere = np.stack([domain.low, domain.high]), isinstance(terms.metric.space, Sphere)
    for axis in np.flatnonzero(~domain.periodic).tolist():
        column, margin = xp.asarray(values[:, axis], np.float64), float(margins[axis])
        if on_sphere and axis:  # A kernel spans more longitude the nearer it is to a pole.
            margin = min(margin / math.cos(abs(extent[:, 0]).max()), math.pi)
        tail = round((1 - _BULK) / 2 * _PROBES)
        bulk = np.sort(to_host(column[probes]))[[tail, -1 - tail]].tolist()
        for side, sign in enumerate((-1, 1)):
            edges = column if scales is None else column + sign * margin * (scales - 1)
            fence = bulk[side] + sign * _FENCE * (bulk[1] - bulk[0] + margin)
            end = _outermost(edges, sizes, to_host(edges[probes]), fence, sign) + sign * margin
            extent[side, axis] = np.clip(end, domain.low[axis], domain.high[axis])
        if on_sphere:
            middle, half = (extent[:, 1].mean(), math.pi) if axis else (0.0, math.pi / 2)
            extent[:, axis] = extent[:, axis].clip(middle - half, middle + half)
    return extent


def _outermost(places: Array, sizes: Array | None, probes: np.ndarray, fence: float, sign: int) -> float:
    """The last place inside the fence, in the direction of `sign`. If that leaves out too much, one beyond it."""
    inside, xp = probes[sign * probes <= sign * fence], namespace(places)
    start = float(sign * (sign * inside).max()) if len(inside) else -sign * math.inf

    def beyond_the_probes(first: int, stop: int) -> Array:
        return first + xp.flatnonzero(places[first:stop] >= start if sign > 0 else places[first:stop] <= start)

    rows = xp.concatenate(run_chunks(beyond_the_probes, len(places), _SCANNED_AT_ONCE if xp is np else len(places)))
    if sizes is not None and (shown := sizes[rows] > _FAINT / len(sizes)).any():
        rows = rows[shown]
    outer = sign * to_host(places[rows])
    if (last := float(outer.max())) <= sign * fence:
        return sign * last
    order = outer.argsort()[::-1]
    beyond = np.arange(1, len(rows) + 1) / len(places) if sizes is None else to_host(sizes[rows])[order].cumsum()
    left_out = min(beyond.searchsorted(_MOST_LEFT_OUT, "right"), int((outer > sign * fence).sum()), len(rows) - 1)
    return sign * float(outer[order[left_out]])

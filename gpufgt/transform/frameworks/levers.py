"""Coordinates from which a source's offset from a target can be taken without losing digits.

Most derivatives multiply each term of a sum by such offsets. The sums know only one point at a time, so they take the
two coordinates separately, and their errors grow with the size of those: the lever. Mostly it is enough to measure from
the centre of the points and to sum more finely. Otherwise the coordinates are wrapped around, at a period several times
the kernel's reach. That keeps the offsets around every target that is not near a seam. With seams in d + 1 places along
the diagonal, each target is far from those of one.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpufgt._arrays import Array, namespace, to_host
from gpufgt._checks import require_finite
from gpufgt.transform.core.sources import checked_extremes

REACH = 10.0
"""In bandwidths. Terms from farther away are under 2e-22 of their weight."""
CLASS_RATIO = 4.0
"""Points whose reaches or scales differ by less than this can share a period."""


class Frame(NamedTuple):
    """Coordinates about `centre` that serve some of the pairs. A mask is (..., rows, 1), or None for all rows."""

    sources: Array
    targets: Array
    centre: Array
    source_mask: Array | None = None
    target_mask: Array | None = None


def bounding_box(sources: Array, targets: Array) -> tuple[Array, np.ndarray]:
    """The centre (..., 1, d) of each pair of clouds, and the largest of their half-widths (d,)."""
    xp, dims = namespace(sources), sources.shape[-1]
    if not sources.size or not targets.size:
        return xp.zeros((1,) * (sources.ndim - 1) + (dims,)), np.zeros(dims)
    ours, theirs = _corners(sources, "sources"), _corners(targets, "targets")
    low, high = xp.minimum(ours[0], theirs[0]) / 2, xp.maximum(ours[1], theirs[1]) / 2
    return low + high, to_host((high - low).reshape(-1, dims).max(axis=0))


def wrapped_frames(
    whole: Frame, half_widths: np.ndarray, bandwidth: np.ndarray, reaches: Array, source_scales: Array | None
) -> Iterator[Frame]:
    """Frames that between them serve each pair once. `reaches` (..., m, 1) are in bandwidths, at a scale of one."""
    xp = namespace(whole.sources)
    source_classes = [(None, 1.0)] if source_scales is None else _classes(source_scales[..., None])
    for source_mask, scale in source_classes:
        for target_mask, reach in _classes(reaches / REACH):
            with np.errstate(over="ignore"):
                least = 2 * REACH * reach * scale * bandwidth
                seams = 1 + int((half_widths > least).sum())
                periods = np.where(half_widths > max(seams / 2, 1) * least, seams * least, np.inf)
            if np.isinf(periods).all():
                yield whole._replace(source_mask=source_mask, target_mask=target_mask)
                continue
            wraps = xp.asarray(np.isfinite(periods))
            periods = xp.asarray(np.where(np.isinf(periods), 1.0, periods))
            # The remainders are exact, however large the coordinates.
            source_turns, target_turns = (xp.fmod(points, periods) / periods for points in whole[:2])
            nearness = [(abs(_about_zero(target_turns + seam / seams)) * wraps).max(axis=-1) for seam in range(seams)]
            best = xp.stack(nearness).argmin(axis=0)[..., None]
            for seam in range(seams):
                if (mask := target_mask & (best == seam)).any():
                    sources, targets = (
                        xp.where(wraps, _about_zero(turns + seam / seams) * periods, points - whole.centre)
                        for turns, points in ((source_turns, whole.sources), (target_turns, whole.targets))
                    )
                    yield Frame(sources, targets, xp.zeros_like(whole.centre), source_mask, mask)


def _about_zero(turns: Array) -> Array:
    return turns - namespace(turns).rint(turns)


def _classes(sizes: Array) -> list[tuple[Array, float]]:
    """Masks of the positive `sizes` that are alike, each with a bound on its own."""
    xp = namespace(sizes)
    levels = xp.ceil(xp.log(xp.minimum(sizes.astype(np.float64), 1e300)) / np.log(CLASS_RATIO))
    return [(levels == level, CLASS_RATIO**level) for level in np.unique(to_host(levels)).tolist()]


def _corners(points: Array, name: str) -> Array:
    """float64 (2, ..., 1, d)."""
    xp, (count, dims) = namespace(points), points.shape[-2:]
    if points.size == count * dims:
        corners = xp.asarray(checked_extremes(points.reshape(count, dims), name))
    else:
        require_finite(points, name)
        by_axis = xp.ascontiguousarray(points.swapaxes(-1, -2))  # reductions are slow across a short last axis
        corners = xp.stack([by_axis.min(axis=-1), by_axis.max(axis=-1)]).astype(np.float64)
    return corners.reshape(2, *points.shape[:-2], 1, dims)

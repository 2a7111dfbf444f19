"""Grids in three dimensions, most of whose points lie where only a few of the samples matter."""

import math

import numpy as np

from gpufgt._arrays import to_host
from gpufgt._devices import Device
from gpufgt.density.columns import is_plain
from gpufgt.density.mixture import is_round_gaussian
from gpufgt.density.terms import Terms
from gpufgt.density.weights import log_sum
from gpufgt.transform.core.pairs import Pairs
from gpufgt.transform.tails.logarithm import working_rtol
from gpufgt.transform.tails.small_card import Staged

_FINEST_RTOL = 1e-10
_FEWEST_POINTS = 1 << 14
_LONGEST_STEP = 4.0  # in bandwidths
_GRID_SHARE = 0.25
"""The least of a grid's points to a sample that pays for sorting the samples into tiles."""


def suits_tiles(terms: Terms, axes: list[np.ndarray], rtol: float) -> bool:
    """Whether these are plain Gaussians of one shape, on a large grid that resolves them."""
    points, count = math.prod(map(len, axes)), len(terms.samples.values)
    if len(axes) != 3 or len(terms.widths) != 3 or points < max(_FEWEST_POINTS, _GRID_SHARE * count):
        return False
    if not (is_round_gaussian(terms.kernel, terms.metric.space) and is_plain(terms.samples)) or terms.domain.axes:
        return False
    if terms.signed or terms.scales is not None or terms.log_weights is not None:
        return False
    steps = np.array([axis[1] - axis[0] for axis in axes]) / terms.metric.extents(terms.widths)[0]
    return working_rtol(rtol, points * count) >= _FINEST_RTOL and bool(steps.max() <= _LONGEST_STEP)


def outskirts(terms: Terms, axes: list[np.ndarray], rtol: float, device: Device) -> np.ndarray | None:
    """The density on such a grid, with NaN where many samples matter. None on a device that has no loops for it."""
    values, shape = terms.samples.values, [len(axis) for axis in axes]
    everything = Pairs(values, np.broadcast_to(0.0, (math.prod(shape), 3)), terms.widths)
    if isinstance(device, Staged) or everything.serve(device, "tiles") or (loops := device.density.binning()) is None:
        return None
    samples, basis = np.empty((len(values), 4)), terms.metric.basis
    samples[:, :3] = to_host(values)
    samples[:, 3] = terms.metric.log_stretch - np.log(terms.widths * math.sqrt(2 * math.pi)).sum()
    if terms.weights is None:
        samples[:, 3] -= math.log(len(values))
    else:
        weights = to_host(terms.weights)
        samples = samples[weights > 0]
        samples[:, 3] += np.log(weights[weights > 0]) - log_sum(weights)
    # Any matrix that gives the same lengths will do, and the loops take a lower triangular one.
    whitening = (np.eye(3) if basis is None else basis.matrix) / terms.widths[:, None]
    if np.triu(whitening, 1).any():
        whitening = np.flip(np.linalg.qr(whitening[:, ::-1]).R)
    return loops.sparse_tiles(samples, axes, whitening, working_rtol(rtol, len(values) * math.prod(shape)))

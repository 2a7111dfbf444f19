"""Log sums at a few targets by one pass over every source, which costs less than building a tree for them."""

import math

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device
from gpufgt._layouts.tails import LEAF, LOWEST, UNIT
from gpufgt.transform.tails.tree import skipped_share, to_natural_logs

MOST_DIMENSIONS = 1024  # a GPU keeps a target in one thread's memory


def scan_pays(device: Device, sources: int, targets: int, dimensions: int, calls: int) -> bool:
    """Whether `calls` scans cost less than one tree. Calls, and the pairs that matter, cost both the same."""
    costs = device.tails.route_prices(dimensions)
    scan = sources * (targets + costs.scan_idle_targets) * costs.scan_pair
    tree = (2 + math.log2(1 + sources / LEAF)) * (costs.level_call + sources * costs.level_point)
    return dimensions <= MOST_DIMENSIONS and calls * scan < tree


def scan_log_sums(
    device: Device,
    sources: Array,
    log_weights: Array,
    bandwidth: np.ndarray,
    scales: Array | None,
    targets: Array,
    rtol: float,
    *,
    gradient: bool = False,
    exclude: Array | None = None,
    target_scales: Array | None = None,
) -> Array:
    """What `Tree.log_sums` gives, from float64 arrays on `device` and the weights' natural logs."""
    xp, unit = device.xp, device.asarray(UNIT / bandwidth)
    wanted = targets, target_scales, None if exclude is None else device.asarray(exclude, np.int64)
    slices = device.tails.scan_slices(sources, log_weights, scales, unit, *wanted, skipped_share(rtol), gradient)
    if len(slices) == 1:
        return to_natural_logs(slices[0], unit)
    top = xp.maximum(slices[:, :, :1].max(axis=0), LOWEST)
    shares = xp.exp2(slices[:, :, :1] - top)
    totals = shares.sum(axis=0)
    with np.errstate(divide="ignore"):
        sums = top + xp.log2(totals)
    if gradient:  # the largest share is 1, unless the sum is empty
        sums = xp.concatenate([sums, (shares * slices[:, :, 1:]).sum(axis=0) / xp.maximum(totals, 1.0)], axis=1)
    return to_natural_logs(sums, unit)

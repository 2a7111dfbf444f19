"""Many small clouds of equal size, each summed pair by pair, in one pass."""

import numpy as np

from gpufgt._arrays import Array, to_host
from gpufgt._checks import require_finite
from gpufgt._devices import Device
from gpufgt.transform.core.sources import survey

_FAINTEST = 2.0**-40
"""A cloud whose weights reach this share of the batch's largest can be scaled with the rest, even in float32."""


def cloud_sums(
    sources: Array,
    targets: Array,
    weights: Array,
    bandwidth: np.ndarray,
    eps: float,
    device: Device,
    dtype: np.dtype,
    gradient: bool,
) -> Array:
    """(b, m, k, variants), each cloud within its own `eps * P`, from (b, n, d), (b, m, d) and (b, n, k).

    None of them is empty. Weights may also be (1, 1, k), for one row that all sources share.
    """
    sources, targets, weights = map(device.asarray, (sources, targets, weights))
    flat_sources, flat_targets, flat_weights = (each.reshape(-1, each.shape[2]) for each in (sources, targets, weights))
    ours, sample = survey(flat_sources, flat_weights, flat_targets, bandwidth, device, sampled=False)
    if not sample.extremes:
        require_finite(flat_targets, "targets")
    output, factors = ours.output(len(flat_targets), dtype, gradient), None
    # One weight from each cloud mostly shows that none of them is faint.
    faintest = abs(to_host(weights[:, 0])).min(axis=0) * ours.weights.scales
    if faintest.min() < _FAINTEST or not np.isfinite(output.factors).all():
        xp, weights = device.xp, device.asarray(weights, np.float64)
        factors = xp.ldexp(1.0, xp.frexp(abs(weights).max(axis=1, keepdims=True))[1].clip(-1000, 1000))
        flat_weights = (weights / factors).reshape(flat_weights.shape)
        ours = survey(flat_sources, flat_weights, flat_targets, bandwidth, device, sampled=False)[0]
        output = ours.output(len(flat_targets), np.dtype(np.float64), gradient)
    device.sums.sum_clouds(ours.packed, flat_targets, len(sources), bandwidth, eps, output)
    sums = output.values.reshape(*targets.shape[:2], -1, output.variants)
    if factors is None:
        return sums
    with np.errstate(over="ignore"):
        return device.asarray(sums * factors[..., None], dtype)

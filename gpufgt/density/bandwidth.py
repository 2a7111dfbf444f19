"""Choosing bandwidths from the data: by leave-one-out likelihood, by a plug-in rule, and by Abramson's rule.

The two searches are imported when they are asked for, so that a small script with another bandwidth starts sooner.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device
from gpufgt._points import Points
from gpufgt.density.domain import Domain
from gpufgt.density.weights import normalize

RULES = ("auto", "isj")
SCALE_LIMIT = 1e4
"""Abramson's rule widens or narrows a kernel by at most this factor."""


def abramson_scales(pilot_logs: Array, weights: Array, device: Device) -> Array:
    """sqrt(g / f_j), from the log of a pilot density f at the points. g is the geometric mean of f."""
    xp = device.xp
    logs = xp.where(weights > 0, pilot_logs, 0.0)
    log_scales = xp.where(weights > 0, 0.5 * ((normalize(weights) * logs).sum() - logs), 0.0)
    return xp.exp(xp.clip(log_scales, -math.log(SCALE_LIMIT), math.log(SCALE_LIMIT)))


def select_bandwidth(
    points: np.ndarray,
    weights: np.ndarray | None,
    domain: Domain,
    device: Device,
    constant_widths: Any = 1.0,
    rule: str = "auto",
) -> np.ndarray:
    """The Gaussian bandwidths (d,) for float64 points on the host. Axes that do not vary get `constant_widths`."""
    if rule == "auto":
        from gpufgt.density.likelihood import likeliest_bandwidths

        return likeliest_bandwidths(points, _or_equal(weights, points), domain, device, constant_widths)
    from gpufgt.density.isj import isj_bandwidths

    bandwidths = isj_bandwidths(points, weights, domain)
    return np.minimum(np.where(bandwidths > 0, bandwidths, constant_widths), domain.width / 2)


def select_factor(
    points: np.ndarray, weights: np.ndarray | None, cholesky: np.ndarray, device: Device, rule: str
) -> float:
    """SciPy's factor: the kernel's size over that of the data, whose covariance is `cholesky @ cholesky.T`."""
    domain, deviations = Domain(None, None, Points(points)), np.hypot.reduce(cholesky, axis=1)
    if len(deviations) == 1:
        return float(select_bandwidth(points, weights, domain, device, deviations, rule)[0] / deviations[0])
    plug_in = partial(_plug_in_factor, points, weights, domain, deviations)
    if rule == "isj":
        return plug_in()
    from gpufgt.density.likelihood import likeliest_factor

    return likeliest_factor(points, _or_equal(weights, points), cholesky, device, plug_in)


def _plug_in_factor(points: np.ndarray, weights: np.ndarray | None, domain: Domain, deviations: np.ndarray) -> float:
    """The geometric mean of the axes' own factors."""
    from gpufgt.density.isj import isj_bandwidths, normal_factor

    factors = isj_bandwidths(points, weights, domain) / deviations
    return math.exp(np.log(np.where(factors > 0, factors, normal_factor(len(points), len(factors)))).mean())


def _or_equal(weights: np.ndarray | None, points: np.ndarray) -> np.ndarray:
    return np.ones(len(points)) if weights is None else weights

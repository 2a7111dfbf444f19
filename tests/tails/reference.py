"""Independent float64 sums over every pair, and awkward clouds of points."""

import numpy as np
from scipy.special import logsumexp

from gpufgt._arrays import to_host


def _pairs(sources, targets, bandwidth, source_scales, target_scales):
    sharpness = np.ones((len(targets), len(sources)))
    if source_scales is not None:
        sharpness /= source_scales**2
    if target_scales is not None:
        sharpness /= target_scales[:, None] ** 2
    offsets = (np.asarray(sources, float) - np.asarray(targets, float)[:, None]) / bandwidth
    return -0.5 * sharpness * (offsets**2).sum(axis=2), offsets * sharpness[:, :, None] / bandwidth


def exact_sums(sources, targets, weights, bandwidth, source_scales=None, target_scales=None):
    """Values (m, k) and gradients (m, k, d)."""
    exponents, slopes = _pairs(sources, targets, bandwidth, source_scales, target_scales)
    kernel = np.exp(exponents)
    return kernel @ weights, np.einsum("ij,ijd,jk->ikd", kernel, slopes, weights)


def exact_logs(sources, targets, weights, bandwidth, source_scales=None, target_scales=None, exclude=None):
    """Logs (m,) and their gradients (m, d)."""
    exponents, slopes = _pairs(sources, targets, bandwidth, source_scales, target_scales)
    with np.errstate(divide="ignore"):
        exponents += np.log(weights)
    if exclude is not None:
        exponents[np.arange(len(targets)), exclude] = -np.inf
    shares = np.exp(exponents - exponents.max(axis=1, keepdims=True))
    return logsumexp(exponents, axis=1), np.einsum("ij,ijd->id", shares / shares.sum(axis=1)[:, None], slopes)


def assert_logs(got, wanted, rtol, bandwidth=None):
    """The relative guarantee, on the log and, if `got` has more columns, on its gradient."""
    got, (logs, gradients) = to_host(got), wanted
    allowed = rtol + 4e-15 * (10 + abs(logs))
    assert_within(got if got.ndim == 1 else got[:, 0], logs, allowed)
    if got.ndim == 2:
        assert_within(got[:, 1:], gradients, allowed[:, None] * (1 / bandwidth + abs(gradients)))


def assert_within(got, wanted, allowed):
    got = to_host(got)
    assert got.shape == wanted.shape
    assert (abs(got - wanted) <= allowed).all(), f"{np.max(abs(got - wanted) / allowed):.3g} times the allowance"


def cloud(kind, rng, count, dims):
    """Points a few units across."""
    normal = rng.standard_normal((count, dims))
    if kind == "square":
        return 3 * rng.random((count, dims))
    if kind == "duplicates":
        return normal.round() if dims < 3 else np.sign(normal)
    if kind == "outliers":
        normal[:2] += np.array([[1e12], [-1e6]])[:count]
    return normal + 1.7e12 * (kind == "offset")


KINDS = ("normal", "square", "duplicates", "outliers", "offset")

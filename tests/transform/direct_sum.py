"""An independent float64 direct sum, and the accuracy contract as an assertion."""

import numpy as np


def direct_sum(sources, targets, weights, bandwidth):
    """Values (m, k) and gradients (m, k, d)."""
    sources, targets = (np.asarray(points, float).reshape(len(points), -1) for points in (sources, targets))
    weights = np.asarray(weights, float).reshape(len(sources), -1)
    values, gradients = [], []
    for block in np.array_split(targets, 1 + len(targets) * len(sources) // 500_000):
        with np.errstate(over="ignore"):
            gaps = ((sources - block[:, None]) / bandwidth).clip(-1e3, 1e3)
        kernels = np.exp(-0.5 * (gaps**2).sum(axis=2))
        values.append(kernels @ weights)
        gradients.append(np.einsum("ij,ijd,jk->ikd", kernels, gaps, weights, optimize=True) / bandwidth)
    return np.concatenate(values), np.concatenate(gradients)


def peak(sources, weights, bandwidth):
    """A lower bound on each column's P, so that tests are at least as strict as the contract."""
    sizes = abs(np.asarray(weights, float).reshape(len(sources), -1))
    probes = np.asarray(sources)[:: 1 + len(sources) // 40]
    return np.maximum(direct_sum(sources, probes, sizes, bandwidth)[0].max(axis=0), sizes.max(axis=0))


def assert_within(got, want, allowed):
    ratio = abs(np.asarray(got).reshape(want.shape) - want) / allowed
    assert (ratio <= 1).all(), f"the error is {ratio.max():.3g} times what is allowed"

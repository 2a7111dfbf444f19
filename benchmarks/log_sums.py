"""Log-densities off the beaten track: in many dimensions, at a fine rtol, and under steep weights.

    python -m benchmarks.log_sums [many] [few] [adaptive] [steep]

Each answer is checked against SciPy's direct sum, and each time is the best of a few fresh fits. The million points
in 4-D run only when asked for, as `million`.
"""

import sys
import time
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from benchmarks.timing import best_time
from gpufgt import KernelDensity, log_gauss_transform

CHECKED = 12


def normal(count: int, dims: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((count, dims))


def scores(samples: np.ndarray, targets: np.ndarray, **options: object) -> np.ndarray:
    return KernelDensity(device="cpu", **options).fit(samples).score_samples(targets)


def checked_seconds(samples: np.ndarray, targets: np.ndarray, **options: object) -> float:
    kde = KernelDensity(device="cpu", **options).fit(samples)
    got, rows = kde.score_samples(targets), slice(None, None, len(targets) // CHECKED)
    widths = kde.bandwidth_ * getattr(kde, "scales_", 1.0)
    heights = -np.log(len(samples)) - samples.shape[1] * np.log(np.sqrt(2 * np.pi) * widths)
    wanted = logsumexp(heights - 0.5 * cdist(targets[rows], samples, "sqeuclidean") / widths**2, axis=1)
    np.testing.assert_allclose(got[rows], wanted, rtol=1e-13, atol=kde.rtol)
    return best_time(partial(scores, samples, targets, **options), 1.0)


def by_matmul(samples: np.ndarray, targets: np.ndarray, bandwidth: float) -> np.ndarray:
    """What a careful user would write: a centred float64 product in blocks, and a log-sum-exp in place."""
    centre = samples.mean(axis=0)
    ours, theirs = (samples - centre) / bandwidth, (targets - centre) / bandwidth
    heights, logs = -0.5 * np.einsum("ij,ij->i", ours, ours), np.full(len(targets), -np.inf)
    for first in range(0, len(ours), 1024):
        terms = theirs @ ours[first : first + 1024].T
        terms += heights[first : first + 1024]
        top = terms.max(axis=1)
        terms -= top[:, None]
        logs = np.logaddexp(logs, top + np.log(np.exp(terms, out=terms).sum(axis=1)))
    volume = samples.shape[1] * np.log(np.sqrt(2 * np.pi) * bandwidth)
    return logs - 0.5 * np.einsum("ij,ij->i", theirs, theirs) - np.log(len(samples)) - volume


def many() -> None:
    """1e5 samples at 1,000 points, far from the origin. At the wider bandwidth every pair matters."""
    for dims, count in ((8, 100_000), (16, 100_000), (32, 100_000), (64, 100_000), (128, 100_000), (784, 20_000)):
        samples, targets = normal(count, dims) + 1000, normal(1000, dims, 1) + 1000
        for bandwidth in (0.7, np.sqrt(dims)):
            ours, start = checked_seconds(samples, targets, bandwidth=bandwidth), time.perf_counter()
            wanted, theirs = by_matmul(samples, targets, bandwidth), time.perf_counter() - start
            np.testing.assert_allclose(scores(samples, targets, bandwidth=bandwidth), wanted, atol=1.1e-6, rtol=0)
            print(f"{dims:3}-D, n = {count}, h = {bandwidth:4.1f}: {ours:5.2f} s, {theirs / ours:4.1f}x a matmul")


def few() -> None:
    """2e5 samples at themselves, with Scott's bandwidth."""
    times = {dims: checked_seconds(*[normal(200_000, dims)] * 2, bandwidth="scott") for dims in (3, 4, 5)}
    for dims, seconds in times.items():
        print(f"{dims}-D, own samples: {seconds:5.2f} s, {seconds / times[3]:4.1f} times the time in 3-D")


def million() -> None:
    print(f"4-D, 1e6 own samples: {checked_seconds(*[normal(1_000_000, 4)] * 2, bandwidth='scott'):5.1f} s")


def adaptive() -> None:
    for dims in (1, 2):
        run = partial(checked_seconds, *[normal(400_000, dims)] * 2, bandwidth="scott", adaptive=True)
        times = {rtol: run(rtol=rtol) for rtol in (1e-6, 1e-8, 1e-9)}
        for rtol, seconds in times.items():
            print(f"{dims}-D adaptive, rtol {rtol:g}: {seconds:5.2f} s, {seconds / times[1e-6]:4.1f} times the default")


def steep() -> None:
    """The log weights of an optimal transport that moves and stretches the unit cube."""
    for dims, blur in ((2, 0.01), (2, 0.001), (3, 0.01)):
        targets, sources = np.random.default_rng(0).random((2, 100_000, dims))
        sources = 1.5 * sources + 0.3
        logs = ((sources**2 / 6 + 0.2 * sources) / blur**2).sum(axis=1)
        call = partial(log_gauss_transform, sources, targets, logs, bandwidth=blur, device="cpu")
        wanted = logsumexp(logs - 0.5 * cdist(targets[:CHECKED], sources, "sqeuclidean") / blur**2, axis=1)
        np.testing.assert_allclose(call()[:CHECKED], wanted, rtol=1e-13, atol=1e-6)
        print(f"{dims}-D, 1e5 points, log weights spanning {np.ptp(logs):.0e}: {best_time(call):5.2f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (many, few, million, adaptive, steep)}
    for name in sys.argv[1:] or ("many", "few", "adaptive", "steep"):
        parts[name]()

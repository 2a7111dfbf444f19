"""Kernel regression and bandwidth rules, beside their peers.

    python -m benchmarks.regression [density] [statsmodels] [isj] [auto]

Each answer is checked first. Times are the least of a few runs, taken in turn with the peer's, and include `fit`.
"""

import sys
import time
from functools import partial

import numpy as np
from KDEpy.bw_selection import improved_sheather_jones
from scipy.spatial.distance import cdist
from scipy.special import softmax
from statsmodels.nonparametric.kernel_regression import KernelReg

from gpufgt import KernelDensity, KernelRegression, gaussian_kde

PEER_TARGETS = 200


def least_times(*calls, runs=3):
    times = np.empty((runs, len(calls)))
    for run, (place, call) in ((run, each) for run in range(runs) for each in enumerate(calls)):
        start = time.perf_counter()
        call()
        times[run, place] = time.perf_counter() - start
    return times.min(axis=0)


def sample(count, dimensions, cloud="normal"):
    random = np.random.default_rng(0)
    shape = count, dimensions
    points = random.normal(size=shape) if cloud == "normal" else random.uniform(-2, 2, shape)
    return points, np.sin(2 * points[:, 0]) + random.normal(0, 0.3, count), count ** (-1 / (dimensions + 4))


def regress(points, y, targets, bandwidth, degree=0):
    return KernelRegression(bandwidth, degree, device="cpu").fit(points, y).predict(targets)


def score(points, targets, bandwidth):
    return KernelDensity(bandwidth=bandwidth, device="cpu").fit(points).score_samples(targets)


def against_density():
    """Degree 0 in two dimensions, at the samples and on a plot's grid that reaches well past them."""
    grid = np.stack(np.meshgrid(*[np.linspace(-5, 5, 256)] * 2), axis=-1).reshape(-1, 2)
    for count in (20_000, 1_000_000):
        for cloud in ("normal", "square"):
            points, y, bandwidth = sample(count, 2, cloud)
            for name, targets in (("samples", points), ("grid", grid)):
                ours, rows = partial(regress, points, y, targets, bandwidth), slice(0, None, len(targets) // 10)
                exact = softmax(cdist(targets[rows], points, "sqeuclidean") / (-2 * bandwidth**2), axis=1) @ y
                assert abs(ours()[rows] - exact).max() <= 2e-6
                times = 1e3 * least_times(ours, partial(score, points, targets, bandwidth))
                print(f"{count:>9,} {cloud}, {name}: {times[0]:.1f} ms, {times[0] / times[1]:.1f} times a density's")


def against_statsmodels():
    """20,000 samples at themselves. The peer does one target at a time, so its time is scaled from a few."""
    for dimensions in (1, 2, 3):
        points, y, bandwidth = sample(20_000, dimensions)
        for degree, kind in enumerate(("lc", "ll")):
            peer = KernelReg(y, points, "c" * dimensions, kind, np.full(dimensions, bandwidth))
            ours, few = partial(regress, points, y, points, bandwidth, degree), points[:PEER_TARGETS]
            assert abs(ours()[:PEER_TARGETS] - peer.fit(few)[0]).max() <= 1e-5
            times = least_times(ours, partial(peer.fit, few), runs=2) * [1, len(points) / PEER_TARGETS]
            print(f"{dimensions}-D, degree {degree}: {1e3 * times[0]:.1f} ms, {times[1] / times[0]:.0f}x statsmodels")


def isj(column, weights=None):
    return KernelDensity(bandwidth="isj", device="cpu").fit(column, sample_weight=weights).bandwidth_[0]


def against_kdepy():
    for count in (1000, 100_000, 1_000_000):
        random = np.random.default_rng(0)
        normal = random.normal(size=(count, 1))
        # Each case ends with the range of its answer, in normal reference bandwidths.
        for name, column, weights, low, high in (
            ("normal", normal, None, 0.9, 1.2),
            ("rounded", normal.round(2), None, 0.9, 1.2),
            ("weighted", normal, random.random(count), 0.9, 1.3),
            ("Cauchy", random.standard_cauchy((count, 1)), None, 0.8, 1.6),
            ("exponential", random.exponential(size=(count, 1)), None, 0.01, 0.4),
            ("lognormal", np.exp(2 * normal), None, 0.01, 0.4),
        ):
            calls = partial(isj, column, weights), partial(improved_sheather_jones, column, weights)
            assert low < calls[0]() / (1.06 * count**-0.2) < high
            times = 1e3 * least_times(*calls, runs=7)
            print(f"isj, {count:>9,} {name}: {times[0]:.1f} ms, {times[1] / times[0]:.1f}x KDEpy")


def searches():
    points, y, _ = sample(20_000, 5)
    best = (4 / 7 / len(points)) ** (1 / 9)  # for normal data, by squared error; the likelihood prefers a little more
    calls = {
        "KernelDensity, 5-D": (
            lambda: KernelDensity(bandwidth="auto", device="cpu").fit(points).bandwidth_ / best,
            1.3,
        ),
        "gaussian_kde, 5-D": (lambda: gaussian_kde(points.T, "auto", device="cpu").factor / best, 1.3),
        "KernelRegression, 2-D": (lambda: KernelRegression(device="cpu").fit(points[:, :2], y).bandwidth_[0], 0.06),
        "KernelRegression, 5-D": (lambda: KernelRegression(device="cpu").fit(points, y).bandwidth_[0], 0.06),
    }
    for name, (call, expected) in calls.items():
        assert np.allclose(np.log(call() / expected), 0, atol=0.5)
        print(f'"auto" on 20,000 rows, {name}: {least_times(call, runs=1)[0]:.2f} s')


PARTS = {"density": against_density, "statsmodels": against_statsmodels, "isj": against_kdepy, "auto": searches}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()

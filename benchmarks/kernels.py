"""Compact kernels, the other kernels, maps and mean shift: growth with size, and speed beside NumPy and scikit-learn.

    python -m benchmarks.kernels [growth] [kernels] [maps] [modes]

Every time is the best of a few warm runs, fit included, after a check against a direct sum. A time marked ~ was
taken on some of the targets and scaled up.
"""

import sys
from functools import partial
from time import perf_counter

import numpy as np
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.datasets import make_blobs

from benchmarks.timing import best_time
from gpufgt import KernelDensity, MeanShift
from gpufgt._timing import format_ratio, format_seconds

KERNELS = {
    "gaussian": lambda r: np.exp(-0.5 * r * r),
    "tophat": lambda r: r < 1,
    "epanechnikov": lambda r: np.maximum(1 - r * r, 0),
    "exponential": lambda r: np.exp(-r),
    "linear": lambda r: np.maximum(1 - r, 0),
    "cosine": lambda r: np.cos(np.pi / 2 * r, out=np.zeros_like(r), where=r < 1),
    "biweight": lambda r: np.maximum(1 - r * r, 0) ** 2,
}
PEER_PAIRS = 4_000_000


def normal(count: int, dimensions: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((count, dimensions))


def unit_vectors(places: np.ndarray) -> np.ndarray:
    latitudes, longitudes = places.T
    return np.c_[np.cos(latitudes) * np.cos(longitudes), np.cos(latitudes) * np.sin(longitudes), np.sin(latitudes)]


def numpy_sums(points, targets, kernel, bandwidth, metric="euclidean"):
    """In blocks that stay in the cache."""
    if metric == "haversine":
        points, targets = unit_vectors(points), unit_vectors(targets)
    sums = []
    for block in np.array_split(targets, min(len(targets), 1 + len(targets) * len(points) // 50_000)):
        distances = cdist(block, points)
        distances = 2 * np.arcsin(np.minimum(distances / 2, 1)) if metric == "haversine" else distances
        sums.append(KERNELS[kernel](distances / bandwidth).sum(axis=1))
    return np.concatenate(sums)


def scores(points, targets, kernel, bandwidth, metric="euclidean", estimator=KernelDensity):
    return estimator(kernel=kernel, bandwidth=bandwidth, metric=metric).fit(points).score_samples(targets)


def checked_seconds(points, *options):
    start = perf_counter()
    found = scores(points, points, *options)
    first, rows = perf_counter() - start, slice(None, None, 1 + len(points) // 10)
    peak = scores(points[:1], points[:1], *options)
    wanted = peak + np.log(numpy_sums(points, points[rows], *options) / len(points))
    np.testing.assert_allclose(found[rows], wanted, rtol=0, atol=1e-6)
    return min(first, best_time(partial(scores, points, points, *options)))


def peer_seconds(peer, points, *options):
    """The time, and a mark if it was scaled up. What does not grow with the targets is counted once."""
    some = points[: max(PEER_PAIRS // len(points), 20)]
    seconds = best_time(partial(peer, points, some, *options), 0.03)
    if len(some) == len(points):
        return seconds, ""
    fixed = best_time(partial(peer, points, some[:1], *options), 0.0)
    return fixed + (seconds - fixed) * len(points) / len(some), "~"


def against_peers(label, points, kernel, bandwidth, metric="euclidean"):
    ours = checked_seconds(points, kernel, bandwidth, metric)
    peers = {"NumPy": numpy_sums, "scikit-learn": partial(scores, estimator=neighbors.KernelDensity)}
    ratios = []
    for name, peer in list(peers.items())[: 1 if kernel == "biweight" else 2]:
        seconds, mark = peer_seconds(peer, points, kernel, bandwidth, metric)
        ratios.append(f"{mark}{format_ratio(seconds / ours)} {name}")
    print(f"{label}, {kernel}, bandwidth {bandwidth}: {format_seconds(ours)}, {', '.join(ratios)}")


def growth():
    """Target: ten times the points take at most 25 times as long."""

    def report(label, seconds, small):
        first, second = seconds(small), seconds(10 * small)
        print(f"{label}, {small:,} points: {format_seconds(first)}; ten times as many: {format_ratio(second / first)}")

    for kernel, dimensions, small in (
        ("epanechnikov", 2, 10**5),
        ("tophat", 2, 10**5),
        ("tophat", 1, 10**5),
        ("epanechnikov", 3, 30_000),
    ):
        report(
            f"{kernel} in {dimensions}-D",
            lambda n, k=kernel, d=dimensions: checked_seconds(normal(n, d), k, 0.5),
            small,
        )

    def flat_mean_shift(count):
        points = make_blobs(count, centers=[[0, 0], [6, 0], [0, 6]], random_state=0)[0]
        model = MeanShift(bandwidth=1.0)
        seconds = best_time(partial(model.fit, points))
        window = points[cdist(points, model.cluster_centers_[:1])[:, 0] <= 1]
        np.testing.assert_allclose(window.mean(axis=0), model.cluster_centers_[0], atol=2e-3)
        return seconds

    report("flat MeanShift in 2-D", flat_mean_shift, 20_000)


def kernels():
    """Target: twice as fast as both peers."""
    for count, dimensions, bandwidth in (
        (500, 2, 0.3),
        (500, 2, 3),
        (20_000, 2, 0.02),
        (20_000, 2, 3),
        (20_000, 5, 0.5),
    ):
        for kernel in ("exponential", "linear", "cosine", "biweight"):
            against_peers(f"{count:,} points in {dimensions}-D", normal(count, dimensions), kernel, bandwidth)


def maps():
    """Target: near-linear time. The chord's Gaussian, which is not the same kernel, is the floor."""
    rng = np.random.default_rng(0)
    globe = np.c_[np.arcsin(rng.uniform(-1, 1, 10**5)), rng.uniform(-np.pi, np.pi, 10**5)]
    cities = globe[rng.zipf(1.3, 10**5) % 1000] + rng.normal(0, 2e-3, (10**5, 2))
    for label, places, bandwidths in (
        ("the globe", globe, (1e-6, 0.01, 0.1, 1)),
        ("cities", cities, (1e-5, 1e-3, 0.05)),
    ):
        for bandwidth in bandwidths:
            ours, vectors = checked_seconds(places, "gaussian", bandwidth, "haversine"), unit_vectors(places)
            chords = best_time(partial(scores, vectors, vectors, "gaussian", bandwidth))
            peer = peer_seconds(numpy_sums, places, "gaussian", bandwidth, "haversine")[0]
            print(
                f"100,000 places on {label}, bandwidth {bandwidth}: {format_seconds(ours)}, "
                f"~{format_ratio(peer / ours)} NumPy; as unit vectors {format_seconds(chords)}"
            )
    for kernel in ("tophat", "epanechnikov", "biweight", "exponential"):
        against_peers("100,000 places on the globe", globe, kernel, 0.05, "haversine")


def modes():
    """Target: hundreds of modes take at most four times as long as a few."""
    clouds = {
        "5 blobs": (make_blobs(10**5, n_features=3, centers=5, random_state=0)[0], 1.0),
        "5 blobs, narrow": (make_blobs(10**5, n_features=3, centers=5, random_state=0)[0], 0.25),
        "normal": (normal(10**5, 3), 0.15),
        "a cube": (np.random.default_rng(0).random((10**5, 3)), 0.03),
        "300 blobs": (make_blobs(10**5, n_features=3, centers=300, center_box=(-40, 40), random_state=0)[0], 1.0),
    }
    few = None
    for label, (points, bandwidth) in clouds.items():
        model = MeanShift(bandwidth=bandwidth, kernel="gaussian")
        centres = model.fit(points).cluster_centers_
        pulls = KERNELS["gaussian"](cdist(centres[::10], points) / bandwidth)
        np.testing.assert_allclose(pulls @ points / pulls.sum(axis=1)[:, None], centres[::10], atol=1e-5 * bandwidth)
        seconds = best_time(partial(model.fit, points))
        few = few or seconds
        print(
            f"Gaussian MeanShift, {label}: {len(centres)} modes, {format_seconds(seconds)}, "
            f"{format_ratio(seconds / few)} the first"
        )


if __name__ == "__main__":
    groups = {group.__name__: group for group in (growth, kernels, maps, modes)}
    for name in sys.argv[1:] or groups:
        groups[name]()

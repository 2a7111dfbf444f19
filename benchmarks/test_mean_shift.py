"""Mean-shift clustering, beside scikit-learn. Each group is one workload."""

import numpy as np
import pytest
from sklearn import cluster
from sklearn.datasets import load_sample_image, make_blobs

from gpufgt import MeanShift, estimate_bandwidth

WORKLOADS = {"every pixel, bin seeds": (1, True), "every 100th pixel, each a seed": (100, False)}


@pytest.fixture(scope="module", params=WORKLOADS)
def photo(request):
    """The workload's name and a function that clusters it with a given class."""
    stride, bin_seeding = WORKLOADS[request.param]
    pixels = load_sample_image("china.jpg").reshape(-1, 3)[::stride].astype(np.float64)
    return request.param, lambda estimator: estimator(bandwidth=25, bin_seeding=bin_seeding).fit(pixels)


def test_photo(benchmark, photo):
    benchmark.group, fit = f"mean shift: {photo[0]}", photo[1]
    benchmark.pedantic(fit, (MeanShift,), rounds=5, warmup_rounds=1)


def test_photo_scikit_learn(benchmark, photo):
    benchmark.group, fit = f"mean shift: {photo[0]}", photo[1]
    theirs, ours = benchmark.pedantic(fit, (cluster.MeanShift,), rounds=1), fit(MeanShift)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=1e-12)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)


@pytest.mark.benchmark(group="mean shift: Gaussian kernel, 1e6 points in 2-D, each a seed")
@pytest.mark.parametrize(("bandwidth", "assign"), [(0.5, "nearest"), (0.1, "nearest"), (0.5, "basin")])
def test_gaussian(benchmark, bandwidth, assign):
    blobs = [[0, 0], [6, 0], [0, 6], [6, 6], [12, 3]]
    points = make_blobs(10**6, centers=blobs, random_state=0)[0]
    model = MeanShift(bandwidth=bandwidth, kernel="gaussian", assign=assign)
    model.fit(points[:50_000])
    benchmark.pedantic(model.fit, (points,), rounds=2)
    assert np.linalg.norm(model.cluster_centers_[:20, None] - blobs, axis=2).min(axis=0).max() < 0.5
    offsets = (points - model.cluster_centers_[0]) / bandwidth
    assert abs(np.average(offsets, axis=0, weights=np.exp(-0.5 * (offsets**2).sum(axis=1)))).max() < 1e-6


@pytest.mark.benchmark(group="mean shift: estimate_bandwidth, 5,000 points in 2-D")
@pytest.mark.parametrize("estimate", [estimate_bandwidth, cluster.estimate_bandwidth], ids=["gpufgt", "sklearn"])
def test_estimate_bandwidth(benchmark, estimate):
    points = make_blobs(5000, random_state=0)[0]
    assert estimate(points[:500]) == pytest.approx(cluster.estimate_bandwidth(points[:500]))
    benchmark.pedantic(estimate, (points,), rounds=1)

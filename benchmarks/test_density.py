"""Fit plus log-density, beside SciPy and KDEpy. Each group is one workload."""

import numpy as np
import pytest
from KDEpy import FFTKDE
from scipy import ndimage, stats

from gpufgt import KernelDensity, gaussian_kde


def normal(dims, count):
    return np.random.default_rng(0).standard_normal((dims, count))


def run(benchmark, estimate, data, points, rounds=5):
    def job():
        return estimate(data).logpdf(points)

    if estimate is gaussian_kde:
        rows = np.linspace(0, points.shape[1] - 1, 8).astype(int)
        wanted = stats.gaussian_kde(data).logpdf(points[:, rows])
        np.testing.assert_allclose(job()[rows], wanted, rtol=1e-12, atol=1e-6)
    benchmark.pedantic(job, rounds=rounds)


@pytest.mark.benchmark(group="density: 1e6 points in 2-D")
@pytest.mark.parametrize("workload", ["normal", "student-t", "wide grid"])
def test_million(benchmark, workload):
    data = np.random.default_rng(0).standard_t(3, (2, 10**6)) if workload == "student-t" else normal(2, 10**6)
    points = data
    if workload == "wide grid":
        points = np.reshape(np.meshgrid(*np.linspace(3 * data.min(1), 3 * data.max(1), 1000).T), (2, -1))
    run(benchmark, gaussian_kde, data, points)


@pytest.mark.benchmark(group="density: 1e6 points in 2-D")
def test_million_kernel_density(benchmark):
    points = np.ascontiguousarray(normal(2, 10**6).T)
    model = KernelDensity(bandwidth="scott")
    logs = benchmark.pedantic(lambda: model.fit(points).score_samples(points), rounds=5, warmup_rounds=1)
    np.testing.assert_allclose(logs[:8], model.set_params(rtol=0).score_samples(points[:8]), atol=1e-6)


@pytest.mark.benchmark(group="density: 1e6 points in 2-D")
def test_million_kdepy(benchmark):
    points = np.ascontiguousarray(normal(2, 10**6).T)

    def job():
        grid, values = FFTKDE(bw=len(points) ** (-1 / 6)).fit(points).evaluate(1024)
        places = (points - grid[0]) * (1023 / (grid[-1] - grid[0]))
        return np.log(ndimage.map_coordinates(values.reshape(1024, 1024), places.T, order=1))

    benchmark.pedantic(job, rounds=3)


@pytest.mark.parametrize(("dims", "count"), [(3, 100_000), (8, 20_000)])
def test_more_dimensions(benchmark, dims, count):
    benchmark.group = f"density: {count} points in {dims}-D"
    run(benchmark, gaussian_kde, normal(dims, count), normal(dims, count), rounds=3)


@pytest.mark.parametrize(("dims", "count"), [(3, 100_000), (8, 20_000)])
def test_more_dimensions_scipy_on_a_hundredth_of_the_targets(benchmark, dims, count):
    benchmark.group = f"density: {count} points in {dims}-D"
    run(benchmark, stats.gaussian_kde, normal(dims, count), normal(dims, count)[:, ::100], rounds=1)


@pytest.mark.parametrize("estimate", [gaussian_kde, stats.gaussian_kde], ids=["gpufgt", "scipy"])
@pytest.mark.parametrize("dims", [1, 2])
@pytest.mark.parametrize("count", [50, 150, 500])
def test_few_points(benchmark, count, dims, estimate):
    benchmark.group = f"density: {count} points in {dims}-D"
    run(benchmark, estimate, normal(dims, count), normal(dims, count), rounds=50)


@pytest.mark.benchmark(group="density: options, 1e5 points in 2-D")
@pytest.mark.parametrize(
    "options",
    [{"bandwidth": "auto"}, {"adaptive": True}, {"period": 6}, {"kernel": "epanechnikov"}, {"kernel": "tophat"}],
    ids=str,
)
def test_options(benchmark, options):
    points = np.ascontiguousarray(normal(2, 100_000).T)
    model = KernelDensity(**{"bandwidth": "scott"} | options)
    logs = benchmark.pedantic(lambda: model.fit(points).score_samples(points), rounds=2, warmup_rounds=1)
    np.testing.assert_allclose(logs[:8], model.set_params(rtol=0).score_samples(points[:8]), atol=1e-6)

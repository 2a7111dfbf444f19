"""A million rows to a curve, a grid or a CDF, fit included, beside KDEpy's FFTKDE. Each group is one workload."""

import numpy as np
import pandas as pd
import pytest
from KDEpy import FFTKDE
from scipy import special, stats

from gpufgt import KernelDensity, gaussian_kde

ROWS = 10**6
SHAPES = {
    "normal": lambda rng, d: rng.standard_normal((ROWS, d)),
    "lognormal": lambda rng, d: rng.lognormal(size=(ROWS, d)),
    "student-t": lambda rng, d: rng.standard_t(3, (ROWS, d)),
    "five modes": lambda rng, d: (
        rng.standard_normal((ROWS, d)) + rng.uniform(-8, 8, (5, d))[rng.integers(5, size=ROWS)]
    ),
}


def workload(shape, dims, size):
    """A table, Scott's bandwidth on each axis, and the grid (m, d) of a plot, which reaches three of them past it."""
    table = pd.DataFrame(SHAPES[shape](np.random.default_rng(0), dims), columns=list("xyz")[:dims])
    widths = table.std().to_numpy() * ROWS ** (-1 / (dims + 4))
    axes = np.linspace(table.min() - 3 * widths, table.max() + 3 * widths, size).T
    return table, widths, np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, dims)


def jobs(table, widths, points, size):
    data, grid = table.to_numpy().T, pd.DataFrame(points, columns=table.columns)
    return {
        "gaussian_kde": lambda: (points, gaussian_kde(data)(points.T)),
        "KernelDensity": lambda: (points, np.exp(KernelDensity(bandwidth=widths).fit(table).score_samples(grid))),
        "grid": lambda: gaussian_kde(data).grid(size),
        "FFTKDE": lambda: FFTKDE(bw=widths.mean()).fit(table.to_numpy()).evaluate(size),
    }


@pytest.mark.parametrize("way", ["gaussian_kde", "KernelDensity", "grid", "FFTKDE"])
@pytest.mark.parametrize(
    ("dims", "size", "shape"),
    [(*case, shape) for case in ((1, 1024), (2, 200)) for shape in SHAPES] + [(3, 64, "normal")],
)
def test_plot(benchmark, dims, size, shape, way):
    benchmark.group = f"plots: 1e6 {shape} rows to {size} points an axis in {dims}-D"
    table, widths, points = workload(shape, dims, size)
    job = jobs(table, widths, points, size)[way]
    places, found = job()
    if way == "grid":
        places = np.stack(np.meshgrid(*places, indexing="ij"), axis=-1).reshape(-1, dims)
    if way != "FFTKDE":
        rows = np.r_[0, len(places) // 3, found.argmax()]
        matrix = np.diag(widths**2) if way == "KernelDensity" else stats.gaussian_kde(table.to_numpy().T).covariance
        wanted = [stats.multivariate_normal(place, matrix).pdf(table.to_numpy()).mean() for place in places[rows]]
        np.testing.assert_allclose(found.ravel()[rows], wanted, rtol=1e-6, atol=1e-300)
    benchmark.pedantic(job, rounds=15 if dims < 3 else 2)


@pytest.mark.parametrize("way", ["grid", "FFTKDE"])
def test_the_default_grid_in_space(benchmark, way):
    benchmark.group = "plots: 1e6 normal rows to 256 points an axis in 3-D"
    table, widths, points = workload("normal", 3, 2)
    places, found = benchmark.pedantic(jobs(table, widths, points, 256)[way], rounds=1)
    if way == "grid":
        rows = np.array([[0, 128, 60], [0, 128, 200], [0, 128, 128]])
        wanted = stats.gaussian_kde(table.to_numpy().T)([axis[at] for axis, at in zip(places, rows, strict=True)])
        np.testing.assert_allclose(found[tuple(rows)], wanted, rtol=1e-6, atol=1e-300)


@pytest.mark.parametrize("way", ["cdf", "integrate_box_1d, 200 times", "curve"])
@pytest.mark.parametrize("shape", SHAPES)
def test_cdf(benchmark, shape, way):
    benchmark.group = f"plots: the CDF of 1e6 {shape} rows at 1024 points"
    table, widths, points = workload(shape, 1, 1024)
    data, x = table.x.to_numpy(), points[:, 0]

    def job():
        kde = gaussian_kde(data)
        if way in ("cdf", "curve"):
            return kde.cdf(x) if way == "cdf" else kde(x)
        return [kde.integrate_box_1d(-np.inf, end) for end in x[::5][:200]]

    if way != "curve":
        np.testing.assert_allclose(job()[0], special.ndtr((x[0] - data) / widths).mean(), rtol=1e-6)
    benchmark.pedantic(job, rounds=10)

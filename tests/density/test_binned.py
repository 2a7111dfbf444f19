import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import RandomState
from numpy.testing import assert_allclose

import gpufgt
from gpufgt import KernelDensity, gaussian_kde
from gpufgt._devices import CPU
from gpufgt.density.binned import BinnedSum
from tests.density.reference import assert_logs_close, folded_log_density, full_log_density, log_density

SHAPES = {
    "normal": lambda random, size: random.standard_normal(size),
    "square": lambda random, size: 4 * random.random_sample(size),
    "skewed": lambda random, size: random.lognormal(size=size),
    "heavy": lambda random, size: random.standard_cauchy(size) / 4,
    "islands": lambda random, size: random.standard_normal(size) / 5 + 6 * random.randint(2, size=size),
    "ties": lambda random, size: random.poisson(2, size) + 2.0**30,
}


def mesh(lows, highs, count, indexing="ij"):
    return np.reshape(np.meshgrid(*np.linspace(lows, highs, count).T, indexing=indexing), (len(lows), -1))


@settings(max_examples=50, derandomize=True, deadline=None)
@given(
    shape=st.sampled_from(list(SHAPES)),
    dims=st.integers(1, 2),
    slope=st.sampled_from([0.0, -0.75]),
    spread=st.sampled_from([None, 1.0, 40.0]),
    span=st.sampled_from([3, 10, 1e4]),
    rtol=st.sampled_from([1e-2, 1e-6, 1e-8]),
    order=st.sampled_from("CF"),
    indexing=st.sampled_from(["ij", "xy"]),
)
def test_every_target_is_within_rtol(shape, dims, slope, spread, span, rtol, order, indexing):
    random, slope = RandomState(0), slope * (dims - 1)
    data, weights = np.asarray(SHAPES[shape](random, (dims, 10_001)), order=order), spread and random.randn(10_001)
    weights, widths, middle = spread and np.exp(spread * weights), np.array([0.5, 0.4][:dims]), np.median(data, axis=1)
    targets = mesh(middle - span, middle + span, 400 if dims == 1 else 20, indexing)
    found = BinnedSum(data, weights, widths, slope, CPU).log(targets, rtol)
    rows, shear = random.choice(400, 40), np.eye(dims) + np.eye(dims, k=1) * slope
    wanted = log_density((data.T - middle) @ shear, (targets.T[rows] - middle) @ shear, widths, weights)
    total = np.log(10_001 if weights is None else weights.sum()) + np.log(widths * np.sqrt(2 * np.pi)).sum()
    assert_logs_close(found[rows] - total, wanted, rtol)


def test_far_beyond_a_long_sharp_edge():
    data, targets = RandomState(0).rand(2, 600_001), mesh([-2, -2], [3, 3], 30)
    kde, rows = gaussian_kde(data, 0.3), RandomState(1).choice(900, 8)
    found = kde.logpdf(targets)
    assert_allclose(kde.covariance, np.cov(data) * 0.09, rtol=1e-11)
    assert_logs_close(found[rows], full_log_density(data, targets[:, rows], kde.covariance))
    threads = gpufgt.get_num_threads()
    try:
        gpufgt.set_num_threads(1 if threads > 1 else 2)
        assert (gaussian_kde(data, 0.3).logpdf(targets) == found).all()
    finally:
        gpufgt.set_num_threads(threads)


@pytest.mark.parametrize("count", [20_000, 100_000])
def test_many_pairs_matter_beyond_an_edge(count):
    data, targets = RandomState(0).uniform(-2, 2, (2, count)), mesh([-5, -5], [5, 5], 90)
    found = BinnedSum(data, None, np.full(2, 0.2), 0.0, CPU).log(targets, 1e-6) - np.log(count * 2 * np.pi * 0.2**2)
    assert_logs_close(found[::211], log_density(data.T, targets.T[::211], 0.2))


def test_a_crowd_that_every_target_needs():
    data, targets = RandomState(0).randn(2, 8000) / 100, mesh([-20, -20], [20, 20], 40)
    found = gaussian_kde(data, covariance=np.eye(2)).logpdf(targets)
    assert_logs_close(found[::67], log_density(data.T, targets.T[::67], 1))


def test_a_table_with_bounds_and_a_period():
    random = RandomState(0)
    table = pd.DataFrame({"x": random.exponential(size=140_000), "y": random.vonmises(3, 30, 140_000)})
    model = KernelDensity(bandwidth=0.1, bounds=[(0, None), None], period=[None, 2 * np.pi]).fit(table)
    targets, rows = mesh([0, -3], [15, 3], 25).T, [0, 5, 12, 24, 300, 620]
    wanted = folded_log_density(table, targets[rows], 0.1, [("wall", 0), ("period", 2 * np.pi)], copies=1)
    assert_logs_close(model.score_samples(pd.DataFrame(targets, columns=["x", "y"]))[rows], wanted)


def test_what_other_routes_do_better_is_declined():
    data, targets = RandomState(0).rand(2, 20_000), mesh([0, 0], [1, 1], 20)

    def declines(width, targets, rtol=1e-6):
        return BinnedSum(data, None, np.full(2, width), 0.0, CPU).log(targets, rtol) is None

    assert not declines(0.1, targets)
    assert declines(0.1, data) and declines(1e-3, targets) and declines(0.1, targets, 1e-12)
    assert declines(0.1, mesh([0, 0], [1, 1], 256))
    targets[1, 7] = np.nan
    with pytest.raises(ValueError, match="points must be finite, but row 7"):
        gaussian_kde(data)(targets)


def test_the_cdf_of_many_rows_needs_no_compiler_at_first(uncompiled):
    data = RandomState(0).standard_cauchy(5000)
    kde, x = gaussian_kde(data, covariance=0.01), np.linspace(-60, 60, 50)
    assert_allclose(kde.cdf(x), gaussian_kde(data, covariance=0.01, rtol=0).cdf(x), rtol=1e-6)

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import RandomState
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from gpufgt import gaussian_kde
from gpufgt._arrays import to_host
from gpufgt._devices import choose_device
from tests.density.reference import assert_logs_close, full_log_density


def correlated(dims, count, seed=0):
    random = RandomState(seed)
    return (np.eye(dims) + 0.5 * random.randn(dims, dims)) @ random.randn(dims, count) + 10


@pytest.mark.parametrize(("dims", "rtol"), [(1, 1e-9), (2, 1e-3), (2, 1e-6), (3, 1e-6), (6, 1e-6), (2, 0)])
def test_weighted_full_covariance_on_the_fast_path(dims, rtol, device, to_device, many):
    count = many if dims <= 3 and rtol else many // 20
    data, weights = correlated(dims, count), RandomState(1).rand(count)
    probes = 10 + RandomState(2).randn(dims, 20) * np.geomspace(0.1, 100, 20)
    kde = gaussian_kde(to_device(data), "silverman", to_device(weights), rtol=rtol)
    original = stats.gaussian_kde(data, "silverman", weights)
    assert_allclose(kde.covariance, original.covariance, rtol=1e-12)
    found = kde.logpdf(to_device(np.hstack([probes, data])))
    assert type(found) is type(kde.dataset) is type(to_device(data))
    assert_logs_close(to_host(found)[:20], full_log_density(data, probes, kde.covariance, weights), rtol or 1e-11)


def test_expansions_and_tails_on_the_simulated_card(hostcuda):
    data = correlated(2, 30_000)
    probes = 10 + RandomState(2).randn(2, 20) * np.geomspace(0.1, 100, 20)
    kde = gaussian_kde(data, device="cuda")
    found = kde.logpdf(np.hstack([probes, data]))
    kernels = {name.partition("<")[0] for name in hostcuda.launched}
    assert {"lattice_to_planes", "scan_sums"} <= kernels
    assert_logs_close(found[:20], full_log_density(data, probes, kde.covariance))


def test_every_method_agrees_with_scipy(device, to_device):
    data, weights, points = correlated(3, 40), RandomState(1).rand(40), correlated(3, 7)
    ours, theirs = gaussian_kde(to_device(data), 0.7, weights), stats.gaussian_kde(data, 0.7, weights)
    for name in ("d", "n", "neff", "factor", "covariance", "inv_cov", "cho_cov", "log_det", "weights", "dataset"):
        assert_allclose(to_host(getattr(ours, name)), getattr(theirs, name), rtol=1e-11)
    for name in ("__call__", "evaluate", "pdf", "logpdf"):
        for layout in (points, np.asfortranarray(points), points[:, 0], points[:, ::2], points[:, :0]):
            assert_allclose(getattr(ours, name)(layout), getattr(theirs, name)(layout), rtol=1e-11)
    assert_allclose(to_host(ours(to_device(points.T).T)), theirs(points), rtol=1e-11)
    assert_allclose(to_host(ours.resample(9, seed=4)), theirs.resample(9, seed=4), rtol=1e-11)
    assert_allclose(ours.integrate_kde(theirs), theirs.integrate_kde(theirs), rtol=1e-11)
    assert_allclose(ours.integrate_gaussian(data[:, 0], np.eye(3)), theirs.integrate_gaussian(data[:, 0], np.eye(3)))
    box = [9, 8, -np.inf], [11, 10.5, 10]
    assert ours.integrate_box(*box, rng=0) == pytest.approx(theirs.integrate_box(*box, rng=0), abs=2e-5)
    marginal = ours.marginal([-1, 0])
    assert type(marginal) is gaussian_kde
    assert_allclose(marginal(points[:2]), theirs.marginal([-1, 0])(points[:2]), rtol=1e-11)


def test_integrate_kde_on_the_fast_path():
    first, second = correlated(2, 1500), correlated(2, 1000, seed=1)
    wanted = stats.gaussian_kde(first).integrate_kde(stats.gaussian_kde(second))
    assert gaussian_kde(first).integrate_kde(gaussian_kde(second)) == pytest.approx(wanted, rel=1e-6)


@pytest.mark.parametrize("side", [1, -1])
def test_the_mass_of_a_far_rectangle(side):
    kde = gaussian_kde(side * np.array([[0, 1, 3, 2.0], [0, 2, 2, 1]]))
    (xx, xy), (_, yy) = kde.covariance

    def strip(x):  # the density at x, times the chance that y > 12 there
        centres_x, centres_y = side * kde.dataset
        above = special.ndtr((centres_y + xy / xx * (x - centres_x) - 12) / np.sqrt(yy - xy**2 / xx))
        return (stats.norm.pdf(x, centres_x, np.sqrt(xx)) * above).mean()

    wanted = integrate.quad(strip, 14, 30, epsabs=0, epsrel=1e-11)[0]
    low, high = np.sort(side * np.array([[14, 12], [30, np.inf]]), axis=0)
    assert 0 < wanted < 1e-30
    assert kde.integrate_box(low, high) == pytest.approx(wanted, rel=1e-8, abs=0)
    assert kde.integrate_box([high[0], low[1]], [low[0], high[1]]) == pytest.approx(-wanted, rel=1e-8, abs=0)


def test_a_new_bandwidth_or_kernel_replaces_what_was_prepared():
    data = correlated(2, 30)
    kde, theirs = gaussian_kde(data), stats.gaussian_kde(data)
    kde(data)
    for each in (kde, theirs):
        each.set_bandwidth(half_scott)
    assert_allclose(pickle.loads(pickle.dumps(kde))(data), theirs(data))
    assert_allclose(kde(data), theirs(data))
    for each in (kde, theirs):
        each.cho_cov *= 3
    assert_allclose(kde(data), theirs(data))


def half_scott(kde):
    return kde.scotts_factor() / 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dataset": [[0, 1, 2], [1, np.nan, 5]]}, "dataset must be finite, but row 1"),
        ({"dataset": [0, np.inf, 1]}, "dataset must be finite"),
        ({"dataset": [-1e200, 0, 1e200]}, "overflows"),
        ({"dataset": np.ma.masked_less([0, 1, 2], 1)}, "masked"),
        ({"dataset": np.ones((2, 2, 2))}, "at most two"),
        ({"weights": [1, -3, 1]}, "negative"),
        ({"weights": [0, 0, 0]}, "zero"),
        ({"weights": [1, 1]}, "length n"),
        ({"bw_method": 0}, "positive"),
        ({"rtol": -1}, "rtol"),
        ({"device": "tpu"}, "device"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        gaussian_kde(**{"dataset": [0, 1, 3]} | arguments)


def test_bad_points():
    with pytest.raises(ValueError, match="points must be finite, but row 1"):
        gaussian_kde(correlated(2, 9)).logpdf([[0, 1], [0, np.inf]])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    dims=st.integers(1, 5),
    count=st.integers(12, 60),
    dtype=st.sampled_from([np.float32, np.float64, np.int32]),
    order=st.sampled_from("CF"),
    stride=st.sampled_from([1, 2, -1]),
    scale=st.sampled_from([30, 1e6]),
)
def test_any_layout_gives_scipys_values(dims, count, dtype, order, stride, scale):
    data = np.array(scale * correlated(dims, 2 * count, count), dtype, order=order)[:, ::stride]
    found, wanted = gaussian_kde(data).logpdf(data), stats.gaussian_kde(data).logpdf(data)
    assert found.dtype == wanted.dtype
    assert_logs_close(found, wanted, 1e-9)


def test_moments_and_maps_about_any_centre(device, to_device):
    data, weights, centre = correlated(3, 9000), RandomState(1).rand(9000), np.array([1.0, -2, 30])
    loops, offsets, matrix = (choose_device(device).density, data - centre[:, None], np.tri(3) * [1, 2, 3])
    first, second = loops.moments(to_device(data), to_device(weights), centre)
    assert_allclose(first, offsets @ weights, rtol=1e-12)
    assert_allclose(second, offsets * weights @ offsets.T, rtol=1e-12)
    assert_allclose(to_host(loops.shear(to_device(data), centre, matrix)), (matrix @ offsets).T, atol=1e-12)


def test_the_factor_may_be_an_array_without_axes():
    factor = np.array(0.5)
    kde = gaussian_kde([1.0, 2.0, 4.0], factor)
    factor += 1
    assert kde.factor == kde.covariance_factor() == 0.5


@pytest.mark.parametrize("count", [49, 300, 1000, 1001])
def test_resample_draws_as_many_as_scipy_by_default(count):
    data = np.random.RandomState(0).randn(count)
    assert gaussian_kde(data).resample(seed=0).shape == stats.gaussian_kde(data).resample(seed=0).shape

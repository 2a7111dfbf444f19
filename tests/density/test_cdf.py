import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import RandomState
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.special import ndtr

from gpufgt import KernelDensity, gaussian_kde
from gpufgt._arrays import to_host
from gpufgt.density.profiles import PROFILES

SHAPES = {
    "normal": lambda random, n: random.randn(n),
    "skewed": lambda random, n: random.exponential(size=n),
    "heavy": lambda random, n: random.standard_cauchy(n),
    "islands": lambda random, n: random.randn(n) + 300 * random.randint(3, size=n),
    "ties": lambda random, n: random.poisson(3, n) + 1e9,
    "outlier": lambda random, n: np.append(random.randn(n - 1), -1e15),
}


def gaussian_cdf(data, x, width, weights=None):
    return np.array([np.average(ndtr((each - data) / width), weights=weights) for each in x])


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    shape=st.sampled_from(list(SHAPES)),
    count=st.sampled_from([3, 200, 5000]),
    width=st.sampled_from([0.003, 0.1, 5.0]),
    spread=st.sampled_from([None, 1.0, 100.0]),
    rtol=st.sampled_from([1e-3, 1e-6, 1e-10, 0]),
)
def test_the_cdf_is_relatively_accurate_and_ppf_inverts_it(shape, count, width, spread, rtol):
    random = RandomState(count)
    data, weights = SHAPES[shape](random, count), spread and np.exp(spread * random.randn(count))
    model = KernelDensity(bandwidth=width, rtol=rtol).fit(data[:, None], sample_weight=weights)
    x = np.r_[data.min() - width * np.linspace(0, 37, 20), random.choice(data, 20) + 4 * width * random.randn(20)]
    assert_allclose(model.cdf(x), gaussian_cdf(data, x, width, weights), rtol=rtol or 1e-12, atol=1e-300)
    shares = np.array([1e-200, 1e-9, 0.01, 0.5])
    for sign, wanted, found in ((1, shares, model.ppf(shares)), (-1, 1 - (1 - shares[1:]), model.ppf(1 - shares[1:]))):
        low, high = (
            gaussian_cdf(sign * data, sign * found + step * abs(np.spacing(found)), width, weights) for step in (-8, 8)
        )
        assert (low <= wanted * (1 + 2 * rtol + 1e-11)).all() and (high >= wanted * (1 - 2 * rtol - 1e-11)).all()


def test_any_shape_and_kind_of_array(device, to_device):
    data, weights = RandomState(0).randn(3000), RandomState(1).rand(3000)
    kde, x = gaussian_kde(to_device(data), weights=weights), np.linspace(-8, 4, 24).reshape(2, 3, 4)
    found, wanted = kde.cdf(to_device(x)), gaussian_cdf(data, x.ravel(), kde.covariance.item() ** 0.5, weights)
    assert type(found) is type(kde.dataset)
    assert_allclose(to_host(found), wanted.reshape(x.shape), rtol=1e-6)
    assert_allclose(to_host(kde.ppf(found[0])), x[0], atol=1e-6)
    assert isinstance(kde.cdf(0), float) and isinstance(kde.ppf(0.5), float) and kde.cdf([]).shape == (0,)
    assert kde.cdf([-np.inf, np.inf]).tolist() == [0, 1] and kde.ppf([0, 1]).tolist() == [-np.inf, np.inf]
    assert_allclose(pickle.loads(pickle.dumps(kde)).cdf(x), to_host(found), rtol=1e-12)


@pytest.mark.parametrize("kernel", PROFILES)
@pytest.mark.parametrize(
    "options", [{}, {"bounds": [(0, None)], "adaptive": True}, {"bounds": [(0, 1)]}, {"period": 1.0}], ids=str
)
def test_the_cdf_integrates_the_density(kernel, options):
    data = np.array([0.02, 0.1, 0.15, 0.7, 0.95])
    model = KernelDensity(bandwidth=0.3, kernel=kernel, **options).fit(data[:, None], sample_weight=[1, 2, 3, 1, 1])
    widths = 0.3 * getattr(model, "scales_", 1)
    corners = np.r_[data, data - widths, data + widths]
    corners = np.r_[corners, -corners, 2 - corners, corners - 1, corners + 1]
    nodes, node_weights = np.polynomial.legendre.leggauss(20)
    for x in (1e-12, 0.3, 0.99):
        start = 0 if options else -12
        edges = np.unique(np.r_[np.linspace(start, x, 25), corners.clip(start, x)])
        places = edges[:-1, None] + np.diff(edges)[:, None] * (1 + nodes) / 2
        heights = np.exp(model.score_samples(places.reshape(-1, 1))).reshape(places.shape)
        wanted = heights @ node_weights @ np.diff(edges) / 2
        assert model.cdf(x) == pytest.approx(wanted, rel=1e-8, abs=0)
        assert model.cdf(np.full(1000, x))[0] == pytest.approx(wanted, rel=1e-6, abs=0)
        assert model.ppf(wanted) == pytest.approx(x, rel=1e-4, abs=0 if options else 1e-6)


def test_the_ends_of_the_mass():
    data = np.array([[0.25], [0.5]])
    assert KernelDensity(bandwidth=0.125, kernel="tophat").fit(data).ppf([0, 1]).tolist() == [0.125, 0.625]
    bounded, turning = KernelDensity(bounds=[(0, 2)]).fit(data), KernelDensity(bandwidth=0.1, period=2).fit(data)
    assert bounded.ppf([0, 1]).tolist() == [0, 2] and bounded.cdf([-1, 0, 2, 3]).tolist() == [0, 0, 1, 1]
    assert turning.cdf([-np.inf, 0, 2, np.inf]).tolist() == [0, 0, 1, 1]
    assert turning.cdf(-1.5) == turning.cdf(0.5) == turning.cdf(4.5)


def test_many_adaptive_kernels():
    data = RandomState(0).standard_t(2, 3000)
    model, x = KernelDensity(bandwidth=0.1, adaptive=True).fit(data[:, None]), np.r_[-400:0:30j, -3:3:30j]
    assert_allclose(model.cdf(x), gaussian_cdf(data, x, 0.1 * model.scales_), rtol=1e-6, atol=1e-300)


def test_nanoseconds_count_across_years():
    ticks = np.sort(RandomState(0).randint(0, 10**17, 50)) + 16 * 10**17
    times, width = ticks.view("datetime64[ns]"), np.timedelta64(100, "ns")
    for model in (gaussian_kde(times, width), KernelDensity(bandwidth=width).fit(pd.DataFrame({"when": times}))):
        wanted = (np.arange(50) + ndtr(-0.37)) / 50
        assert_allclose(model.cdf(times - 37), wanted, rtol=1e-6)
        assert (model.ppf(wanted) == times - 37).all()
        assert model.cdf(pd.Timestamp(times[0])) == pytest.approx(0.01)
        with pytest.raises(TypeError, match="holds numbers"):
            model.cdf(0.5)
        with pytest.raises(ValueError, match="strictly"):
            model.ppf(0)


def test_intervals_share_their_work_and_follow_the_bandwidth():
    data = SHAPES["islands"](RandomState(0), 5000)
    kde = gaussian_kde(data)
    for factor in (0.1, 0.01):
        kde.set_bandwidth(factor)
        width = kde.covariance.item() ** 0.5
        for low, high in ((-np.inf, -30), (-2, 1), (60, 70), (300, 300 + 1e-9), (640, np.inf)):
            wanted = quad(lambda x: np.exp(-0.5 * ((x - data) / width) ** 2).mean(), low, high, epsabs=0)[0]  # noqa: B023
            wanted /= width * np.sqrt(2 * np.pi)
            assert kde.integrate_box_1d(low, high) == pytest.approx(wanted, rel=1e-6, abs=0)
            assert kde.integrate_box_1d(high, low) == -kde.integrate_box_1d(low, high)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gaussian_kde([0, 1.0]).cdf([0, np.nan]), "entry 1"),
        (lambda: gaussian_kde([0, 1.0]).ppf([0.5, 1.5]), "between 0 and 1"),
        (lambda: gaussian_kde([0, 1.0]).ppf(np.nan), "between 0 and 1"),
        (lambda: gaussian_kde([[0, 1, 3], [0, 2, 1]]).cdf(0), "one dimension"),
        (lambda: KernelDensity(metric="canberra").fit([[1], [2]]).cdf(0), "integrates to one"),
        (lambda: KernelDensity().cdf(0), "not fitted"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_masses_and_quantiles_next_to_a_bound_need_no_pairs(monkeypatch):
    data = np.append(0, RandomState(0).exponential(size=20_000))
    model = KernelDensity(bandwidth=0.1, bounds=[(0, None)]).fit(data[:, None])
    height = 2 * np.exp(-0.5 * (data / 0.1) ** 2).mean() / (0.1 * np.sqrt(2 * np.pi))
    x = np.r_[1e-300, 1e-100, np.logspace(-16, -5, 23)]
    with monkeypatch.context() as patched:
        patched.setattr("gpufgt.density.cumulative.PairMasses", None)
        assert_allclose(model.cdf(x), height * x, rtol=1e-6)
    assert_allclose(model.ppf(height * x), x, rtol=2e-6)


@pytest.mark.parametrize("offset", [0, 0.7, 1e6 + 0.1, -1e9])
def test_a_share_that_the_rounding_of_an_edge_exceeds(offset):
    model = KernelDensity(bandwidth=0.3, kernel="tophat").fit([[offset], [offset + 1]])
    assert_allclose(model.ppf([1e-300, 1e-30, 1 - 1e-16]), offset + np.array([-0.3, -0.3, 1.3]), rtol=1e-15)

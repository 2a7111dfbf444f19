"""The quick routes to the mass of exponential and adaptive kernels keep within the errors that they report."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from gpufgt import KernelDensity
from gpufgt.density.cumulative_adaptive import AdaptiveMasses
from gpufgt.density.cumulative_laplace import LaplaceMasses
from gpufgt.density.cumulative_pairs import Intervals


def direct_masses(kernel, places, shares, widths, lows, highs):
    starts, ends = ((limits[:, None] - places) / widths for limits in (lows, highs))
    return np.where(starts > 0, kernel.sf(starts) - kernel.sf(ends), kernel.cdf(ends) - kernel.cdf(starts)) @ shares


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 300), st.sampled_from([0.0, 1e9, 1e17]), st.sampled_from([0.01, 1, 30]))
def test_errors_are_bounded_and_small(seed, count, offset, width):
    random = np.random.default_rng(seed)
    places, shares = offset + random.standard_t(2, count).round(2), random.dirichlet(np.full(count, 0.3))
    lows = random.choice(places, 60) + width * random.normal(size=60) * random.choice([0, 1, 20], 60)
    highs = lows + width * random.uniform(0.1, 10, 60)
    lows[:20], highs[15:30] = -np.inf, np.inf
    widths = width * random.lognormal(0, random.choice([0.02, 1]), count)
    for route, kernel, sizes in (
        (LaplaceMasses(places, shares, width), stats.laplace, width),
        (AdaptiveMasses(places, shares, widths), stats.norm, widths),
    ):
        masses, errors = route.between(Intervals(lows, highs, highs - lows))
        assert (abs(masses - direct_masses(kernel, places, shares, sizes, lows, highs)) <= errors + 1e-305).all()
        assert errors.max() < 1e-9


@pytest.mark.parametrize(
    ("options", "kernel", "route"),
    [({"adaptive": True}, stats.norm, AdaptiveMasses), ({"kernel": "exponential"}, stats.laplace, LaplaceMasses)],
)
def test_cdf_and_ppf_take_these_routes(options, kernel, route, monkeypatch):
    calls, between = [], route.between
    monkeypatch.setattr(route, "between", lambda *arguments: calls.append(1) or between(*arguments))
    random = np.random.default_rng(0)
    places, shares, x = random.normal(size=9000), random.dirichlet(np.ones(9000)), np.linspace(-20, 6, 50)
    kde = KernelDensity(bandwidth=0.2, **options).fit(places[:, None], sample_weight=shares)
    wanted = direct_masses(kernel, places, shares, 0.2 * getattr(kde, "scales_", 1), np.full(50, -np.inf), x)
    assert_allclose(kde.cdf(x), wanted, rtol=1e-6)
    assert calls
    assert_allclose(kde.cdf(kde.ppf([1e-30, 1e-4, 0.5, 0.9])), [1e-30, 1e-4, 0.5, 0.9], rtol=3e-6)

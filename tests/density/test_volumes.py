import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import RandomState
from numpy.testing import assert_allclose

from gpufgt import KernelDensity, gaussian_kde
from gpufgt._devices import CPU
from gpufgt.density.volumes import outskirts, suits_tiles
from tests.density.test_binned import SHAPES

SLANTED = np.array([[1, 0.6, -0.3], [0.6, 0.8, 0.1], [-0.3, 0.1, 0.5]])


def exact(data, weights, covariance, axes, places):
    points = np.stack([axis[at] for axis, at in zip(axes, places, strict=True)], axis=1)
    offsets = (points[:, None] - data.T) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    terms = np.exp(-0.5 * (offsets**2).sum(axis=2)) / np.sqrt(np.linalg.det(2 * np.pi * covariance))
    return np.average(terms, axis=1, weights=weights)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    shape=st.sampled_from(list(SHAPES)),
    slanted=st.booleans(),
    spread=st.sampled_from([None, 1.0, 40.0]),
    width=st.sampled_from([0.15, 0.5]),
    step=st.sampled_from([0.1, 0.5, 1.2]),
    rtol=st.sampled_from([1e-2, 1e-6, 1e-10]),
)
def test_tiles_are_within_rtol(shape, slanted, spread, width, step, rtol):
    random, covariance = RandomState(0), width**2 * (SLANTED if slanted else np.diag([1, 2, 0.5]))
    data, weights = SHAPES[shape](random, (3, 2501)), spread and np.exp(spread * random.randn(2501))
    kde = gaussian_kde(data, weights=weights, covariance=covariance)
    axes = [np.median(data) + step * width * np.arange(-5, count) for count in (36, 14, 18)]
    assert suits_tiles(kde._terms(), axes, rtol)
    found, places = outskirts(kde._terms(), axes, rtol, CPU), random.randint([[41], [19], [23]], size=(3, 200))
    assert_allclose(found[tuple(places)], exact(data, weights, covariance, axes, places), rtol, 1e-300)


@pytest.mark.parametrize("metric", ["euclidean", "mahalanobis"])
def test_a_grid_with_a_crowded_middle(metric):
    random, matrix = RandomState(0), SLANTED if metric == "mahalanobis" else np.eye(3)
    data, weights = random.standard_t(5, (3, 30_000)), random.rand(30_000).round(1)
    data[:, 0] = 1e12
    options = {"metric": metric, "metric_params": {"V": matrix} if metric == "mahalanobis" else None}
    model = KernelDensity(bandwidth=0.4, device="cpu", **options).fit(data.T, sample_weight=weights)
    axes, found = model.grid([40, 41, 35], [(-9, 9)] * 3)
    left = np.isnan(outskirts(model._terms(), axes, 1e-6, CPU))
    assert 0 < left.mean() < 0.5
    places = np.vstack([random.permutation(np.argwhere(each))[:25] for each in (left, ~left)]).T
    assert_allclose(found[tuple(places)], exact(data, weights, 0.16 * matrix, axes, places), 1e-6, 1e-300)

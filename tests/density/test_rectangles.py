"""The mass of correlated Gaussians in a rectangle or a cuboid, against adaptive quadrature."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

from gpufgt import gaussian_kde
from gpufgt.density import boxes
from gpufgt.density.cuboids import CUBOID_ERROR, by_edges
from gpufgt.density.rectangles import by_corners, mass_ceilings


def by_quadrature(starts, ends, correlation):
    spread = np.sqrt(1 - correlation**2)

    def strip(x):
        low, high = (starts[1] - correlation * x) / spread, (ends[1] - correlation * x) / spread
        low, high = (-high, -low) if low > 0 else (low, high)
        return np.exp(-x * x / 2) / np.sqrt(2 * np.pi) * (special.ndtr(high) - special.ndtr(low))

    low, high = max(starts[0], -40), min(ends[0], 40)
    steps = [(y + k * spread) / (correlation or 1) for y in (starts[1], ends[1]) for k in (-8, 0, 8)]
    bends = [x for x in (*steps, -8, 0, 8) if low < x < high]
    return integrate.quad(strip, low, high, points=bends or None, epsabs=1e-290, epsrel=1e-12, limit=200)[0]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.sampled_from([0.0, 1e-12, 0.3, -0.6, 0.95, -0.9999]), st.sampled_from([1, 3, 7]))
def test_each_rule_keeps_its_bound(seed, correlation, scale):
    random = np.random.default_rng(seed)
    limits = np.sort(scale * random.normal(size=(2, 2)), axis=0)
    starts, ends = np.where(random.random((2, 2)) < 0.2, [[-np.inf], [np.inf]], limits)
    wanted, columns = by_quadrature(starts, ends, correlation), (starts[:, None], ends[:, None], correlation)
    mass, error = by_corners(*columns)[:, 0]
    assert abs(mass - wanted) <= error + 1e-12 * wanted + 1e-280
    assert error < 1e-13
    assert wanted <= mass_ceilings(*columns)[0] * (1 + 1e-9)
    found = boxes.box_mass(starts[None], ends[None], np.ones(1), np.array([[1, correlation], [correlation, 1]]))
    assert found == pytest.approx(wanted, rel=1e-8, abs=1e-280)


def test_boxes_among_the_samples_need_no_quadrature(monkeypatch):
    monkeypatch.setattr(boxes, "by_strips", None)
    data = np.array([[1, 0], [-0.7, 1]]) @ np.random.default_rng(0).normal(size=(2, 2500))
    kde = gaussian_kde(data)
    wanted = stats.gaussian_kde(data).integrate_box([-5, -1], [0.3, 2])
    assert kde.integrate_box([-5, -1], [0.3, 2]) == pytest.approx(wanted, rel=1e-5)
    assert kde.integrate_box([-5, -1], [-5, 2]) == 0
    assert kde.integrate_box(-np.inf, np.inf) == pytest.approx(1, abs=1e-14)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.sampled_from([1e-3, 0.1, 1, 100]))
def test_cuboids_against_slices(seed, ridge):
    random = np.random.default_rng(seed)
    factor = random.normal(size=(3, 2))
    covariance = factor @ factor.T + ridge * np.eye(3)
    correlation = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    limits = np.sort(1.5 * random.normal(size=(2, 3)), axis=0)
    starts, ends = np.where(random.random((2, 3)) < 0.2, [[-np.inf], [np.inf]], limits)
    slopes = correlation[1:, :1]
    rest = correlation[1:, 1:] - slopes * slopes.T
    spreads = np.sqrt(rest.diagonal())[:, None]
    nodes, weights = special.roots_legendre(12)
    edges, step = np.linspace(max(starts[0], -9), min(ends[0], 9), 601, retstep=True)
    x = (edges[:-1, None] + step * (1 + nodes) / 2).ravel()
    slices = by_corners(
        *((limit[1:, None] - slopes * x) / spreads for limit in (starts, ends)), rest[0, 1] / spreads.prod()
    )
    wanted = (slices[0] * stats.norm.pdf(x)) @ np.tile(weights * step / 2, 600)
    assert by_edges(starts[:, None], ends[:, None], correlation)[0] == pytest.approx(wanted, abs=CUBOID_ERROR)


@pytest.mark.parametrize(("dims", "start"), [(3, 0.5), (3, 6.0), (4, 0.5)])
def test_independent_axes_multiply(dims, start):
    low, high = np.full((20, dims), start), np.full((20, dims), start + 1)
    wanted = (stats.norm.sf(start) - stats.norm.sf(start + 1)) ** dims
    assert boxes.box_mass(low, high, np.full(20, 0.05), np.eye(dims), rng=0) == pytest.approx(wanted, rel=1e-6, abs=0)

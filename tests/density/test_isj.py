import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.polynomial.hermite_e import hermeval
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import factorial2

from gpufgt import KernelDensity, gaussian_kde
from tests.density.test_auto_bandwidth import FLAWS

NORMAL = np.random.default_rng(0).normal(size=3000)
UNIFORM = np.random.default_rng(1).random(3000)


def isj(column, weights=None, **options):
    return KernelDensity(bandwidth="isj", **options).fit(column[:, None], sample_weight=weights).bandwidth_[0]


def fixed_point(column, weights, images, near):
    """The paper's equation, summed over every pair of a point and an image."""
    shares = weights / weights.sum()
    gaps = np.concatenate([column[:, None] - image for image in images]).ravel()
    pairs, count = np.tile(np.outer(shares, shares).ravel(), len(images)), 1 / (shares @ shares)

    def norm(order, variance):
        width = np.sqrt(2 * variance)
        z, masses = gaps[close := abs(gaps) < 12 * width] / width, pairs[close]
        terms = hermeval(z, [0] * 2 * order + [1]) * np.exp(-z * z / 2)
        return abs(masses @ terms) / np.sqrt(2 * np.pi) / width ** (2 * order + 1)

    def excess(bandwidth):
        found = norm(7, bandwidth**2)
        for order in range(6, 1, -1):
            constant = (1 + 0.5 ** (order + 0.5)) / 3 * factorial2(2 * order - 1) / np.sqrt(np.pi / 2)
            found = norm(order, (constant / count / found) ** (2 / (3 + 2 * order)))
        return (2 * count * np.sqrt(np.pi) * found) ** -0.2 - bandwidth

    return brentq(excess, near / 1.05, near * 1.05, rtol=1e-3)


Z, U = NORMAL[:80], UNIFORM[:80]
# name: the column, the estimator's options, and the column's images
CASES = {
    "normal": (Z, {}, [Z]),
    "heavy tails": (x := np.tan(np.pi * U), {}, [x]),
    "spike": (x := np.where(U < 0.5, Z, 1e-3 * Z), {}, [x]),
    "islands": (x := Z + 1e9 * (U < 0.3), {}, [x]),
    "one bound": (x := abs(Z), {"bounds": [(0, None)]}, [x, -x]),
    "two bounds": (x := U**3, {"bounds": [(0, 1)]}, [x, -x, 2 - x]),
    "period": (x := Z % 7, {"period": 7}, [x, x - 7, x + 7]),
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_it_solves_the_papers_equation(case, weighted):
    column, options, images = CASES[case]
    weights = 0.5 + UNIFORM[-80:] if weighted else np.ones(80)
    found = isj(column, weights, **options)
    assert_allclose(found, fixed_point(column, weights, images, found), rtol=0.01)


@pytest.mark.parametrize(("scale", "offset"), [(1e-100, 0), (1e100, 0), (-1e-3, 0), (1, 1.7e9)])
def test_it_follows_the_scale_and_ignores_the_offset(scale, offset):
    assert_allclose(isj(NORMAL * scale + offset), isj(NORMAL) * abs(scale), rtol=1e-3)


def test_outliers_and_long_integers():
    assert_allclose(isj(np.append(NORMAL, [-1e300, 1e12])), isj(NORMAL), rtol=0.01)
    assert_allclose(isj(2**62 + (1e6 * NORMAL).astype(np.int64)), 1e6 * isj(NORMAL), rtol=1e-3)


@pytest.mark.parametrize("count", [300, 100_000])
@pytest.mark.parametrize("flaw", FLAWS)
def test_a_flawed_column_gets_about_the_clean_ones_bandwidth(flaw, count):
    random = np.random.default_rng(0)
    column, clean = FLAWS[flaw](random.normal(size=count), random.random(count))
    assert 0.7 < isj(column) / (1.06 * len(clean) ** -0.2) < 1.7


def test_rounding_and_tables_of_frequencies():
    many = np.random.default_rng(0).normal(size=200_000)
    assert_allclose([isj(many.round(digits)) for digits in (1, 2, 4)], isj(many), rtol=0.15)
    values, counts = np.unique(NORMAL.round(1), return_counts=True)
    assert_allclose(isj(values, counts), isj(NORMAL.round(1)), rtol=1e-3)


def test_coarse_rounding_keeps_sharp_modes():
    random = np.random.default_rng(0)
    comb = random.integers(5, size=100_000) / 2 + random.normal(0, 0.1, 100_000)
    assert isj(np.round(comb / 0.14) * 0.14) < 0.1


def test_several_dimensions_widen_each_axis_as_normal_data_would_need():
    points = np.column_stack([NORMAL, 50 * NORMAL[::-1], np.ones(3000)])
    assert_allclose(KernelDensity(bandwidth="isj").fit(points).bandwidth_ / [0.263, 13.2, 1], 1, rtol=0.1)
    assert_allclose(gaussian_kde(points.T[:2], "isj").factor, 0.263, rtol=0.1)
    assert_allclose(gaussian_kde(NORMAL, "isj").covariance, isj(NORMAL) ** 2)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    values=st.lists(st.sampled_from([0, 0, 1, 2, 0.1, -999, 1e30]) | st.floats(-5, 5, width=16), min_size=1),
    power=st.sampled_from([0, 1, 300]),
    bounded=st.booleans(),
)
def test_any_column_gets_a_usable_bandwidth(values, power, bounded):
    column, weights = np.array(values, float), UNIFORM[: len(values)] ** power + 1e-300
    found = isj(column, weights, bounds=[(column.min(), column.max() + 1 + abs(column.max()))] if bounded else None)
    assert 1e-9 < found <= max(4 * np.ptp(column), 1)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("case", ["heavy tails", "skewed", "faint spike", "far outliers", "bounds", "period", "copies"])
def test_many_rows_get_the_same_bandwidth_sorted_or_not(case, weighted, monkeypatch):
    random = np.random.default_rng(0)
    z, u = random.normal(size=60_000), random.random(60_000)
    column, options = {
        "heavy tails": (np.tan(np.pi * u), {}),
        "skewed": (np.exp(2 * z) + 1e6, {}),
        "faint spike": (np.where(u < 0.005, 40 + 1e-3 * z, z), {}),
        "far outliers": (np.r_[-1e300, z[2:], 1e300], {}),
        "bounds": (u**2, {"bounds": [(0, 1)]}),
        "period": (z % 7, {"period": 7}),
        "copies": (np.r_[z[:3000], z[3000:22_000].repeat(3)], {}),
    }[case]
    weights = 0.1 + random.random(len(z)) if weighted else None
    found = isj(column, weights, **options)
    monkeypatch.setattr("gpufgt.density.sorted_axis._FEWEST_FOR_GLANCE", np.inf)
    monkeypatch.setattr("gpufgt.density.correlations._FAINT_SMOOTH_STRETCH", 1e-3)
    assert_allclose(found, isj(column, weights, **options), rtol=0.01)

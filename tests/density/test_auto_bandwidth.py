import numpy as np
import pytest
from numpy.random import RandomState
from numpy.testing import assert_allclose

from gpufgt import KernelDensity
from tests.density.reference import log_density

POINTS = RandomState(0).randn(400, 2)


def auto(points, weights=None, **options):
    return KernelDensity(bandwidth="auto", **options).fit(points, sample_weight=weights).bandwidth_


def test_it_maximises_the_leave_one_out_likelihood_on_each_axis(device):
    points = POINTS[:150] + np.array([8, 0]) * (np.arange(150) % 3)[:, None]
    bandwidth = auto(points, device=device)
    factors = [(1, 1), (1.3, 1), (0.75, 1), (1, 1.3), (1, 0.75)]
    scores = [log_density(points, points, bandwidth * each, exclude=range(150)).mean() for each in factors]
    assert np.argmax(scores) == 0


def test_it_follows_the_scale_of_each_axis():
    assert_allclose(auto(POINTS * [1e-6, 1e4] + [0, 1.7e12]), auto(POINTS) * [1e-6, 1e4], rtol=0.03)


@pytest.mark.parametrize("kind", ["outliers", "repeated rows", "rounded", "both", "zero weights", "constant axis"])
def test_flaws_in_the_data_hardly_move_it(kind):
    points, weights = {
        "outliers": (np.vstack([POINTS, [[1e9, 0], [30, -1e5]]]), None),
        "repeated rows": (np.tile(POINTS, (3, 1)), None),
        "rounded": (POINTS.round(1), None),
        "both": (np.tile(POINTS.round(2), (2, 1)), None),
        "zero weights": (np.vstack([POINTS, POINTS / 100]), np.repeat([1, 0], 400)),
        "constant axis": (np.column_stack([POINTS, np.full(400, 7)]), None),
    }[kind]
    assert_allclose(auto(points, weights)[:2], auto(POINTS), rtol=0.1)


def test_ties_on_one_axis():
    assert 0.45 < auto(np.column_stack([POINTS[:, 0].round(), POINTS[:, 1]]))[0] < 1
    assert 0.045 < auto(POINTS[:, :1].round() / 10 + POINTS[:, 1:] - POINTS[:, 1:])[0] < 0.1
    mostly_zero = np.column_stack([POINTS[:, 0] * (np.arange(400) % 4 == 0), POINTS[:, 1]])
    assert 0.1 < auto(mostly_zero)[0] < 1


def test_it_resolves_tight_clusters_far_apart():
    assert_allclose(auto(POINTS + 1e4 * (np.arange(400) % 2)[:, None]), auto(POINTS[:200]), rtol=0.4)


def test_it_knows_about_bounds_periods_and_kernels():
    uniform = RandomState(0).rand(500, 1)
    assert auto(uniform, bounds=[(0, 1)]) > 2 * auto(uniform)
    assert_allclose(auto(POINTS % 360, period=360), auto(POINTS), rtol=0.15)
    assert_allclose(auto(POINTS, kernel="tophat"), 2 * auto(POINTS))


@pytest.mark.parametrize("points", [[[3.0]], [[3.0], [3.0]], [[0.0], [1.0]], [[0, 0], [0, 1], [0, 1]]])
def test_almost_no_data(points):
    assert ((auto(points) >= 0.3) & (auto(points) <= 2)).all()

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import RandomState
from numpy.testing import assert_allclose

from gpufgt import KernelDensity, gaussian_kde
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


@pytest.mark.parametrize("options", [{}, {"bounds": [(0, None), None, None, None]}], ids=["free", "bounded"])
def test_it_follows_slopes_to_the_maximum_in_many_dimensions(options):
    points = np.abs(RandomState(0).randn(4500 if not options else 500, 4)) * [1, 10, 1, 1]
    points[:, 2] += points[:, 3] ** 2
    bandwidth = auto(points, **options)
    factors = [np.ones(4), *(1 + step * row for row in np.eye(4) for step in (-0.25, 0.3))]
    models = [KernelDensity(bandwidth=bandwidth * each, rtol=1e-3, **options).fit(points) for each in factors]
    # The floor stands for the search's own, which keeps the loneliest rows from deciding.
    floor = -np.log(len(points) * 10 * np.pi**4) - np.log1p((points / [1, 10, 1, 1] - 0.7) ** 2).sum(axis=1)
    assert np.argmax([np.logaddexp(model.score_samples_loo(), floor).mean() for model in models]) == 0


@pytest.mark.parametrize("dims", [1, 2, 4])
def test_gaussian_kde_gets_the_likeliest_factor(dims):
    random = RandomState(0)
    white = random.uniform(-1, 1, (300, dims)) + 4 * random.randint(2, size=(300, 1))
    kde = gaussian_kde((white @ (np.eye(dims) + 3)).T, "auto")
    points = np.linalg.solve(np.linalg.cholesky(kde.covariance), kde.dataset).T
    scores = [log_density(points, points, np.full(dims, each), exclude=range(300)).mean() for each in (1, 1.3, 0.75)]
    assert np.argmax(scores) == 0


def test_chance_clumps_do_not_narrow_it_but_real_modes_do():
    assert 1.5 < auto(np.random.default_rng(0).normal(0, 5, (200, 1)))[0] < 2.1
    modes = POINTS[:60, :1] + 8 * (np.arange(60) % 4)[:, None]
    assert auto(modes)[0] < 1.1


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


def test_piles_of_zeros_and_logs_of_counts(device):
    draws = np.random.default_rng(1).normal(0, 5, 200)
    for column in (np.append(100 + draws, np.zeros(200)), np.append(draws, np.zeros(1800))):
        assert_allclose(auto(column[:, None], device=device), 1.8, rtol=0.05)
    assert 0.02 < auto(np.log1p(np.random.default_rng(0).poisson(20, (300_000, 1))), device=device)[0] < 0.045


# name: from normal draws z and uniform draws u, a flawed column and the clean one that it should resemble
FLAWS = {
    "zeros far away": lambda z, u: (np.where(u < 0.5, 0, 20 + z), z[u >= 0.5]),
    "zeros in the middle": lambda z, u: (np.where(u < 0.8, 0, z), z[u >= 0.8]),
    "two codes": lambda z, u: (np.select([u < 0.3, u < 0.6], [-999, 0], 10 + z), z[u >= 0.6]),
    "a fill value": lambda z, u: (np.where(u < 0.25, 9.97e36, z), z[u >= 0.25]),
    "a cap": lambda z, u: (np.minimum(z, 0.5), z),
    "rounded, with a cap": lambda z, u: (np.minimum(z.round(1), 0.5), z),
    "rounded, with zeros": lambda z, u: (np.where(u < 0.6, 0, z.round(1)), z[u >= 0.6]),
    "rounded, through float32": lambda z, u: (np.float32(100 + z.round(1) + u) - np.float32(100 + u), z),
    "half rounded": lambda z, u: (np.where(u < 0.5, z.round(1), z), z),
    "logs of counts": lambda z, u: (np.log1p(np.exp(4 + z).round()), z),
    "roots of counts": lambda z, u: (np.sqrt(((10 + z) ** 2).round()), z),
    "copies": lambda z, u: (np.tile(z[::3], 3)[: len(z)], z[::3]),
}


@pytest.mark.parametrize(("count", "weighted"), [(3000, False), (3000, True), (100_000, False)])
@pytest.mark.parametrize("flaw", FLAWS)
def test_a_flawed_column_gets_about_the_clean_ones_bandwidth(flaw, weighted, count):
    random = RandomState(0)
    column, clean = FLAWS[flaw](random.randn(count), random.rand(count))
    best_for_normal_data = 1.06 * len(clean) ** -0.2
    found = auto(column[:, None], 0.5 + random.rand(count) if weighted else None)
    assert 0.5 < found[0] / best_for_normal_data < 2


@pytest.mark.parametrize("flaw", FLAWS)
def test_flawed_columns_side_by_side(flaw):
    random = RandomState(1)
    first, second = (FLAWS[each](random.randn(900), random.rand(900))[0] for each in (flaw, "zeros far away"))
    assert_allclose(np.log(auto(np.column_stack([first, second]))), np.log(0.4), atol=np.log(2))


@pytest.mark.parametrize("count", [200, 100_000])
@pytest.mark.parametrize("mean", [1, 4])
@pytest.mark.parametrize("stretch", [np.positive, np.log1p, np.sqrt])
def test_small_counts_get_about_half_a_step(stretch, mean, count):
    step = stretch(mean + 0.5) - stretch(mean - 0.5)
    assert 0.4 < auto(stretch(RandomState(0).poisson(mean, (count, 1))))[0] / step < 1.2


def test_weights_can_stand_for_rows():
    column = np.log1p(RandomState(0).poisson(20, 5000))
    values, counts = np.unique(column, return_counts=True)
    assert_allclose(auto(values[:, None], counts), auto(column[:, None]), rtol=0.02)
    with_heavy_zero = np.vstack([[0], 100 + POINTS[:, :1]])
    assert_allclose(auto(with_heavy_zero, np.append(0.5, np.full(400, 0.5 / 400))), auto(POINTS[:, :1]), rtol=0.05)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    rows=st.lists(
        st.lists(st.sampled_from([0, 0, 0, 1, 2, 3, 0.1, 7.3, -999, 1e30]), min_size=2, max_size=2), min_size=1
    ),
    copies=st.integers(1, 30),
    power=st.sampled_from([0, 1, 300]),
)
def test_any_ties_and_weights_give_a_usable_bandwidth(rows, copies, power):
    points = np.tile(rows, (copies, 1))
    bandwidth = auto(points, RandomState(copies).rand(len(points)) ** power + 1e-300)
    assert (bandwidth > 0.04).all()
    assert (bandwidth <= np.maximum(4 * np.ptp(points, axis=0), 1)).all()

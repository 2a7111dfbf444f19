"""Every kernel under every metric: the values, the mass, and the methods built on them."""

import pickle

import numpy as np
import pytest
from numpy.random import RandomState
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import quad
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn import neighbors

from gpufgt import KernelDensity
from gpufgt._arrays import to_host
from gpufgt.density.blocks import BlockwiseSum
from tests.density.reference import KERNELS, assert_logs_close, folded_log_density, log_density, log_volume

COVARIANCE = np.array([[1.5, 0.6], [0.6, 0.5]])
# name: our metric and its parameters, then SciPy's
NORMS = {
    "euclidean": ("l2", None, "euclidean", {}),
    "manhattan": ("manhattan", None, "cityblock", {}),
    "chebyshev": ("infinity", None, "chebyshev", {}),
    "p = 3, w": ("minkowski", {"p": 3, "w": [2, 0.7]}, "minkowski", {"p": 3, "w": [2, 0.7]}),
    "p = 2, w": ("p", {"w": [2, 0.7]}, "minkowski", {"p": 2, "w": [2, 0.7]}),
    "p = 0.8": ("minkowski", {"p": 0.8}, "minkowski", {"p": 0.8}),
    "seuclidean": ("seuclidean", {"V": [0.5, 1.5]}, "seuclidean", {"V": [0.5, 1.5]}),
    "V": ("mahalanobis", {"V": COVARIANCE}, "mahalanobis", {"VI": np.linalg.inv(COVARIANCE)}),
    "VI": ("mahalanobis", {"VI": COVARIANCE}, "mahalanobis", {"VI": COVARIANCE}),
}


def under(norm, **options):
    return KernelDensity(metric=NORMS[norm][0], metric_params=NORMS[norm][1], **options)


def log_sums(kernel, radii, log_weights=0.0):
    with np.errstate(divide="ignore"):
        return logsumexp(KERNELS[kernel](radii) + log_weights, axis=1)


def angles(targets, points):
    first, second = (
        np.column_stack([np.cos(x[:, 0]) * np.cos(x[:, 1]), np.cos(x[:, 0]) * np.sin(x[:, 1]), np.sin(x[:, 0])])
        for x in (targets, points)
    )
    return 2 * np.arctan2(cdist(first, second), cdist(first, -second))


def log_cap_volume(kernel, bandwidth):
    end = min(np.pi, bandwidth * (60 if kernel in ("gaussian", "exponential") else 1))
    rings = quad(lambda t: np.exp(KERNELS[kernel](t / bandwidth)) * np.sin(t), 0, end, epsabs=0, epsrel=1e-12)
    return np.log(2 * np.pi * rings[0])


def slopes_by_differences(model, targets):
    steps = 1e-6 * np.eye(targets.shape[1])
    return np.column_stack([model.score_samples(targets + h) - model.score_samples(targets - h) for h in steps]) / 2e-6


def test_the_cosine_kernels_constant(device):
    assert_logs_close(
        KernelDensity(kernel="cosine", device=device).fit([[0] * 4]).score_samples([[0] * 4]), -0.38, 1e-4
    )
    for dims in (1, 2, 3, 6, 21, 200):
        model = KernelDensity(kernel="cosine").fit(np.zeros((1, dims)))
        assert_logs_close(model.score_samples(np.zeros((1, dims))), -log_volume("cosine", dims), 1e-10)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("norm", NORMS)
def test_the_mass_is_one(norm, kernel):
    model = under(norm, kernel=kernel, bandwidth=0.7).fit([[1, 2]])
    # Polar coordinates, with rings that are finest near the centre.
    edges = np.linspace(0, 1, 701) ** 2 * (30 if kernel in ("gaussian", "exponential") else 1.6)
    radii, turns = (edges[1:] + edges[:-1]) / 2, np.pi * (np.arange(140) + 0.5) / 70
    targets = np.array([1, 2]) + radii[:, None, None] * np.column_stack([np.cos(turns), np.sin(turns)])
    rings = np.exp(model.score_samples(targets.reshape(-1, 2))).reshape(700, -1).mean(axis=1)
    assert rings @ np.diff(np.pi * edges**2) == pytest.approx(1, abs=3e-3)


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev"])
def test_the_mass_is_one_in_four_dimensions(metric):
    cube = 2 * stats.qmc.Sobol(4, rng=0).random(2**16) - 1
    model = KernelDensity(kernel="cosine", metric=metric).fit(np.zeros((1, 4)))
    assert 16 * np.exp(model.score_samples(cube)).mean() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("norm", NORMS)
def test_norms_from_the_core_to_the_far_tail(norm, kernel):
    random = RandomState(0)
    points, weights = random.standard_t(3, (1500, 2)) + 1e3, random.rand(1500) ** 20 * (random.rand(1500) > 0.1)
    targets = 1e3 + random.randn(701, 2) * np.geomspace(0.3, 300, 701)[:, None]
    model = under(norm, kernel=kernel, bandwidth=0.1).fit(points, sample_weight=weights)
    peak = under(norm, kernel=kernel, bandwidth=0.1).fit([[0, 0]]).score_samples([[0, 0]])
    with np.errstate(divide="ignore"):
        shares = np.log(weights / weights.sum())
    wanted = peak + log_sums(kernel, cdist(targets, points, NORMS[norm][2], **NORMS[norm][3]) / 0.1, shares)
    assert_logs_close(model.score_samples(targets), wanted)
    assert_logs_close(pickle.loads(pickle.dumps(model)).set_params(rtol=0).score_samples(targets), wanted, 1e-9)


@pytest.mark.parametrize(("kernel", "p"), [("exponential", 2), ("cosine", 1), ("gaussian", np.inf), ("linear", 3)])
def test_adaptive_scores_and_leave_one_out_among_many_points(kernel, p, device, to_device, many):
    random, count = RandomState(1), max(many // 40, 1050)
    points, weights = random.standard_t(3, (count, 2)), random.rand(count) ** 8
    rows = np.append(np.arange(20), np.argsort(-abs(points).sum(axis=1))[:20])
    model = KernelDensity(kernel=kernel, metric="p", metric_params={"p": p}, bandwidth=[0.02, 0.03], adaptive=True)
    model.fit(to_device(points), sample_weight=to_device(weights))
    options = {
        "bandwidth": [0.02, 0.03],
        "weights": weights,
        "kernel": kernel,
        "scales": to_host(model.scales_),
        "p": p,
    }
    scores, left_out = model.score_samples(to_device(points + 0.01)), model.score_samples_loo()
    assert type(scores) is type(left_out) is type(to_device(points))
    assert_logs_close(to_host(scores)[rows], log_density(points, points[rows] + 0.01, **options))
    assert_logs_close(to_host(left_out)[rows], log_density(points, points[rows], exclude=rows, **options))


@pytest.mark.parametrize("options", [{"kernel": "linear", "metric": "chebyshev"}, {"metric": "manhattan"}])
def test_a_narrow_kernel_meets_few_of_the_pairs(options, monkeypatch):
    points, pairs, whole = RandomState(0).rand(30_000, 2), [], BlockwiseSum._sum
    monkeypatch.setattr(BlockwiseSum, "_sum", lambda *a: pairs.append(len(a[1]) * len(a[2])) or whole(*a))
    KernelDensity(bandwidth=5e-4, **options).fit(points).score_samples(points)
    assert 0 < sum(pairs) < 1000 * len(points)


def test_a_tie_on_the_edge_is_outside(device):
    grid = np.argwhere(np.ones((9, 9)))
    for metric, inside in (("manhattan", 13), ("chebyshev", 25)):
        model = KernelDensity(kernel="tophat", metric=metric, bandwidth=3, device=device).fit(grid)
        assert_allclose(np.exp(model.score_samples([[4, 4]])), inside / 81 / (18 if metric == "manhattan" else 36))


def test_axes_that_the_metric_ignores_are_left_out():
    points = RandomState(0).randn(30, 3)
    wanted = log_density(points[:, ::2], points[:, ::2], [1, 0.5])
    for metric, parameters in (("p", {"w": [1, 0, 4]}), ("mahalanobis", {"VI": np.diag([1, 0, 4])})):
        model = KernelDensity(metric=metric, metric_params=parameters).fit(points)
        assert_logs_close(model.score_samples(points), wanted, 1e-12)
        assert_allclose(model.gradient(points), slopes_by_differences(model, points), atol=1e-8)


@pytest.mark.parametrize("bandwidth", [1e-6, 0.01, 1, 4, 1e6])
@pytest.mark.parametrize("kernel", KERNELS)
def test_the_sphere_at_the_poles_the_date_line_and_the_antipode(kernel, bandwidth):
    centres = np.array([[np.pi / 2, 1], [0.3, np.pi], [-np.pi / 2, 0], [0.3, -np.pi], [0.84, 0.17]])
    points = np.repeat(centres, 220, axis=0) + RandomState(0).randn(1100, 2) * min(bandwidth, 0.1)
    targets = np.vstack(
        [points[::-1] + min(bandwidth, 0.1) / 3, points[-9:] * [-1, 1] + np.array([0, np.pi]), [[0, -2]]]
    )
    model = KernelDensity(kernel=kernel, metric="haversine", bandwidth=bandwidth).fit(points)
    wanted = log_sums(kernel, angles(targets, points) / bandwidth) - np.log(1100) - log_cap_volume(kernel, bandwidth)
    assert_logs_close(model.score_samples(targets), wanted)


def test_a_map_of_europe(device, many):
    points = np.radians(RandomState(0).normal([48, 10], size=(min(many, 2000), 2)))
    targets = np.radians(np.argwhere(np.ones((32, 32))) * [1.1, 1.5] + [35, -10])
    found = KernelDensity(metric="haversine", bandwidth=0.01, device=device).fit(points).score_samples(targets)
    wanted = log_sums("gaussian", angles(targets, points) / 0.01, -np.log(len(points)))
    assert_logs_close(found, wanted - log_cap_volume("gaussian", 0.01))


@pytest.mark.parametrize("kernel", KERNELS)
def test_an_adaptive_density_on_the_sphere_has_mass_one(kernel):
    points = [[1.5, 0], [1.4, 3], [1.3, -3.1], [-0.5, 3.1]]
    model = KernelDensity(kernel=kernel, metric="haversine", bandwidth=1.2, adaptive=True).fit(points)
    spiral = np.column_stack([np.arcsin(np.linspace(-1, 1, 40_001)), np.arange(40_001) * np.pi * (3 - 5**0.5)])
    assert 4 * np.pi * np.exp(model.score_samples(spiral)).mean() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("metric", ["hamming", "canberra", "braycurtis", "dice", "russellrao", "pyfunc"])
def test_metrics_with_no_volume_keep_the_euclidean_constant(metric, device, to_device):
    points = RandomState(0).randint(0, 2, (40, 6)) * 1.0
    points[0] = 0
    parameters = {"func": lambda a, b: abs(a - b).sum()} if metric == "pyfunc" else None
    model = KernelDensity(metric=metric, metric_params=parameters, bandwidth=0.01).fit(to_device(points))
    radii = np.nan_to_num(cdist(points, points, "cityblock" if metric == "pyfunc" else metric)) / 0.01
    log_unit = -log_volume("gaussian", 6) - 6 * np.log(0.01)
    assert_logs_close(
        to_host(model.score_samples(to_device(points))), log_sums("gaussian", radii, log_unit - np.log(40))
    )
    np.fill_diagonal(radii, np.inf)
    assert_logs_close(to_host(model.score_samples_loo()), log_sums("gaussian", radii, log_unit - np.log(39)))
    assert model.sample(3).shape == (3, 6)


@pytest.mark.parametrize("metric", ["canberra", "hamming", "jaccard", "rogerstanimoto", "braycurtis"])
def test_compact_kernels_skip_no_pair_under_those_metrics(metric):
    points = (
        RandomState(0).rand(1100, 2) if metric in ("canberra", "braycurtis") else RandomState(0).rand(1100, 8) < 0.4
    )
    found = KernelDensity(metric=metric, kernel="linear", bandwidth=0.3).fit(points).score_samples(points)
    log_unit = -log_volume("linear", points.shape[1]) - np.log(0.3 ** points.shape[1] * 1100)
    assert_logs_close(found, log_sums("linear", cdist(points, points, metric) / 0.3, log_unit), 1e-9)


def test_every_name_that_scikit_learn_takes():
    points = RandomState(0).rand(9, 2)
    needs = {"seuclidean": {"V": [1, 2]}, "mahalanobis": {"V": COVARIANCE}, "pyfunc": {"func": lambda a, b: 0.5}}
    for metric in neighbors.BallTree.valid_metrics:
        model = KernelDensity(metric=metric, metric_params=needs.get(metric)).fit(points)
        assert np.isfinite(model.score(points))
        assert "tree_" not in vars(model)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("norm", [*NORMS, "haversine"])
def test_gradient_is_the_slope_of_the_scores(norm, kernel):
    random, options = RandomState(1), {"kernel": kernel, "bandwidth": 0.8, "adaptive": True}
    points, targets = random.rand(30, 2), random.rand(5, 2)
    model = under(norm, **options) if norm in NORMS else KernelDensity(metric=norm, **options)
    model.fit(points, sample_weight=random.rand(30))
    assert_allclose(model.gradient(targets), slopes_by_differences(model, targets), atol=1e-6)
    assert np.isfinite(model.gradient(points)).all()


@pytest.mark.parametrize("metric", ["chebyshev", "haversine"])
def test_gradient_through_several_blocks(metric, device):
    points = RandomState(0).rand(2100, 2)
    model = KernelDensity(metric=metric, kernel="exponential", bandwidth=0.05, rtol=0, device=device).fit(points)
    targets = 3 * RandomState(1).rand(16, 2) - 1
    assert_allclose(model.gradient(targets), slopes_by_differences(model, targets), atol=1e-4)


@pytest.mark.parametrize(("kernel", "p"), [("exponential", 2), ("gaussian", np.inf), ("cosine", 1), ("tophat", 4)])
def test_bounds_and_periods(kernel, p):
    random, axes = RandomState(0), [("box", 0, 1), ("period", 2)]
    points, targets = random.rand(9, 2) * [1, 2], random.rand(5, 2) * [1, 2]
    options = {"kernel": kernel, "bandwidth": [0.15, 0.3] if kernel == "exponential" else [0.6, 0.9]}
    model = KernelDensity(metric="p", metric_params={"p": p}, bounds=[(0, 1), None], period=[None, 2], **options)
    wanted = folded_log_density(points, targets, axes=axes, copies=4, p=p, **options)
    assert_logs_close(model.fit(points).score_samples(targets), wanted, 1e-9)
    wanted = folded_log_density(points, points[:2], axes=axes, copies=4, p=p, exclude=[0, 1], **options)
    assert_logs_close(model.score_samples_loo()[:2], wanted, 1e-9)


@pytest.mark.parametrize("kernel", ["gaussian", "tophat", "biweight"])
@pytest.mark.parametrize("norm", [*NORMS, "haversine"])
def test_samples_follow_the_density(norm, kernel):
    options = {"kernel": kernel, "bandwidth": 0.9}
    model = under(norm, **options) if norm in NORMS else KernelDensity(metric=norm, **options)
    draws = model.fit([[1.2, 3]]).sample(20_000, 0)
    # The mean of g / f over draws from f is the integral of g: here, of a disc inside the kernel's support.
    centre = np.array([[1.25, 2.85]])
    inside = (angles(draws, centre) if norm == "haversine" else cdist(draws, centre))[:, 0] < 0.3
    area = 2 * np.pi * (1 - np.cos(0.3)) if norm == "haversine" else np.pi * 0.09
    assert np.exp(-model.score_samples(draws[inside])).sum() / 20_000 == pytest.approx(area, rel=0.1)
    assert np.isfinite(model.score_samples(draws)).all()
    assert norm != "haversine" or (abs(draws) <= [np.pi / 2, np.pi]).all()


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("norm", ["manhattan", "chebyshev", "p = 3, w"])
def test_an_automatic_kernel_spreads_as_far_as_the_gaussian(norm, kernel):
    points = RandomState(0).randn(60, 2)
    deviations = KernelDensity(bandwidth="auto").fit(points).bandwidth_
    bandwidth = under(norm, kernel=kernel, bandwidth="auto").fit(points).bandwidth_
    reach = 9 if kernel in ("gaussian", "exponential") else 4
    grid = (np.argwhere(np.ones((300, 300))) - 149.5) / 150 * reach * deviations
    density = np.exp(under(norm, kernel=kernel, bandwidth=bandwidth).fit([[0, 0]]).score_samples(grid))
    assert_allclose(np.sqrt(density @ grid**2 / density.sum()), deviations, rtol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "haversine", "bandwidth": "auto"}, "each axis by itself"),
        ({"metric": "canberra", "period": 3}, "each axis by itself"),
        ({"metric": "mahalanobis", "metric_params": {"V": COVARIANCE}, "bandwidth": [1, 2]}, "each axis by itself"),
        ({"metric": "hamming", "adaptive": True}, "adaptive needs"),
        ({"metric": "mahalanobis", "metric_params": {"V": [[1, 2], [2, 1]]}}, "positive definite"),
        ({"metric": "mahalanobis"}, "needs metric_params"),
        ({"metric": "seuclidean", "metric_params": {"V": [1, 0]}}, "positive variances"),
        ({"metric": "minkowski", "metric_params": {"p": 0}}, "greater than 0"),
        ({"metric": "minkowski", "metric_params": {"w": [1, 2, 3]}}, "shape"),
        ({"metric": "minkowski", "metric_params": {"w": [1, -2]}}, "negative"),
        ({"metric": "manhattan", "metric_params": {"w": [1, 2]}}, "no parameter 'w'"),
        ({"metric": "pyfunc", "metric_params": {"func": lambda a, b: np.nan}}, "must return a distance"),
        ({"kernel": "exponential", "period": [None, 1]}, "so far from the data"),
    ],
)
def test_what_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        KernelDensity(**options).fit([[0, 0], [1, 1]]).score([[1e9, 0]])

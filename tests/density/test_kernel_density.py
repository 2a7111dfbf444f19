import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import RandomState
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import neighbors
from sklearn.model_selection import GridSearchCV

from gpufgt import KernelDensity, MeanShift, gaussian_kde
from gpufgt._arrays import to_host
from tests.density.reference import KERNELS as ALL_KERNELS
from tests.density.reference import assert_logs_close, folded_log_density, log_density

KERNELS = ["gaussian", "tophat", "epanechnikov"]
AXES = [("box", 0, 1), ("period", 2), ("wall", 0)]
LIMITS = {"bounds": [(0, 1), None, (0, None)], "period": [None, 2, None]}


@pytest.mark.parametrize("adaptive", [False, True])
@pytest.mark.parametrize("kernel", KERNELS)
def test_scores_and_leave_one_out_on_the_fast_path(kernel, adaptive, device, to_device):
    random = RandomState(0)
    points, weights, bandwidth = random.standard_t(3, (1050, 2)), random.rand(1050) ** 8, [0.3, 0.4]
    rows = np.append(np.arange(40), np.argsort(-abs(points).sum(axis=1))[:80])
    model = KernelDensity(bandwidth=bandwidth, kernel=kernel, adaptive=adaptive)
    model.fit(to_device(points), sample_weight=to_device(weights))
    options = {"weights": weights, "kernel": kernel, "scales": to_host(model.scales_) if adaptive else 1}
    scores, left_out = model.score_samples(to_device(points + 0.1)), model.score_samples_loo()
    assert type(scores) is type(left_out) is type(to_device(points))
    assert_logs_close(to_host(scores)[rows], log_density(points, points[rows] + 0.1, bandwidth, **options))
    assert_logs_close(to_host(left_out)[rows], log_density(points, points[rows], bandwidth, exclude=rows, **options))


def test_abramsons_rule(device):
    points, weights = RandomState(0).standard_t(2, (200, 1)), RandomState(1).randint(0, 3, 200)
    model = KernelDensity(bandwidth=0.4, adaptive=True, device=device).fit(points, sample_weight=weights)
    pilot = np.exp(log_density(points, points[weights > 0], 0.4, weights))
    assert_allclose(model.scales_[weights > 0], np.sqrt(stats.gmean(pilot, weights=weights[weights > 0]) / pilot))


@pytest.mark.parametrize("adaptive", [False, True])
@pytest.mark.parametrize("kernel", KERNELS)
def test_bounds_and_periods(kernel, adaptive, device):
    random = RandomState(0)
    points, targets = random.rand(12, 3) * [1, 2, 3], random.rand(6, 3) * [1, 2, 4]
    model = KernelDensity(bandwidth=[0.3, 0.5, 0.7], kernel=kernel, adaptive=adaptive, device=device, **LIMITS)
    model.fit(points + np.array([0, 4, 0]))
    options = {"copies": 2, "kernel": kernel, "scales": model.scales_ if adaptive else 1}
    wanted = folded_log_density(points, targets, model.bandwidth_, AXES, **options)
    assert_logs_close(model.score_samples(targets - [0, 6, 0]), wanted, 1e-10)
    wanted = folded_log_density(points, points[:3], model.bandwidth_, AXES, exclude=range(3), **options)
    assert_logs_close(model.score_samples_loo()[:3], wanted, 1e-10)
    outside = [[1.1, 1, 1], [0.5, 1, -0.1]]
    assert np.isneginf(model.score_samples(outside)).all()
    assert not model.gradient(outside).any()


@pytest.mark.parametrize("adaptive", [False, True])
def test_bounds_and_periods_on_the_fast_path(adaptive, device, many):
    # Half of the period is empty, so dense rows and tail rows both have images that matter.
    points = RandomState(0).rand(max(many // 20, 1050), 2)
    probes = np.array([[0, 0], [0.99, 1.99], [0.4, 1.5], [0, 1.4], [0.5, 0.5]])
    model = KernelDensity(bandwidth=[0.2, 0.04], bounds=[(0, 1), None], period=[None, 2], adaptive=adaptive)
    model.set_params(device=device).fit(points)
    options = {"bandwidth": [0.2, 0.04], "axes": AXES[:2], "copies": 1, "scales": model.scales_ if adaptive else 1}
    targets = np.concatenate([probes, points])
    assert_logs_close(model.score_samples(targets)[:5], folded_log_density(points, probes, **options))
    wanted = folded_log_density(points, points[:5], exclude=range(5), **options)
    assert_logs_close(model.score_samples_loo()[:5], wanted)
    assert_allclose(model.gradient(targets)[:5], model.gradient(probes), rtol=1e-6, atol=2.5e-5)


@pytest.mark.parametrize("bandwidth", [0.03, 0.7, 50])
@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
@pytest.mark.parametrize("limits", [{"bounds": [(2, 3)]}, {"period": 1}])
def test_a_folded_density_integrates_to_one(limits, kernel, bandwidth):
    model = KernelDensity(bandwidth=bandwidth, kernel=kernel, **limits).fit([[2], [2.02], [2.6], [2.99]])
    grid = 2 + (np.arange(4000)[:, None] + 0.5) / 4000
    assert np.exp(model.score_samples(grid)).mean() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("limits", [{}, LIMITS])
@pytest.mark.parametrize("adaptive", [False, True])
@pytest.mark.parametrize("kernel", KERNELS)
def test_gradient_is_the_slope_of_the_scores(kernel, adaptive, limits, device):
    random = RandomState(1)
    points, targets = random.rand(40, 3), 0.01 + 0.9 * random.rand(5, 3)
    model = KernelDensity(bandwidth=[0.5, 0.6, 0.7], kernel=kernel, adaptive=adaptive, device=device, **limits)
    model.fit(points, sample_weight=random.rand(40))
    steps = 1e-6 * np.stack([np.eye(3), -np.eye(3)])[:, None]
    ahead, behind = model.score_samples((targets[:, None] + steps).reshape(-1, 3)).reshape(2, 5, 3)
    assert_allclose(model.gradient(targets), (ahead - behind) / 2e-6, atol=1e-7)


@pytest.mark.parametrize("kernel", ["gaussian", "tophat"])
def test_samples_are_scikit_learns(kernel, device, to_device):
    points, weights = RandomState(0).randn(20, 3), RandomState(1).rand(20)
    theirs = neighbors.KernelDensity(kernel=kernel, bandwidth=0.3).fit(points, sample_weight=weights)
    ours = KernelDensity(kernel=kernel, bandwidth=0.3).fit(to_device(points), sample_weight=weights)
    assert_allclose(to_host(ours.sample(50, 7)), theirs.sample(50, 7))
    assert_allclose(ours.tree_.data, points)


@pytest.mark.parametrize("kernel", ["gaussian", "tophat"])
@pytest.mark.parametrize(
    "limits", [{"bounds": [(-1, 1)]}, {"bounds": [(None, 1)]}, {"bounds": [(-1, None)]}, {"period": [2]}]
)
def test_samples_follow_the_folded_adaptive_density(limits, kernel):
    model = KernelDensity(bandwidth=0.5, kernel=kernel, adaptive=True, **limits)
    samples = model.fit([[-0.9], [0.7], [0.8], [0.9], [0.95]]).sample(20_000, 0)[:, 0]
    grid = np.linspace(*((-1, 1) if "period" in limits else (-6, 6)), 6001)
    cumulative = np.exp(model.score_samples(grid[:, None])).cumsum() * (grid[1] - grid[0])
    assert stats.kstest(samples, lambda x: np.interp(x, grid, cumulative)).statistic < 0.015


def test_data_frames_in_a_grid_search():
    frame = pd.DataFrame(RandomState(0).randn(90, 2) * [1, 100], columns=["a", "b"])
    search = GridSearchCV(KernelDensity(), {"bandwidth": [0.5, 50, [0.5, 50]]}).fit(frame)
    assert search.best_params_ == {"bandwidth": [0.5, 50]}
    with pytest.raises(ValueError, match="feature names"):
        search.best_estimator_.score_samples(frame[["b", "a"]])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"bandwidth": [1, 2, 3]}, "shape"),
        ({"bandwidth": [1, -2]}, "positive"),
        ({"bounds": (0, 1)}, "pair"),
        ({"bounds": [(1, 0), None]}, "low < high"),
        ({"bounds": [(0.5, 1), None]}, "row 0"),
        ({"period": [1]}, "each of the 2 axes"),
        ({"period": [1, 0]}, "positive"),
        ({"period": [2, None], "bounds": [(0, 1), None]}, "one period apart"),
        ({"period": 1, "kernel": "tophat", "bandwidth": 1000}, "images"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        KernelDensity(**parameters).fit([[0, 0], [1, 1]])


def test_bad_data(device, to_device):
    with pytest.raises(ValueError, match="row 1"):
        KernelDensity().fit(to_device([[0.0], [np.nan]]))
    with pytest.raises(ValueError, match="2D"):
        KernelDensity().fit(to_device([0.0, 1.0]))
    with pytest.raises(ValueError, match="features"):
        KernelDensity().fit(to_device([[0.0]])).score_samples(to_device([[0.0, 1.0]]))
    with pytest.raises(ValueError, match="at least two"):
        KernelDensity().fit(to_device([[0.0], [1.0]]), sample_weight=[1, 0]).score_samples_loo()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    shape=st.tuples(st.integers(2, 30), st.integers(1, 5)),
    dtype=st.sampled_from([np.float32, np.float64, np.int16]),
    stride=st.sampled_from([1, -1]),
    spread=st.sampled_from([0, 1, 1000]),
    bandwidth=st.sampled_from([1e-7, 0.73, 1e7]),
    kernel=st.sampled_from(list(ALL_KERNELS)),
)
def test_any_layout_and_degenerate_data(shape, dtype, stride, spread, bandwidth, kernel):
    random = RandomState(shape[0])
    points, weights = ((spread * random.randn(*shape)).astype(dtype)[::stride, ::stride], random.rand(shape[0]) ** 30)
    model = KernelDensity(bandwidth=bandwidth, kernel=kernel).fit(points, sample_weight=weights)
    assert_logs_close(model.score_samples(points), log_density(points, points, bandwidth, weights, kernel), 1e-9)
    wanted = log_density(points, points, bandwidth, weights, kernel, exclude=range(len(points)))
    assert_logs_close(model.score_samples_loo(), wanted, 1e-9)


def test_tensors_come_back_as_tensors():
    torch = pytest.importorskip("torch")
    points = torch.tensor(RandomState(0).randn(20, 2), dtype=torch.float32)
    model, kde = KernelDensity().fit(points), gaussian_kde(points.T)
    results = [model.score_samples(points), model.gradient(points), model.score_samples_loo(), model.sample()]
    results += [kde(points.T), kde.marginal(0).resample(), MeanShift().fit(points).labels_]
    assert all(isinstance(result, torch.Tensor) for result in results)
    assert_logs_close(results[0].numpy(), log_density(points.numpy(), points.numpy(), 1), 1e-10)
    with pytest.raises(TypeError, match="requires a gradient"):
        model.fit(points.requires_grad_())

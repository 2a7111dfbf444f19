import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import check_estimator

from gpufgt import KernelRegression
from gpufgt.transform.tails.mean_walks import MeanTree
from gpufgt.transform.tails.means import KernelMeans
from tests.regression.reference import assert_predictions, predict

CLOUDS = {
    "normal": lambda random, shape: random.normal(size=shape),
    "heavy": lambda random, shape: 1e9 + random.standard_cauchy(shape),
    "lattice": lambda random, shape: random.integers(3, size=shape) * 1.0,
}


def sample(count, dims, cloud="normal", seed=0):
    random = np.random.default_rng(seed)
    points = CLOUDS[cloud](random, (count, dims))
    outputs = np.column_stack([np.sin(points.sum(axis=1)), 1e6 + 1e-3 * random.standard_t(2, count)])
    return points, outputs, random.random(count) ** 4


def spread_targets(points, count):
    """From on the data to thousands of bandwidths away."""
    steps = np.random.default_rng(1).normal(size=(count, points.shape[1])) * np.geomspace(1e-3, 1e3, count)[:, None]
    return points[:count] + steps


@pytest.mark.parametrize("degree", [0, 1])
@pytest.mark.parametrize("cloud", CLOUDS)
@pytest.mark.parametrize("dims", [1, 2, 5])
def test_predictions_keep_their_bound_at_any_distance(dims, cloud, degree):
    points, y, weights = sample(2500, dims, cloud)
    targets, bandwidth = spread_targets(points, 500), np.linspace(0.15, 0.3, dims) * dims**0.5
    got = KernelRegression(bandwidth, degree).fit(points, y, weights).predict(targets)
    assert_predictions(got[::5], predict(points, y, targets[::5], bandwidth, degree, weights), y)


@pytest.mark.parametrize("degree", [0, 1])
def test_arrays_stay_on_their_device(degree, device, to_device):
    points, y, weights = sample(300, 2, "lattice")
    points[:100] += np.random.default_rng(0).normal(size=(100, 2))
    y, targets = np.tile(y, 3), spread_targets(points, 40)  # a plane then has more moments than one walk holds
    model = KernelRegression(0.3, degree, device=device).fit(to_device(points), to_device(y), to_device(weights))
    got = model.predict(given := to_device(targets))
    assert type(got) is type(given)
    assert_predictions(np.array(got.tolist()), predict(points, y, targets, 0.3, degree, weights), y)
    assert model.score(given, got) == 1


@pytest.mark.parametrize("degree", [0, 1])
def test_numpy_gives_the_same_before_the_loops_are_loaded(degree, uncompiled):
    points, y, weights = sample(200, 3)
    targets = spread_targets(points, 60)
    got = KernelRegression(0.4, degree).fit(points, y, weights).predict(targets)
    assert_predictions(got, predict(points, y, targets, 0.4, degree, weights), y, 1e-8)


def test_crowds_outside_a_dense_cloud_share_their_work(monkeypatch):
    random = np.random.default_rng(0)
    points, targets = random.random((20_000, 2)), np.vstack([random.uniform(-2, 3, (10_000, 2)), [[1e7, 0.5]]])
    y, walked, means = points[:, 0] + random.normal(size=20_000), [], MeanTree.means
    monkeypatch.setattr(MeanTree, "means", lambda *given: walked.append(len(given[1].anchors)) or means(*given))
    got = KernelRegression(0.1).fit(points, y).predict(targets)
    assert walked == [1]
    assert_predictions(got[::200], predict(points, y, targets[::200], 0.1), y)


@pytest.mark.parametrize("degree", [0, 1])
@pytest.mark.parametrize("codes", [3, 1000])
def test_huge_outputs_cost_neither_accuracy_nor_the_fast_pass(codes, degree, monkeypatch):
    points, walked, walk = np.random.default_rng(0).random((3000, 1)), [], KernelMeans.walk
    y = np.where(np.arange(3000) < codes, -1e10, np.sin(9 * points[:, 0]))
    monkeypatch.setattr(KernelMeans, "walk", lambda *given: walked.append(len(given[1])) or walk(*given))
    got = KernelRegression(0.01, degree).fit(points, y).predict(points)
    assert sum(walked) < 100
    assert_predictions(got[::30], predict(points, y, points[::30], 0.01, degree), y)


@pytest.mark.parametrize("dims", [1, 2])
def test_plots_over_many_samples_need_no_transform(dims, monkeypatch):
    points, y, weights = sample(200_000, dims)
    axes = np.meshgrid(*[np.linspace(-8, 8, 60)] * dims)
    y, targets = np.column_stack([y[:, 0], points[:, 0] > 1]), np.stack(axes, axis=-1).reshape(-1, dims)
    monkeypatch.delattr(KernelMeans, "estimate")
    got, rows = KernelRegression(0.3).fit(points, y, weights).predict(targets), slice(0, None, len(targets) // 17)
    assert_predictions(got[rows], predict(points, y, targets[rows], 0.3, 0, weights), y)


def test_planes_are_plain_least_squares_inside_the_data_and_follow_a_line_past_it():
    points = np.random.default_rng(0).random((3000, 2)) * [1, 1000]
    y, bandwidth = np.sin(5 * points[:, 0]), np.array([0.05, 1e7])
    got = KernelRegression(bandwidth, 1).fit(points, y).predict(points[:500])
    assert_predictions(got[:50], predict(points, y, points[:50], bandwidth, 1, ridge=False), y)
    line = KernelRegression([0.1, 100], 1).fit(points, points @ [2, 0.003])
    assert_allclose(line.predict([[1.2, 500], [-0.1, 1100]]), [3.9, 3.1], rtol=1e-6)


def test_singular_planes_fall_back_on_the_directions_that_the_data_has():
    x = np.linspace(0, 1, 50)
    on_a_line = KernelRegression(0.2, 1).fit(np.column_stack([x, x, np.ones(50)]), 3 * x)
    assert_allclose(on_a_line.predict([[0, 0, 1], [0.2, 0.6, 5]]), [0, 1.2], atol=1e-6)
    assert KernelRegression(0.2, 1).fit([[2.0]], [7]).predict([[2], [9]]).tolist() == [7, 7]
    assert_allclose(KernelRegression(0.2, 1).fit(x[:, None], x).predict([[1e9], [-1e300]]), [1, 0], atol=1e-9)


@pytest.mark.parametrize("route", ["loops", "numpy"])
def test_remote_targets_still_tell_their_neighbours_apart(route, request):
    if route == "numpy":
        request.getfixturevalue("uncompiled")
    points, y = [[0, 0], [1, 0], [1, 1], [0.5, 2]], [10, 0, 1, 20]
    targets = [[1e20, 0.75], [1e308, 0.75], [1e308, 1e307], [-1e200, 1e201]]
    beside = 1 / (1 + np.exp(-0.25))
    for degree in (0, 1):
        assert_allclose(KernelRegression(1.0, degree).fit(points, y).predict(targets), [beside, beside, 1, 20])
        narrow = KernelRegression(1e-150, degree).fit([[0], [1e100], [-1e308], [1e308]], [1, 2, 3, 4])
        assert narrow.predict([[4e99], [6e99], [9e307]]).tolist() == [1, 2, 4]


def test_outputs_and_weights_of_any_size():
    points, y, weights = sample(1500, 1)
    targets, y = spread_targets(points, 1000), y[:, :1] * [1e308, 1e-300, 1]
    y[7, 2], weights = 1e12, weights * 10.0 ** np.where(points[:, 0] > 0, 200, -200)
    got = KernelRegression(0.05).fit(points, y, weights).predict(targets)
    assert_predictions(got[::10] / 4, predict(points, y / 4, targets[::10], 0.05, 0, weights), y / 4)


@pytest.mark.parametrize("degree", [0, 1])
def test_nanoseconds_count_in_data_that_spans_years(degree):
    ticks, y = np.arange(0, 600, 3), np.random.default_rng(0).normal(size=(2, 200))
    starts = np.array(["1990-01-01", "2030-01-01"], "datetime64[ns]")
    table = pd.DataFrame({"when": (starts[:, None] + ticks).ravel(), "depth": 0.0})
    model = KernelRegression({"depth": 1, "when": np.timedelta64(10, "ns")}, degree).fit(table, y.ravel())
    asked = pd.DataFrame({"when": [*(starts + 100), np.datetime64("2029-12-01", "ns")], "depth": 0.0})
    wanted = [predict(ticks[:, None] * 1.0, each, [[100.0]], 10, degree)[0] for each in y]
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(asked), [*wanted, y[1, 0]], atol=1e-7)
    with pytest.raises(TypeError, match="duration"):
        KernelRegression(10.0).fit(table, y.ravel())


def test_it_keeps_its_own_copies_and_the_shape_of_y():
    points, y, _ = sample(50, 2)
    model = KernelRegression(0.5).fit(points, y[:, :1])
    before, targets = model.predict(points), points.copy()
    points[:], y[:] = 0, 0
    assert before.shape == (50, 1)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(targets), before)


def test_tensors_come_back_as_tensors():
    torch = pytest.importorskip("torch")
    x = torch.linspace(0, 1, 20)[:, None]
    assert torch.allclose(KernelRegression(degree=1).fit(x, 2 * x[:, 0]).predict(x), 2 * x[:, 0].double(), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "y", "weights", "message"),
    [
        ({"degree": 2}, [1, 2], None, "degree"),
        ({"bandwidth": [1, 2]}, [1, 2], None, "bandwidth"),
        ({}, [1, 2, 3], None, r"y must have shape \(2,\)"),
        ({}, [1, np.nan], None, "y contains NaN"),
        ({}, [1, 2], [1, -1], "Negative"),
    ],
)
def test_bad_input_is_named(options, y, weights, message):
    with pytest.raises(ValueError, match=message):
        KernelRegression(**options).fit([[0], [1]], y, weights)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("model", [KernelRegression(), KernelRegression(3.0, degree=1)], ids=str)
def test_scikit_learns_checks(model):
    check_estimator(model)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    rows=st.lists(st.tuples(*[st.sampled_from([0, 0, 1, 1.001, 2, -7.5, 300])] * 3), min_size=1, max_size=70),
    bandwidth=st.sampled_from([0.01, 1, 1e4]),
    degree=st.sampled_from([0, 1]),
)
def test_any_small_table_matches_the_definition(rows, bandwidth, degree):
    table = np.array(rows, float)
    points, y, targets = table[:, :2], table[:, 2], np.vstack([table[:5, :2], table[:5, 1:] * 1.3 + 0.1])
    got = KernelRegression(bandwidth, degree).fit(points, y).predict(targets)
    assert_allclose(got, predict(points, y, targets, bandwidth, degree), rtol=1e-6, atol=1e-6 * np.ptp(y))

"""The Gaussian and Epanechnikov kernels, adaptive bandwidths and basins, against plain iteration."""

import pickle

import numpy as np
import pytest
from numpy.random import RandomState
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from gpufgt import MeanShift, mean_shift
from gpufgt._arrays import to_host
from gpufgt._devices import choose_device
from gpufgt.cluster.landscape import Landscape
from gpufgt.cluster.thinning import _ordered_bits

PROFILES = {
    "gaussian": lambda squares: np.exp(-0.5 * (squares - squares.min(axis=1, keepdims=True))),
    "epanechnikov": lambda squares: np.maximum(1 - squares, 0),
    "flat": lambda squares: 1.0 * (squares <= 1),
}


def iterate(points, seeds, bandwidth, kernel, weights=1.0, scales=1.0, steps=500):
    for _ in range(steps):
        squares = cdist(seeds / bandwidth, points / bandwidth, "sqeuclidean") / scales**2
        pulls = PROFILES[kernel](squares) * weights / scales ** (points.shape[1] + 2)
        seeds = pulls @ points / pulls.sum(axis=1, keepdims=True)
    return seeds


def test_the_reported_mode(device, request):
    for copies in (1, 300 if request.node.get_closest_marker("hostcuda") else 25_000):
        points = np.tile([[0], [0], [0], [0.9]], (copies, 1))
        centers, _ = mean_shift(points, bandwidth=1, kernel="gaussian", device=device)
        assert_allclose(centers, [[0.18752378]], atol=2e-8)


@pytest.mark.parametrize(("kernel", "width"), [("gaussian", 0.5), ("epanechnikov", 1.5)])
def test_weighted_basins_with_a_bandwidth_for_each_axis(kernel, width, device, to_device):
    points = make_blobs(120, centers=[[0, 0], [5, 0], [3, 4]], cluster_std=[1.2, 0.3, 0.6], random_state=0)[0] * [1, 10]
    weights, bandwidth = RandomState(0).rand(120), width * np.array([1, 10])
    given = to_device(points.copy())
    model = MeanShift(bandwidth=bandwidth, kernel=kernel, assign="basin").fit(given, sample_weight=weights)
    centers, ends = to_host(model.cluster_centers_), iterate(points, points, bandwidth, kernel, weights)
    distances = cdist(ends / bandwidth, centers / bandwidth)
    assert distances.min(axis=0).max() < 1e-5
    assert distances.min(axis=1).max() <= 1
    assert_array_equal(to_host(model.labels_), distances.argmin(axis=1))
    given += 100
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(points), to_host(model.labels_))


@pytest.mark.parametrize("kernel", PROFILES)
def test_adaptive_centres_are_fixed_points(kernel, device):
    points = make_blobs(100, centers=[[0, 0], [9, 0]], cluster_std=[1.5, 0.3], random_state=0)[0]
    bandwidth = 0.7 if kernel == "gaussian" else 2
    pilot = PROFILES[kernel.replace("flat", "epanechnikov")](cdist(points, points, "sqeuclidean") / bandwidth**2).sum(1)
    scales = np.sqrt(np.exp(np.log(pilot).mean()) / pilot)
    centers, _ = mean_shift(points, bandwidth=bandwidth, kernel=kernel, adaptive=True, device=device)
    assert_allclose(iterate(points, centers, bandwidth, kernel, scales=scales), centers, atol=1e-5)
    assert_allclose(centers, [[9, 0], [0, 0]], atol=1)


@pytest.mark.parametrize(("kernel", "gap"), [("gaussian", 1.5), ("gaussian", 1.001), ("epanechnikov", 0.8)])
@pytest.mark.parametrize("start", [[0, 0], [0, 0.4]])
def test_a_path_that_stops_on_a_saddle_climbs_on(kernel, gap, start, device):
    points = np.array([[-gap, 0], [gap, 0]])
    centers, _ = mean_shift(points, bandwidth=1, kernel=kernel, seeds=[start], device=device)
    assert_allclose(abs(centers), iterate(points, points[1:], 1, kernel, steps=5000), atol=1e-5)


def test_many_ends_among_which_some_are_saddles():
    middles = 100 * RandomState(0).randn(150, 8)
    points = np.concatenate([middles + 2 * np.eye(8)[3], middles - 2 * np.eye(8)[3]])
    centers, _ = mean_shift(points, bandwidth=1, kernel="gaussian", seeds=np.vstack([points[:100], middles[100:]]))
    assert len(centers) == 150
    assert_allclose(cdist(centers, middles).min(axis=1), 1.9986513, atol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("gap", [0.9999, 1.00005, 1.0002, 1.0005])
def test_twin_maxima_that_have_barely_parted(gap):
    centers, _ = mean_shift([[-gap, 0], [gap, 0]], bandwidth=1, kernel="gaussian")
    assert abs(centers[0, 0]) == pytest.approx(np.sqrt(6 * max(gap - 1, 0)), abs=1e-3)


def test_a_minimum_a_level_top_and_a_ring():
    centers, _ = mean_shift([[-2], [2]], bandwidth=1, kernel="gaussian", seeds=[[0]])
    assert_allclose(abs(centers), [[1.99865]], atol=1e-5)
    centers, _ = mean_shift([[-1], [1]], bandwidth=1, kernel="gaussian")
    assert_allclose(centers, [[0]], atol=0.01)
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    centers, _ = mean_shift(3 * np.c_[np.cos(angles), np.sin(angles)], bandwidth=1, kernel="gaussian", seeds=[[0, 0]])
    assert np.linalg.norm(centers) == pytest.approx(2.816, abs=0.01)


def test_a_seed_far_in_the_tail_and_timestamps(device):
    points = np.c_[[0, 0, 0, 0.875]]
    wanted = iterate(points, points[:1], 1, "gaussian")
    centers, _ = mean_shift(points + 1.7e12, bandwidth=1, kernel="gaussian", seeds=[[1.7e12 + 500]], device=device)
    assert_allclose(centers - 1.7e12, wanted, atol=5e-4)


def test_every_point_a_seed_on_the_fast_path(device, request):
    count = 1050 if request.node.get_closest_marker("hostcuda") else 30_000
    points, truth = make_blobs(count, centers=[[0, 0], [9, 0], [0, 9]], cluster_std=[1.5, 0.5, 1], random_state=0)
    nearest, basin = (
        MeanShift(bandwidth=0.8, kernel="gaussian", assign=each, device=device) for each in ("nearest", "basin")
    )
    centers = nearest.fit(points).cluster_centers_
    assert_allclose(iterate(points, centers, 0.8, "gaussian", steps=60), centers, atol=1e-5)
    assert_allclose(basin.fit(points).cluster_centers_, centers, atol=1e-5)
    assert adjusted_rand_score(truth, basin.labels_) > 0.99
    # The two rules differ only near the borders, so that is where to look.
    rows = np.flatnonzero(nearest.labels_ != basin.labels_)[:20]
    assert_allclose(iterate(points, points[rows], 0.8, "gaussian", steps=100), centers[basin.labels_[rows]], atol=1e-3)


@pytest.mark.parametrize(("dims", "count", "width"), [(1, 4000, 0.001), (2, 3000, 0.02), (3, 2000, 0.06)])
def test_thinning_keeps_every_mode_of_a_rough_density_for_a_share_of_the_steps(dims, count, width, monkeypatch):
    points, taken, steps = RandomState(dims).rand(count, dims), [], Landscape.steps
    monkeypatch.setattr(Landscape, "steps", lambda *args: taken.append(len(args[1])) or steps(*args))
    every = MeanShift(bandwidth=width, kernel="gaussian", assign="basin").fit(points).cluster_centers_
    in_full = sum(taken)
    thinned = MeanShift(bandwidth=width, kernel="gaussian").fit(points).cluster_centers_
    assert len(every) > 50
    assert_allclose(thinned, every, atol=1e-4 * width)
    assert sum(taken) - in_full < in_full / 3


def test_errors_in_the_steps_do_not_thin_out_a_lone_sample(monkeypatch):
    random, steps = RandomState(0), Landscape.steps
    lone = 50 + 8.0 * np.argwhere(np.ones((20, 20)))

    def with_errors(self, points, rtol):
        return steps(self, points, rtol) + rtol * random.uniform(-0.5, 0.5, (len(points), 3))

    monkeypatch.setattr(Landscape, "steps", with_errors)
    centers, _ = mean_shift(np.r_[lone, 40 * random.rand(2000, 2)], bandwidth=1, kernel="gaussian")
    assert cdist(lone, centers).min(axis=1).max() < 1e-5


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_the_default_bandwidth_finds_blobs(kernel):
    points, truth = make_blobs(300, centers=[[1, 1], [-1, -1], [1, -1]], cluster_std=0.3, random_state=0)
    assert adjusted_rand_score(truth, MeanShift(kernel=kernel).fit_predict(points)) > 0.98


def test_extrapolated_steps_follow_the_plain_path(device, to_device):
    # On a bowl, each plain step covers the same share of the way to the middle.
    loops, unit = choose_device(device).points, np.array([2.0, 0.5])
    rates, start = np.array([0.01, 0.004]), np.array([[6.0, -3.0]])
    points, memory, taken, calls, moving = to_device(start.copy()), to_device(np.zeros((1, 3))), 0.0, 0, True
    while moving and calls < 100:
        steps = np.column_stack([[0.0], -rates * to_host(points) / unit])
        moving = bool(loops.advance_smooth(to_device(steps), points, memory, unit, (0.25, 0.5, 1e-3, 1e-9))[0])
        taken, calls = taken + to_host(memory)[0, 0], calls + 1
        assert_allclose(to_host(points) / unit, start * (1 - rates) ** taken / unit, atol=0.03)
    assert calls < 70 and taken > 1500
    assert 1e-5 < np.linalg.norm(to_host(points) / unit) < 1e-3


def test_an_extrapolated_move_is_the_sum_of_its_steps(device, to_device):
    # Steps of length 0.05 that change by a constant each time: five of them make up the stride.
    steps, trends = np.array([[0.03, 0.04], [0, -0.05], [-0.04, 0.03]]), RandomState(0).randn(3, 2) / 1000
    points, memory = to_device(np.ones((3, 2))), to_device(np.column_stack([[1, 1, 1], steps - trends]))
    table, unit = to_device(np.column_stack([[0, 0, 0], steps])), np.array([2.0, 0.5])
    choose_device(device).points.advance_smooth(table, points, memory, unit, (0.25, 0.5, 1e-3, 1e-9))
    assert_allclose(to_host(points), 1 + unit * sum(steps + turn * trends for turn in range(5)))


def test_the_highest_seed_of_a_cell_is_found_to_the_last_bit(device, to_device):
    rising = np.array([-np.inf, -1e300, -1 - 2**-52, -1, -1e-300, 0, 1e-300, 1, 1 + 2**-52, 1e300])
    keys, xp = _ordered_bits(to_device(rising)), choose_device(device).xp
    assert (keys[1:] > keys[:-1]).all()
    highest = xp.zeros(5, np.uint64)
    xp.maximum.at(highest, xp.arange(10) // 2, keys)
    assert_array_equal(to_host(highest), to_host(keys)[1::2])

"""The tree and its Gaussian walks, on every device."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufgt._arrays import to_host
from gpufgt._devices import CPU, choose_device
from gpufgt.transform.tails.tree import Tree
from tests.reference import assert_logs, assert_within, direct_logs, direct_sum
from tests.tails.clouds import KINDS, cloud


def build(device, points, weights, bandwidth, scales=None):
    device = choose_device(device)
    scales = None if scales is None else device.asarray(scales)
    return Tree(device.asarray(points), device.asarray(weights), bandwidth, device, scales)


def scene(kind, dims, count=700, scaled=False, seed=0):
    rng = np.random.default_rng(seed)
    points = cloud(kind, rng, count, dims)
    near = points[rng.integers(count, size=24)]
    targets = near + rng.standard_normal(near.shape) * np.repeat([0, 0.5, 3, 100], 6)[:, None]
    weights = rng.random(count) * (rng.random(count) < 0.9)
    weights[-1] = 1
    scales = np.exp(rng.uniform(-1.5, 1.5, count)) if scaled else None
    return points, targets, weights, rng.uniform(0.4, 1.6, dims), scales


def check_gauss(tree, points, targets, weights, bandwidth, scales, eps, target_scales=None):
    values, gradients = direct_sum(points, targets, weights, bandwidth, scales, target_scales)
    lowest_peak = abs(weights).max(axis=0) if target_scales is not None else None
    if lowest_peak is None:
        probes = points[:: 1 + len(points) // 50]
        lowest_peak = direct_sum(points, probes, abs(weights), bandwidth, scales)[0].max(axis=0)
    allowed = max(eps, 1e-13) * lowest_peak
    narrowest = bandwidth * (1 if scales is None else scales.min())
    narrowest = narrowest if target_scales is None else narrowest * target_scales[:, None, None]
    assert_within(tree.gauss_sums(targets, eps, target_scales=target_scales), values, allowed)
    both = to_host(tree.gauss_sums(targets, eps, gradient=True, target_scales=target_scales))
    assert_within(both[:, :, 0], values, allowed)
    assert_within(both[:, :, 1:], gradients, allowed[:, None] / narrowest)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("rtol", "scaled"), [(1e-2, False), (1e-6, True), (0, False)])
def test_log_sums(device, kind, rtol, scaled):
    points, targets, weights, bandwidth, scales = scene(kind, 2, scaled=scaled)
    bandwidth, target_scales = bandwidth / 4, np.geomspace(0.1, 10, len(targets)) if scaled else None
    tree = build(device, points, weights, bandwidth, scales)
    wanted = direct_logs(points, targets, weights, bandwidth, scales, target_scales)
    narrowest = bandwidth * scales.min() * target_scales[:, None] if scaled else bandwidth
    for gradient in (False, True):
        assert_logs(
            tree.log_sums(targets, rtol, gradient=gradient, target_scales=target_scales), wanted, rtol, narrowest
        )


@pytest.mark.parametrize("kind", ["outliers", "duplicates"])
def test_a_source_is_left_out(device, to_device, kind):
    points, _, weights, bandwidth, _ = scene(kind, 2)
    weights[5], rows = 1e30, np.arange(30)
    got = build(device, points, weights, bandwidth).log_sums(points[rows], 1e-6, gradient=True, exclude=to_device(rows))
    assert_logs(got, direct_logs(points, points[rows], weights, bandwidth, exclude=rows), 1e-6, bandwidth)


def test_a_far_source_counts_for_the_gradient_before_it_counts_for_the_sum(device):
    points = np.repeat([[0.0], [35.0]], 32, axis=0)
    weights = np.repeat([1e-250, 1e-250 * 5e-8 * np.exp(35**2 / 2)], 32) * 1e-30
    got = build(device, points, weights, np.ones(1)).log_sums(points[:1], 1e-6, gradient=True)
    assert_logs(got, direct_logs(points, points[:1], weights, 1.0), 1e-6, 1.0)


def test_weights_across_the_whole_range_of_floats(device):
    points, targets, _, bandwidth, _ = scene("normal", 2)
    weights = 10.0 ** np.random.default_rng(2).uniform(-320, 308, len(points))
    weights[:3] = 1.7e308
    got = build(device, points, weights, bandwidth / 30).log_sums(targets, 1e-6)
    assert_logs(got, direct_logs(points, targets, weights, bandwidth / 30), 1e-6)


def test_an_empty_sum_has_log_minus_infinity_and_no_slope(device):
    got = build(device, np.zeros((40, 2)), np.zeros(40), np.ones(2)).log_sums(np.ones((1, 2)), 1e-6, gradient=True)
    np.testing.assert_array_equal(to_host(got), [[-np.inf, 0, 0]])


@pytest.mark.parametrize(
    ("kind", "eps", "scaled"), [("outliers", 1e-3, False), ("offset", 1e-12, True), ("square", 0, False)]
)
def test_gauss_sums(device, kind, eps, scaled):
    points, targets, _, bandwidth, scales = scene(kind, 5, 400, scaled)
    weights = np.random.default_rng(3).standard_normal((400, 5)) * [1, 1e-9, 1e9, 1, 1]
    tree, target_scales = build(device, points, weights, bandwidth / 2, scales), np.geomspace(2, 0.5, 12)
    check_gauss(tree, points, targets[:12], weights, bandwidth / 2, scales, eps, target_scales if scaled else None)


def test_a_crowd_just_past_the_cutoff_stays_within_eps():
    # Sources a bandwidth apart on a sphere: P is small, and all of them are skipped at once.
    directions = np.random.default_rng(4).standard_normal((3000, 12))
    for radius in (4.0, 4.5, 5.0, 5.5, 6.0):
        points = np.repeat(radius * directions / np.linalg.norm(directions, axis=1)[:, None], 32, axis=0)
        got = build("cpu", points, np.ones(len(points)), np.ones(12)).gauss_sums(np.zeros((1, 12)), 1e-2)
        assert abs(got[0, 0] - len(points) * np.exp(-(radius**2) / 2)) <= 1e-2 * 32


@pytest.mark.parametrize("kind", ["square", "outliers", "offset"])
def test_leaves_are_compact(device, kind):
    points = cloud(kind, np.random.default_rng(5), 4100, 2) * [1, 1000]
    tree = build(device, points, np.ones(4100), np.array([0.01, 10]))
    assert tree.visited_share(tree.device.asarray(points), 1e-6) < 0.04
    assert tree.visited_share(tree.device.asarray(points), 0) == 1


def test_wide_and_narrow_sources_do_not_share_leaves(device):
    rng = np.random.default_rng(6)
    points, scales = rng.random((4096, 2)), np.where(rng.random(4096) < 0.1, 1000.0, 1.0)
    tree = build(device, points, np.ones(4096), np.full(2, 0.002), scales)
    assert tree.visited_share(tree.device.asarray(points), 1e-6) < 0.3


def test_a_tree_too_large_for_one_thread_holds_every_point_once():
    points = np.random.default_rng(7).random((70_001, 2))
    tree = Tree(points, np.arange(70_001.0), np.ones(2) * 2, CPU)
    np.testing.assert_array_equal(np.sort(tree.order), np.arange(70_001))
    assert Tree(points, np.ones(70_001), np.full(2, 1e-3), CPU).visited_share(points, 1e-6) < 0.004


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.sampled_from(KINDS), st.integers(1, 9), st.integers(1, 600), st.booleans(), st.integers(0, 99))
def test_any_shape(kind, dims, count, scaled, seed):
    points, targets, weights, bandwidth, scales = scene(kind, dims, count, scaled, seed)
    tree = Tree(np.asfortranarray(points), weights, bandwidth, CPU, scales)
    check_gauss(tree, points, targets, weights[:, None], bandwidth, scales, 1e-5)
    wanted, narrowest = (direct_logs(points, targets, weights, bandwidth, scales), bandwidth / (5 if scaled else 1))
    assert_logs(tree.log_sums(targets, 1e-4, gradient=True), wanted, 1e-4, narrowest)

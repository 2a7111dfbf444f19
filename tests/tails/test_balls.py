"""Sums over balls: for lone targets, for packets that share a walk, and for shells that are sorted."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.neighbors import KDTree

from gpufgt._arrays import to_host
from gpufgt._devices import choose_device
from gpufgt.transform.tails import ball_tree
from gpufgt.transform.tails.ball_tree import BallTree
from tests.reference import assert_within
from tests.tails.clouds import KINDS, cloud
from tests.tails.test_tree import scene


def build(device, points, weights, bandwidth, scales=None):
    device = choose_device(device)
    scales = None if scales is None else device.asarray(scales)
    return BallTree(device.asarray(points), device.asarray(weights), bandwidth, device, scales)


def check(tree, points, targets, weights, bandwidth, scales=None, exclude=None, shifts=(False, True)):
    """All the targets are summed, and some fifty of them checked."""
    rows = np.unique(np.linspace(0, len(targets) - 1, 50).astype(int))
    offsets = points - targets[rows, None]
    squares = ((offsets / bandwidth) ** 2).sum(axis=2) / (1 if scales is None else scales**2)
    if exclude is not None:
        squares[np.arange(len(rows)), exclude[rows]] = np.inf
        exclude = tree.device.asarray(exclude)
    for flat, terms in ((True, squares <= 1), (False, np.maximum(1 - squares, 0))):
        terms = terms * weights
        wanted = np.column_stack([terms.sum(axis=1), np.einsum("ij,ijd->id", terms, offsets)])
        for shift in shifts:
            found = to_host(tree.ball_sums(targets, flat=flat, shift=shift, exclude=exclude))
            assert_within(found[rows], wanted[:, : found.shape[1]], 1e-10)


def crowd(points, count, spread, seed=0):
    """Targets in two tight clumps, and a few that are scattered."""
    rng = np.random.default_rng(seed)
    centres = np.r_[points[rng.integers(2, size=count - 20)], points[:20]]
    return centres + spread * rng.standard_normal(centres.shape)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scaled", [False, True])
def test_lone_targets(device, kind, scaled):
    points, targets, weights, bandwidth, scales = scene(kind, 2, 1500, scaled)
    check(build(device, points, weights, bandwidth, scales), points, targets, weights, bandwidth, scales)


@pytest.mark.parametrize("scaled", [False, True])
def test_packets(device, scaled):
    points, _, weights, bandwidth, scales = scene("normal", 2, 2100, scaled)
    tree, targets = build(device, points, weights, bandwidth, scales), crowd(points, 523, 0.05)
    exclude = np.arange(len(targets)) % 40 if scaled else None
    check(tree, points, targets, weights, bandwidth, scales, exclude)


@pytest.mark.parametrize(("step", "radius"), [(1.0, 5.0), (0.1, 0.5), (0.1, 0.3), (0.7, 3.5)])
def test_points_on_the_sphere_fall_as_in_scikit_learn(device, step, radius, request):
    count, targets = (900, 30) if request.node.get_closest_marker("hostcuda") else (4000, 4000)
    points = np.random.default_rng(1).integers(0, 14, (count, 2)) * step
    tree, targets = build(device, points, np.ones(count), np.full(2, radius)), points[:targets]
    closed, opened = (to_host(tree.ball_sums(targets, closed=flag))[:200, 0] for flag in (True, False))
    single_leaf = KDTree(points, leaf_size=len(points))
    np.testing.assert_array_equal(closed, single_leaf.query_radius(targets[:200], radius, count_only=True))
    distances = np.sqrt(((points - targets[:200, None]) ** 2).sum(axis=2))
    np.testing.assert_array_equal(opened, (distances < radius).sum(axis=1))
    assert (closed > opened).any() or step != 1


def test_whole_numbers_give_whole_moments_however_the_targets_are_packed():
    points = np.random.default_rng(2).integers(0, 200, (20_000, 2)).astype(float)
    tree = build("cpu", points, np.ones(len(points)), np.full(2, 25.0))
    alone = np.concatenate([tree.ball_sums(part, shift=True) for part in np.split(points, 50)])
    np.testing.assert_array_equal(tree.ball_sums(points, shift=True), alone)


def test_a_far_outlier_in_the_shell_changes_nothing():
    points = np.random.default_rng(3).random((6000, 2))
    points[::100] *= 1e305
    tree, weights = build("cpu", points, np.ones(6000), np.full(2, 0.3)), np.ones(6000)
    with np.errstate(over="ignore"):
        check(tree, points, points, weights, np.full(2, 0.3), shifts=[False])


def test_a_packet_saves_a_card_most_of_its_arithmetic(hostcuda, monkeypatch):
    points = np.random.default_rng(4).random((4000, 2))
    tree, targets = build("cuda", points, np.ones(4000), np.full(2, 0.3)), 0.5 + points[:512] / 20

    def float64_instructions():
        with hostcuda.counting() as works:
            sums = tree.ball_sums(targets, shift=True).get()
        return sums, sum(work.issued_float64 for work in works if work.name.startswith("ball_sums"))

    together, shared = float64_instructions()
    monkeypatch.setattr("gpufgt._cuda.runs.LAUNCH_SECONDS", 2e-3)
    hostcuda.reset_counters()
    np.testing.assert_array_equal(tree.ball_sums(targets, shift=True).get(), together)
    assert hostcuda.launched.count("ball_sums") > 1
    monkeypatch.undo()
    monkeypatch.setattr(ball_tree, "_FEWEST_SORTED_TARGETS", 10**9)
    assert shared < float64_instructions()[1] / 3


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.sampled_from(KINDS),
    st.sampled_from([1, 2, 2, 3, 4, 9]),
    st.sampled_from([1, 33, 600, 2500, 6000]),
    st.booleans(),
    st.sampled_from(["own", "crowd", "left out"]),
    st.integers(0, 99),
)
def test_any_shape(kind, dims, count, scaled, where, seed):
    rng = np.random.default_rng(seed)
    points, weights = cloud(kind, rng, max(count, 20), dims), rng.random(max(count, 20)) ** 4
    bandwidth, scales = rng.uniform(0.2, 1.2, dims), np.exp(rng.uniform(-1, 1, len(points))) if scaled else None
    targets = crowd(points, 1500, 0.1, seed) if where == "crowd" else points
    exclude = np.arange(len(points)) if where == "left out" else None
    tree = build("cpu", np.asfortranarray(points), weights, bandwidth, scales)
    check(tree, points, targets, weights, bandwidth, scales, exclude)

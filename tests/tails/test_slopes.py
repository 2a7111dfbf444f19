"""Weights whose logs are steep and smooth, as in optimal transport."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

from gpufgt._cpu.tails.tree_log import LoneWalks
from gpufgt._devices import CPU, choose_device
from gpufgt.transform.tails.logarithm import LogSum
from gpufgt.transform.tails.passes import FastPasses
from gpufgt.transform.tails.tilted import tilted_log_sums
from gpufgt.transform.tails.tree import Tree
from tests.reference import assert_logs
from tests.tails.clouds import KINDS, cloud


def transport(rng, count, dims, width):
    """Sources, and log weights under which a target t draws on the sources near 1.5 t + 0.7."""
    points = 1.5 * rng.random((count, dims)) + 0.7
    return points, ((points**2 / 2 - (points**2 / 2 - 0.7 * points) / 1.5) / width**2).sum(axis=1)


def direct(points, targets, logs, width):
    offsets = (points - targets[:, None]) / width
    exponents = logs - 0.5 * (offsets**2).sum(axis=2)
    return logsumexp(exponents, axis=1), np.einsum("ij,ijk->ik", softmax(exponents, axis=1), offsets) / width


@pytest.mark.parametrize("dims", [2, 3])
def test_the_tree_and_its_cells_follow_the_slopes(device, dims):
    rng, there, width = np.random.default_rng(dims), choose_device(device), 0.04
    points, logs = transport(rng, 2500, dims, width)
    logs[::7] = -np.inf
    tree = Tree(there.asarray(points), there.asarray(logs), np.full(dims, width), there, logs=True)
    assert tree.log_masses.slopes is not None
    targets = np.r_[0.5 + 0.02 * rng.random((64, dims)), rng.uniform(-1, 2, (40, dims))]
    wanted = direct(points, targets, logs, width)
    assert_logs(tree.log_sums(targets, 1e-6, gradient=True), wanted, 1e-6, width)
    if dims == 2:
        assert_logs(tilted_log_sums(tree, targets[:64], 1e-6, True), [part[:64] for part in wanted], 1e-6, width)


def test_a_walk_meets_few_leaves_however_steep_the_weights():
    points, logs = transport(np.random.default_rng(0), 50_000, 2, 0.001)
    tree = Tree(points, logs, np.full(2, 0.001), CPU, logs=True)
    walks = LoneWalks(tree.geometry, tree.log_masses, tree.unit, np.full((1, 2), 0.4), None, None, 1e-6, False)
    assert walks.sum_rows(np.arange(1))[0] < 20


def test_no_plain_pass_is_made_that_would_certify_little(monkeypatch):
    rng = np.random.default_rng(0)
    (points, logs), targets = transport(rng, 5000, 2, 0.05), rng.random((2000, 2))
    monkeypatch.setattr(FastPasses, "_plain", None)
    got = LogSum(points, logs, np.full(2, 0.05), CPU, logs=True).evaluate(targets, 1e-3, gradient=True)
    assert_logs(got[:100], direct(points, targets[:100], logs, 0.05), 1e-3, 0.05)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 3), st.floats(0, 3), st.floats(0, 30))
def test_any_slopes_give_true_bounds(seed, dims, steepness, noise):
    rng = np.random.default_rng(seed)
    points = cloud(KINDS[seed % len(KINDS)], rng, 2500, dims)
    middle = np.median(points, axis=0)
    logs = 10**steepness * np.sin(points - middle) @ rng.standard_normal(dims) + noise * rng.random(2500)
    targets = middle + 3 * rng.standard_normal((30, dims))
    got = Tree(points, logs, np.full(dims, 0.1), CPU, logs=True).log_sums(targets, 1e-6, gradient=True)
    assert_logs(got, direct(points, targets, logs, 0.1), 1e-6, 0.1)

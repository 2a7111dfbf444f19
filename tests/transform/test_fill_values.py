"""Many points at a fill value: the answers hold, and no route meets the pile pair by pair."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufgt import GaussTransform, gauss_transform
from gpufgt.transform.tails import piles
from tests.reference import assert_contract, assert_logs, assert_within, direct_logs, direct_sum, peak, spread

FILLS = [-9999.0, 1e15, 1e20, 9.97e36, -1e308, 1e308]


def filled(rng, count, dims, fills, share=0.25, whole_rows=False):
    points = rng.standard_normal((count, dims))
    shape = (count, 1 if whole_rows else dims)
    return np.where(rng.random(shape) < share, rng.choice(fills, shape), points)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**32),
    dims=st.integers(1, 3),
    fills=st.lists(st.sampled_from(FILLS), min_size=1, max_size=3),
    shares=st.tuples(*[st.sampled_from([0, 0.25, 1])] * 2),
    whole_rows=st.booleans(),
    stray=st.sampled_from([0.0, 30.0, 1e7, 1e30, -9999.5]),
    offset=st.sampled_from([0.0, -1e12]),
)
def test_values_and_gradients_hold_wherever_the_fills_are(seed, dims, fills, shares, whole_rows, stray, offset):
    rng = np.random.default_rng(seed)
    sources, targets = (filled(rng, 400, dims, fills, share, whole_rows) + offset for share in shares)
    sources[0], weights = stray, rng.standard_normal(400)
    targets[:80] = offset + np.linspace(0, 40, 80)[:, None]  # across the places to which piles are moved
    field = GaussTransform(sources, weights, bandwidth=0.5, method="near", device="cpu")
    (values, gradients), allowed = direct_sum(sources, targets, weights, 0.5), 1e-6 * peak(sources, weights, 0.5)
    assert_within(field(targets), values, allowed)
    assert_within(field.gradient(targets), gradients, allowed / 0.5)


@pytest.mark.parametrize("kinds", ["ff", "fd"])
def test_piles_move_on_every_device(device, kinds):
    rng = np.random.default_rng(0)
    sources, targets = (filled(rng, 403, 2, [-9999, 2.0**120]).astype(kind) for kind in kinds)
    targets[:60, 1] = np.linspace(0, 30, 60)
    got = gauss_transform(sources, targets, bandwidth=0.5, eps=1e-3, method="near", device=device)
    assert_within(got, direct_sum(sources, targets, np.ones(403), 0.5)[0], 1e-3 * peak(sources, None, 0.5))


@pytest.mark.parametrize("side", [0, 1])
def test_a_point_beside_a_pile_that_the_sample_misses_still_counts(device, side):
    points = [filled(np.random.default_rng(seed), 1000, 1, [-9999]) for seed in (1, 2)]
    points[side][501], weights = -9999.25, np.where(np.arange(1000) == 501, 300.0, 1.0)
    got = gauss_transform(*points, weights, bandwidth=0.5, eps=1e-3, method="near", device=device)
    assert_within(got, direct_sum(*points, weights, 0.5)[0], 1e-3 * peak(points[0], weights, 0.5))


def test_a_pile_too_large_to_sum_pair_by_pair():
    points = filled(np.random.default_rng(3), 450_000, 2, [9.97e36], whole_rows=True)
    assert_contract(gauss_transform(points, points, bandwidth=0.1, device="cpu"), points, points, None, 0.1, 1e-6)


@pytest.mark.parametrize("whole_rows", [False, True])
def test_piles_above_three_dimensions_lose_an_axis(whole_rows):
    rng = np.random.default_rng(4)
    sources, targets = (filled(rng, 1500, 5, [1e20], whole_rows=whole_rows) for _ in range(2))
    weights, rows = rng.standard_normal((1500, 2)), spread(1500)
    field = GaussTransform(sources, weights, bandwidth=0.5, method="near", device="cpu")
    (values, gradients), allowed = direct_sum(sources, targets[rows], weights, 0.5), 1e-6 * peak(sources, weights, 0.5)
    assert_within(field(targets)[rows], values, allowed)
    assert_within(field.gradient(targets)[rows], gradients, allowed[:, None] / 0.5)


@pytest.mark.parametrize(("dims", "source_share"), [(1, 0), (2, 0), (2, 0.25), (4, 0.25)])
def test_logs_at_a_pile_need_no_walk(monkeypatch, dims, source_share):
    rng, served, serve = np.random.default_rng(5), [], piles.logs_at_pile
    sources, targets = filled(rng, 1200, dims, [1e20], source_share), filled(rng, 1200, dims, [1e20, -9999], 0.4)
    weights = rng.random(1200) * (sources[:, 0] > -2)
    monkeypatch.setattr(piles, "logs_at_pile", lambda *given: served.append(given[-1].shape) or serve(*given))
    got = GaussTransform(sources, weights, bandwidth=0.5, device="cpu").log(targets)
    assert_logs(got, direct_logs(sources, targets, weights, 0.5), 1e-6)
    assert sum(count for count, axes in served if axes == dims - 1) >= (targets == -9999).any(axis=1).sum()


def test_logs_at_a_pile_on_every_device(device):
    sources, targets = (filled(np.random.default_rng(count), count, 2, [1e20], count / 1000) for count in (50, 400))
    got = GaussTransform(sources, bandwidth=0.5, device=device).log(targets)
    assert_logs(got, direct_logs(sources, targets, np.ones(50), 0.5), 1e-6)

"""The routes that spare a short script the wait for Numba: when they are taken, and that they keep the contract."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpufgt
from gpufgt._cpu import ledger
from gpufgt._cpu.points import groups, modes, neighbors, uncompiled
from gpufgt._threads import run_as_job
from gpufgt.transform.core.pairs import Pairs
from gpufgt.transform.core.planned import PlannedSum
from tests.reference import assert_contract, assert_logs, direct_logs, direct_sum

new_process = pytest.mark.usefixtures("uncompiled")
seeds = st.integers(0, 2**32 - 1)
shapes = st.sampled_from([(1, 40_000), (5, 7), (300, 500), (4500, 30), (70_000, 2)])  # one block, or several each way
quickly = settings(max_examples=15, derandomize=True, deadline=None)


@new_process
def test_loops_load_once_numpy_has_taken_as_long():
    assert [ledger.numpy_serves(loops, 0.4) for loops in "abab"] == [True, True, True, False]
    assert not ledger.numpy_serves("b", 0)
    assert [ledger.numpy_serves("c", 0.2) for _ in range(2)] == [True, False]


@new_process
def test_a_question_or_a_job_leaves_the_account_alone():
    assert not ledger.numpy_serves("a", math.inf, charge=False)
    assert not run_as_job(ledger.numpy_serves, "a", 0.1)
    assert ledger.numpy_serves("a", 1.45)


@new_process
def test_repeated_calls_switch_to_the_loops_and_keep_the_contract(monkeypatch):
    monkeypatch.setattr(ledger, "_FIRST_LOAD_SECONDS", 0.01)
    points, loaded = np.random.default_rng(0).normal(size=(700, 2)), []
    for _ in range(8):
        assert_contract(gpufgt.gauss_transform(points, points, bandwidth=0.2), points, points, None, 0.2, 1e-6)
        loaded.append(ledger.has_loaded("direct"))
    assert (loaded[0], loaded[-1]) == (False, True)


@new_process
def test_loaded_float64_loops_stand_in_for_float32_ones_until_those_pay(monkeypatch):
    monkeypatch.setattr(ledger, "_FIRST_LOAD_SECONDS", 0)
    planned, plan = [], PlannedSum._plan

    def spy(self, targets, *rest):
        planned.append((targets.dtype.name, self._eps < 1e-4))
        return plan(self, targets, *rest)

    monkeypatch.setattr(PlannedSum, "_plan", spy)
    points = np.random.default_rng(0).random((70_000, 2), np.float32)
    for dtype, eps, price in (float, 1e-6, 1), (float, 1e-3, 1), (np.float32, 1e-3, 1), (np.float32, 1e-3, 0):
        monkeypatch.setattr(ledger, "_FURTHER_LOAD_SECONDS", price)
        result = gpufgt.gauss_transform(points.astype(dtype), points.astype(dtype), bandwidth=0.1, eps=eps)
        assert result.dtype == dtype
        assert_contract(result, points, points, None, 0.1, eps)
    assert planned == [("float64", True)] * 3 + [("float32", False)]


@new_process
def test_subnormal_weights_lose_no_digits_in_numpy():
    points = np.random.default_rng(0).normal(size=(1000, 1))
    faint = gpufgt.gauss_transform(points, points, np.full(1000, 5e-324), bandwidth=1.0)
    np.testing.assert_allclose(faint / 5e-324, gpufgt.gauss_transform(points, points, bandwidth=1.0), atol=1)


def some_pairs(seed, shape, dims, scaled):
    random = np.random.default_rng(seed)
    sources, targets = (1e6 + random.standard_t(2, (count, dims)) for count in shape)
    scales = [random.uniform(0.5, 2, count) if scaled else None for count in shape]
    return random, Pairs(sources, targets, random.uniform(0.1, 1, dims), *scales)


@quickly
@given(seeds, shapes, st.integers(1, 5), st.booleans())
def test_sums_in_blocks(seed, shape, dims, scaled):
    random, pairs = some_pairs(seed, shape, dims, scaled)
    weights = random.normal(size=(shape[0], 2))
    values, gradients = direct_sum(*pairs[:2], weights, *pairs[2:])
    np.testing.assert_allclose(pairs.sums(weights, False), values, atol=1e-9)
    np.testing.assert_allclose(pairs.sums(weights, True)[:, :, 1:], gradients, atol=1e-9)


@quickly
@given(seeds, shapes, st.integers(1, 5), st.booleans())
def test_logs_in_blocks(seed, shape, dims, scaled):
    random, pairs = some_pairs(seed, shape, dims, scaled)
    logs, exclude = random.normal(0, 30, shape[0]), random.integers(shape[0], size=shape[1]) if shape[0] > 1 else None
    wanted = direct_logs(*pairs[:2], np.exp(logs), *pairs[2:], exclude)
    assert_logs(pairs.log_sums(logs, False, exclude), wanted, 1e-12)
    assert_logs(pairs.log_sums(logs, True, exclude), wanted, 1e-9, pairs.bandwidth)


@quickly
@given(seeds, st.integers(1, 40), st.sampled_from([1, 1e2, 1e4, 1e8, 1e300]), st.sampled_from([1e-3, 1e-6, 1e-10]))
def test_products_are_used_only_where_they_keep_the_tolerance(seed, dims, apart, rtol):
    random = np.random.default_rng(seed)
    sources, targets = (random.normal(size=(n, dims)) + apart * random.integers(2, size=(n, 1)) for n in (400, 100))
    pairs, weights = Pairs(sources, targets, np.full(dims, 0.8)), np.ones(400)
    np.testing.assert_allclose(pairs.log_sums(0 * weights, rtol=rtol), pairs.log_sums(0 * weights), 0, rtol / 10)
    np.testing.assert_allclose(pairs.sums(weights[:, None], False, rtol), pairs.sums(weights[:, None], False), rtol)


def test_an_empty_sum_in_blocks_has_no_log_and_no_slope():
    pairs = some_pairs(0, (5000, 20), 2, False)[1]
    assert (pairs.log_sums(np.full(5000, -np.inf)) == -np.inf).all()
    assert (pairs.log_sums(np.full(5000, -np.inf), True) == [-np.inf, 0, 0]).all()


@pytest.mark.parametrize(("flat", "closed"), [(True, True), (True, False), (False, False)])
@pytest.mark.parametrize("outlier", [30, 1e308])  # with products to pick the sources, and without
def test_balls_in_blocks_with_ties_on_the_sphere(flat, closed, outlier):
    random = np.random.default_rng(0)
    sources, targets = (random.integers(30, size=(count, 2)).astype(float) for count in (4500, 40))
    sources[0], weights, exclude = -outlier, random.integers(5, size=4500).astype(float), random.integers(4500, size=40)
    targets[::2] = sources[exclude[::2]]
    offsets = sources[1:] - targets[:, None]
    squares = (offsets**2).sum(axis=2)
    terms = ((squares <= 25) if closed else (squares < 25)) * (1 if flat else 1 - squares / 25) * weights[1:]
    terms[np.arange(1, 4500) == exclude[:, None]] = 0
    got = Pairs(sources, targets, np.full(2, 5.0)).ball_sums(weights, flat, closed, True, exclude)
    np.testing.assert_allclose(got, np.c_[terms.sum(axis=1), (terms[:, :, None] * offsets).sum(axis=1)], atol=1e-9)


@quickly
@given(seeds, st.integers(1, 4), st.integers(1, 300))
def test_the_numpy_twins_of_mean_shift_match_the_loops(seed, dims, count):
    random = np.random.default_rng(seed)
    points, unit = random.integers(-8, 9, (count, dims)) / 4, random.uniform(0.5, 2, dims)
    sides = unit * random.integers(2, size=dims)
    tables = [module.CellTable(sides, 2 * count) for module in (groups, uncompiled)]
    for some in (points, -points):
        np.testing.assert_equal(*(table.add(some) for table in tables))

    centers, counts = points[: 1 + count // 9], random.integers(1, 2 + seed % 2, count)
    np.testing.assert_equal(*(module.nearest_centers(points, centers, np.ones(dims)) for module in (modes, uncompiled)))
    rank = int(random.integers(1, counts.sum() + 1))
    np.testing.assert_equal(*(module.squared_radii(points, counts, rank) for module in (neighbors, uncompiled)))

    sums = np.c_[random.integers(4, size=count), random.integers(-1, 2, (count, dims)) * random.random((count, 1))]
    steps = random.normal(size=(count, 1 + dims)) * 10.0 ** random.integers(-8, 0, (count, 1))
    results = []
    for module in (modes, uncompiled):
        moved, memory = points.copy(), np.zeros((count, 1 + dims))
        moving = [module.advance_flat(sums, moved, unit)]
        moving += [module.advance_smooth(steps * s, moved, memory, unit, (0.1, 0.2, 1e-3, 1e-6)) for s in (1, 0.9, 0.9)]
        results.append(np.column_stack([moved, memory, *moving]))
    np.testing.assert_allclose(*results, rtol=1e-9, atol=1e-12)

"""Calls that are planned from their extent alone, on each of their routes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpufgt
from gpufgt._cpu.jit import frozen
from gpufgt._cpu.sums.short.extent import column_ranges
from gpufgt.transform.core.planned import PlannedSum
from tests.reference import assert_within, direct_sum, peak, spread

ROUTES = [
    ("direct", 6, 150, 1.0),
    ("near", 1, 2000, 0.0005),
    ("near", 3, 1000, 0.02),
    ("near", 5, 1500, 0.03),
    ("hermite-taylor", 1, 3000, 0.05),
    ("hermite-taylor", 2, 3000, 0.05),
]


@pytest.mark.parametrize("eps", [1e-3, 1e-6])
@pytest.mark.parametrize(("route", "dims", "count", "width"), ROUTES)
def test_each_route_meets_the_contract_with_no_planner(monkeypatch, route, dims, count, width, eps):
    monkeypatch.delattr(PlannedSum, "_plan")
    rng, bandwidth = np.random.default_rng(dims), width * np.linspace(1, 1.5, dims)
    sources, targets = 1e9 + rng.random((2, count, dims))
    targets[:40] = 1e9 + 1 + bandwidth * np.linspace(-1, 12, 40)[:, None]  # out through the edge of any window
    targets[40:80], targets[80] = 2e9 + 1 - targets[:40], -1e308
    weights, rows = rng.standard_normal((count, 2)) * [1e-200, 1e200], np.r_[:81, spread(count)]
    (values, gradients), allowed = (
        direct_sum(sources, targets[rows], weights, bandwidth),
        peak(sources, weights, bandwidth),
    )
    field = gpufgt.GaussTransform(sources, weights, bandwidth=bandwidth, eps=eps, device="cpu")
    assert field.explain(targets).routes[route] == 1
    assert field.explain(targets).error_bound <= eps
    once = gpufgt.gauss_transform(sources, targets, weights, bandwidth=bandwidth, eps=eps, device="cpu")
    for got in (once, field(targets)):
        assert_within(got[rows], values, eps * allowed)
    assert_within(field.gradient(targets)[rows], gradients, eps * allowed[:, None] / bandwidth)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**32),
    counts=st.tuples(st.integers(1, 4000), st.integers(1, 4000)),
    spans=st.lists(st.sampled_from([0.0, 3.0, 25.0, 400.0]), min_size=1, max_size=2),
    shift=st.floats(-12, 12),
    offset=st.sampled_from([0.0, -1e7, 3e12, 1e15]),
    rounded=st.booleans(),
)
def test_any_extent_and_overlap(seed, counts, spans, shift, offset, rounded):
    rng = np.random.default_rng(seed)
    sources, targets = (rng.random((count, len(spans))) * spans for count in counts)
    sources, targets, rows = (
        offset + (sources.round() if rounded else sources),
        offset + shift + targets,
        spread(counts[1]),
    )
    got = gpufgt.gauss_transform(sources, targets, bandwidth=1.0, device="cpu")
    assert got.min() >= 0
    assert_within(
        got[rows], direct_sum(sources, targets[rows], np.ones(counts[0]), 1.0)[0], 1e-6 * peak(sources, None, 1.0)
    )


def test_bits_depend_on_neither_threads_nor_earlier_targets():
    points, threads = np.random.default_rng(0).random((30_000, 2)), gpufgt.get_num_threads()
    field = gpufgt.GaussTransform(points, bandwidth=0.05, device="cpu")
    field(points[:700] + 0.5)
    try:
        gpufgt.set_num_threads(1)
        alone = gpufgt.GaussTransform(points, bandwidth=0.05, device="cpu")(points)
    finally:
        gpufgt.set_num_threads(threads)
    assert np.array_equal(field(points), alone)


@given(st.integers(1, 13), st.integers(1, 6), st.integers(0, 100), st.sampled_from([np.nan, np.inf, -np.inf]))
@settings(deadline=None, derandomize=True)
def test_the_extent_sees_every_value(count, columns, place, bad):
    array = np.random.default_rng(place).standard_normal((count, columns))
    assert column_ranges(frozen(array)) == np.transpose([array.min(axis=0), array.max(axis=0)]).tolist()
    array.flat[place % array.size] = bad
    assert not column_ranges(frozen(array))

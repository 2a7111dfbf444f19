"""Stencils on the CPU: their bound, each of their routes, and the grids that a kept transform holds on to."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufgt import GaussTransform, gauss_transform, get_num_threads, set_num_threads
from gpufgt._cpu.sums import fine_grids
from gpufgt._devices import CPU
from gpufgt._plan import sides
from gpufgt._plan.fine_grids import window_over
from gpufgt._plan.lattice import lattice_for
from gpufgt._plan.planner import SidePlan
from gpufgt._plan.series import series_on_offer
from gpufgt._plan.stencil import PERIOD, stencil_for
from gpufgt.transform.core.expansions import ExpansionSum
from gpufgt.transform.core.sources import Sources, checked_sample
from tests.reference import assert_within, direct_sum, peak

CASES = [(1, 1e-3), (1, 1e-10), (2, 1e-1), (2, 1e-3), (2, 1e-6), (2, 1e-11), (3, 1e-3), (3, 1e-6), (3, 1e-9)]


def force(monkeypatch, source_route, target_route):
    """Make every tile dense, and each side take "window", "tiles" or "boxes". A window leaves some points out."""

    def choose(costs, grid, sample, prices, waits, all_dense):
        route = target_route if prices.reading else source_route
        basis = series_on_offer(grid.lattice)[1] if route == "boxes" else stencil_for(grid.lattice)
        return SidePlan(0.0, basis, window_over(grid, *sample.ranges[2]) if route == "window" else None, 0.0)

    monkeypatch.setattr(sides, "choose", choose)
    monkeypatch.setattr("gpufgt._plan.planner.dense_count", lambda *_: 0)


def expand(sources, targets, weights, bandwidth, eps, gradient=False):
    """(m, k, variants), through expansions however few the points are."""
    ours = Sources(sources, weights, bandwidth, CPU)
    sums, sample = ExpansionSum(ours, lattice_for(len(bandwidth), eps, gradient), "auto"), checked_sample(targets, "")
    output = ours.output(len(targets), targets.dtype, gradient)
    sums.write(targets, sample, sums.plan(sample, 1.0)[1], output)
    return output.values.reshape(len(targets), weights.shape[1], -1)


def spy(monkeypatch, name):
    calls, function = [], getattr(fine_grids, name)
    monkeypatch.setattr(fine_grids, name, lambda *given: calls.append(given) or function(*given))
    return calls


@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize(("dims", "eps"), CASES)
def test_the_bound_covers_every_place_of_one_source(dims, eps, gradient):
    lattice = lattice_for(dims, eps, gradient)
    stencil, spacing, rng = stencil_for(lattice), lattice.spacing, np.random.default_rng(0)
    places, readers = stencil.cells * rng.random(500), rng.uniform(-6, 6 + PERIOD * spacing, 300)
    points = (np.arange(stencil.filters.shape[2]) - lattice.pad - PERIOD + 0.5) * spacing
    filters = np.concatenate([np.roll(stencil.filters[0], PERIOD * i, axis=1) for i in range(3)])
    taps = np.vander(places % 1 - 0.5, len(stencil.taps)) @ stencil.taps
    written = np.einsum("st,stg->sg", taps, filters[places.astype(int)[:, None] + np.arange(stencil.width)])
    exact = lattice.height * np.exp(-((places[:, None] * PERIOD / stencil.cells * spacing - points) ** 2))
    errors = (written - exact) @ (lattice.height * np.exp(-((points[:, None] - readers) ** 2)))
    assert stencil.error / 100 < dims * abs(errors).max() <= stencil.error <= 0.25 * eps


@pytest.mark.parametrize("routes", ["window window", "tiles tiles", "window boxes", "boxes window", "window tiles"])
@pytest.mark.parametrize(("dims", "eps"), [(1, 1e-3), (2, 1e-3), (2, 1e-6), (2, 1e-10), (3, 1e-3), (3, 1e-6)])
def test_each_route_meets_the_bound(monkeypatch, dims, eps, routes):
    force(monkeypatch, *routes.split())
    calls = {name: spy(monkeypatch, name) for name in ("expand_window", "expand_tiles", "evaluate_tiles")}
    rng, bandwidth = np.random.default_rng(dims), np.linspace(1, 2, dims)
    dtype, offset = (np.float32, 50) if eps > 1e-4 else (np.float64, 1e9)
    sources, targets = (offset + 24 / dims**2 * rng.standard_normal((count, dims)) for count in (501, 203))
    sources, targets, weights = (
        sources.astype(dtype),
        targets.astype(dtype),
        rng.standard_normal((501, 2)).astype(dtype),
    )
    (values, gradients), bound = (
        direct_sum(sources, targets, weights, bandwidth),
        eps * peak(sources, weights, bandwidth),
    )
    assert_within(expand(sources, targets, weights, bandwidth, eps)[..., 0], values, bound)
    assert_within(
        expand(sources, targets, weights, bandwidth, eps, True)[..., 1:], gradients, bound[:, None] / bandwidth
    )
    assert routes.startswith("boxes") or calls["expand_" + routes.split()[0]]
    assert not routes.endswith("tiles") or calls["evaluate_tiles"]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(2, 3), st.sampled_from([1e-3, 1e-6]), st.integers(0, 2**32 - 1))
def test_all_the_weight_on_the_edge_of_a_cell(dims, eps, seed):
    rng, lattice = np.random.default_rng(seed), lattice_for(dims, eps, False)
    cell = lattice.spacing * PERIOD / stencil_for(lattice).cells
    source = cell * (rng.integers(-40, 40, (1, dims)) + rng.choice([-1e-9, 0, 1e-9, 0.5], (1, dims)))
    targets = source + cell * rng.integers(-8, 9, (300, dims)) / 2
    with pytest.MonkeyPatch.context() as monkeypatch:
        force(monkeypatch, *rng.choice(["window", "tiles"], 2))
        got = expand(source, targets, np.ones((1, 1)), np.ones(dims), eps).ravel()
    assert_within(got, direct_sum(source, targets, [1], 1.0)[0], eps)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["sources", "targets"])
def test_a_bad_coordinate_that_the_sample_misses_is_named(name, bad):
    points = {each: np.random.default_rng(0).random((200_000, 2)) for each in ("sources", "targets")}
    points[name][123_456, 1] = bad
    with pytest.raises(ValueError, match=name):
        gauss_transform(*points.values(), bandwidth=0.03, eps=1e-3, device="cpu")


def test_the_bits_do_not_depend_on_the_threads():
    points, results, threads = np.random.default_rng(1).standard_normal((150_000, 3)), [], get_num_threads()
    try:
        for count in (1, 3):
            set_num_threads(count)
            results.append(gauss_transform(points, points, bandwidth=0.3, eps=1e-3, device="cpu"))
    finally:
        set_num_threads(threads)
    np.testing.assert_array_equal(*results)


def test_a_kept_transform_filters_once_and_forgets_no_target(monkeypatch):
    made, rng = spy(monkeypatch, "refine_window"), np.random.default_rng(2)
    sources = rng.standard_normal((150_000, 3))
    calls = [scale * rng.standard_normal((300, 3)) for scale in (1, 0.3, 1)]
    calls[-1][:2] = [[5.5, 0, 0], [-1e9, 0, 0]]
    field = GaussTransform(sources, bandwidth=0.4, eps=1e-6, device="cpu")
    gradients = [field.gradient(targets) for targets in calls]
    assert len(made) == 1
    bound = 1e-6 * field(np.zeros((1, 3)))[0] / 0.4
    assert_within(gradients[-1][:20], direct_sum(sources, calls[-1][:20], np.ones(len(sources)), 0.4)[1], bound)
    fresh = GaussTransform(sources, bandwidth=0.4, eps=1e-6, device="cpu")
    np.testing.assert_array_equal(fresh.gradient(calls[-1]), gradients[-1])

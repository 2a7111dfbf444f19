"""The choice of a route at each card's prices, and the counts that a GPU's planner makes without Numba."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gpufgt._cpu.sums import occupancy as compiled_counts
from gpufgt._devices import CPU
from gpufgt._plan import occupancy as numpy_counts
from gpufgt._plan import planner
from gpufgt._plan.card_costs import prices_for
from gpufgt._plan.estimate import transform_seconds
from gpufgt._plan.lattice import lattice_for
from gpufgt._plan.sample import Sample
from gpufgt.transform.core.expansions import ExpansionSum
from gpufgt.transform.core.near import NearSum
from gpufgt.transform.core.plain import PlainSum
from gpufgt.transform.core.planned import PlannedSum
from tests.hostcuda.models import MODELS, rates

SIZES = [(3000, 3000), (30_000, 30_000), (200_001, 1000), (300, 10**6), (10**6, 10**6), (10**7, 10**7)]


def surveyed(count, dims, extent):
    """Points that take no memory, and what a GPU's survey would find of so many spread through a cube."""
    rows = extent * np.random.default_rng(count).random((min(count, max(128, int(count**0.5) // 2)), dims))
    return np.broadcast_to(rows[0], (count, dims)), Sample(rows, count, np.outer([0, extent], np.ones(dims)))


def route_costs(sources, targets, eps):
    """Each route priced in full, with none of the planner's short cuts."""
    costs, dims, pairs = sources.costs, sources.dims, sources.sample.count * targets.count
    near, lattice = NearSum(sources, None, eps, 1.0, False), lattice_for(dims, eps, False)
    grid = planner.grid_for(lattice, sources.bandwidth, sources.sample)
    ours, theirs = (planner.plan_side(costs, grid, 1, sample) for sample in (sources.sample, targets))
    spread, read = (planner.lone_cost(costs, lattice, 1, sample.count) for sample in (sources.sample, targets))
    mixed = sum(planner.mixed_cost(costs, lattice, 1, 1, *pair) for pair in ((ours, theirs), (theirs, ours)))
    boxed = ours.cost + theirs.cost + mixed
    # A sample of sparse points may show no pairs at all, and then the count for evenly spread ones is the better.
    return {
        PlannedSum: costs.direct_call + planner.direct_cost(costs, eps, dims, 1, pairs, 1.0),
        NearSum: max(near.sampled_cost(targets), near.even_cost(targets)),
        ExpansionSum: min(boxed, spread + theirs.fixed + theirs.cost, ours.cost + read + ours.fixed),
    }


@pytest.mark.parametrize("model", MODELS)
def test_auto_takes_a_route_within_30_percent_of_the_cheapest(monkeypatch, model):
    costs, taken = prices_for(rates(model)), set()
    monkeypatch.setattr("gpufgt._cpu.machine.prices", lambda: costs)
    monkeypatch.setattr(type(CPU), "asarray", lambda _, array: array)
    for dims, eps, (n, m), extent in itertools.product((1, 2, 3), (1e-4, 1e-6, 1e-12), SIZES, (5, 30, 1000)):
        (points, ours), (targets, theirs) = surveyed(n, dims, extent), surveyed(m, dims, extent)
        found = ([ours, theirs], np.ones((2, 1)))
        monkeypatch.setattr(CPU.sums, "survey_inputs", lambda *_, found=found: found)
        sums = PlainSum(points, np.ones((1, 1)), np.ones(dims), eps, "auto", CPU, reused=False)
        route, prices = (
            type(sums._planned._plan(targets, False).write.func.__self__),
            route_costs(sums._planned._sources, theirs, eps),
        )
        assert prices[route] <= 1.3 * min(prices.values()), (dims, eps, n, m, extent, prices)
        taken.add(route)
        if extent == 30:
            assert 0.3 < 1e9 * transform_seconds(costs, n, m, dims, 1, eps) / prices[route] < 3, (dims, eps, n, m)
    assert len(taken) == 3


@settings(max_examples=50, derandomize=True, deadline=None)
@given(arrays(np.int64, st.tuples(st.integers(1, 40), st.just(3)), elements=st.integers(-2, 2)), st.integers(0, 2**50))
def test_counts_in_numpy_match_the_compiled_ones(rows, far):
    rows, sides = rows + far * (rows[:, :1] > 0), np.array([1.0, 2.0, 48.0])
    known = np.unique(rows[::2], axis=0)
    for function, arguments in [("find_neighbours", (known, rows, 3)), ("count_occupancy", (rows + 0.5, sides))]:
        got, want = (getattr(counts, function)(*arguments) for counts in (numpy_counts, compiled_counts))
        np.testing.assert_array_equal(got, want)


CALLS_ON_A_GPU = """
import sys, numpy as np
from tests.hostcuda.install import simulated_card
with simulated_card() as card:
    import gpufgt
    points = np.random.default_rng(0).random((3000, 2), np.float32)
    points[:2] += 1000
    for method in ("auto", "direct", "near", "hermite", "taylor", "hermite-taylor"):
        field = gpufgt.GaussTransform(points, bandwidth=0.1, eps=1e-4, method=method, device="cuda")
        field(points[:200]), field.explain(points)
assert "numba" not in sys.modules
"""


def test_a_call_on_a_gpu_does_not_import_numba(hostcuda):
    subprocess.run([sys.executable, "-c", CALLS_ON_A_GPU], check=True)

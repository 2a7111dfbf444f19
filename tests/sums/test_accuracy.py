"""The contract |error| <= eps * P, on every device and route."""

import numpy as np
import pytest

from gpufgt import GaussTransform, gauss_transform
from gpufgt._cpu.sums.short import call as short_call
from gpufgt._devices import choose_device
from gpufgt._plan import extent, planner
from gpufgt._plan.lattice import lattice_for
from gpufgt._plan.series import series_on_offer
from gpufgt.transform.core import expansions
from tests.reference import assert_within, direct_sum, peak

ROUTES = {
    "direct": {"sum_pairs"},
    "near": {"sort_by_cell", "sum_pairs"},
    "hermite": {"expand", "read_lone"},
    "taylor": {"spread_lone", "evaluate"},
    "hermite-taylor": {"expand", "evaluate"},
}
"""The loops that each route runs."""
PRECISIONS = [(np.float32, 1e-1), (np.float32, 1e-4), (np.float32, 1e-6), (np.float64, 1e-3), (np.float64, 1e-12)]


def uniform(rng, count, dims):
    return 9 * rng.random((count, dims))


def heavy_tails(rng, count, dims):
    return 0.3 * rng.standard_t(1.5, (count, dims))


def outliers(rng, count, dims):
    points = rng.standard_normal((count, dims))
    # Pairs, so that each far target has a far source beside it, on either side of every axis.
    far = np.concatenate([size * sign * np.eye(dims) for size in (1e12, 1e30) for sign in (1, -1)])
    points[: len(far)] += far
    return points


def offset(rng, count, dims):
    return rng.standard_normal((count, dims)) + [1.7e12, -4e6, 3e9, 1e3, -1e5][:dims]


def check(sources, targets, weights, bandwidth, eps, gradient=True, **options):
    field = GaussTransform(sources, weights, bandwidth=bandwidth, eps=eps, **options)
    some = slice(None, None, 1 + len(targets) * len(sources) // 4_000_000)
    values, gradients = direct_sum(sources, targets[some], weights, bandwidth)
    allowed = eps * peak(sources, weights, bandwidth)
    got = field(targets)
    assert got.dtype == sources.dtype
    assert_within(got[some], values, allowed)
    assert (got.reshape(len(got), -1)[:, np.atleast_1d((weights >= 0).all(axis=0))] >= 0).all()
    if gradient:
        assert_within(field.gradient(targets)[some], gradients, allowed[:, None] / bandwidth)
    return field


def spy_on_loops(monkeypatch, device):
    """A set that fills with the names of the loops that run. Those for a window and for tiles share a name."""
    loops, called = choose_device(device).sums, set()

    def spy(name, loop):
        return lambda *arguments: called.add(name) or loop(*arguments)

    for name in loops.__all__:
        if (short := name.removesuffix("_window").removesuffix("_tiles")) in set().union(*ROUTES.values()):
            monkeypatch.setattr(loops, name, spy(short, getattr(loops, name)))
    # The CPU's short calls go straight to the loop behind `sum_pairs`.
    monkeypatch.setattr(short_call, "sum_clouds", spy("sum_pairs", short_call.sum_clouds))
    return called


@pytest.mark.parametrize("method", ROUTES)
@pytest.mark.parametrize("dims", [1, 2, 3])
def test_tolerance_sweep(request, device, monkeypatch, dims, method):
    called = spy_on_loops(monkeypatch, device)
    rng = np.random.default_rng(dims)
    bandwidth = np.array([0.9, 1.3, 0.7][:dims])
    cases = [(layout, *precision) for layout in (uniform, heavy_tails, outliers, offset) for precision in PRECISIONS]
    counts, columns = (150, 90), slice(None)
    if request.node.get_closest_marker("hostcuda"):  # It is slow, so it takes a few of the cases, and small ones.
        cases = cases[dims::3] if dims < 3 else [cases[1], cases[12], cases[18]]
        counts, columns = (counts, columns) if dims < 3 else ((50, 30), slice(1, None))
    for layout, dtype, eps in cases:
        sources, targets = (layout(rng, count, dims).astype(dtype) for count in counts)
        weights = np.c_[rng.random(counts[0]), 1e-20 * rng.standard_normal(counts[0])][:, columns].astype(dtype)
        field = check(sources, targets, weights, bandwidth, eps, method=method, device=device)
        explanation = field.explain(targets)
        assert layout is outliers or explanation.routes[method] == 1
        assert 0 < explanation.error_bound <= eps
        assert ROUTES[method] <= called
        assert layout is outliers or called == ROUTES[method]
        called.clear()


@pytest.mark.parametrize("eps", [1e-2, 5e-5, 1e-7, 1e-12])
@pytest.mark.parametrize("dims", [1, 2, 3])
def test_point_mass_at_a_box_corner_for_every_box_side(device, monkeypatch, dims, eps):
    rng = np.random.default_rng(0)
    lattice, plan_side, grid_for = lattice_for(dims, eps, False), extent.plan_side, planner.grid_for
    monkeypatch.setattr(planner, "grid_for", lambda lattice, bandwidth, _: grid_for(lattice, bandwidth, None))
    offered = series_on_offer(lattice)
    for series in offered if device == "cpu" else offered[:2]:
        monkeypatch.setattr(extent, "plan_side", lambda *a, s=series, **k: plan_side(*a, **k)._replace(basis=s))
        side = series.box_steps * lattice.spacing
        source = np.full((1, dims), side * (1 - 1e-9))
        corners = side * (rng.integers(-1, 4, (200, dims)) + rng.choice([-1e-9, 1e-9], (200, dims)))
        targets = np.concatenate([corners, source + 2 * rng.standard_normal((200, dims))])
        field = GaussTransform(source, bandwidth=1.0, eps=eps, method="hermite-taylor", device=device)
        explanation = field.explain(targets)
        assert explanation.box_side == side
        assert_within(field(targets), direct_sum(source, targets, [1], 1.0)[0], explanation.error_bound)


@pytest.mark.parametrize("method", ["auto", *ROUTES])
@pytest.mark.parametrize(("dtype", "eps"), [(np.float32, 5e-5), (np.float32, 1e-6), (np.float64, 1e-12)])
def test_duplicates(request, device, method, dtype, eps):
    count = 100_000 if request.node.get_closest_marker("hostcuda") else 10_000_000
    point, weight = np.array([[0.3137]], dtype), dtype(0.1)
    targets = np.linspace(-2, 2, 7, dtype=dtype)
    sources, weights = np.repeat(point, count, axis=0), np.full(count, weight)
    got = gauss_transform(sources, targets, weights, bandwidth=1.0, eps=eps, method=method, device=device)
    mass = count * float(weight)
    assert_within(got, direct_sum(point, targets, [mass], 1.0)[0], eps * mass)


def core_and_halo(rng, count, dims):
    return np.concatenate(
        [rng.standard_normal((count, dims)), rng.uniform(-1, 1, (300, dims)) * 900 ** (1 / dims + 0.2)]
    )


@pytest.mark.parametrize(("dims", "eps"), [(1, 1e-9), (2, 1e-4), (2, 1e-9), (3, 1e-3)])
def test_routes_mix_in_one_call(device, cpu_prices, dims, eps):
    rng = np.random.default_rng(1)
    sources, targets = core_and_halo(rng, 30_000, dims), core_and_halo(rng, 30_000, dims)
    # A second pair of clusters, each of which only the other side's halo meets.
    gap = np.eye(dims)[0] * 3e5
    sources[:8000] += gap
    sources[-100:] = 3 * rng.standard_normal((100, dims)) - gap
    targets[:8000] -= gap
    targets[-100:] = 3 * rng.standard_normal((100, dims)) + gap
    sources, targets = sources[: -90 if dims == 1 else None], targets[: -90 if dims == 1 else None]
    weights = rng.standard_normal(len(sources))
    field = GaussTransform(sources, weights, bandwidth=0.8, eps=eps, device=device)
    routes = field.explain(targets).routes
    assert min(routes[name] for name in list(ROUTES)[1:]) > 0, routes
    some = np.r_[0 : len(targets) : 400, -150:0]
    values, gradients = direct_sum(sources, targets[some], weights, 0.8)
    assert_within(field(targets)[some], values, eps * peak(sources, weights, 0.8))
    assert_within(field.gradient(targets)[some], gradients, eps * peak(sources, weights, 0.8) / 0.8)


@pytest.mark.parametrize("dims", [1, 2, 3])
@pytest.mark.parametrize("width", [3, 40, 2000])
def test_large_inputs_from_dense_to_sparse(dims, width):
    rng = np.random.default_rng(width)
    sources, targets = (width ** (2 / dims) * rng.random((count, dims)) for count in (150_001, 70_003))
    field = check(sources, targets, rng.random(len(sources)), 1.0, 1e-7, gradient=False, device="cpu")
    assert field.explain(targets).routes["direct"] == 0


@pytest.mark.parametrize("method", ["hermite", "taylor", "hermite-taylor"])
def test_patches_are_made_in_batches_when_they_would_not_fit(device, monkeypatch, method):
    monkeypatch.setitem(expansions.ExpansionSum.__init__.__kwdefaults__, "budget", 0)
    made, make = [], expansions._of_some
    monkeypatch.setattr(expansions, "_of_some", lambda *given: made.append(len(given[-1])) or make(*given))
    rng = np.random.default_rng(2)
    sources = 400 * rng.random((300, 2))
    targets = sources + rng.standard_normal((300, 2))
    check(sources, targets, rng.random(300), 1.0, 1e-3, gradient=False, method=method, device=device)
    assert max(made) <= 64 < sum(made)  # With no budget, there is still room for 64 patches.


@pytest.mark.parametrize(("dtype", "eps"), PRECISIONS[1:])
@pytest.mark.parametrize("method", ["auto", "near"])
@pytest.mark.parametrize("layout", [uniform, outliers, offset])
def test_five_dimensions(device, layout, method, dtype, eps):
    rng = np.random.default_rng(3)
    sources, targets = (layout(rng, count, 5).astype(dtype) for count in (700, 61))
    weights = rng.standard_normal((700, 3)).astype(dtype)
    check(sources, targets, weights, np.linspace(1, 2, 5), eps, method=method, device=device)


def test_high_dimensions_use_a_cut_off_only_where_it_pays():
    points = np.random.default_rng(4).standard_normal((40_000, 4))
    assert GaussTransform(points, bandwidth=0.01, device="cpu").explain(points).routes["near"] == 1
    assert GaussTransform(points, bandwidth=1.0, device="cpu").explain(points).routes["direct"] == 1


@pytest.mark.parametrize("method", ROUTES)
@pytest.mark.parametrize(("unit", "weight"), [(1e-140, 1e-300), (1e140, 1e300)])
def test_extreme_units(device, method, unit, weight):
    rng = np.random.default_rng(5)
    sources, targets = (unit * rng.standard_normal((count, 2)) for count in (200, 100))
    check(sources, targets, weight * rng.random(200), unit, 1e-3, method=method, device=device)


@pytest.mark.parametrize("method", ["direct", "hermite-taylor"])
def test_subnormal_float32_weights_count(device, method):
    points, weights = np.zeros(20_000, np.float32), np.full(20_000, 1e-38, np.float32)
    weights[0] = 1e-31
    check(points, points[:3], weights, 1.0, 1e-4, gradient=False, method=method, device=device)


def test_many_columns_go_through_in_groups(device):
    rng = np.random.default_rng(6)
    sources, targets, weights = rng.random((200, 1)), rng.random((60, 1)), rng.standard_normal((200, 70))
    check(sources, targets, weights, 0.1, 1e-3, method="hermite-taylor", device=device)

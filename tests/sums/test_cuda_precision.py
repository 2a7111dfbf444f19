"""Expansions on cards whose float64 is slow: their rounding, their float64 instructions, and subnormal float32."""

import numpy as np
import pytest

from gpufgt import GaussTransform, gauss_transform
from gpufgt._plan import extent
from gpufgt._plan.arithmetic import NARROW_SHARE, TWOFOLD_EPS, float32_errors, wide_blocks
from gpufgt._plan.card_costs import prices_for
from gpufgt._plan.lattice import ROUNDING_SHARE, lattice_for
from gpufgt._plan.series import BLOCK, series_on_offer
from tests.hostcuda.models import rates
from tests.hostcuda.work import total
from tests.reference import assert_within, direct_sum, peak

EXPANSIONS = ["hermite", "taylor", "hermite-taylor"]


def use_series(monkeypatch, series):
    plan_side = extent.plan_side
    monkeypatch.setattr(extent, "plan_side", lambda *given: plan_side(*given)._replace(basis=series))


@pytest.mark.parametrize("eps", [1e-5, 1e-6, 1e-9, 1e-12])
@pytest.mark.parametrize("dims", [1, 2, 3])
def test_narrow_blocks_keep_to_their_share_and_leave_no_holes(dims, eps):
    for series in series_on_offer(lattice_for(dims, eps, False)):
        wide = wide_blocks(prices_for(rates("T4")), series)
        assert float32_errors(series)[~wide].sum() <= NARROW_SHARE * eps
        kept = set(map(tuple, series.blocks[wide] // BLOCK))
        assert all(tuple(np.maximum(block - step, 0)) in kept for block in kept for step in np.eye(3, dtype=int))
        assert wide_blocks(prices_for(rates("H100")), series).all()


@pytest.mark.parametrize("eps", [1e-6, TWOFOLD_EPS, 1e-12])
@pytest.mark.parametrize("dims", [2, 3])
def test_rounding_when_all_sources_coincide_at_a_box_corner(cuda, monkeypatch, dims, eps):
    """Every polynomial is then near 1, and every source rounds the same way."""
    rng, lattice = np.random.default_rng(dims), lattice_for(dims, eps, False)
    series = series_on_offer(lattice)[-2]
    use_series(monkeypatch, series)
    side, corner = series.box_steps * lattice.spacing, np.full(dims, 1000 * lattice.spacing)
    # A weightless source pins the first box, whose far corner the others then lie in.
    sources = corner + np.r_[np.full((1, dims), 1e-3), np.full((300, dims), side * (1 - 1e-4))]
    weights = np.r_[0, np.full(300, 0.7)]
    targets = corner + np.r_[sources[:2] - corner, rng.uniform(0, side, (60, dims))]
    got = gauss_transform(sources, targets, weights, bandwidth=1.0, eps=eps, method="hermite-taylor", device="cuda")
    assert_within(got, direct_sum(sources, targets, weights, 1.0)[0], (1 - ROUNDING_SHARE) * eps * weights.sum())


def test_a_card_with_fast_float64_uses_it_throughout(hostcuda):
    hostcuda.become("H100")
    sources, targets = 5 * np.random.default_rng(2).random((2, 500, 2))
    with hostcuda.counting() as works:
        got = gauss_transform(sources, targets, bandwidth=1.0, method="hermite-taylor", device="cuda")
    weights = np.ones(len(sources))
    assert_within(got, direct_sum(sources, targets, weights, 1.0)[0], 1e-6 * peak(sources, weights, 1.0))
    assert total(works).float32 == 0


@pytest.mark.parametrize("method", EXPANSIONS)
@pytest.mark.parametrize(("dims", "share"), [(2, 1 / 3), (3, 1 / 8)])
def test_float64_instructions_at_the_default_eps(hostcuda, dims, share, method):
    """In float64 throughout, each point would take a multiply-add for each term or lattice value that it meets."""
    sources, targets = 3 * np.random.default_rng(0).random((2, 2000 if dims == 2 else 500, dims))
    field = GaussTransform(sources, bandwidth=1.0, method=method, device="cuda")
    with hostcuda.counting() as works:
        got = field(targets)
    assert_within(got, direct_sum(sources, targets, np.ones(len(sources)), 1.0)[0], 1e-6 * len(sources))
    lattice = lattice_for(dims, 1e-6, False)
    series = series_on_offer(lattice)[0]
    on_the_lattice = np.prod(lattice.patch_shape) * series.orders[0] * series.widths[0]
    lone = 0 if method == "hermite-taylor" else (2 * lattice.pad + 1) ** dims
    assert total(works).float64 <= share * (len(sources) * (2 * series.terms + lone) + on_the_lattice)


@pytest.mark.parametrize("method", ["direct", "near", *EXPANSIONS])
def test_subnormal_float32_weights_and_results(device, to_device, method):
    """Coincident sources sum to a normal number, which falls through the subnormals away from them."""
    sources, targets = np.zeros((2000, 1), np.float32), np.linspace(0, 5, 20, dtype=np.float32)[:, None]
    weights = np.full((2000, 3), [1e-38, 1e-42, -1e-40], np.float32)
    weights[0, 2] = 1e-37
    arrays = map(to_device, (sources, targets, weights))
    got = gauss_transform(*arrays, bandwidth=1.0, eps=1e-4, method=method)
    got = got if device == "cpu" else got.get()
    assert_within(got, direct_sum(sources, targets, weights, 1.0)[0], 1e-4 * peak(sources, weights, 1.0))


@pytest.mark.parametrize("method", ["direct", "near", *EXPANSIONS])
def test_subnormal_float32_coordinates(device, to_device, method):
    rng = np.random.default_rng(1)
    sources, targets = (3e-38 * rng.uniform(-1, 1, (2, 400, 1))).astype(np.float32)
    weights = rng.random(400, np.float32)
    got = gauss_transform(*map(to_device, (sources, targets, weights)), bandwidth=1e-39, eps=1e-4, method=method)
    got = got if device == "cpu" else got.get()
    assert_within(got, direct_sum(sources, targets, weights, 1e-39)[0], 1e-4 * peak(sources, weights, 1e-39))

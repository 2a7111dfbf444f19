"""`source_scales` and `target_scales`: their error contract, and their input rules."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufgt import GaussTransform, gauss_transform
from gpufgt._arrays import to_host
from gpufgt._devices import choose_device
from gpufgt.transform.tails.scales import ScaledSum
from tests.reference import assert_logs, assert_within, direct_logs, direct_sum
from tests.tails.clouds import KINDS, cloud


def check_contract(points, targets, weights, bandwidth, eps, source_scales, target_scales, rows=slice(None), **options):
    """Hold values and gradients at `rows` to a lower bound on P, and return the routes taken."""
    field = GaussTransform(points, weights, bandwidth=bandwidth, eps=eps, source_scales=source_scales, **options)
    own_scales = None if target_scales is None else target_scales[rows]
    values, gradients = direct_sum(points, targets[rows], weights, bandwidth, source_scales, own_scales)
    probes = (targets[rows], np.broadcast_to(points[-1], targets[rows].shape))
    peaks = [direct_sum(points, at, abs(weights), bandwidth, source_scales, own_scales)[0] for at in probes]
    peak = np.maximum(np.maximum(*peaks), abs(weights).max(axis=0))
    peak = peak.max(axis=0) if target_scales is None else peak
    narrowest = bandwidth * (1 if source_scales is None else source_scales.min())
    narrowest = narrowest if target_scales is None else narrowest * own_scales[:, None, None]

    got = field(targets, target_scales=target_scales)
    assert_within(got[rows], values, eps * peak)
    assert (got[:, (weights >= 0).all(axis=0)] >= 0).all()
    assert_within(
        field.gradient(targets, target_scales=target_scales)[rows], gradients, eps * peak[..., None] / narrowest
    )
    return field.explain(targets, target_scales=target_scales).routes


def sides(side, rng, count, target_count, spread):
    source_scales, target_scales = (spread ** rng.uniform(-0.5, 0.5, size) for size in (count, target_count))
    return (None if side == "target" else source_scales), (None if side == "source" else target_scales)


@pytest.mark.parametrize("side", ["source", "target"])
def test_blends_on_each_device(device, side):
    rng = np.random.default_rng(0)
    points, targets, weights = rng.random((60, 1)), 3 * rng.random((50, 1)), rng.standard_normal((60, 2))
    options = {"method": "hermite-taylor", "device": device}
    routes = check_contract(points, targets, weights, 0.2, 1e-2, *sides(side, rng, 60, 50, 3), **options)
    assert routes["blend"] == pytest.approx(1)


@pytest.mark.parametrize("side", ["source", "target", "both"])
def test_walks_and_logs_on_each_device(device, side):
    rng = np.random.default_rng(1)
    points, targets, weights = rng.random((700, 2)), 3 * rng.random((25, 2)), rng.random((700, 1))
    source_scales, target_scales = sides(side, rng, 700, 25, 1000)
    routes = check_contract(points, targets, weights, 0.02, 1e-6, source_scales, target_scales, device=device)
    assert routes["near"] == pytest.approx(1)
    field = GaussTransform(points, weights[:, 0], bandwidth=0.02, source_scales=source_scales, device=device)
    wanted = direct_logs(points, targets, weights[:, 0], 0.02, source_scales, target_scales)
    assert_logs(field.log(targets, target_scales=target_scales), wanted, 1e-6)


@pytest.mark.parametrize("side", ["source", "target"])
@pytest.mark.parametrize(("dims", "eps"), [(1, 1e-9), (2, 1e-1), (2, 1e-6), (3, 1e-3)])
def test_all_the_weight_on_one_point(side, dims, eps):
    # Nothing averages out here, so this is where the interpolation in scale errs the most.
    rng = np.random.default_rng(2)
    targets = rng.uniform(-1, 1, (400, dims)) * np.linspace(0, 6, 400)[:, None]
    source_scales, target_scales = sides(side, rng, 3, 400, 1.99)
    if side == "source":
        source_scales[:2] = 1.99**-0.5, 1.99**0.5
    check_contract(
        np.zeros((3, dims)), targets, np.eye(3), 1.0, eps, source_scales, target_scales, method="hermite-taylor"
    )


@pytest.mark.parametrize("side", ["source", "target"])
def test_a_spread_of_a_thousand_mixes_both_routes(side):
    rng, count, rows = np.random.default_rng(3), 30_000, slice(0, 40)
    points, targets = rng.standard_normal((count, 1)), rng.standard_t(2, (count, 1))
    weights = np.column_stack([rng.random(count), rng.standard_normal(count)])
    source_scales, target_scales = sides(side, rng, count, count, 1000)
    routes = check_contract(points, targets, weights, 0.02, 1e-6, source_scales, target_scales, rows)
    assert routes["blend"] > 0.1 and routes["near"] > 0.1

    targets[:20] *= 100
    field = GaussTransform(points, weights[:, 0], bandwidth=0.02, source_scales=source_scales)
    own_scales = None if target_scales is None else target_scales[rows]
    wanted = direct_logs(points, targets[rows], weights[:, 0], 0.02, source_scales, own_scales)
    assert_logs(field.log(targets, target_scales=target_scales)[rows], wanted, 1e-6)


def test_equal_scales_multiply_the_bandwidth_and_float32_stays_float32():
    points = np.random.default_rng(4).random((500, 2), np.float32)
    got = gauss_transform(points, points, bandwidth=0.1, source_scales=[2] * 500, target_scales=np.full(500, 1.5))
    wanted = direct_sum(points, points, np.ones((500, 1)), 0.3)[0][:, 0]
    assert got.dtype == np.float32
    assert_within(got, wanted, 1e-6 * wanted.max())


def test_scales_are_copied_and_empty_inputs_work(device):
    scales = np.array([1.0, 2.0])
    field = GaussTransform([0, 1], bandwidth=1.0, source_scales=scales, device=device)
    scales[:] = 9
    assert field([0]) == pytest.approx([1 + np.exp(-1 / 8)])
    assert field([], target_scales=[]).shape == (0,)
    assert gauss_transform([], [1], bandwidth=1.0, source_scales=[], device=device).tolist() == [0]


@pytest.mark.parametrize("name", ["source_scales", "target_scales"])
@pytest.mark.parametrize(
    ("scales", "message"),
    [([1, 0], "row 1"), ([-1, 1], "row 0"), ([1, np.nan], "row 1"), ([1, 1e99], "row 1"), ([1], "shape"), (2, "shape")],
)
def test_bad_scales(name, scales, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        gauss_transform([0, 1], [0, 1], bandwidth=1.0, **{name: scales})


@pytest.mark.parametrize("name", ["sources", "targets", "weights"])
def test_nan_is_refused_with_scales_too(name):
    arrays = {"sources": [0, 1], "targets": [0, 1], "weights": [1, 1], name: [0, np.nan]}
    with pytest.raises(ValueError, match=f"{name} must be finite"):
        gauss_transform(**arrays, bandwidth=1.0, source_scales=[1, 2])


def test_a_forced_route_that_cannot_run_says_why():
    with pytest.raises(ValueError, match="one side only"):
        gauss_transform([0, 1], [0], bandwidth=1.0, source_scales=[1, 2], target_scales=[1], method="taylor")


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.sampled_from(KINDS),
    st.sampled_from(["source", "target", "both"]),
    st.integers(1, 5),
    st.sampled_from([1, 40, 600]),
    st.sampled_from([1, 1.1, 1e3, 1e9]),
    st.sampled_from([1e-1, 1e-6, 1e-12]),
    st.sampled_from(["auto", "direct", "near"]),
)
def test_any_input(kind, side, dims, count, spread, eps, method):
    rng = np.random.default_rng(count)
    points, targets, weights = (
        cloud(kind, rng, count, dims),
        cloud(kind, rng, 60, dims),
        rng.standard_normal((count, 2)),
    )
    bandwidth = rng.uniform(0.1, 1, dims)
    check_contract(points, targets[::-1], weights, bandwidth, eps, *sides(side, rng, count, 60, spread), method=method)


@pytest.mark.parametrize("method", ["auto", "near"])
def test_subnormal_float32_results_are_kept(device, to_device, method):
    points, targets = np.zeros((40, 1), np.float32), np.linspace(0, 3, 8, dtype=np.float32)[:, None]
    weights, scales = np.full((40, 1), 1e-40, np.float32), np.linspace(1, 1.5, 40)
    arrays = map(to_device, (points, targets, weights))
    got = to_host(gauss_transform(*arrays, bandwidth=1.0, eps=1e-4, source_scales=scales, method=method))
    wanted = direct_sum(*(array.astype(float) for array in (points, targets, weights)), 1.0, scales, None)[0]
    assert got.dtype == np.float32
    assert_within(got, wanted, 1e-4 * wanted.max())


@pytest.mark.parametrize(("dims", "side"), [(1, "source"), (2, "source"), (1, "target")])
def test_a_blend_certifies_logs_at_a_fine_rtol(monkeypatch, dims, side):
    monkeypatch.setattr(ScaledSum, "_blend_pays", lambda *_: True)
    points = np.random.default_rng(0).standard_normal((2000, dims))
    scales, bandwidth = np.exp((points**2).sum(axis=1) / 8).clip(max=3), np.full(dims, 0.4)
    ours, theirs = (scales, None) if side == "source" else (None, scales)
    sums = ScaledSum(points, np.ones((2000, 1)), bandwidth, "auto", choose_device("cpu"), ours)
    got, errors = sums.bounded_sums(points, 0.0, True, theirs)
    values, slopes = direct_sum(
        points, points[:200], np.ones(2000), bandwidth, ours, None if theirs is None else theirs[:200]
    )
    assert_within(got[:200, :1], values, errors[:200, None])
    assert_within(got[:200, 1:], slopes[:, 0], errors[:200, None] / (3 * bandwidth))
    assert (errors < 1e-9 * got[:, 0]).mean() > 0.8

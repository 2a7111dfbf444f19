"""Log sums by a pass over every source: their bound, their cull, and when they stand in for a tree."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpufgt import GaussTransform
from gpufgt._arrays import to_host
from gpufgt._devices import choose_device
from gpufgt.transform.tails import log_domain
from gpufgt.transform.tails.scan import scan_log_sums
from gpufgt.transform.tails.terms import Terms
from tests.reference import assert_logs, direct_logs
from tests.tails.clouds import KINDS, cloud


def check_scan(device, points, weights, bandwidth, targets, rtol, scales=None, target_scales=None, exclude=None):
    device = choose_device(device)
    with np.errstate(divide="ignore"):
        given = points, np.log(weights), scales, targets, target_scales, exclude
    there = [None if array is None else device.asarray(array) for array in given]
    wanted = direct_logs(points, targets, weights, bandwidth, scales, target_scales, exclude)
    narrowest = bandwidth * (1 if scales is None else scales.min())
    narrowest = narrowest if target_scales is None else narrowest * target_scales[:, None]
    for gradient in (False, True):
        options = {"gradient": gradient, "target_scales": there[4], "exclude": there[5]}
        assert_logs(scan_log_sums(device, *there[:2], bandwidth, *there[2:4], rtol, **options), wanted, rtol, narrowest)


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    kind=st.sampled_from(KINDS),
    count=st.sampled_from([3, 33, 1100]),
    rtol=st.sampled_from([0, 1e-6, 0.1]),
    width=st.sampled_from([1e-25, 1e-7, 0.02, 1]),
    spread=st.sampled_from([0, 1, 25]),
    decades=st.sampled_from([0, 300]),
    leave_out=st.booleans(),
)
def test_any_input(device, kind, count, rtol, width, spread, decades, leave_out):
    rng, rows = np.random.default_rng(count), np.arange(36) % count
    points, weights = cloud(kind, rng, count, 2), 10.0 ** rng.uniform(-decades, decades, count)
    weights[2] = 0
    targets = points[rows] + width * rng.standard_normal((36, 2)) * np.geomspace(0.1, 1e4, 36)[:, None]
    scales = [10.0 ** rng.uniform(-spread, spread, size) if spread else None for size in (count, 36)]
    check_scan(device, points, weights, width * np.array([1, 3]), targets, rtol, *scales, rows if leave_out else None)


def test_neighbours_that_float32_cannot_place_are_kept(device):
    # Seen from the bulk, float32 coordinates lie 64 bandwidths apart here, and these points straddle a step.
    edge = (2.0**29 + 32) / np.sqrt(0.5 / np.log(2))
    points = np.r_[np.full(32, edge - 0.4), np.zeros(160), np.full(32, edge + 0.3)][:, None]
    check_scan(device, points, np.ones(224), np.ones(1), points[:1], 1e-6)


@pytest.mark.parametrize("distance", [3, 35])
def test_many_faint_sources_add_up(device, distance):
    # Each could be left out alone. Together they are worth twice rtol, or in the gradient if they lie far off.
    points = np.r_[np.zeros(64), np.full(440, distance)][:, None]
    faint = 2e-4 / 440 * np.exp(distance**2 / 2) / (1 if distance == 3 else distance)
    check_scan(device, points, np.r_[1, np.zeros(63), np.full(440, faint)], np.ones(1), points[:1], 1e-4)


def test_an_empty_sum_has_log_minus_infinity_and_no_slope(device, to_device):
    points, nothing = to_device(np.zeros((600, 2))), to_device(np.full(600, -np.inf))
    got = scan_log_sums(choose_device(device), points, nothing, np.ones(2), None, points[:1], 1e-6, gradient=True)
    assert to_host(got).tolist() == [[-np.inf, 0, 0]]


@pytest.mark.parametrize("scaled", [False, True])
def test_a_few_far_targets_build_no_tree_and_ignore_one_built_before(monkeypatch, scaled):
    rng, trees, build = np.random.default_rng(0), [], log_domain.Tree.__init__
    monkeypatch.setattr(log_domain.Tree, "__init__", lambda *given, **more: trees.append(1) or build(*given, **more))
    points, targets = rng.standard_normal((100_000, 2)), rng.standard_normal((60 if scaled else 20_000, 2))
    targets[:20] *= 30
    scales = rng.uniform(1, 4, len(points)) if scaled else None
    field = GaussTransform(points, bandwidth=0.15, source_scales=scales, device="cpu")
    first = field.log(targets)
    assert_logs(first[:40], direct_logs(points, targets[:40], np.ones(len(points)), 0.15, scales), 1e-6)
    assert not trees
    field.log(50 + points[:3000])
    assert trees
    np.testing.assert_array_equal(field.log(targets), first)


def test_a_scan_takes_few_pairs_in_float64(hostcuda):
    rng, device = np.random.default_rng(0), choose_device("cuda")
    hostcuda.multiprocessors = 1
    points, angles = 1.7e9 + rng.standard_normal((60_000, 2)), np.arange(256)
    targets = 1.7e9 + 5 * np.c_[np.cos(angles), np.sin(angles)]
    sources = device.asarray(points), device.xp.zeros(len(points)), np.full(2, 0.07), None
    with hostcuda.counting() as works:
        got = scan_log_sums(device, *sources, device.asarray(targets), 1e-6)
    assert_logs(got[:20], direct_logs(points, targets[:20], np.ones(len(points)), 0.07), 1e-6)
    assert sum(work.issued_float64 for work in works) < 1.5 * len(points) * len(targets)  # a pair in full takes 30


@pytest.mark.parametrize("model", ["T4", "H100"])
def test_a_card_scans_for_the_leftovers_of_ten_million_points(hostcuda, model):
    hostcuda.become(model)
    device = choose_device("cuda")
    assert log_domain.scan_pays(device, 10**7, 150, 2, calls=2)
    assert not log_domain.scan_pays(device, 10**7, 10**5, 2, calls=2)


@pytest.mark.parametrize("gradient", [False, True])
def test_many_dimensions(device, gradient):
    rng, there = np.random.default_rng(0), choose_device(device)
    points, weights, bandwidth = rng.standard_normal((333, 70)) + 1e6, rng.random(300), rng.uniform(0.5, 1, 70)
    arrays = *map(there.asarray, (points[:300], np.log(weights))), bandwidth, None, there.asarray(points[300:])
    got = scan_log_sums(there, *arrays, 1e-6, gradient=gradient)
    assert_logs(got, direct_logs(points[:300], points[300:], weights, bandwidth), 1e-6, bandwidth)


def test_a_card_scans_where_a_tree_would_skip_little(hostcuda, monkeypatch):
    monkeypatch.setattr(log_domain, "scan_pays", lambda *_: False)
    points, device = np.random.default_rng(0).standard_normal((2, 2048, 8)), choose_device("cuda")
    for apart, route in ((0, "scan_sums"), (100, "log_sums")):
        sources, targets = points + apart * (np.arange(2048) // 32)[:, None]
        hostcuda.reset_counters()
        sums = log_domain.LogDomain(
            Terms(device.asarray(sources), device.xp.ones(2048), np.ones(8), device, None, False), 1, None
        )
        got = sums.logs(device.asarray(targets[::70]), 1e-6, False, None, None)
        assert_logs(got, direct_logs(sources, targets[::70], np.ones(2048), 1.0), 1e-6)
        assert hostcuda.launched[-1] == route

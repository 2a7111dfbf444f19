"""The compiled sums of the other kernels and of maps: the walk, and the blends of Gaussians that stand in for it."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gpufgt import KernelDensity
from gpufgt._arrays import to_host
from gpufgt._devices import CPU, choose_device
from gpufgt.density import blended
from gpufgt.density.blends import FLOOR, fit_blend
from gpufgt.density.blocks import BlockwiseSum
from gpufgt.density.profiles import PROFILES
from gpufgt.density.radial import RadialSum
from gpufgt.density.spaces import EUCLIDEAN, Sphere
from gpufgt.transform.tails.small_card import Staged
from tests.density.reference import KERNELS, assert_logs_close, log_density
from tests.density.test_metrics import angles, log_cap_volume, log_sums
from tests.tails.clouds import KINDS, cloud

WALKED = ["exponential", "linear", "cosine", "biweight"]


def globe(rng, count):
    return np.column_stack([np.arcsin(rng.uniform(-1, 1, count)), rng.uniform(-np.pi, np.pi, count)])


def antipodes(places):
    return places * [-1, 1] + [0, np.pi]


def radial_sum(device, kernel, points, log_weights, bandwidth, scales=None, space=EUCLIDEAN):
    arrays = [None if each is None else device.asarray(each) for each in (points, log_weights, scales)]
    return RadialSum(*arrays[:2], bandwidth, device, arrays[2], PROFILES[kernel], space, logs=True)


def check_walk(device, kernel, points, targets, log_weights, bandwidth, scales, space):
    """Logs against the direct sum, and gradients against array arithmetic, whose own are checked by differences."""
    rows = np.arange(len(targets)) % len(points)
    with np.errstate(over="ignore"):
        if space == EUCLIDEAN:
            radii = np.linalg.norm((targets[:, None] - points) / bandwidth, axis=2)
        else:
            radii = angles(targets, points) / bandwidth[0]
    total = radial_sum(device, kernel, points, log_weights, bandwidth, scales, space)
    blocks = BlockwiseSum(points, log_weights, bandwidth, CPU, scales, PROFILES[kernel], space)
    radii /= 1 if scales is None else scales
    assert_logs_close(to_host(total.evaluate(device.asarray(targets), 0.0)), log_sums(kernel, radii, log_weights), 1e-9)
    found = to_host(total.evaluate(device.asarray(targets), 0.0, gradient=True, exclude=device.asarray(rows)))
    wanted = blocks.evaluate(targets, 0.0, gradient=True, exclude=rows)
    assert_logs_close(found[:, 0], wanted[:, 0], 1e-9)
    assert_allclose(found[:, 1:] * bandwidth, wanted[:, 1:] * bandwidth, atol=1e-7, rtol=1e-7)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.sampled_from(WALKED),
    st.sampled_from(KINDS),
    st.integers(1, 9),
    st.sampled_from([2, 33, 700]),
    st.sampled_from([3, 200]),
    st.sampled_from([1, 600]),
    st.booleans(),
)
def test_any_shape_and_any_range_of_weights(kernel, kind, dims, count, targets, log_range, scaled):
    rng = np.random.default_rng(count + dims)
    points, log_weights = cloud(kind, rng, count, dims), log_range * rng.uniform(-1, 1, count)
    log_weights[5::7] = -np.inf
    near = points[rng.integers(count, size=targets)]
    near = near + rng.standard_normal(near.shape) * rng.choice([0, 0.3, 3, 1e4], (targets, 1))
    scales = np.exp(rng.uniform(-1, 1, count)) if scaled else None
    check_walk(CPU, kernel, points, near, log_weights, rng.uniform(0.4, 1.6, dims), scales, EUCLIDEAN)


@pytest.mark.parametrize("bandwidth", [0.02, 2.0])
@pytest.mark.parametrize("kernel", KERNELS)
def test_the_sphere_with_weights_and_scales(device, kernel, bandwidth):
    rng = np.random.default_rng(0)
    points = np.r_[globe(rng, 150), rng.normal([1.55, 3.1], 0.02, (150, 2))]
    targets = np.r_[points[-4:] + 0.003, globe(rng, 4), antipodes(points[-2:]) + 1e-3]
    weights, scales = rng.normal(0, 3, 300), rng.uniform(0.5, 2, 300)
    check_walk(choose_device(device), kernel, points, targets, weights, np.full(2, bandwidth), scales, Sphere())


@pytest.mark.parametrize("kernel", ["gaussian", "exponential"])
def test_the_antipode_of_all_the_data_keeps_its_digits(device, kernel):
    points = np.array([0.7, 0.2]) + 1e-8 * np.random.default_rng(0).standard_normal((40, 2))
    targets = antipodes(points[:5])
    found = KernelDensity(kernel=kernel, metric="haversine", bandwidth=1e-4, device=device).fit(points)
    wanted = log_sums(kernel, angles(targets, points) / 1e-4, -np.log(40)) - log_cap_volume(kernel, 1e-4)
    assert_allclose(found.score_samples(targets), wanted, rtol=1e-14, atol=1e-6)


def test_a_card_that_is_too_small_takes_chunks(hostcuda):
    rng = np.random.default_rng(0)
    points, staged = globe(rng, 1200), Staged("cpu", card=choose_device("cuda"))
    total = radial_sum(staged, "gaussian", points, np.zeros(1200), np.full(2, 0.1), space=Sphere())
    hostcuda.memory_limit = hostcuda.used_bytes + 300_000
    found = total.evaluate(points[:5], 1e-6)
    assert hostcuda.launched.count("radial_sums") > 1
    assert_logs_close(found, log_sums("gaussian", angles(points[:5], points) / 0.1))


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.sampled_from(["gaussian", "exponential"]), st.floats(-6, 1), st.floats(-8, -3), st.integers(0, 8))
def test_a_blend_keeps_its_bound_between_the_points_at_which_it_was_checked(kernel, log_turn, log_tolerance, tip):
    turn, tolerance = 10**log_turn, 10**log_tolerance
    blend = fit_blend(PROFILES[kernel], tolerance, tolerance * 4**tip / 4, 1.0, 2, turn, math.pi / turn)
    rng = np.random.default_rng(0)
    small = 10 ** rng.uniform(-12, 0, 3000)
    arcs = np.r_[np.pi * small, np.pi * (1 - small), rng.uniform(0, min(np.pi, 50 * turn), 5000)]
    chords = 2 * np.where(blend.widths > 0, np.sin(arcs / 2)[:, None], np.cos(arcs / 2)[:, None])
    gaussians, heights = np.exp(-0.5 * (chords / (turn * blend.widths)) ** 2), np.exp(KERNELS[kernel](arcs / turn))
    allowed = blend.tolerance * (heights + FLOOR) + gaussians @ blend.slacks
    assert (abs(gaussians @ blend.heights - heights) <= allowed).all()
    assert blend.tolerance <= 2 * tolerance


@pytest.fixture
def certified(monkeypatch):
    """Makes every walk look too dear, and lists the share of each call's targets that a blend certified."""
    shares, evaluate = [], blended.BlendedSum.evaluate

    def watched(self, targets, *more):
        logs, rest = evaluate(self, targets, *more)
        shares.append(1 - len(rest) / len(targets))
        return logs, rest

    monkeypatch.setattr(blended, "walk_cost", lambda *_: math.inf)
    monkeypatch.setattr(blended.BlendedSum, "evaluate", watched)
    return shares


@pytest.mark.parametrize(
    ("kernel", "bandwidth", "spread"),
    [
        ("gaussian", 1e-6, 1e-5),
        ("gaussian", 0.02, 0.1),
        ("gaussian", 0.3, 9),
        ("gaussian", 1, 9),
        ("exponential", 0.5, 9),
    ],
)
def test_blends_on_a_map_around_the_pole(kernel, bandwidth, spread, certified):
    rng = np.random.default_rng(0)
    points, weights = rng.normal([np.pi / 2, 0], [spread, 9], (1100, 2)), rng.random(1100)
    targets = np.r_[points, antipodes(points[:30]), globe(rng, 30)]
    model = KernelDensity(kernel=kernel, metric="haversine", bandwidth=bandwidth).fit(points, sample_weight=weights)
    radii, unit = angles(targets, points) / bandwidth, log_cap_volume(kernel, bandwidth)
    assert_logs_close(model.score_samples(targets), log_sums(kernel, radii, np.log(weights / weights.sum())) - unit)
    np.fill_diagonal(radii, np.inf)
    wanted = log_sums(kernel, radii[:1100], np.log(weights)) - np.log(weights.sum() - weights) - unit
    assert_logs_close(model.score_samples_loo(), wanted)
    assert min(certified) > 0.8


def test_a_blend_in_flat_space_leaves_piles_and_tails_to_the_walk(certified):
    rng = np.random.default_rng(0)
    points = np.r_[rng.standard_normal((1000, 2)), np.zeros((100, 2))]
    targets = np.r_[points, 50 * points[:20]]
    found = KernelDensity(kernel="exponential", bandwidth=[1, 2]).fit(points).score_samples(targets)
    assert_logs_close(found[-200:], log_density(points, targets[-200:], [1, 2], kernel="exponential"))
    assert 0.8 < certified[0] < 1


def test_a_blend_on_a_card(cuda, certified):
    points = np.random.default_rng(0).normal([0.8, 3.14], 0.003, (1010, 2))
    found = (
        KernelDensity(metric="haversine", bandwidth=1e-3, rtol=1e-3, device="cuda").fit(points).score_samples(points)
    )
    wanted = log_sums("gaussian", angles(points, points) / 1e-3, -np.log(1010)) - log_cap_volume("gaussian", 1e-3)
    assert_logs_close(found, wanted, 1e-3)
    assert certified[0] > 0.9


@pytest.mark.parametrize("options", [{"kernel": "cosine"}, {"kernel": "tophat"}, {"metric": "haversine"}])
def test_a_short_script_gets_the_same_scores_from_numpy(options, request):
    points = np.random.default_rng(0).random((1100, 2))
    compiled = KernelDensity(bandwidth=0.03, **options).fit(points).score_samples(points + 0.01)
    request.getfixturevalue("uncompiled")
    assert_logs_close(KernelDensity(bandwidth=0.03, **options).fit(points).score_samples(points + 0.01), compiled)

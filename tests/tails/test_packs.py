"""Targets that walk the tree together on the CPU, with most of their pairs in float32."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufgt import KernelDensity, get_num_threads, set_num_threads
from gpufgt._cpu.tails.tree_log import LoneWalks
from gpufgt._devices import CPU
from gpufgt.transform.tails.tree import Tree
from tests.reference import assert_logs, direct_logs
from tests.tails.clouds import KINDS, cloud


@pytest.fixture
def alone(monkeypatch):
    """How many targets each lone walk took."""
    counts, walk = [], LoneWalks.sum_rows
    monkeypatch.setattr(LoneWalks, "sum_rows", lambda self, rows: counts.append(len(rows)) or walk(self, rows))
    return counts


def check(points, targets, weights, width, rtol, gradient=False, scales=None, exclude=None):
    bandwidth, rows = np.full(points.shape[1], width), slice(None, None, 1 + len(targets) // 60)
    got = Tree(points, weights, bandwidth, CPU, scales).log_sums(targets, rtol, gradient=gradient, exclude=exclude)
    wanted = direct_logs(
        points, targets[rows], weights, width, scales, None, None if exclude is None else exclude[rows]
    )
    assert_logs(got[rows], wanted, rtol, bandwidth * (1 if scales is None else scales.min()))


@pytest.mark.parametrize(("dims", "width"), [(4, 0.3), (5, 0.4), (16, 0.5), (16, 3), (64, 0.05), (64, 5), (784, 1)])
@pytest.mark.parametrize("rtol", [1e-2, 1e-6, 1e-9])
def test_packs_take_dense_clouds_far_from_the_origin(alone, dims, width, rtol):
    points, targets = np.split(np.random.default_rng(dims).standard_normal((24_000 // dims + 1100, dims)) + 1e7, [-500])
    check(points, targets[: 100 if dims > 100 else None], np.ones(len(points)), width, rtol, gradient=rtol == 1e-6)
    if rtol > 1e-9 or (width > 0.1 and dims < 100):
        assert sum(alone) < 50


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("gradient", "scaled", "excluding"), [(0, 0, 0), (0, 1, 1), (1, 0, 1), (1, 1, 0)])
def test_awkward_clouds(kind, gradient, scaled, excluding):
    rng = np.random.default_rng(0)
    points, weights = cloud(kind, rng, 3000, 4), 10.0 ** rng.uniform(-5, 0, 3000) * (rng.random(3000) > 0.1)
    scales, exclude = rng.uniform(0.5, 3, 3000) if scaled else None, np.arange(700) if excluding else None
    check(points, points[:700], weights, 0.4, 1e-6, bool(gradient), scales, exclude)


@pytest.mark.parametrize("share", [3, 30, 300, 3e4])
def test_the_errors_of_many_faint_sources_add_up(alone, share):
    # Every source on the sphere is rounded or skipped alike, and together they are worth more than rtol.
    rng = np.random.default_rng(0)
    sphere = rng.standard_normal((40_000, 6))
    points = np.r_[np.zeros((1, 6)), 5 * sphere / np.linalg.norm(sphere, axis=1, keepdims=True)]
    weights = np.r_[1, np.full(40_000, share * 1e-6 * np.exp(12.5) / 40_000)]
    check(points, 1e-4 * rng.standard_normal((32, 6)), weights, 1.0, 1e-6)
    assert sum(alone) <= 2


def test_a_left_out_source_may_outweigh_all_the_rest(alone):
    points, weights = np.random.default_rng(0).standard_normal((1000, 30)), np.ones(1000)
    check(points, points, weights, 0.3, 1e-6, exclude=np.arange(1000))
    assert sum(alone) < 50


def test_a_heap_of_duplicates_counts_as_one_source(alone):
    rng = np.random.default_rng(0)
    points = np.r_[np.zeros((20_000, 4)), rng.standard_normal((3000, 4))]
    check(points, points[-3100:], np.ones(23_000), 0.5, 1e-6, True, exclude=np.arange(19_900, 23_000))
    assert sum(alone) < 1000


def test_the_same_bits_on_any_number_of_threads():
    points, threads, scores = np.random.default_rng(0).standard_normal((3000, 5)), get_num_threads(), []
    for count in (1, 3):
        set_num_threads(count)
        scores.append(KernelDensity(bandwidth=0.4, device="cpu").fit(points).score_samples(points))
    set_num_threads(threads)
    np.testing.assert_array_equal(*scores)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.integers(0, 2**32),
    st.integers(4, 24),
    st.floats(-1.5, 1),
    st.floats(-10, -1),
    st.floats(0, 250),
    st.floats(0, 3),
)
def test_any_width_weights_and_distance(seed, dims, width, rtol, decades, distance):
    rng = np.random.default_rng(seed)
    points = cloud(KINDS[seed % len(KINDS)], rng, 900, dims)
    targets = points[:50] + rng.standard_normal(dims) * (10**distance - 1)
    check(points, targets, 10 ** rng.uniform(-decades, decades, 900), 10**width, 10**rtol, gradient=bool(seed % 2))

"""The fast pass in four dimensions."""

import numpy as np
import pytest

from gpufgt._arrays import to_host
from gpufgt._devices import CPU, choose_device
from gpufgt.transform.tails import passes
from gpufgt.transform.tails.logarithm import LogSum
from gpufgt.transform.tails.peak import peak_bound
from gpufgt.transform.tails.slabs import Slabs
from tests.reference import assert_logs, assert_within, direct_logs, direct_sum
from tests.tails.clouds import cloud

BANDWIDTH = np.array([0.5, 0.2, 0.6, 0.4])


@pytest.mark.parametrize(("kind", "gradient"), [("normal", True), ("offset", False), ("duplicates", True)])
def test_sums_are_within_their_error(device, kind, gradient):
    rng, there = np.random.default_rng(0), choose_device(device)
    points, heights = cloud(kind, rng, 120, 4), rng.random(120)
    targets, bandwidth = points[:40] + 0.1 * rng.standard_normal((40, 4)), 3 * BANDWIDTH
    highest = peak_bound(points, heights, bandwidth, CPU)
    terms = there.asarray(points), there.asarray(heights), bandwidth, there
    slabs = Slabs(*terms, there.asarray(targets), 1e-6, 1e-8, highest, gradient)
    got, (values, slopes) = to_host(slabs.sums()), direct_sum(points, targets, heights, bandwidth)
    error = 1e-8 * highest + slabs.relative_error * values
    assert_within(got[:, :1], values, error)
    if gradient:
        assert_within(got[:, 1:], slopes[:, 0], error / bandwidth)


@pytest.mark.parametrize(
    ("kind", "options"), [("outliers", {"gradient": True}), ("normal", {"exclude": np.arange(2500)})]
)
def test_targets_that_slabs_cannot_certify_go_to_the_tree(monkeypatch, kind, options):
    rng, walked, walk = np.random.default_rng(1), [], LogSum.in_log_domain
    monkeypatch.setattr(
        LogSum, "in_log_domain", lambda self, rest, *more: walked.append(len(rest)) or walk(self, rest, *more)
    )
    monkeypatch.setattr(passes, "_SLAB_POINTS", 0)
    monkeypatch.setattr(Slabs, "seconds", lambda self: 0.0)
    points, weights = cloud(kind, rng, 2500, 4), rng.random(2500)
    targets = points + np.where(np.arange(2500) < 30, np.linspace(0, 200, 2500), 0)[:, None]
    got = LogSum(points, weights, BANDWIDTH, CPU).evaluate(targets, **options)
    wanted = direct_logs(points, targets[:200], weights, BANDWIDTH, exclude=options.get("exclude"))
    assert_logs(got[:200], wanted, 1e-6, BANDWIDTH)
    assert 5 < sum(walked) < 400


def test_a_floor_does_not_excuse_a_target_that_no_slab_serves(monkeypatch):
    monkeypatch.setattr(passes, "_SLAB_POINTS", 0)
    monkeypatch.setattr(Slabs, "seconds", lambda self: 0.0)
    points = np.random.default_rng(0).standard_normal((2500, 4))
    points[0] = 100
    got = LogSum(points, np.ones(2500), 4 * BANDWIDTH, CPU).evaluate(points, floor=np.full(2500, 8.0))
    assert abs(np.exp(got[0]) - 1) <= 1e-6 * (1 + np.exp(8))

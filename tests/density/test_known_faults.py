"""Inputs that users have reported against other libraries: as reported, and again among many points."""

import pickle

import numpy as np
import pytest
from numpy.random import RandomState
from scipy.special import log_ndtr, logsumexp

from gpufgt import GaussTransform, KernelDensity, gaussian_kde
from tests.density.reference import assert_logs_close, folded_log_density, full_log_density, log_density

HALVES = RandomState(0).randn(400, 2)

# name: (points, weights, parameters, targets, log-densities)
CASES = {
    "tail": (RandomState(2).randn(100, 3), None, {"bandwidth": 0.2}, [[0, -6, 6]], [-539.1374785744]),
    "zero weights": (HALVES, HALVES[:, 0] > 0, {"bandwidth": 0.5}, [[-2, 0], [0, 0]], [-11.8277843869, -2.0642212027]),
    "dominant weight": ([[0], [1], [2]], [1, 1e-20, 1e-20], {}, [[0]], [-0.9189385332]),
    "flat data": ([[0, 1], [1, 1], [2, 1]], None, {"bandwidth": 0.5}, [[1, 1]], [-1.3106502277]),
    "each axis": ([[0, 0], [1, 100]], None, {"bandwidth": [0.5, 50]}, [[0, 0]], [-5.7317501439]),
    "boundary": ((np.arange(20)[:, None] + 0.5) / 20, None, {"bandwidth": 0.1, "bounds": [(0, 1)]}, [[0]], [0]),
    "periodic": ([[357], [358], [359]], None, {"bandwidth": 2, "period": [360]}, [[1]], [-2.6462984813]),
    "outlier": (np.append(RandomState(0).randn(100), 1e5)[:, None], None, {"bandwidth": 0.3}, [[0]], [-0.9412452851]),
    "float32": (np.float32([[500000], [500100]]), None, {"bandwidth": 10}, np.float32([[500030]]), [-8.4146708047]),
    "far tail": ([[0], [1]], None, {}, [[70]], [-2382.1120857138]),
}


@pytest.mark.parametrize("name", CASES)
def test_reported_value(name, device):
    points, weights, parameters, targets, wanted = CASES[name]
    model = KernelDensity(device=device, **parameters).fit(points, sample_weight=weights)
    assert_logs_close(model.score_samples(targets), wanted, 1e-10)


@pytest.mark.parametrize("name", CASES)
def test_reported_value_among_many_points(name, device, many):
    # Repeating every point leaves the density as it was, and as many targets rule out the exact sum.
    points, weights, parameters, targets, wanted = CASES[name]
    copies = -(-many // len(points))
    points = np.tile(points, (copies, 1))
    weights = None if weights is None else np.tile(weights, copies)
    model = KernelDensity(device=device, **parameters).fit(points, sample_weight=weights)
    assert_logs_close(model.score_samples(np.concatenate([targets, points]))[: len(wanted)], wanted)


@pytest.mark.parametrize("kind", ["normal", "heavy tails", "zero weights", "dominant weight", "flat", "float32"])
def test_distinct_points_from_the_core_to_the_far_tail(kind, device, many):
    random = RandomState(3)
    points = random.standard_t(2, (many, 2)) if kind == "heavy tails" else random.randn(many, 2)
    weights = {"zero weights": 1.0 * (points[:, 0] > 0), "dominant weight": np.append(1, np.full(many - 1, 1e-20))}
    points[-1] = 1e5
    probes = np.concatenate([points[:10], random.randn(20, 2) * np.geomspace(1, 300, 20)[:, None]])
    if kind == "flat":
        points[:, 1] = 1
    if kind == "float32":
        points, probes = np.float32(points + 5e5), np.float32(probes + 5e5)
    model = KernelDensity(bandwidth=[0.2, 0.3], device=device).fit(points, sample_weight=weights.get(kind))
    found = model.score_samples(np.concatenate([probes, points]))
    assert np.isfinite(found).all()
    assert_logs_close(found[:30], log_density(points, probes, [0.2, 0.3], weights.get(kind)))


def test_underflow_and_large_offset(device, many):
    assert_logs_close(gaussian_kde([0, 1, 2.0], device=device).logpdf(100), [-7453.7602743057], 1e-10)
    stamps = 1.7e12 + np.array([0, 1, 3])
    assert_logs_close(gaussian_kde(stamps, device=device).logpdf(1.7e12 + 6), [-5.2093190263], 1e-10)
    for dims in (1, 2):
        stamps = 1.7e12 + RandomState(0).randn(dims, many).cumsum(axis=0)
        probes = 1.7e12 + np.array([[0, 2, 6, 100.0]] * dims)
        kde = gaussian_kde(stamps, device=device)
        covariance = np.atleast_2d(np.cov(stamps - 1.7e12)) * many ** (-2 / (dims + 4))
        assert_logs_close(kde.logpdf(np.hstack([probes, stamps]))[:4], full_log_density(stamps, probes, covariance))


def test_a_dominant_weight_leaves_a_covariance(device):
    kde = gaussian_kde([0, 1, 2], weights=[1, 1e-20, 1e-20], device=device)
    assert kde.covariance == pytest.approx(1.25)
    assert_logs_close(kde.logpdf(0), [-0.5 * np.log(2.5 * np.pi)], 1e-10)


@pytest.mark.parametrize(("count", "seeds"), [(50, 100), (100_000, 3)])
def test_collinear_data_is_always_refused(count, seeds):
    for seed in range(seeds):
        t = RandomState(seed).randn(count)
        for data in ([t, 2.5 * t], np.float32([t + 100, 2.3 * t]), [t + 1e10, 0.3 * t], [t, np.full(count, 0.1)]):
            with pytest.raises(np.linalg.LinAlgError, match=r"^The data appears to lie in a lower.*KernelDensity"):
                gaussian_kde(data)
        assert gaussian_kde([t, 2.5 * t + 1e-5 * t[::-1]]).covariance.shape == (2, 2)


def test_a_bandwidth_for_each_point(device, many):
    for copies in (1, many // 3):
        scales = np.tile([0.1, 0.1, 2], copies)
        points, weights = np.tile([0, 0.1, 5], copies), 1 / (len(scales) * scales * np.sqrt(2 * np.pi))
        field = GaussTransform(points, weights, bandwidth=1, source_scales=scales, device=device)
        assert_logs_close(field.log(np.append(3, points))[0], -3.2106980024)


def test_leaving_out_isolated_points(device, many):
    found = KernelDensity(bandwidth=0.01, device=device).fit([[0], [0.1], [5]]).score_samples_loo()
    assert_logs_close(found, [-47.0069155278, -47.0069155278, -120047.0069155278], 1e-10)
    points = np.append([20, 20.1, 25], RandomState(0).randn(many))[:, None]
    found = KernelDensity(bandwidth=0.01, device=device).fit(points).score_samples_loo()
    assert np.isfinite(found).all()
    assert_logs_close(found[:20], log_density(points, points[:20], 0.01, exclude=range(20)))


@pytest.mark.parametrize("count", [60, 100_000])
def test_ties_do_not_collapse_the_automatic_bandwidth(count):
    model = KernelDensity(bandwidth="auto").fit(RandomState(0).randn(count, 1).round())
    assert 0.3 < model.bandwidth_[0] < 1


def test_bounds_and_periods_among_distinct_points(device, many):
    points = RandomState(0).rand(many, 2) * [1, 40] + [0, 319]
    probes = np.array([[0, 1], [1, 359.5], [0.5, 160], [0.02, 340]])
    model = KernelDensity(bandwidth=[0.1, 2], bounds=[(0, 1), None], period=[None, 360], device=device).fit(points)
    wanted = folded_log_density(points, probes, [0.1, 2], [("box", 0, 1), ("period", 360)], copies=1)
    assert_logs_close(model.score_samples(np.concatenate([probes, points]))[:4], wanted)


def test_gradient_in_the_tail(device, many):
    for copies in (1, many // 2):
        points = np.tile([[0], [1]], (copies, 1))
        gradient = KernelDensity(device=device).fit(points).gradient(np.concatenate([[[70]], points]))
        assert gradient[0, 0] == pytest.approx(-69, rel=1e-6)


def test_tail_mass():
    assert gaussian_kde([0, 1, 3.0]).integrate_box_1d(20, np.inf) == pytest.approx(1.7475070e-44, rel=1e-7, abs=0)
    data = RandomState(0).randn(100_000)
    kde = gaussian_kde(data)
    wanted = logsumexp(log_ndtr((data - 6.5) / np.sqrt(kde.covariance[0, 0]))) - np.log(len(data))
    assert np.log(kde.integrate_box_1d(6.5, np.inf)) == pytest.approx(wanted, abs=1e-10)


@pytest.mark.parametrize("small", [True, False])
def test_pickling_and_aliasing(small, device, to_device, many):
    data = np.array([0, 1, 3.0]) if small else RandomState(0).randn(many)
    targets, shared, weights = data + 0.1, to_device(data.copy()), to_device(np.ones(len(data)))
    kde, model = (gaussian_kde(shared, 0.5, weights), KernelDensity().fit(shared[:, None], sample_weight=weights))
    shared += 5
    weights[0] = 100
    found = kde.logpdf(targets), model.score_samples(targets[:, None])
    assert_logs_close(found[0][:3], log_density(data, targets[:3], 0.5 * data.std(ddof=1)))
    assert_logs_close(found[1][:3], log_density(data, targets[:3], 1))
    kde, model = pickle.loads(pickle.dumps((kde, model)))
    assert_logs_close(kde.logpdf(targets), found[0], 1e-12)
    assert_logs_close(model.score_samples(targets[:, None]), found[1], 1e-12)

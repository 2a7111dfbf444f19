import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import RandomState
from numpy.testing import assert_allclose
from sklearn.base import clone

from gpufgt import KernelDensity, gaussian_kde
from gpufgt._arrays import to_host
from tests.density.reference import assert_logs_close, full_log_density


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    order=st.permutations(range(3)),
    held=st.integers(1, 2),
    distance=st.sampled_from([0, 30, 1000]),
    factor=st.sampled_from([0.02, 0.5]),
    as_metric=st.booleans(),
)
def test_a_conditional_is_the_joint_over_the_marginal(order, held, distance, factor, as_metric):
    random, fixed, kept = RandomState(0), order[:held], sorted(order[held:])
    data, weights = (np.eye(3) + 0.5 * random.randn(3, 3)) @ random.randn(3, 40), random.rand(40)
    model, points = gaussian_kde(data, factor, weights), random.randn(3, 9) * np.geomspace(1, 3000, 9)
    points[fixed] = distance + random.randn(held, 1)
    joint = full_log_density(data, points, model.covariance, weights)
    given = full_log_density(data[fixed], points[fixed], model.covariance[np.ix_(fixed, fixed)], weights)
    if as_metric:
        options = {"bandwidth": 2.0, "metric": "mahalanobis", "metric_params": {"V": model.covariance / 4}}
        model = KernelDensity(**options).fit(data.T, sample_weight=weights)
    parts = model.marginal(fixed), model.conditional({axis: points[axis, 0] for axis in fixed})
    for part, axes, wanted in zip(parts, (fixed, kept), (given, joint - given), strict=True):
        part = pickle.loads(pickle.dumps(part))
        assert type(part) is type(model)
        found = part.score_samples(points[axes].T) if as_metric else part.logpdf(points[axes])
        assert_logs_close(found, wanted, 1e-6 + 1e-13 * abs(given[0]))


def test_two_samples_still_compete_very_far_away(device, to_device):
    data = to_device(np.array([[0, 1e-8], [0, 50.0]]))
    wanted = np.log([1, np.e]) - np.log1p(np.e) - np.log(2 * np.pi) / 2
    assert_logs_close(gaussian_kde(data, covariance=np.eye(2)).conditional({0: 1e8}).logpdf([0, 50]), wanted)
    part = KernelDensity().fit(data.T).conditional({0: 1e8})
    assert_logs_close(part.score_samples([[0], [50]]), wanted)
    assert type(part.sample(2)) is type(data)


@pytest.mark.parametrize(
    "options",
    [
        {
            "bandwidth": [0.3, 0.2, 0.4],
            "adaptive": True,
            "bounds": [(0, 1), None, (0, None)],
            "period": [None, 1, None],
        },
        {"bandwidth": 0.3, "metric": "seuclidean", "metric_params": {"V": [1, 2, 3]}, "period": 1},
        {"bandwidth": 0.3, "kernel": "exponential", "metric": "manhattan", "bounds": {"a": (0, 1)}},
        {"bandwidth": 0.6, "kernel": "tophat", "metric": "chebyshev", "adaptive": True},
    ],
    ids=["bounds", "seuclidean", "exponential", "tophat"],
)
def test_slices_keep_every_option(options):
    random = RandomState(0)
    table, points = (pd.DataFrame(random.rand(count, 3), columns=list("abc")) for count in (20, 5))
    model, points = KernelDensity(**options).fit(table, sample_weight=random.rand(20)), points.assign(a=0.1, b=0.9)
    given, part = model.marginal(["b", "a"]), model.conditional({"a": 0.1, 1: 0.9})
    wanted = model.score_samples(points) - given.score_samples(points[["b", "a"]])
    assert_logs_close(part.score_samples(points[["c"]]), wanted)
    assert part.cdf(part.ppf(0.3)) == pytest.approx(0.3)
    assert np.isfinite(part.score_samples_loo()).any() and part.grid(4)[1].shape == (4,)
    assert clone(given).fit(table[["b", "a"]]).n_features_in_ == 2


def test_a_weight_that_underflows_still_counts():
    part = KernelDensity().fit([[0, 0], [100, 1000]]).conditional({0: 0})
    peak = -np.log(2 * np.pi) / 2
    assert_logs_close(part.score_samples([[0], [1000]]), [peak, peak - 5000])
    assert_logs_close(part.score_samples_loo(), [peak - 500_000] * 2)


def test_slices_of_times():
    random = RandomState(0)
    ticks, depth = random.randint(0, 10**9, 30), random.rand(30)
    start, depth = np.datetime64("2024-03-01", "ns"), depth + ticks / 10**9
    kde, plain = gaussian_kde(pd.DataFrame({"when": start + ticks, "depth": depth}).T), gaussian_kde([ticks, depth])
    assert_logs_close(kde.conditional({"when": start + 7}).logpdf([0.5]), plain.conditional({0: 7}).logpdf([0.5]))
    part, wanted = kde.conditional({"depth": 0.5}), plain.conditional({1: 0.5})
    assert_logs_close(part.logpdf(start + np.arange(3)), wanted.logpdf(np.arange(3)) + np.log(1e9))
    assert (part.ppf(0.5) - start).astype(float) == pytest.approx(wanted.ppf(0.5))


@pytest.mark.parametrize(
    ("options", "values", "message"),
    [
        ({}, [0, 1], "takes a dict"),
        ({}, {0: 1, 1: 1}, "leave at least one"),
        ({}, {2: 1}, "invalid"),
        ({}, {"x": 1}, "must be integers"),
        ({}, {0: np.nan}, "finite"),
        ({}, {0: [1, 2]}, "one finite value"),
        ({"bounds": [(0, 1), None]}, {0: 2}, "density is zero"),
        ({"kernel": "tophat", "metric": "chebyshev"}, {0: 9}, "density is zero"),
        ({"kernel": "epanechnikov"}, {0: 0}, "another kernel"),
        ({"metric": "haversine"}, {0: 0}, "another kernel"),
    ],
)
def test_bad_conditions(options, values, message):
    with pytest.raises((TypeError, ValueError), match=message):
        KernelDensity(**options).fit(np.eye(2)).conditional(values)


def test_a_covariance_in_the_units_of_the_data():
    data, matrix = RandomState(0).randn(2, 30) * [[1], [100]], np.array([[0.3, -4], [-4, 90]])
    kde = gaussian_kde(data, covariance=matrix)
    assert (kde.covariance == matrix).all()
    assert_logs_close(kde.logpdf(data), full_log_density(data, data, matrix))
    named = pd.DataFrame(matrix, list("xy"), list("xy")).loc[list("yx"), list("yx")]
    assert (gaussian_kde(pd.DataFrame(data, list("xy")), covariance=named).covariance == matrix).all()
    kde.set_bandwidth(kde.factor / 2)
    assert_allclose(kde.covariance, matrix / 4)
    kde.set_bandwidth("scott")
    assert_allclose(kde.covariance, gaussian_kde(data).covariance)
    assert gaussian_kde([3.0], covariance=4)(3) == pytest.approx(1 / np.sqrt(8 * np.pi))
    assert gaussian_kde(np.ones((2, 5)), covariance=np.eye(2))([1, 1]) == pytest.approx(1 / (2 * np.pi))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariance": np.eye(3)}, "shape"),
        ({"covariance": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"covariance": [[1, 1], [1, 1]]}, "positive definite"),
        ({"covariance": [[1, 0], [0, np.nan]]}, "finite"),
        ({"covariance": np.eye(2), "bw_method": 0.5}, "not both"),
        ({"covariance": np.eye(2), "dataset": [[0, 1], [1, np.nan]]}, "dataset must be finite"),
    ],
)
def test_bad_covariances(options, message):
    with pytest.raises(ValueError, match=message):
        gaussian_kde(**{"dataset": RandomState(0).randn(2, 9)} | options)


def test_signed_weights(device, to_device, many):
    random = RandomState(0)
    data, weights = random.randn(2, many), np.where(np.arange(many) % 3, 1.0, -1.5)
    kde, points = gaussian_kde(to_device(data), weights=weights), random.randn(2, 1000) * 2
    assert kde.neff == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    assert_allclose(kde.covariance, np.cov(data, aweights=abs(weights)) * kde.neff ** (-1 / 3), rtol=1e-9)
    offsets = data[:, None] - points[:, :10, None]
    terms = np.exp(-0.5 * np.einsum("kij,kl,lij->ij", offsets, kde.inv_cov, offsets) - kde.log_det / 2) / weights.sum()
    assert (abs(to_host(kde(points))[:10] - terms @ weights) <= 1e-6 * terms @ abs(weights)).all()


def test_what_signed_weights_allow():
    data, weights = np.array([[0, 1, 2, 5.0], [0, 2, 1, 1]]), np.array([2, 2, -1, 1.0])
    kde = pickle.loads(pickle.dumps(gaussian_kde(data, weights=weights, covariance=[[1, 0.3], [0.3, 1]])))
    each = [gaussian_kde(np.c_[point, point], covariance=kde.covariance) for point in data.T]
    for ask in (
        lambda model: model.grid(4, [(0, 3), (0, 3)])[1],
        lambda model: model.marginal(0).cdf([1, 2.5]),
        lambda model: model.integrate_box([0, 0], [2, 3]),
        lambda model: model.integrate_gaussian([1, 1], np.eye(2)),
        lambda model: model.integrate_kde(kde),
    ):
        assert_allclose(ask(kde), sum(weight / 4 * ask(model) for weight, model in zip(weights, each, strict=True)))
    assert_allclose(kde.conditional({0: 1.5})(0.5), kde([1.5, 0.5]) / kde.marginal(0)(1.5))
    for call in (lambda: kde.logpdf([0, 0]), kde.resample, lambda: kde.levels(0.5), lambda: kde.marginal(0).ppf(0.5)):
        with pytest.raises(ValueError, match="not defined with negative weights"):
            call()
    with pytest.raises(ValueError, match="positive sum"):
        gaussian_kde([0, 1, 2], weights=[0.1, 0.2, -0.3])


def test_a_row_of_a_table_as_the_values():
    table = pd.DataFrame(RandomState(0).randn(50, 3), columns=list("abc"))
    model, row = KernelDensity().fit(table), table.iloc[0][["c", "a"]]
    assert model.conditional(row).cdf(0) == model.conditional({"c": row["c"], "a": [row["a"]]}).cdf(0)
    assert list(model.marginal(dict(row).keys()).feature_names_in_) == ["c", "a"]
    with pytest.raises(ValueError, match="one finite value for each axis"):
        model.conditional({"a": 0, "b": [1, 2]})


def test_a_signed_conditional_stays_signed_far_from_its_negative_weights():
    kde = gaussian_kde([[0, 1, 9, 2], [0, 2, 9, 1]], weights=[1, 1, -0.5, 1])
    with pytest.raises(ValueError, match="not defined with negative weights"):
        kde.conditional({0: -3000}).logpdf(0)

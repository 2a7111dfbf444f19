"""The input rules of the transform."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufgt import GaussTransform, gauss_transform
from tests.reference import assert_within, direct_sum, peak

METHODS = ["auto", "direct", "near", "hermite", "taylor", "hermite-taylor"]
POINTS = np.random.default_rng(0).random((300, 2))


def test_lists_pandas_and_integers():
    want = np.exp(-0.5 * np.array([[0.0, 1, 9], [4, 1, 1]])).sum(axis=1)
    for convert in (list, tuple, pd.Series, pd.DataFrame, np.uint8, np.float16):
        got = gauss_transform(convert([0, 1, 3]), convert([0, 2]), bandwidth=1)
        assert type(got) is np.ndarray
        assert got.dtype == np.float64
        np.testing.assert_allclose(got, want, rtol=1e-14)


def test_result_is_float32_only_when_everything_is():
    single = POINTS.astype(np.float32)
    assert gauss_transform(single, single, bandwidth=1).dtype == np.float32
    assert gauss_transform(single, single, POINTS[:, 0], bandwidth=1).dtype == np.float64
    assert gauss_transform(single, POINTS, bandwidth=1, eps=1e-9).dtype == np.float64
    with pytest.raises(ValueError, match="float32"):
        gauss_transform(single, single, bandwidth=1, eps=1e-7)


@pytest.mark.parametrize("method", ["auto", "hermite-taylor"])
def test_empty_inputs(device, method):
    options = {"bandwidth": 1, "method": method, "device": device}
    assert np.array_equal(gauss_transform(POINTS[:0], POINTS, **options), np.zeros(300))
    assert gauss_transform(POINTS, [], POINTS, **options).shape == (0, 2)
    assert gauss_transform(POINTS, POINTS, POINTS[:, :0], **options).shape == (300, 0)
    assert GaussTransform(POINTS[:0], **options).gradient(POINTS).shape == (300, 2)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["sources", "targets", "weights"])
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_one_bad_value_among_many_is_named(device, method, name, bad):
    rng = np.random.default_rng(1)
    arguments = {"sources": rng.random((3000, 2)), "targets": rng.random((3000, 2)), "weights": rng.random(3000)}
    arguments[name][1234:1235].flat[-1] = bad
    with pytest.raises(ValueError, match=f"{name} must be finite, but row 1234"):
        gauss_transform(**arguments, bandwidth=0.1, eps=1e-3, method=method, device=device)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"sources": POINTS + 1j}, TypeError, "sources must hold real"),
        ({"sources": np.ma.masked_greater(POINTS, 0.9)}, ValueError, "sources has masked"),
        ({"sources": POINTS[None, :, :0]}, ValueError, "sources must have shape"),
        ({"sources": 3.0}, ValueError, "sources must have shape"),
        ({"targets": POINTS[:, 0]}, ValueError, r"targets must have shape \(n, 2\)"),
        ({"weights": np.ones(299)}, ValueError, r"weights must have shape \(300,\)"),
        ({"bandwidth": 0}, ValueError, "bandwidth must be positive"),
        ({"bandwidth": [1, np.nan]}, ValueError, r"bandwidth\[1\] must be positive"),
        ({"bandwidth": [1, 2, 3]}, ValueError, "bandwidth must be a scalar or"),
        ({"bandwidth": 1e-200}, ValueError, "bandwidth must lie between"),
        ({"bandwidth": "wide"}, TypeError, "bandwidth must hold real"),
        ({"eps": 1e-13}, ValueError, "eps must lie between"),
        ({"eps": np.nan}, ValueError, "eps must lie between"),
        ({"eps": "1e-3"}, TypeError, "eps must be a number"),
        ({"method": "fast"}, ValueError, "method must be one of"),
        ({"sources": np.ones((3, 4)), "method": "taylor"}, ValueError, "at most 3 dimensions"),
        ({"device": "gpu"}, ValueError, "device must be"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        gauss_transform(**{"sources": POINTS, "targets": POINTS, "bandwidth": 1.0} | change)


def test_a_bandwidth_in_the_wrong_units_is_refused_rather_than_quadratic():
    points = np.random.default_rng(2).random((1_000_000, 2))
    with pytest.raises(ValueError, match="1e13 bandwidths"):
        gauss_transform(points, points, bandwidth=1e-30, device="cpu")


def test_field_keeps_its_own_copy_and_pickles():
    sources, weights, bandwidth = POINTS.copy(), POINTS[:, 0].copy(), np.array([0.1, 0.2])
    want = GaussTransform(sources, weights, bandwidth=bandwidth, method="hermite-taylor")(POINTS)
    field = GaussTransform(sources, weights, bandwidth=bandwidth, method="hermite-taylor")
    sources += 1
    weights += 1
    bandwidth += 1
    assert np.array_equal(field(POINTS), want)
    assert np.array_equal(pickle.loads(pickle.dumps(field))(POINTS), want)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**32),
    counts=st.tuples(st.integers(1, 300), st.integers(1, 300)),
    spreads=st.lists(st.sampled_from([0.0, 1e-3, 1.0, 8.0, 1e3, 1e17]), min_size=1, max_size=3),
    centre=st.sampled_from([0.0, -1e6, 1e15]),
    unit=st.sampled_from([1e-100, 1e-3, 1.0, 1e100]),
    columns=st.integers(1, 3),
    eps=st.sampled_from([1e-1, 1e-3, 1e-7]),
    method=st.sampled_from(METHODS),
    rounded=st.booleans(),
)
def test_contract_holds_for_any_shape_and_layout(seed, counts, spreads, centre, unit, columns, eps, method, rounded):
    rng = np.random.default_rng(seed)
    points = rng.standard_normal((sum(counts), len(spreads))) * spreads
    points = np.asfortranarray(unit * (centre + (points.round() if rounded else points)))
    points.flags.writeable = False
    sources, targets = points[: counts[0]][::-1], points[-counts[1] - 1 :]
    weights = rng.standard_normal((counts[0], 2 * columns))[:, ::2]
    got = gauss_transform(sources, targets, weights, bandwidth=unit, eps=eps, method=method, device="cpu")
    assert_within(got, direct_sum(sources, targets, weights, unit)[0], eps * peak(sources, weights, unit))

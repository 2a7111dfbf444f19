"""`log_gauss_transform` on plain arrays, against SciPy's log-sum-exp of every pair."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp

from gpufgt import log_gauss_transform
from gpufgt._arrays import to_host
from gpufgt.transform.log_transform import log_sums
from gpufgt.transform.tails.towering import towering_limit


def exact(sources, targets, log_weights, bandwidth):
    """From (..., n, d), (..., m, d) and (..., n, k)."""
    exponents = -0.5 * (((targets[..., None, :] - sources[..., None, :, :]) / bandwidth) ** 2).sum(axis=-1)
    return logsumexp(exponents[..., None] + log_weights[..., None, :, :], axis=-2)


@pytest.mark.parametrize("dims", [2, 5])
def test_wide_log_weights_and_far_targets(device, dims):
    rng = np.random.default_rng(dims)
    sources, targets = rng.random((1500, dims)), rng.uniform(-1, 2, (700, dims))
    log_weights = np.stack([1e5 * sources[:, 0] - 1e7, 300 * rng.normal(size=1500), np.full(1500, -np.inf)], axis=1)
    log_weights[::3, 1] = -np.inf
    found = log_gauss_transform(sources, targets, log_weights, bandwidth=0.01, device=device)
    np.testing.assert_allclose(found[::5], exact(sources, targets[::5], log_weights, 0.01), rtol=1e-15, atol=1e-6)


def test_a_few_towering_weights(device):
    rng = np.random.default_rng(0)
    sources, targets, log_weights = rng.normal(size=(4200, 1)), 2 * rng.normal(size=(260, 1)), rng.random((4200, 1))
    log_weights[abs(sources) > 3], log_weights[::7] = 40, -np.inf
    assert towering_limit(log_weights[:, 0], 1) < 40
    found = log_sums(sources, targets, log_weights, np.full(1, 0.1), 1e-6, device, gradient=True)
    ahead, here, behind = (exact(sources, targets + step, log_weights, 0.1) for step in (1e-6, 0, -1e-6))
    np.testing.assert_allclose(to_host(found)[..., 0], here, rtol=0, atol=1e-6)
    np.testing.assert_allclose(to_host(found)[..., 1], (ahead - behind) / 2e-6, rtol=1e-6, atol=1e-5)
    values = log_gauss_transform(sources, targets, log_weights, bandwidth=0.1, device=device)
    np.testing.assert_allclose(values, here, rtol=0, atol=1e-6)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    leading=st.tuples(*[st.sampled_from([(), (1,), (3,), (2, 1), (2, 3)])] * 2),
    counts=st.tuples(st.sampled_from([1, 9]), st.sampled_from([0, 1, 6])),
    columns=st.sampled_from([None, 0, 1, 2]),
    spread=st.sampled_from([1.0, 1e4, 1e30]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_any_batch(leading, counts, columns, spread, dtype):
    rng = np.random.default_rng(0)
    sources, targets = (rng.normal(size=(*axes, n, 2)).astype(dtype) for axes, n in zip(leading, counts, strict=True))
    log_weights = (spread * rng.normal(size=(*sources.shape[:-1], 1 if columns is None else columns))).astype(dtype)
    expected = exact(sources.astype(float), targets.astype(float), log_weights.astype(float), 0.1)
    log_weights, expected = (log_weights[..., 0], expected[..., 0]) if columns is None else (log_weights, expected)
    found = log_gauss_transform(sources, targets, log_weights, bandwidth=0.1)
    assert (found.shape, found.dtype) == (expected.shape, dtype)
    np.testing.assert_allclose(found, expected, rtol=2 * np.finfo(dtype).eps, atol=1e-6)


def test_no_sources():
    assert log_gauss_transform(np.empty((0, 2)), [[0, 1]], bandwidth=1.0).tolist() == [-np.inf]


def test_times_stay_exact_and_a_far_source_can_outweigh_a_near_one():
    steps, year = np.array([0, 3, 2**55 + 1]), np.datetime64("2024-01-01", "ns")
    table = pd.DataFrame({"when": year + steps, "depth": [0.0, 1.0, 0.0]})
    widths = {"depth": 1.0, "when": pd.Timedelta(2, "ns")}
    found = log_gauss_transform(table, table[["depth", "when"]], [[0, 0], [1, 0], [2, 1e33]], bandwidth=widths)
    points = np.stack([steps, [0, 1, 0]], axis=1)
    np.testing.assert_allclose(found, exact(points, points, np.array([[0, 0], [1, 0], [2, 1e33]]), [2, 1]), rtol=1e-14)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"log_weights": [0, np.inf]}, "log_weights must be finite or -inf, but row 1 holds inf"),
        ({"log_weights": [np.nan, 0]}, "log_weights must be finite or -inf, but row 0 holds nan"),
        ({"log_weights": [0.0]}, "log_weights must have shape"),
        ({"sources": [0, np.nan]}, "sources must be finite, but row 1"),
        ({"targets": [np.inf]}, "targets must be finite, but row 0"),
        ({"rtol": -1}, "rtol must be finite and not negative"),
        ({"bandwidth": 0}, "bandwidth must be positive"),
        ({"device": "tpu"}, "device must be"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        log_gauss_transform(**{"sources": [0, 1], "targets": [0], "bandwidth": 1.0} | change)

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gpufgt import KernelRegression
from gpufgt._devices import choose_device
from gpufgt.regression.bandwidth import _LeaveOneOut
from gpufgt.regression.copies import merge_copies
from tests.regression.reference import predict

POINTS = np.random.default_rng(0).random((400, 5))
NOISE = np.random.default_rng(1).normal(0, 0.2, 400)
WAVE = np.sin(6 * POINTS[:, 0]) + NOISE


def auto(points, y, weights=None, degree=0):
    return KernelRegression(degree=degree).fit(points, y, weights).bandwidth_


def error(points, y, bandwidth, degree):
    predictions = predict(points, y, points, bandwidth, degree, leave_out=True)
    return np.mean((predictions.clip(y.min(axis=0), y.max(axis=0)) - y) ** 2)


@pytest.mark.parametrize("degree", [0, 1])
def test_it_minimises_the_leave_one_out_error(degree):
    points, y = POINTS[:200, :2], WAVE[:200] + np.cos(4 * POINTS[:200, 1])
    best = auto(points, y, degree=degree)
    factors = [(1, 1), (1.2, 1), (0.8, 1), (1, 1.2), (1, 0.8)]
    assert np.argmin([error(points, y, best * each, degree) for each in factors]) == 0


@pytest.mark.parametrize("degree", [0, 1])
def test_the_slopes_are_those_of_the_error(degree, device):
    points, y, bandwidth = POINTS[:60, :2], np.column_stack([WAVE, NOISE])[:60], np.array([0.3, 2.0])
    chosen = choose_device(device)
    with chosen.scope():
        loss = _LeaveOneOut(merge_copies(points, y, np.ones(60)), [0, 1], degree, chosen, 60)
        value, slopes = loss.with_slopes(bandwidth)
        steps = [(loss(bandwidth * step) - loss(bandwidth / step)) / 2e-4 for step in np.exp(1e-4 * np.eye(2))]
    assert_allclose(value, np.log(error(points, y, bandwidth, degree)), atol=1e-6)
    assert_allclose(slopes, steps, rtol=1e-4)


def test_numpy_finds_the_same_before_the_loops_are_loaded(request):
    compiled = auto(POINTS[:80, :4], WAVE[:80], degree=1)
    request.getfixturevalue("uncompiled")
    assert_allclose(auto(POINTS[:80, :4], WAVE[:80], degree=1), compiled, rtol=1e-3)


def test_units_and_offsets_change_nothing():
    units = np.array([1e-9, 1e7])
    moved = auto(POINTS[:, :2] * units + [0, 1e15], 1e9 + 1e-3 * WAVE)
    assert_allclose(moved[0], auto(POINTS[:, :2], WAVE)[0] * units[0], rtol=0.03)


@pytest.mark.parametrize("dims", [2, 5])
@pytest.mark.parametrize("frequency", [6, 60])
def test_irrelevant_columns_get_wide_kernels(dims, frequency):
    y = np.sin(frequency * POINTS[:, 0]) + NOISE
    bandwidth = auto(POINTS[:, :dims], y)
    without = error(POINTS[:, :1], y, auto(POINTS[:, :1], y), 0)
    assert error(POINTS[:, :dims], y, bandwidth, 0) < 1.01 * without
    assert (bandwidth[1:] > 0.25).all()


def test_data_past_the_range_of_bandwidths_is_refused():
    with pytest.raises(ValueError, match="spread of X"):
        auto(POINTS * 1e200, WAVE)


def test_copies_of_rows_are_left_out_together():
    assert_allclose(auto(np.tile(POINTS[:, :1], (10, 1)), np.tile(WAVE, 10)), auto(POINTS[:, :1], WAVE))
    rows = np.random.default_rng(0).integers(400, size=400)
    for y in (WAVE, WAVE > 0):
        assert 0.4 < auto(POINTS[rows, :1], y[rows])[0] / auto(POINTS[:, :1], y)[0] < 2.5


@pytest.mark.parametrize("kind", ["noisy", "exact", "binary"])
def test_rows_that_agree_by_chance_support_each_other(kind):
    days = np.floor(7 * POINTS[:, :1])
    odd = days[:, 0] % 2
    y = {"noisy": odd + NOISE, "exact": odd, "binary": 1.0 * (odd + 2 * NOISE > 0.5)}[kind]
    assert auto(days, y)[0] < 0.4
    assert auto(days, NOISE > 0)[0] > 0.6


@pytest.mark.parametrize("degree", [0, 1])
def test_a_remote_row_does_not_decide_it(degree):
    points, y = np.vstack([POINTS[:, :1], [[1e9]]]), np.append(WAVE, 0)
    assert_allclose(auto(points, y, degree=degree), auto(POINTS[:, :1], WAVE, degree=degree), rtol=0.1)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    rows=st.lists(st.tuples(*[st.sampled_from([0, 0, 1, 2, 0.1, -999, 1e30])] * 3), min_size=1, max_size=30),
    power=st.sampled_from([0, 1, 300]),
    degree=st.sampled_from([0, 1]),
)
def test_any_ties_and_weights_give_a_usable_model(rows, power, degree):
    table, weights = np.array(rows), np.random.default_rng(0).random(len(rows)) ** power + 1e-300
    model = KernelRegression(degree=degree).fit(table[:, :2], table[:, 2], weights)
    assert np.isfinite(model.predict(table[:, :2])).all()

"""The memory of expansions: many weight columns, and working arrays that are used again."""

import tracemalloc

import numpy as np
import pytest

from gpufgt import GaussTransform, gauss_transform
from gpufgt._cpu import recycling
from gpufgt.transform.core import column_groups
from tests.reference import assert_within, direct_sum, peak


def test_many_columns_take_no_more_room_than_a_few():
    rng, peaks = np.random.default_rng(0), []
    points = rng.standard_normal((3000, 3))
    for columns in (2, 12):
        weights = rng.random((len(points), columns))
        tracemalloc.start()
        gauss_transform(points, points, weights, bandwidth=0.3, method="hermite-taylor", device="cpu")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0]


@pytest.mark.parametrize("method", ["taylor", "hermite-taylor"])
def test_groups_of_columns_keep_their_scales_and_signs(device, monkeypatch, cpu_prices, method):
    monkeypatch.setattr(column_groups, "_PATCH_BYTES", 1)
    rng = np.random.default_rng(1)
    sources, targets = rng.random((200, 1)), rng.random((60, 1))
    weights = (rng.random((200, 3)) - [0, 0.5, 1]) * [1, 1e-100, 1e100]
    field = GaussTransform(sources, weights, bandwidth=0.1, eps=1e-3, method=method, device=device)
    (values, gradients), bound = direct_sum(sources, targets, weights, 0.1), 1e-3 * peak(sources, weights, 0.1)
    assert_within(first := field(targets), values, bound)
    assert_within(field.gradient(targets), gradients, bound[:, None] / 0.1)
    np.testing.assert_array_equal(field(targets), first)


def test_memory_is_used_again_only_when_its_last_view_is_gone(monkeypatch):
    monkeypatch.setattr(recycling, "_spare", {})
    view = recycling.allocate(1 << 16, np.float64).reshape(2, -1)[1]
    view[:] = 1
    address = view.ctypes.data
    other = recycling.allocate(1 << 16, np.float64, zeroed=True)
    assert (view == 1).all()
    del view
    again = recycling.allocate(1 << 16, np.float64, zeroed=True)
    assert again[1 << 15 :].ctypes.data == address
    assert not again.any()
    assert not np.shares_memory(again, other)


def test_spare_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(recycling, "_spare", {})
    [recycling.allocate(1 << 20, np.float64) for _ in range(10)]
    assert 0 < sum(block.nbytes for block in recycling._spare.values()) <= 1 << 25

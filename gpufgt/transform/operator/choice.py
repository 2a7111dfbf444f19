"""Choose the form whose products are the quickest, among those that fit in memory."""

import math
from typing import Protocol

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device
from gpufgt._origins import ROUNDING_PER_EPS
from gpufgt._plan.lattice import AXES
from gpufgt._points import WHOLE_FLOATS, Points
from gpufgt.transform.operator.dense import DenseMatrix, dense_bytes
from gpufgt.transform.operator.fresh import FreshSums
from gpufgt.transform.operator.pinned import ExpansionPlan
from gpufgt.transform.operator.sparse import ENTRY_BYTES, ROW_BYTES, ClosePairs

EXPECTED_PRODUCTS = 300
"""About what a solver takes. It decides whether a GPU is worth starting, and compiled loops worth loading."""
_FRESH_OVERHEAD = 1.5
"""A whole transform over the price of its expansions: it also surveys and plans."""
_QUICK_PRODUCT = 40e3
"""Nanoseconds. The overheads of any other form are as long as this."""


class Product(Protocol):
    """A kernel matrix in some form. Use it inside its device's scope."""

    nbytes: int
    """What it takes of `max_memory`."""

    def multiply(self, vectors: Array) -> Array:
        """(m, k) from finite, C-contiguous float64 (n, k) on the device."""


def best_product(
    sources: Points, targets: Points, bandwidth: np.ndarray, eps: float, memory: int, device: Device
) -> Product:
    """Points are finite float64. The matrix is symmetric if `targets` is `sources`."""
    shape, fresh = (len(targets.values), len(sources.values)), FreshSums(sources, targets, bandwidth, eps, device)
    if 0 in shape:
        return fresh
    floats, prices = _as_floats(sources, targets, bandwidth, eps, device), device.matrices.entry_costs()
    memory = min(memory, device.machine.free_bytes() // 2)
    fits = floats and dense_bytes(shape, targets is sources) <= memory
    dense_cost = prices.dense * shape[0] * shape[1] if fits else math.inf
    if floats and dense_cost < _QUICK_PRODUCT:
        return DenseMatrix(*floats, bandwidth, device)

    pairs, rows_cost = ClosePairs(sources, targets, bandwidth, eps), prices.sparse_row * sum(shape) / 2
    entries, room = pairs.estimate(), (memory - ROW_BYTES * sum(shape)) / ENTRY_BYTES
    sparse_cost = prices.sparse * entries + rows_cost if entries <= room else math.inf
    stored_cost, fresh_cost = min(dense_cost, sparse_cost), math.inf
    if floats and len(bandwidth) <= AXES and _expansions_may_pay(stored_cost, device):
        plan = ExpansionPlan(*floats, bandwidth, eps, device)
        if pinned := plan.pinned(min(stored_cost, fresh_cost := _FRESH_OVERHEAD * plan.fresh_cost), memory):
            return pinned
    rival = min(dense_cost, fresh_cost)
    if sparse_cost < rival and (sparse := pairs.matrix(min(room, 2 * rival / prices.sparse), device)):
        return sparse
    return DenseMatrix(*floats, bandwidth, device) if floats and fits and dense_cost < fresh_cost else fresh


def _expansions_may_pay(stored_cost: float, device: Device) -> bool:
    """Whether they could beat a stored matrix, and by enough to be worth loading their loops."""
    machine = device.machine
    return stored_cost > machine.prices().lattice_call and not machine.numpy_serves(
        "sums", 1e-9 * EXPECTED_PRODUCTS * stored_cost
    )


def _as_floats(
    sources: Points, targets: Points, bandwidth: np.ndarray, eps: float, device: Device
) -> tuple[Array, Array] | None:
    """Both sets on `device`, from one origin. None for long integers that no single origin keeps exact enough."""
    sets = [sources] if targets is sources else [sources, targets]
    if any(each.long and device.asarray(each.residues).any() for each in sets):
        origin = next(each for each in sets if each.long).middle()
        arrays = [device.asarray(each.around(origin)) for each in sets]
        reach = np.max([abs(array).max(axis=0).tolist() for array in arrays], axis=0)
        is_long = np.any([each.long for each in sets if each.long], axis=0)
        if (is_long & (reach > WHOLE_FLOATS) & (reach > WHOLE_FLOATS * ROUNDING_PER_EPS * eps * bandwidth)).any():
            return None
    else:
        arrays = [device.asarray(each.values) for each in sets]
    return arrays[0], arrays[-1]

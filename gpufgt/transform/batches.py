"""Transforms whose arguments have leading axes, which broadcast.

Work is shared wherever the sources are. An axis along which only the targets change makes them one longer list, and
one along which only the weights change makes more columns. The other axes count separate clouds: small ones are
summed together, pair by pair, and large ones go one by one through the fast routes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpufgt._arrays import Array, namespace, on_its_card
from gpufgt._checks import require_finite
from gpufgt._devices import Device, choose_device, device_of
from gpufgt._plan.costs import Workload
from gpufgt._plan.planner import direct_cost
from gpufgt._progress import with_progress
from gpufgt._workloads import SHORT_CALL_PRODUCTS, transform_workload
from gpufgt.transform.core.clouds import cloud_sums
from gpufgt.transform.kinds import Inputs
from gpufgt.transform.prepared import Prepared
from gpufgt.transform.shapes import Shape, Shapes, broadcast_leading
from gpufgt.transform.tails.small_card import Staged, run_within_memory

_PASS_VALUES = 1 << 22
"""About the most numbers in the inputs and results of the clouds that are summed together."""
_LOG_PAIRS_WORTH = 2
"""A log-sum by the fast routes pays from about this many times the pairs that a plain one needs."""
_FEW_CLOUDS, _CLOUD_SECONDS, _PAIR_SECONDS = 16, 1e-4, 5e-9
"""A short script takes up to this many clouds one by one in NumPy, at these prices, and loads no loop."""

_Sums = Callable[[Inputs], Array]


def batch_sums(
    sources: Array,
    targets: Array,
    weights: Array | None,
    bandwidth: np.ndarray,
    eps: float,
    method: str,
    device: Device,
    dtype: np.dtype,
    gradient: bool,
    source_scales: Array | None = None,
    target_scales: Array | None = None,
) -> Array:
    """(..., m, k) values, or (..., m, k, 1 + d) with gradients, from floats (..., n, d), (..., m, d) and (..., n, k).

    Scales are checked already, and are (..., n) and (..., m). Call it in `device.scope()`.
    """
    given, dtype = Inputs(sources, targets, weights, source_scales, target_scales), np.dtype(dtype)
    ones = np.ones((1, 1), sources.dtype)

    def one_cloud(cloud: Inputs) -> Array:
        own_weights = ones if cloud.weights is None else cloud.weights
        sums = Prepared(cloud.sources, own_weights, cloud.source_scales, bandwidth, eps, method, reused=False)
        return sums.values(cloud.targets, cloud.target_scales, dtype, gradient, device)

    def together(clouds: Inputs) -> Array:
        own_weights = ones[None] if clouds.weights is None else clouds.weights
        return cloud_sums(clouds.sources, clouds.targets, own_weights, bandwidth, eps, device, dtype, gradient)

    if sources.ndim == targets.ndim == 2 and (weights is None or weights.ndim == 2):
        return one_cloud(given)
    batch, variants = Batch(given), 1 + gradient * len(bandwidth)
    is_plain = method in ("auto", "direct") and source_scales is None and target_scales is None
    is_small = is_plain and batch.has_small_clouds(device, eps, variants)
    with _naming_bad_rows(given):
        sums = batch.run(one_cloud, together if is_small else None, device, variants, dtype)
    return sums if gradient else sums[..., 0]


def batch_logs(
    sources: Array,
    targets: Array,
    log_weights: Array,
    bandwidth: np.ndarray,
    rtol: float,
    device: Device,
    gradient: bool,
    one_cloud: Callable[[Array, Array, Array], Array],
) -> Array:
    """The same for float64 logs, from finite points and `log_weights` (..., n, k) that are finite or -inf.

    Small clouds are exact. Others go to `one_cloud(sources, targets, log_weights)`, which must meet `rtol`.
    """
    batch, variants = Batch(Inputs(sources, targets, log_weights, None, None)), 1 + gradient * len(bandwidth)

    def together(clouds: Inputs) -> Array:
        ours, theirs, weights = (device.asarray(array, np.float64) for array in clouds[:3])
        return device.sums.log_sum_clouds(ours, theirs, weights, bandwidth, variants)

    is_small = batch.has_small_clouds(device, 0.0, variants, logs=True)
    logs = batch.run(lambda cloud: one_cloud(*cloud[:3]), together if is_small else None, device, variants, np.float64)
    return logs if gradient else logs[..., 0]


def choose_batch_device(
    device: str, user_arrays: Sequence[Any], shapes: Shapes, eps: float, method: str, gradient: bool = False
) -> Device:
    """`choose_device` for a batch of these shapes."""
    (count, dims), clouds = shapes.sources[-2:], math.prod(shapes.sources[:-2])
    if device != "auto" or count * math.prod(shapes.result) * (1 + 2 * dims) <= SHORT_CALL_PRODUCTS:
        return choose_device(device, *user_arrays)
    lists = math.prod(np.broadcast_shapes(shapes.sources[:-2], shapes.targets[:-2]))
    targets = lists * shapes.targets[-2]
    outputs = math.prod(shapes.result) // targets * (1 + gradient * dims)
    one = transform_workload(count, targets // clouds, dims, outputs, eps, method)
    every = transform_workload(count, targets, dims, outputs, eps, "direct")
    workload = Workload(lambda costs: min(clouds * one.seconds(costs), every.seconds(costs)), clouds * one.copied_bytes)
    return choose_device(device, *user_arrays, workload=workload)


class Batch:
    """Arrays of any dtype, shaped as `batch_sums` takes them, rearranged as a list of clouds."""

    def __init__(self, given: Inputs) -> None:
        # Scales get a last axis too, so that every array is (..., rows, columns).
        arrays = Inputs(*given[:3], *(None if scales is None else scales[..., None] for scales in given[3:]))
        present = {name: array for name, array in zip(Inputs._fields, arrays, strict=True) if array is not None}
        self._shape = shape = broadcast_leading({name: array.shape[:-2] for name, array in present.items()})
        present = {name: array[(None,) * (len(shape) + 2 - array.ndim)] for name, array in present.items()}
        self._mesh_axes, self._column_axes, self._cloud_axes = _sort_axes(shape, present)
        self._rows, self._columns = given.targets.shape[-2], 1 if given.weights is None else given.weights.shape[-1]
        self.clouds = math.prod(self._lengths(self._cloud_axes))
        self._lists = {name: self._as_list(name, array) for name, array in present.items()}
        self.sources, self.dims = given.sources.shape[-2:]
        self.targets = self._rows * math.prod(self._lengths(self._mesh_axes))
        self.columns = self._columns * math.prod(self._lengths(self._column_axes))
        self._home = device_of(given.targets)

    def has_small_clouds(self, device: Device, eps: float, variants: int, logs: bool = False) -> bool:
        """Whether there are several, each so small that a call of its own would gain nothing over its direct sum."""
        costs, pairs = device.machine.prices(), self.sources * self.targets
        # Each column of a log would be a call of its own.
        calls, columns = (self.clouds * self.columns, 1) if logs else (self.clouds, self.columns)
        cost = direct_cost(costs, eps, self.dims, columns * variants, pairs, 1.0)
        if calls < 2 or not pairs * columns or cost > (_LOG_PAIRS_WORTH if logs else 1) * costs.quick_direct:
            return False
        seconds = calls * (_CLOUD_SECONDS + pairs * _PAIR_SECONDS)
        return calls > _FEW_CLOUDS or not device.machine.numpy_serves("direct", seconds)

    def run(self, one_cloud: _Sums, together: _Sums | None, device: Device, variants: int, dtype: DTypeLike) -> Array:
        """(..., m, k, variants), from a function of one cloud, or if given from one of several at once."""
        if together is None:
            return self._run(one_cloud, None, variants, dtype)
        # On a card that is too full, each cloud finds its own way through.
        return run_within_memory(
            lambda on: self._run(one_cloud, None if isinstance(on, Staged) else together, variants, dtype), device
        )

    def _run(self, one_cloud: _Sums, together: _Sums | None, variants: int, dtype: DTypeLike) -> Array:
        shape = (self.clouds, self.targets, self.columns, variants)
        values = self.sources * (self.dims + self.columns) + self.targets * (self.dims + self.columns * variants)
        step = max(1, _PASS_VALUES // values) if together else 1

        def part(first: int) -> Array:
            found = together(self._take(slice(first, first + step))) if together else one_cloud(self._take(first))
            return found.reshape(min(step, self.clouds - first), *shape[1:])

        if 0 < self.clouds <= step:
            return self._in_given_order(part(0))
        # The parts are gathered beside the targets, so that a card need hold no more than one of a batch on the host.
        with self._home.scope():
            results = self._home.xp.empty(shape, dtype)
        for first in with_progress(firsts := range(0, self.clouds, step), "clouds", len(firsts)):
            found = self._home.asarray(part(first))
            with self._home.scope():
                results[first : first + step] = found
        return self._in_given_order(results)

    def _lengths(self, axes: list[int]) -> Shape:
        return tuple([self._shape[axis] for axis in axes])

    def _as_list(self, name: str, array: Array) -> tuple[Array, np.ndarray | None]:
        """The array's distinct clouds, (c, rows, columns), and unless it has them all, which one each cloud takes."""
        clouds, mesh, columns, rows = self._cloud_axes, self._mesh_axes, self._column_axes, len(self._shape)
        with on_its_card(array):
            if name.startswith("target") and any(array.shape[axis] != self._shape[axis] for axis in mesh):
                full = [self._shape[axis] if axis in mesh else length for axis, length in enumerate(array.shape)]
                array = namespace(array).broadcast_to(array, full)
            array = array.transpose(*clouds, *mesh, rows, *columns, rows + 1)
            own, after_rows = array.shape[: len(clouds)], len(clouds) + len(mesh) + 1
            sizes = (own, array.shape[len(clouds) : after_rows], array.shape[after_rows:])
            array = array.reshape(*map(math.prod, sizes))
        if len(array) == self.clouds:
            return array, None
        return array, np.broadcast_to(np.arange(len(array)).reshape(own), self._lengths(clouds)).ravel()

    def _take(self, which: int | slice) -> Inputs:
        def pick(name: str) -> Array | None:
            if name not in self._lists:
                return None
            array, numbers = self._lists[name]
            with on_its_card(array):
                array = array[which if numbers is None else numbers[which]]
            return array[..., 0] if name.endswith("scales") else array

        return Inputs(*map(pick, Inputs._fields))

    def _in_given_order(self, results: Array) -> Array:
        before, after, rows = self._cloud_axes + self._mesh_axes, self._column_axes, len(self._shape)
        shape = (*self._lengths(before), self._rows, *self._lengths(after), self._columns, results.shape[-1])
        order = [*before, rows, *after, rows + 1, rows + 2]
        with on_its_card(results):
            results = results.reshape(shape).transpose(sorted(range(len(order)), key=order.__getitem__))
            return namespace(results).ascontiguousarray(results)


def _sort_axes(shape: Shape, arrays: dict[str, Array]) -> tuple[list[int], list[int], list[int]]:
    """The leading axes along which only targets change, those along which only weights do, and the others."""
    mesh, columns, clouds = [], [], []
    for axis in range(len(shape)):
        changing = {name for name, array in arrays.items() if array.shape[axis] != 1}
        if changing <= {"targets", "target_scales"}:
            mesh.append(axis)
        elif changing == {"weights"}:
            columns.append(axis)
        else:
            clouds.append(axis)
    return mesh, columns, clouds


@contextmanager
def _naming_bad_rows(given: Inputs) -> Iterator[None]:
    """An error from the rearranged arrays would count their rows, which the user has never seen."""
    try:
        yield
    except ValueError as error:
        try:
            for name in ("sources", "weights", "targets"):
                if (array := getattr(given, name)) is not None:
                    require_finite(array, name)
        except ValueError as better:
            raise better from None
        raise error

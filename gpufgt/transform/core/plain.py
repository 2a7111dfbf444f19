"""The transform with one bandwidth for all points: in NumPy, as a short call, or by a planned route."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import DTypeLike

from gpufgt._arrays import Array
from gpufgt._checks import require_finite
from gpufgt._devices import Device
from gpufgt._layouts.sums import ShortRoute, ShortSums
from gpufgt._lazy import lazy
from gpufgt._plan.estimate import transform_seconds
from gpufgt._plan.lattice import AXES, ROUNDING_SHARE
from gpufgt.transform.core.magnitudes import moderate_columns, restore_columns
from gpufgt.transform.core.pairs import Pairs
from gpufgt.transform.core.variants import stand_in_eps
from gpufgt.transform.explanation import Explanation

if TYPE_CHECKING:
    from gpufgt.transform.core.planned import PlannedSum

_MOST_COLUMNS = 32
_REUSE_DISCOUNT = 0.125
"""A kept transform is planned as if called eight times, so that its plan does not depend on the calls before it."""
_MOST_SHORT_DIMS = 32
"""With more, finding the extent takes longer than the planner does to settle on a direct sum."""
_NUMPY_TERMS = 2000
"""Up to so many pairs, times their axes and results, NumPy is done before the loops have their arguments."""
_EXACT_EPS = 1e-12
"""Tiny calls are summed to this, whatever they ask for."""
_IN_NUMPY = cast(ShortRoute, object())
"""Stands for plain array arithmetic, which loads no loop."""


class PlainSum:
    """Sums over `sources` (n, d) with `weights` (n, k), or (1, k) for one row that all share.

    Arrays are float32 or float64 on `device`, and are not copied. `bandwidth` is a float64 NumPy array (d,).
    Values that are not finite raise when they are first met. Calls run in the caller's `device.scope()`.
    """

    may_move_piles = True
    """False for sources that have been moved already."""

    def __init__(
        self,
        sources: Array,
        weights: Array,
        bandwidth: np.ndarray,
        eps: float,
        method: str,
        device: Device,
        *,
        reused: bool = True,
    ) -> None:
        self._points, self._weights = device.asarray(sources), device.asarray(weights)
        self._bandwidth, self._eps, self._method, self._device = bandwidth, eps, method, device
        self._discount = _REUSE_DISCOUNT if reused else 1.0
        self._costs = device.machine.prices()
        self._finer: PlainSum | None = None

    def evaluate(self, targets: Array, dtype: DTypeLike = np.float64, gradient: bool = False) -> Array:
        """(m, k) values, or (m, k, 1 + d): each value followed by its gradient."""
        targets, variants = self._device.asarray(targets), 1 + gradient * len(self._bandwidth)
        shape = (len(targets), self._weights.shape[1], variants)[: 2 + gradient]
        if (short := self._short_route(targets, gradient)) is _IN_NUMPY:
            return self._sum_tiny(targets, shape, dtype, gradient)
        if short:
            short.write(short.output)
            return _narrowed(short.output.values.reshape(shape), dtype)
        if stand_in := self._stand_in(targets, np.dtype(dtype), shape[1] * variants):
            return _narrowed(stand_in.evaluate(targets.astype(np.float64, copy=False), np.float64, gradient), dtype)
        if shape[1] > _MOST_COLUMNS and len(self._bandwidth) <= AXES and self._method not in ("direct", "near"):
            return self._by_columns(targets, self._device.xp.empty(shape, dtype), gradient)
        return self._planned.evaluate(targets, np.dtype(dtype), gradient).reshape(shape)

    def explain(self, targets: Array) -> Explanation:
        """How `evaluate` would compute the values at `targets`."""
        targets = self._device.asarray(targets)
        if (short := self._short_route(targets, False, charge=False)) is _IN_NUMPY:
            return Explanation.of_one_route("direct", ROUNDING_SHARE * self._eps)
        if short:
            return replace(Explanation.of_one_route(short.name, short.error_bound, short.box_side), order=short.order)
        return self._planned.explain(targets)

    @lazy
    def _planned(self) -> "PlannedSum":
        from gpufgt.transform.core.planned import PlannedSum  # Short scripts need not import the planner's routes.

        arrays = self._points, self._weights, self._bandwidth
        return PlannedSum(*arrays, self._eps, self._method, self._device, self._discount, self.may_move_piles)

    def _sum_tiny(self, targets: Array, shape: tuple[int, ...], dtype: DTypeLike, gradient: bool) -> Array:
        points, weights = self._points, self._weights
        require_finite(points, "sources")
        require_finite(weights, "weights")
        require_finite(targets, "targets")
        if not len(points) or 0 in shape:
            return self._device.xp.zeros(shape, dtype)
        weights, factors = moderate_columns(weights)
        weights = weights.repeat(len(points), axis=0) if len(weights) == 1 else weights
        sums = Pairs(points, targets, self._bandwidth).sums(weights, gradient, self._eps)
        return restore_columns(sums, factors).astype(dtype, copy=False)

    def _by_columns(self, targets: Array, values: Array, gradient: bool) -> Array:
        """Tables and patches grow with the columns, so many go through in groups, and nothing is kept."""
        for start in range(0, values.shape[1], _MOST_COLUMNS):
            columns = slice(start, start + _MOST_COLUMNS)
            settings = self._bandwidth, self._eps, self._method, self._device
            group = PlainSum(self._points, self._weights[:, columns], *settings, reused=False)
            values[:, columns] = group.evaluate(targets, values.dtype, gradient)
        return values

    def _short_route(self, targets: Array, gradient: bool, charge: bool = True) -> ShortRoute | None:
        """A way that needs no planning, if there is one: the device's own, or `_IN_NUMPY`."""
        (count, dims), columns = self._points.shape, self._weights.shape[1]
        if not count * len(targets) * columns:
            return _IN_NUMPY
        if self._method not in ("auto", "direct"):
            return None
        pairs, outputs = Pairs(self._points, targets, self._bandwidth), columns * (1 + gradient * dims)
        is_tiny = count * len(targets) <= self._costs.tiny_pairs
        if is_tiny and count * len(targets) * (dims + outputs) <= _NUMPY_TERMS:
            return _IN_NUMPY
        if is_tiny or (count + len(targets) <= self._costs.short_points and dims <= _MOST_SHORT_DIMS):
            if pairs.serve(self._device, "direct", outputs, charge=charge):
                return _IN_NUMPY
            if is_tiny:
                return (self._short and self._short.plan(targets, _EXACT_EPS, gradient, True)) or _IN_NUMPY
            if self._short and (route := self._short.plan(targets, self._eps, gradient, self._method == "direct")):
                return route
        loops = "direct" if self._method == "direct" else "sums"
        return _IN_NUMPY if pairs.serve(self._device, loops, outputs, charge=charge) else None

    @lazy
    def _short(self) -> ShortSums | None:
        make = self._device.sums.short_sum
        return make(self._points, self._weights, self._bandwidth, self._discount) if make else None

    def _stand_in(self, targets: Array, dtype: np.dtype, outputs: int) -> "PlainSum | None":
        """The same sum through loops that are loaded, until those of this call are worth loading."""
        itemsizes = (self._points.itemsize, self._weights.itemsize, targets.itemsize, dtype.itemsize)
        seconds = partial(transform_seconds, self._costs, len(self._points), *targets.shape, outputs)
        eps, finer = stand_in_eps(self._device, self._eps, itemsizes, seconds), self._finer
        if not eps or self._method != "auto":
            finer = None
        elif finer is None:
            points, weights = (array.astype(np.float64, copy=False) for array in (self._points, self._weights))
            finer = PlainSum(points, weights, self._bandwidth, eps, "auto", self._device, reused=self._discount < 1)
        self._finer = finer
        return finer


def _narrowed(values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    if values.dtype == dtype:
        return values
    with np.errstate(over="ignore", under="ignore"):
        return values.astype(dtype)

"""Means of columns, and of offsets, under the terms of a Gauss transform. They keep their accuracy at any distance.

At a target t, source j has the share p_j = w_j K_j / sum_j w_j K_j, and the offset u_j = (s_j - t) / bandwidth.
One plain transform sums every column, and serves wherever its error is small beside the sum of the terms. The other
targets are summed in the log domain. docs/regression.md derives the bounds.
"""

import math
from typing import NamedTuple

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device
from gpufgt._lazy import lazy
from gpufgt._plan.lattice import AXES
from gpufgt.transform.core.sources import checked_extremes
from gpufgt.transform.tails.logarithm import LogSum
from gpufgt.transform.tails.mean_pass import MeanPass, factor_pairs
from gpufgt.transform.tails.mean_walks import MeanTree, anchor, array_means, array_seconds
from gpufgt.transform.tails.tilted import FINEST_RTOL

_FEWEST_SOURCES_FOR_FAST_PASS = {1: 64, 2: 128, 3: 1000}  # by dimension
_MOST_QUOTIENTS = 4


class Means(NamedTuple):
    """Results at m targets. The last three are given only with `linear`. An empty sum has means of zero."""

    log: Array
    """(m,): the log of the sum of the terms."""
    values: Array
    """(m, k): E[column]."""
    offsets: Array | None = None
    """(m, d): E[u]."""
    products: Array | None = None
    """(m, k, d): E[column u]."""
    squares: Array | None = None
    """(m, d, d): E[u u']."""


class KernelMeans:
    """Takes checked arrays on `device`, which must not change afterwards. Call it inside `device.scope()`.

    `sources` are (n, d) with n >= 1, `log_weights` (n,) natural logs or None, `columns` (n, k) of any sign, and
    `bandwidth` is a float64 NumPy array (d,). Errors are relative to 1, so columns should mostly be about that size.
    Work on the sources is done on first use and kept.
    """

    def __init__(
        self, sources: Array, log_weights: Array | None, columns: Array, bandwidth: np.ndarray, device: Device
    ) -> None:
        self._sources, self._columns = device.asarray(sources, np.float64), device.asarray(columns, np.float64)
        self._given_logs = None if log_weights is None else device.asarray(log_weights, np.float64)
        self.bandwidth, self.device = bandwidth, device

    def estimate(self, targets: Array, aim: float, linear: bool, exclude: Array | None = None) -> tuple[Means, Array]:
        """The means by the quickest route, and the tolerance (m,) that each row has reached. Most reach `aim`.

        The log is within it, and each mean within it times `1 + |mean|`. Each offset in a mean adds the factor
        `sqrt(1 + E |u|^2)`. `exclude` (m,) names a source to leave out at each target.
        """
        count, dimensions = self._sources.shape
        products = factor_pairs(dimensions, self._columns.shape[1], linear)
        if (
            aim > 0
            and count >= _FEWEST_SOURCES_FOR_FAST_PASS.get(dimensions, math.inf)
            and self._log_heaviest > -math.inf
            and len(targets)
            and not self._arrays_serve(targets, products, charge=False)
        ):
            table, errors = self._pass.evaluate(targets, aim, linear, exclude)
            table[:, 0] += self._log_heaviest
            return self._unpack(table, linear), errors
        return self.walk(targets, aim, linear, exclude), self.device.xp.full(len(targets), aim)

    def walk(self, targets: Array, rtol: float, linear: bool, exclude: Array | None = None) -> Means:
        """The means within `rtol`, or exactly for 0, in time that follows the number of pairs that matter."""
        products = factor_pairs(self._sources.shape[1], self._columns.shape[1], linear)
        if not linear and (tolerance := self.log_tolerance(targets, rtol)):
            logs = [each.in_log_domain(targets, tolerance, False, exclude, None) for each in self._log_sums]
            return self.from_logs(logs, targets, rtol, exclude)
        return self._unpack(self._walk(targets, rtol, products, exclude, None), linear)

    def log_tolerance(self, targets: Array, rtol: float) -> float | None:
        """What `from_logs` needs of its logs. None where it should not be used.

        Log sums need no tree for a few targets, and share the work of crowds. But each column needs its own.
        """
        products = factor_pairs(len(self.bandwidth), self._columns.shape[1], False)
        if len(self.bandwidth) > AXES or not 0 < len(products) <= _MOST_QUOTIENTS or not len(targets):
            return None
        tolerance = 0.45 * rtol / self._depth
        serves = tolerance >= FINEST_RTOL and not self._arrays_serve(targets, products, charge=False)
        return tolerance if serves else None

    def raised_columns(self) -> list[Array]:
        """Each column above its least value."""
        return [column - low for column, low in zip(self._columns.T, self._lowest.tolist(), strict=True)]

    def from_logs(self, logs: list[Array], targets: Array, rtol: float, exclude: Array | None = None) -> Means:
        """The means as quotients, from the log sums of the weights and of their products with `raised_columns`."""
        xp, table = self.device.xp, self.device.xp.stack(logs, axis=1)
        # Far out, the logs' last digits are too coarse for a difference.
        rest = xp.flatnonzero(~(abs(table[:, 0]) * self._depth < 4e13 * rtol))
        table[rest] = 0.0
        table[:, 1:] = xp.exp(table[:, 1:] - table[:, :1]) + xp.asarray(self._lowest)
        products, left_out = (
            factor_pairs(len(self.bandwidth), len(logs) - 1, False),
            None if exclude is None else exclude[rest],
        )
        table[rest] = self._walk(targets.take(rest, axis=0), rtol, products, left_out, None)
        return self._unpack(table, False)

    def spreads(self, targets: Array, rtol: float, exclude: Array | None = None, forms: Array | None = None) -> Array:
        """(m, 1 + d): the log, then E[u^2] on each axis, which is its derivative by the log of that bandwidth.

        `forms` (m, f, 1 + d + k) multiplies each u^2 by f linear functions of (1, u, columns). Only one of them may
        use the columns.
        """
        axes = np.arange(1, 1 + len(self.bandwidth))
        return self._walk(targets, rtol, np.column_stack([axes, axes]), exclude, forms)

    @lazy
    def extremes(self) -> np.ndarray:
        """(2, d): the corners of the sources' bounding box."""
        return checked_extremes(self._sources, "sources")

    def _walk(
        self, targets: Array, rtol: float, products: np.ndarray, exclude: Array | None, forms: Array | None
    ) -> Array:
        device = self.device
        if not len(targets):
            return device.xp.empty((0, 1 + len(products)))
        anchored, to_anchor = anchor(targets, self.extremes, self.bandwidth, exclude, forms)
        if self._arrays_serve(targets, products, charge=True):
            table = array_means(self._sources, self._log_weights, self._columns, self.bandwidth, anchored, products)
        else:
            table = self._tree.means(anchored, products, rtol)
        table[:, 0] += to_anchor
        return table

    @lazy
    def _lowest(self) -> np.ndarray:
        return checked_extremes(self._columns, "columns")[0]

    @lazy
    def _depth(self) -> float:
        """A quotient errs by a share of its height above the lowest, which is at most this times `1 + |mean|`."""
        return max(1.0, float(abs(self._lowest).max()))

    @lazy
    def _log_sums(self) -> list[LogSum]:
        """The sum of the terms, and the sums of each column above its least value."""
        total = LogSum(self._sources, self._log_weights, self.bandwidth, self.device, logs=True)
        with np.errstate(divide="ignore"):
            logs = [self.device.xp.log(column) for column in self.raised_columns()]
        return [total, *(total.with_weights(each + self._log_weights, logs=True) for each in logs)]

    def _arrays_serve(self, targets: Array, products: np.ndarray, *, charge: bool) -> bool:
        """Whether to sum in NumPy, and leave the loops unloaded."""
        seconds = array_seconds(len(self._sources), len(self.bandwidth), len(targets), len(products))
        return self.device.machine.numpy_serves("means", seconds, charge=charge)

    def _unpack(self, table: Array, linear: bool) -> Means:
        dimensions, columns = self._sources.shape[1], self._columns.shape[1]
        log, values, rest = table[:, 0], table[:, 1 : 1 + columns], table[:, 1 + columns :]
        if not linear:
            return Means(log, values)
        firsts = (1 + columns) * dimensions
        products = rest[:, dimensions:firsts].reshape(len(table), columns, dimensions)
        places = np.zeros((dimensions, dimensions), np.int64)
        places[np.triu_indices(dimensions)] = firsts + np.arange(rest.shape[1] - firsts)
        squares = rest.T.take(self.device.asarray(np.maximum(places, places.T)), axis=0)
        return Means(log, values, rest[:, :dimensions], products, squares.transpose(2, 0, 1))

    @lazy
    def _tree(self) -> MeanTree:
        return MeanTree(self._sources, self._log_weights, self._columns, self.bandwidth, self.device)

    @lazy
    def _log_weights(self) -> Array:
        return self.device.xp.zeros(len(self._sources)) if self._given_logs is None else self._given_logs

    @lazy
    def _log_heaviest(self) -> float:
        return 0.0 if self._given_logs is None else float(self._given_logs.max())

    @lazy
    def _pass(self) -> MeanPass:
        """It takes the weights over the heaviest, which keeps it clear of overflow and underflow."""
        xp, logs = self.device.xp, self._given_logs
        heights = xp.ones(len(self._sources)) if logs is None else xp.exp(logs - self._log_heaviest)
        return MeanPass(self._sources, heights, self._columns, self.bandwidth, self.device)

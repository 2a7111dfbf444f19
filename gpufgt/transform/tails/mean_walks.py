"""Kernel-weighted means pair by pair, in the log domain: over a tree, or in NumPy while that is the quicker.

Far from the data, squared distances are so large that rounding would hide their differences, and those alone decide
a mean. So each target is anchored at the nearest point of the sources' bounding box. With x = s - anchor and
f = anchor - t, in bandwidths, a square is x (x + 2 f) + f^2 on each axis, and f^2 is the same for every source.
"""

import math

import numpy as np

from gpufgt._arrays import Array, namespace
from gpufgt._devices import Device
from gpufgt._layouts.tails import FARTHEST_OFFSET, LEAF, LOWEST, AnchoredTargets, TreeColumns
from gpufgt._threads import run_chunks
from gpufgt.transform.tails.tree import Tree, skipped_share

_FEW_TARGETS = 256
_BLOCK_VALUES = 1 << 17  # a block stays in a core's cache
_LEAST_EXPONENT = -700.0  # exponentials that underflow are slow
_CALL_SECONDS, _PAIR_SECONDS, _AXIS_SECONDS, _PRODUCT_SECONDS = 1e-4, 4e-9, 2e-9, 0.3e-9  # on two cores


@np.errstate(over="ignore")
def anchor(
    targets: Array, extremes: np.ndarray, bandwidth: np.ndarray, exclude: Array | None, forms: Array | None
) -> tuple[AnchoredTargets, Array]:
    """The targets as the walks take them, and the log (m,) of the factor that this takes out of their sums."""
    xp = namespace(targets)
    anchors = xp.ascontiguousarray(xp.clip(targets, *xp.asarray(extremes)))
    halves, widths = anchors / 2 - targets / 2, xp.asarray(bandwidth)  # whole differences could overflow
    beyond = xp.ascontiguousarray(halves / widths * 2)
    to_anchor = xp.maximum(-0.5 * (beyond * beyond).sum(axis=1), LOWEST / 2)  # only an empty sum gets -inf
    if float(to_anchor.min()) < -0.5 * FARTHEST_OFFSET**2:
        # Each offset stops at the farthest, and the other axes shrink alike, as far as they are remote too.
        pulls = xp.log2(xp.maximum(abs(halves), 1e-300)) - xp.log2(widths) + 1
        excess = xp.maximum(pulls.max(axis=1, keepdims=True) - math.log2(FARTHEST_OFFSET), 0.0)
        shrunk = xp.maximum(pulls - excess, xp.minimum(pulls, math.log2(FARTHEST_OFFSET) / 2))
        beyond = xp.ascontiguousarray(xp.where(shrunk < pulls, xp.copysign(xp.exp2(shrunk), halves), beyond))
    return AnchoredTargets(anchors, beyond, exclude, None if forms is None else xp.ascontiguousarray(forms)), to_anchor


class MeanTree(Tree):
    """A tree over points with log-weights (n,) and columns (n, k)."""

    def __init__(
        self, points: Array, log_weights: Array, columns: Array, bandwidth: np.ndarray, device: Device
    ) -> None:
        super().__init__(points, log_weights, bandwidth, device, logs=True)
        xp, masses = device.xp, self.log_masses
        values = xp.zeros((columns.shape[1], len(masses.points)))
        values[:, : self.count] = columns.take(self.order, axis=0).T
        self._largest = max(1.0, float(abs(values).max())) if values.size else 1.0
        self._columns = TreeColumns(values, xp.zeros((len(values), len(masses.nodes))))
        if values.size and self.geometry.coincident.any():  # Only such nodes are taken whole.
            self._columns = TreeColumns(values, self._node_means(values))

    def means(self, targets: AnchoredTargets, products: np.ndarray, rtol: float) -> Array:
        """(m, 1 + len(products)): the natural log of the anchored sum, then the mean of each pair of factors."""
        device, count = self.device, len(targets.anchors)
        if targets.excluded is not None:
            targets = targets._replace(excluded=self.places[targets.excluded])
        # Neighbours meet the same leaves, which then stay in the cache.
        order = device.tails.kd_order(targets.anchors, self.unit, None, LEAF) if count > _FEW_TARGETS else None
        if order is not None:
            targets = AnchoredTargets(*(None if each is None else each.take(order, axis=0) for each in targets))
        # What is skipped is missing from a mean's numerator, with values up to the largest, and from its denominator.
        budget, density = skipped_share(rtol) / (1 + self._largest), device.asarray(1 / self.bandwidth)
        table = device.tails.weighted_means(
            self.geometry, self.log_masses, self._columns, density, targets, products, budget
        )
        table[:, 0] *= math.log(2)
        if order is not None:
            table[order] = table.copy()
        return table

    def _node_means(self, values: Array) -> Array:
        xp, point_logs, node_logs = self.device.xp, self.log_masses.points, self.log_masses.nodes

        def mean(parts: Array, logs: Array) -> Array:
            shares = xp.exp2(logs - xp.maximum(logs.max(axis=-1, keepdims=True), LOWEST))
            return (parts * shares).sum(axis=-1) / xp.maximum(shares.sum(axis=-1), 1.0)

        leaves = mean(values.reshape(len(values), -1, LEAF), point_logs.reshape(-1, LEAF))
        return self._climb(leaves, 0.0, lambda children, level: mean(children, self._children(node_logs, level)))


def array_seconds(sources: int, dimensions: int, targets: int, products: int) -> float:
    """The modelled time of `array_means`."""
    pair = _PAIR_SECONDS + dimensions * _AXIS_SECONDS + products * _PRODUCT_SECONDS
    return _CALL_SECONDS + (sources + 16) * targets * pair


def array_means(
    sources: np.ndarray,
    log_weights: np.ndarray,
    columns: np.ndarray,
    bandwidth: np.ndarray,
    targets: AnchoredTargets,
    products: np.ndarray,
) -> np.ndarray:
    """What `MeanTree.means` gives, from every pair."""
    (count, dimensions), coordinates = sources.shape, sources.T.copy()
    widths, values = bandwidth[:, None], columns.T.copy()
    needs_offsets = targets.forms is not None or bool(((products >= 1) & (products <= dimensions)).any())

    @np.errstate(over="ignore", under="ignore", divide="ignore")
    def block(start: int, stop: int) -> np.ndarray:
        anchors, beyond, excluded, forms = (None if each is None else each[start:stop] for each in targets)
        assert anchors is not None and beyond is not None
        factors = np.empty((stop - start, 1 + dimensions + len(values) * needs_offsets, count))
        steps = np.subtract(coordinates, anchors[:, :, None], out=factors[:, 1 : 1 + dimensions])
        steps *= 1 / widths
        terms = np.einsum("ikj,ikj->ij", steps, steps + 2 * beyond[:, :, None] if beyond.any() else steps)
        terms *= -0.5
        terms += log_weights
        if excluded is not None:
            terms[np.arange(len(terms)), excluded] = -np.inf
        top = np.maximum(terms.max(axis=1, keepdims=True), LOWEST)
        terms -= top
        faint = terms < _LEAST_EXPONENT
        np.exp(np.maximum(terms, _LEAST_EXPONENT, out=terms), out=terms)
        terms[faint] = 0.0
        totals = terms.sum(axis=1, keepdims=True)
        if needs_offsets:
            steps += beyond[:, :, None]
            np.clip(steps, -2 * FARTHEST_OFFSET, 2 * FARTHEST_OFFSET, out=steps)
            factors[:, 0], factors[:, 1 + dimensions :] = 1.0, values
            if forms is not None:
                terms *= (forms @ factors).prod(axis=1)
            weighted = factors[:, : 1 + dimensions] * terms[:, None]
            sums = (weighted @ factors.transpose(0, 2, 1))[:, products.min(axis=1), products.max(axis=1)]
        else:
            sums = np.einsum("ij,kj->ik", terms, values[products[:, 1] - 1 - dimensions])
        return np.hstack([top + np.log(totals), sums / np.maximum(totals, 1.0)])

    rows = _BLOCK_VALUES // (count * (2 + dimensions + len(values) * needs_offsets))
    return np.concatenate(run_chunks(block, len(targets.anchors), rows))

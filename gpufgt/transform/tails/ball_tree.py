"""The tree of `tree.py`, with the walks for kernels other than the Gaussian.

Weights must be moderate and not negative: `balls.BallSum` and `radial.RadialSum` take any.
"""

import math
from collections.abc import Callable

import numpy as np

from gpufgt._arrays import Array, to_host
from gpufgt._layouts.tails import LEAF, Ball, Radial
from gpufgt._lazy import lazy
from gpufgt.transform.tails.tree import Tree

_WIDEST_PACKET = 2.5  # in leaves of sources; wider packets of targets meet more pairs than sharing saves
_MEASURED_LEAVES = 256
_FEWEST_SORTED_SOURCES, _FEWEST_SORTED_TARGETS = 2000, 512
_NO_SHARING = -1.0


class BallTree(Tree):
    """Throughout, `exclude` (m,) names one source to leave out at each target."""

    def ball_sums(
        self,
        targets: Array,
        *,
        flat: bool = True,
        closed: bool = True,
        shift: bool = False,
        exclude: Array | None = None,
    ) -> Array:
        """sum_j w_j k(r_j) over r_j <= 1, exactly, with k = 1 if `flat` and else 1 - r^2: (m, 1).

        With `shift` the result is (m, 1 + d): that sum, then sum_j w_j k(r_j) (s_j - t), so that a
        mean-shift step is `result[:, 1:] / result[:, :1]`. As in scikit-learn, `closed=True` keeps points
        on the sphere (`MeanShift`), and `closed=False` leaves them out (the tophat density). The work follows the
        number of points near the sphere, and for the Epanechnikov shift the number inside it.
        """
        radius, unit, factors = self._units
        ball = Ball(unit, factors, radius**2 if closed and flat else self._open_limit, 0.0 if flat else 1 / radius**2)
        arrays = self.geometry, self._weights[0], self._flat_moments if flat else self._curved_moments, ball

        def walk(targets: Array, excluded: Array | None, in_order: bool) -> Array:
            widest = self._widest_packet if in_order else _NO_SHARING
            if shift and not flat:  # Every source that a packet touches meets each target, so it must add few.
                widest = min(widest, radius / 4)
            return self.device.tails.ball_sums(*arrays, targets, excluded, widest, shift)

        return self._near_to_near(walk, targets, exclude)

    def radial_sums(
        self, targets: Array, kernel: Radial, budget: float, gradient: bool, exclude: Array | None
    ) -> Array:
        """log sum_j w_j K(r_j), and then its gradient: (m, 1 [+ d]). All that is skipped is under `budget` of it."""
        radius, _, factors = self._units
        arrays = self.geometry, self._weights[0], self._masses, kernel, factors, radius, self._open_limit

        def walk(targets: Array, excluded: Array | None, _: bool) -> Array:
            return self.device.tails.radial_sums(*arrays, targets, excluded, budget, gradient)

        return self._near_to_near(walk, targets, exclude)

    def _near_to_near(
        self, walk: Callable[[Array, Array | None, bool], Array], targets: Array, exclude: Array | None
    ) -> Array:
        """`walk` the targets in k-d order, if they are enough to share walks or to find their leaves cached."""
        targets, excluded = self.device.asarray(targets, np.float64), None if exclude is None else self.places[exclude]
        if self.count < _FEWEST_SORTED_SOURCES or len(targets) < _FEWEST_SORTED_TARGETS:
            return walk(targets, excluded, False)
        order = self.device.tails.kd_order(targets, self.unit, None, LEAF)
        sums = walk(targets.take(order, axis=0), None if excluded is None else excluded.take(order), True)
        places = self.device.xp.empty_like(order)
        places[order] = self.device.xp.arange(len(order))
        return sums.take(places, axis=0)

    @lazy
    def _units(self) -> tuple[float, Array, Array]:
        """A radius, and the factors on offsets and on their squares that go with it.

        With one bandwidth for all axes the factors are powers of two, so a tie on the sphere stays a tie.
        """
        radius = math.frexp(self.bandwidth[0])[0]
        unit = radius / self.bandwidth
        unit, factors = self.device.asarray(np.stack([unit, unit * unit]))
        return radius, unit, factors

    @lazy
    def _open_limit(self) -> float:
        """The largest square whose root is under the radius."""
        radius = self._units[0]
        limit = radius * radius
        while math.sqrt(limit) >= radius:
            limit = math.nextafter(limit, 0)
        return limit

    @lazy
    def _widest_packet(self) -> float:
        """The longest diagonal, in units, of a box of targets that gain by sharing a walk."""
        leaves = slice(0, self._counts[0], -(-self._counts[0] // _MEASURED_LEAVES))
        radius = self._units[0]
        with np.errstate(over="ignore"):
            sides = to_host(self.geometry.high[:-1, leaves] - self.geometry.low[:-1, leaves]).T / self.bandwidth
            typical = np.sort(np.linalg.norm(sides, axis=1))[len(sides) // 2]
        return radius * min(_WIDEST_PACKET * float(typical), 2.0)  # and no wider than a ball

    @lazy
    def _masses(self) -> Array:
        return self._climb(self._weights[0].reshape(-1, LEAF).sum(axis=1), 0.0, lambda children, _: children.sum(-1))

    @lazy
    def _flat_moments(self) -> Array:
        return self._node_moments(flat=True)

    @lazy
    def _curved_moments(self) -> Array:
        return self._node_moments(flat=False)

    @np.errstate(over="ignore", invalid="ignore")  # in nodes too wide to lie inside any ball
    def _node_moments(self, flat: bool) -> Array:
        """(3 + d, nodes): the sums of w, q, q |x|^2 and q x, for offsets x from each node's low corner.

        q is w for the flat kernel, and w / scale^2 for Epanechnikov's.
        """
        xp, points, low, unit = self.device.xp, self.geometry.points, self.geometry.low[:-1], self._units[1]
        weights = self._weights[0].reshape(-1, LEAF)
        pulls = weights if flat else weights * points[:, -1]
        leaves = xp.zeros((3 + len(low), len(points)))
        leaves[0], leaves[1] = weights.sum(axis=1), pulls.sum(axis=1)
        for axis in range(len(low)):
            offsets = (points[:, axis] - low[axis, self._level(0), None]) * unit[axis]
            leaves[3 + axis] = (pulls * offsets).sum(axis=1)
            if not flat:
                leaves[2] += (pulls * offsets * offsets).sum(axis=1)

        def merge(children: Array, level: int) -> Array:
            corners = self._children(low, level)
            steps = (corners - low[:, self._level(level), None]) * unit[:, None, None]
            steps = xp.where(corners < np.inf, steps, 0.0)
            moved = children.copy()
            moved[3:] += children[1] * steps
            moved[2] += (steps * (children[3:] + moved[3:])).sum(axis=0)
            return moved.sum(axis=-1)

        return self._climb(leaves, 0.0, merge)

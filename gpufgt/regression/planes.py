"""The plane that fits the data around each target, from its kernel-weighted moments.

With C the local covariance of the points, c their covariance with an output, and delta the way from their mean to the
target, least squares predicts the mean output plus delta' C^-1 c. Where C is singular or nearly so, a ridge fades the
slope to zero. The ridge is applied again to its own residual, so elsewhere it changes next to nothing.
"""

import math

import numpy as np

from gpufgt._arrays import Array, namespace
from gpufgt.transform.tails.means import Means

_RIDGE, _RIDGE_PER_SQUARED_DISTANCE = 1e-6, 1e-4
_ROUNDS = 4


class Planes:
    """`stretch` (d,) turns bandwidths into the units in which the ridge is round.

    Targets are the last axis of every array here, so that the small systems are all solved at once.
    """

    def __init__(self, means: Means, stretch: np.ndarray) -> None:
        assert means.offsets is not None and means.products is not None and means.squares is not None
        xp, axes = namespace(means.log), range(len(stretch))
        self._stretch, self._widest_stretch = xp.asarray(stretch[:, None]), float(stretch.max())
        self._levels, squares = xp.ascontiguousarray(means.values.T), means.squares.transpose(1, 2, 0)
        self._size = 1 + sum(squares[axis, axis] for axis in axes)
        self._delta = delta = xp.ascontiguousarray(means.offsets.T) * -self._stretch
        self._pulls = xp.ascontiguousarray(means.products.transpose(1, 2, 0)) * self._stretch
        self._pulls += self._levels[:, None] * delta
        spread = xp.ascontiguousarray(squares) * (self._stretch[:, None] * self._stretch)
        ridge = _RIDGE * (1 + sum(spread[axis, axis] for axis in axes))
        ridge += _RIDGE_PER_SQUARED_DISTANCE * (delta * delta).sum(axis=0)
        spread -= delta[:, None] * delta
        self._spread, self._ridge, self._inverse = spread, ridge, _invert(spread, ridge)
        self._leverage = self._solve(delta)

    def predictions(self) -> Array:
        """(m, k): the height of each plane at its target."""
        return (self._levels + (self._pulls * self._leverage).sum(axis=1)).T

    def errors(self, tolerance: Array) -> Array:
        """(m, k): how far the predictions can be off, given the `tolerance` (m,) of the means."""
        xp, dimensions = namespace(self._delta), len(self._delta)
        levels, size = 1 + abs(self._levels), xp.sqrt(self._size)
        # The errors of delta, c and C, in norm.
        of_delta = 2 * math.sqrt(dimensions) * self._widest_stretch * size * tolerance
        of_pulls = of_delta * size * 2 * (levels + _norm(self._pulls))
        of_spread = 3 * math.sqrt(dimensions) * self._widest_stretch * size * size * of_delta
        gain = sum(abs(self._inverse[axis, axis]) for axis in range(dimensions))
        leverage = _norm(_times(self._inverse, self._delta)) + gain * of_delta
        slopes = xp.stack([_norm(_times(self._inverse, pull)) for pull in self._pulls]) + gain * of_pulls
        # The filter is the sum of ridge^(p - 1) inverse^p over the rounds, and term p has p factors that can change.
        later = xp.minimum(self._ridge * gain, 1.0)
        moves = (1 + (_ROUNDS - 1) * later) * (leverage * of_pulls + slopes * of_delta)
        moves += (1 + sum(range(2, _ROUNDS + 1)) * later) * leverage * slopes * of_spread
        return xp.where(gain * of_spread < 0.1, tolerance * levels + 2 * moves, np.inf).T

    def influence(self, costs: Array) -> Array:
        """`forms` (m, 2, 1 + d + k): how a source's log-weight moves sum(costs * predictions), over its share.

        They are the source's factor in the equivalent kernel and its residual. The ridge is taken as absent.
        """
        xp, costs = namespace(costs), costs.T
        slope = self._solve((self._pulls * costs[:, None]).sum(axis=0))
        kernel = [1 + (self._leverage * self._delta).sum(axis=0)[None], self._leverage * self._stretch, 0 * costs]
        level = (costs * self._levels).sum(axis=0) + (slope * self._delta).sum(axis=0)
        residual = [-level[None], -slope * self._stretch, costs]
        return xp.stack([xp.concatenate(kernel).T, xp.concatenate(residual).T], axis=1)

    def _solve(self, wanted: Array) -> Array:
        solution = _times(self._inverse, wanted)
        for _ in range(_ROUNDS - 1):
            solution += _times(self._inverse, wanted - _times(self._spread, solution))
        return solution


def _invert(spread: Array, ridge: Array) -> Array:
    """The inverses of spread + ridge, by Gauss and Jordan. They are positive definite, and so need no pivoting."""
    work = spread.copy()
    for axis in range(len(work)):
        work[axis, axis] += ridge
    for axis in range(len(work)):
        column = work[:, axis].copy()
        work[:, axis], work[axis, axis] = 0.0, 1.0
        row = work[axis] / column[axis]
        work -= column[:, None] * row
        work[axis] = row
    return work


def _times(matrices: Array, vectors: Array) -> Array:
    total = matrices[0] * vectors[0]  # They are symmetric.
    for row, entry in zip(matrices[1:], vectors[1:], strict=True):
        total += row * entry
    return total


def _norm(vectors: Array) -> Array:
    return namespace(vectors).sqrt((vectors * vectors).sum(axis=-2))

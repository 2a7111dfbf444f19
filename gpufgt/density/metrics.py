"""A metric, as a plain space and a linear change of coordinates."""

from dataclasses import dataclass

import numpy as np

from gpufgt._arrays import Array, namespace
from gpufgt._checks import require_finite
from gpufgt.density.covariances import middle
from gpufgt.density.spaces import Norm, Space


@dataclass(frozen=True)
class Basis:
    """New axes: a point x has the coordinates `matrix @ x`. There may be fewer than before."""

    matrix: np.ndarray
    inverse: np.ndarray
    """Takes a step along the new axes back to the old ones."""
    log_stretch: float
    """The log of the factor by which volumes grow."""


@dataclass(frozen=True)
class Metric:
    """The distance in `space` between points, once they are in `basis` and divided by `units`."""

    space: Space
    units: np.ndarray
    basis: Basis | None = None

    @property
    def keeps_axes(self) -> bool:
        """Whether it is a norm along the data's own axes, which can then be scaled and mirrored one by one."""
        return isinstance(self.space, Norm) and self.basis is None

    @property
    def log_stretch(self) -> float:
        """What to add to a log-density in `coordinates` for one in the data's own."""
        return 0.0 if self.basis is None else self.basis.log_stretch

    def widths(self, bandwidth: np.ndarray) -> np.ndarray:
        """The bandwidth along each axis of `coordinates`."""
        return self.units * (bandwidth if self.basis is None else bandwidth[0])

    def extents(self, widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Along each of the data's axes: the step that makes one bandwidth, and the farthest that one reaches."""
        if self.basis is None:
            return widths, widths
        with np.errstate(divide="ignore"):
            steps = 1 / np.linalg.norm(self.basis.matrix / widths[:, None], axis=0)
        blind = len(widths) < len(steps)
        return steps, np.full(len(steps), np.inf) if blind else np.linalg.norm(self.basis.inverse * widths, axis=1)

    def centre(self, points: Array) -> Array:
        """A point (d,) to measure from, so that mixing axes loses nothing to an offset that all the points share."""
        mixes = self.basis is not None and np.count_nonzero(self.basis.matrix) > len(self.basis.matrix)
        return namespace(points).asarray(middle(points.T)) if mixes else 0.0

    def coordinates(self, points: Array, centre: Array) -> Array:
        """float64 points (n, d) in the basis."""
        if self.basis is None:
            return points
        with np.errstate(over="ignore", invalid="ignore"):
            moved = _times(points - centre, self.basis.matrix.T)
        require_finite(moved, "the points, in the metric's own axes,")
        return moved

    def gradient(self, slopes: Array) -> Array:
        """Gradients along the data's axes, from those along the axes of `coordinates`."""
        return slopes if self.basis is None else _times(slopes, self.basis.matrix)

    def steps(self, steps: np.ndarray) -> np.ndarray:
        """Steps along the data's axes, from those along the axes of `coordinates`."""
        return steps if self.basis is None else steps @ self.basis.inverse.T


def _times(rows: Array, matrix: np.ndarray) -> Array:
    """rows @ matrix. CuPy's own product needs cuBLAS, which gpufgt does not install."""
    factors = namespace(rows).asarray(matrix)
    return sum(rows[:, axis, None] * factors[axis] for axis in range(len(matrix)))

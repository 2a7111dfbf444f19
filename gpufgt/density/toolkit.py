"""What both estimators offer once they are fitted: grids, levels and the distribution function."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gpufgt._arrays import Array, like, namespace, to_host
from gpufgt._devices import Device, device_of
from gpufgt._eager import eager
from gpufgt._points import Points

# Each tool is imported where it is used, since a short script spends most of its time on imports.
if TYPE_CHECKING:
    from gpufgt.density.distribution import Distribution
    from gpufgt.density.terms import Terms


class Toolkit:
    """An estimator that inherits these methods supplies the private ones at the end."""

    rtol: float
    _template: Any

    @eager
    def grid(self, size: Any = 256, extent: Any = None) -> tuple[list[Any], Any]:
        """The density on a regular grid in one to three dimensions, with every value within `rtol` of itself.

        Parameters
        ----------
        size : int, or one for each axis, default=256
        extent : list of (low, high), optional
            A pair for each axis, or a dict by column name. None leaves an end or an axis to the default, which covers
            the samples and their kernels, within any bounds. It leaves out up to 0.5% of the weight at an end where
            that lies far from the rest.

        Returns
        -------
        axes : list of arrays
        density : array
            `density[i, j]` is at `axes[0][i], axes[1][j]`. Matplotlib wants its transpose.
        """
        from gpufgt.density.grids import grid_axes, grid_points, points_left
        from gpufgt.density.volumes import outskirts, suits_tiles

        terms = self._terms()
        with device_of(terms.samples.values).scope(self._template):
            axes = grid_axes(terms, size, extent)
            shape, density = [len(axis) for axis in axes], None
            if suits_tiles(terms, axes, self.rtol):
                density = self._run(partial(outskirts, terms, axes, self.rtol), self._template, math.prod(shape))
            if density is None:
                slabs = [self._density(points) for points in grid_points(axes, terms)]
                density = slabs[0] if len(slabs) == 1 else np.concatenate([to_host(slab) for slab in slabs])
                density = namespace(density).reshape(density, shape)
            else:
                for rows, points in points_left(axes, density):
                    density.put(rows, to_host(self._density(points)))
            return [like(axis, self._template) for axis in axes], like(density, self._template)

    @eager
    def levels(self, mass: Any, *, tolerance: float = 0.003) -> Any:
        """For each share in `mass`, the density above which that much of the mass lies, in one to three dimensions.

        The mass above each level is within `tolerance` of what was asked, but for one chance in a million. The result
        is the same on every run. Its cost is that of the density at `7 / tolerance ** 2` points.
        """
        from gpufgt.density.levels import find_levels

        terms = self._terms()
        with device_of(terms.samples.values).scope(self._template):
            return _shaped_like(find_levels(terms, mass, tolerance, lambda at: to_host(self._density(at))), mass)

    @eager
    def cdf(self, x: Any) -> Any:
        """The mass below each value of `x`, which has any shape, within `rtol` of itself. For one dimension."""
        distribution = self._distribution("cdf")
        with device_of(self._template).scope(self._template):
            return _shaped_like(distribution.cdf(x, self.rtol), x)

    @eager
    def ppf(self, q: Any) -> Any:
        """The inverse of `cdf`. The mass in the lighter tail beyond each result is within `2 * rtol` of its share."""
        distribution = self._distribution("ppf")
        with device_of(self._template).scope(self._template):
            return _shaped_like(distribution.ppf(q, self.rtol), q)

    def _distribution(self, subject: str) -> "Distribution":
        from gpufgt.density.distribution import Distribution

        kept = self._kept()
        return kept.get(Distribution) or kept.setdefault(Distribution, Distribution(self._terms(), subject))

    def _terms(self) -> "Terms":
        raise NotImplementedError

    def _density(self, points: Points) -> Array:
        """The density at points on the host, which are already read. It may come back on any device."""
        raise NotImplementedError

    def _run(self, work: Callable[[Device], Any], user_array: Any, count: int, /) -> Any:
        """`work` on the best device for so many points."""
        raise NotImplementedError

    def _kept(self) -> dict[Any, Any]:
        """Work on the samples, which lasts until the estimate changes."""
        raise NotImplementedError


def _shaped_like(result: np.ndarray, given: Any) -> Any:
    """The same kind of array as the user gave, and a scalar for a scalar."""
    result = like(result, given)
    return result[()] if isinstance(result, np.ndarray) else result

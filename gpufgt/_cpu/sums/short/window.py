"""One fine grid over a short call's points: the loops of `fine_grids.py`, with no tiles, sorts or patches."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpufgt._cpu.simd import aligned
from gpufgt._cpu.sums import filters, stencils
from gpufgt._cpu.sums.floats import either_float
from gpufgt._cpu.sums.partition import IN_ORDER
from gpufgt._layouts.sums import Grid, Output, Weights
from gpufgt._plan.stencil import Stencil
from gpufgt._threads import run_chunks

_DOUBLE = np.dtype(np.float64)


class PlacedWindow(NamedTuple):
    """A window of `steps` whose corner lies `origins` (1, 3) steps from zero. Points are frozen float64."""

    stencil: Stencil
    steps: tuple[int, ...]
    grid: Grid
    origins: np.ndarray

    def spread(self, points: np.ndarray, weights: Weights, variants: int, shares: int) -> np.ndarray:
        """The fine grids that targets read, from sources that are all inside."""
        size = weights.columns * math.prod(self.stencil.grid_shape(self.steps))
        sources = (*either_float(points), *either_float(weights.values), weights.row_stride, weights.scales)

        def spread_share(start: int, stop: int) -> np.ndarray:
            grids = aligned(size, _DOUBLE)
            arguments: Any = (*sources, *self._where(start, stop), grids, np.empty(stop - start + 1, np.int32))
            stencils.spread(*arguments)
            return grids

        grids, *others = run_chunks(spread_share, len(points), -(-len(points) // shares))
        for more in others:
            grids += more
        values = aligned(weights.columns * math.prod(self.grid.lattice.shape_over(self.steps)), _DOUBLE, zeroed=False)
        filters.to_lattice(grids, self.stencil, self.steps, values)
        grids = grids if variants == 1 else aligned(variants * size, _DOUBLE, zeroed=False)
        filters.to_grids(values, self.stencil, self.steps, variants, grids, True)
        return grids

    def read(self, grids: np.ndarray, points: np.ndarray, shares: int, output: Output) -> None:
        """Targets outside the window are out of reach, and get zero."""
        targets, results = either_float(points), (output.factors, output.floors, *either_float(output.values))

        def read_share(start: int, stop: int) -> None:
            outside = np.empty(stop - start + 1, np.int32)
            arguments: Any = (*targets, *self._where(start, stop), grids, *results, outside)
            if strays := stencils.read(*arguments):
                output.values[outside[:strays]] = 0

        run_chunks(read_share, len(points), -(-len(points) // shares))

    def _where(self, start: int, stop: int) -> tuple[Any, ...]:
        layout = stencils.Layout.of(self.grid, self.stencil, self.steps)
        return IN_ORDER, np.array([start]), np.array([stop]), self.origins, *layout

"""The compiled loops for curves and grids. Importing this loads Numba."""

from gpufgt._cpu.density.cells import cell_moments
from gpufgt._cpu.density.lines import sums_on_lines
from gpufgt._cpu.density.rivals import cells_that_matter, log_sums_of_few
from gpufgt._cpu.density.tiles import sparse_tiles

__all__ = ["cell_moments", "cells_that_matter", "log_sums_of_few", "sparse_tiles", "sums_on_lines"]

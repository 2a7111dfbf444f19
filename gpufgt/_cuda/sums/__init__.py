"""The sums with one bandwidth, on a GPU. `_layouts/sums.py` describes each function."""

from gpufgt._cuda.sums.cloud_logs import log_sum_clouds
from gpufgt._cuda.sums.direct import pack_sources, sum_clouds, sum_pairs
from gpufgt._cuda.sums.expansion import evaluate_tiles, evaluate_window, expand_tiles, expand_window
from gpufgt._cuda.sums.lone_points import read_lone, spread_lone
from gpufgt._cuda.sums.partition import sort_by_cell, sort_by_tile
from gpufgt._cuda.sums.piles import move_piles
from gpufgt._cuda.sums.pinned import pin_sides
from gpufgt._cuda.sums.pulls import pull_slopes
from gpufgt._cuda.sums.survey import column_extremes, survey_inputs
from gpufgt._layouts.sums import MakeShortSum, StencilLoops
from gpufgt._plan.occupancy import count_occupancy, find_neighbours

stencil_loops: StencilLoops | None = None
short_sum: MakeShortSum | None = None  # A card takes every pair of a short call, and that needs no planning.

__all__ = [
    "column_extremes",
    "count_occupancy",
    "evaluate_tiles",
    "evaluate_window",
    "expand_tiles",
    "expand_window",
    "find_neighbours",
    "log_sum_clouds",
    "move_piles",
    "pack_sources",
    "pin_sides",
    "pull_slopes",
    "read_lone",
    "short_sum",
    "sort_by_cell",
    "sort_by_tile",
    "spread_lone",
    "stencil_loops",
    "sum_clouds",
    "sum_pairs",
    "survey_inputs",
]

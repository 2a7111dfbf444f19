"""The sums with one bandwidth, on the CPU. `_layouts/sums.py` describes each function."""

from gpufgt._cpu.sums import fine_grids
from gpufgt._cpu.sums.cloud_logs import log_sum_clouds
from gpufgt._cpu.sums.direct import pack_sources, sum_clouds, sum_pairs
from gpufgt._cpu.sums.expansion import evaluate_tiles, evaluate_window, expand_tiles, expand_window
from gpufgt._cpu.sums.lone_points import read_lone, spread_lone
from gpufgt._cpu.sums.occupancy import count_occupancy, find_neighbours
from gpufgt._cpu.sums.partition import sort_by_cell, sort_by_tile
from gpufgt._cpu.sums.piles import move_piles
from gpufgt._cpu.sums.pinned import pin_sides
from gpufgt._cpu.sums.pulls import pull_slopes
from gpufgt._cpu.sums.short.call import ShortSum
from gpufgt._cpu.sums.survey import survey_inputs
from gpufgt._layouts.sums import MakeShortSum, StencilLoops
from gpufgt._plan.extremes import column_extremes

stencil_loops: StencilLoops | None = fine_grids
short_sum: MakeShortSum | None = ShortSum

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

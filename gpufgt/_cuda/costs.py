"""What the CUDA loops cost on an H100. These prices are reasoned, not measured.

They come from counted instructions, bytes and launches (docs/cuda-design.md), at about 60% of the card's peak
rates and 15 microseconds of Python for each launch. Only their ratios steer the planner, and no error bound
rests on them. This module does not import CuPy.
"""

from gpufgt._plan.costs import Costs

COSTS = Costs(
    pair=(2.2e-4, 1.9e-3),
    pair_row=(0.9e-4, 2.0e-4),
    near_call=250e3,
    near_point=0.15,
    near_row=0.02,
    lattice_call=120e3,
    window_point=0.04,
    tile_point=0.2,
    tile_call=400e3,
    term=(1.3e-4, 3e-4),
    visit_term=(0.016, 0.025),
    visit=0.3,
    sweep=(3e-4, 5e-4),
    single=(1e-3, 2e-3),
    patch=(0.01, 0.015),
    window_terms=1 << 24,
    # The points of a chunk are fetched in sorted order, so they should still be in the second-level cache.
    window_points=(1 << 21, 1 << 24),
    piece_points=1 << 31,
)

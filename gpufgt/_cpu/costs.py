"""What the CPU loops cost, fitted on two AMD Zen 3 cores. Only the ratios steer the planner."""

from gpufgt._plan.costs import Costs

COSTS = Costs(
    pair=(0.08, 0.2),
    pair_row=(0.015, 0.03),
    near_call=150e3,
    near_point=10,
    near_row=10,
    lattice_call=120e3,
    window_point=3,
    tile_point=9,
    tile_call=150e3,
    term=(0.018, 0.036),
    visit_term=(0.3, 0.3),
    visit=20,
    sweep=(0.02, 0.04),
    single=(0.04, 0.08),
    patch=(0.3, 0.6),
    window_terms=1 << 19,
    window_points=(1 << 15, 1 << 18),
    piece_points=1 << 18,
)

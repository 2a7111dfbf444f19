"""The CPU's prices, fitted on two AMD Zen 3 cores, and its room. It does not import Numba."""

import sys

from gpufgt._cpu.ledger import always_compile, has_loaded, numpy_serves
from gpufgt._plan.costs import Costs, StencilCosts

__all__ = ["always_compile", "free_bytes", "has_loaded", "numpy_serves", "prices", "wait"]

COSTS = Costs(
    pair=(0.1, 0.27),
    pair_row=(0.025, 0.045),
    direct_call=60e3,
    quick_direct=500e3,
    near_call=200e3,
    near_point=10,
    near_row=25,
    lattice_call=150e3,
    window_point=4.6,
    tile_point=11,
    tile_call=1000e3,
    term=(0.018, 0.031),
    visit_term=(0.55, 0.45),
    visit=30,
    sweep=(0.024, 0.036),
    lone=(0.14, 0.17),
    patch=(0.4, 0.8),
    window_terms=1 << 19,
    window_points=(1 << 16, 1 << 18),
    piece_points=1 << 18,
    stencils=StencilCosts(call=80e3, tap=0.35, touch=(0.075, 0.043), sort=2.0, value=0.5),
    tiny_pairs=10_000,
    short_points=1 << 17,
)


def prices() -> Costs:
    """The prices of two cores. The planner goes by their ratios, which hold for any number."""
    return COSTS


def free_bytes() -> int:
    """No limit: the host's memory is for the caller's `max_memory` to share out."""
    return sys.maxsize


def wait() -> None:
    """The CPU's loops return when they are done."""

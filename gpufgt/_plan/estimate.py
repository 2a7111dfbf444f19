"""How long a plain transform takes, judged from its sizes alone, for the choice of a device."""

import math
from functools import lru_cache

from gpufgt._plan.arithmetic import FLOAT32, arithmetic_for
from gpufgt._plan.costs import Costs
from gpufgt._plan.lattice import AXES
from gpufgt._plan.planner import direct_cost

_EXTENT = 30
"""The points are taken to fill a cube of so many bandwidths a side."""


@lru_cache(maxsize=64)
def transform_seconds(
    costs: Costs, sources: int, targets: int, dims: int, columns: int, eps: float, method: str = "auto"
) -> float:
    """Seconds at the prices `costs`, for data that is on the device already. It builds no table, so it is quick."""
    direct = costs.direct_call + direct_cost(costs, eps, dims, columns, sources * targets, 1.0)
    if method == "direct" or dims > AXES or (method == "auto" and direct <= costs.quick_direct):
        return 1e-9 * direct
    digits, points = -math.log10(max(eps, 1e-16)), sources + targets
    in_reach = min(3 * math.sqrt(2 * math.log(10) * (digits + 0.5)) / _EXTENT, 1) ** dims
    near = costs.near_call + points * costs.near_point + in_reach * direct
    if method == "near":
        return 1e-9 * near
    # Fitted to `series_on_offer` and `lattice_for`, for boxes of two lattice steps.
    terms = (12 + 1.7 * digits, 16 + 10 * digits, 160 + 30 * digits + 3.3 * digits**2)[dims - 1]
    if costs.in_bricks:
        lattice_values = (40 + 6 * digits) ** dims
    else:
        lattice_values = (200, 4 * (53 + 2 * digits) ** 2, 27 * (30 + 2 * digits) ** 3)[dims - 1]
    arithmetic = arithmetic_for(costs, eps)
    products = (30 + 15 * digits) * (3.5 ** (dims - 1) if costs.in_bricks else 1)
    sweeps = lattice_values * (costs.patch[arithmetic] + products * costs.sweep[arithmetic])
    # The share of the terms that are too large for float32, fitted to `wide_blocks`.
    wide = min(max(1 - 4 / digits, 0) ** (0.3 + 0.35 * dims), 1) if costs.slow_float64 else 1
    term = wide * costs.term[arithmetic] + (1 - wide) * costs.term[FLOAT32]
    expansions = 2 * (costs.lattice_call + columns * sweeps) + points * (costs.window_point + columns * terms * term)
    return 1e-9 * (min(direct, near, expansions) if method == "auto" else expansions)

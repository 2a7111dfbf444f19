"""The workload of each kind of call, judged from its sizes alone."""

from typing import Any

from gpufgt._plan.costs import Costs, Workload

SHORT_CALL_PRODUCTS = 4_000_000  # pairs times their axes and results: the CPU is done when a card has its copies
DENSITY_EPS = 1e-10
"""About what the fast pass of a log needs, whatever its `rtol`."""


def transform_seconds(*arguments: Any) -> float:
    """`_plan.estimate.transform_seconds`. The planner is imported by the first call that needs a price."""
    from gpufgt._plan import estimate

    return estimate.transform_seconds(*arguments)


def transform_workload(
    sources: int, targets: int, dims: int, columns: int, eps: float, method: str, itemsize: int = 8
) -> Workload:
    """A plain transform. `columns` counts every result at a target, and `itemsize` is that of the arrays."""
    return Workload(
        lambda costs: transform_seconds(costs, sources, targets, dims, columns, eps, method),
        itemsize * (sources + targets) * (dims + columns),
    )


def log_workload(sources: int, targets: int, dims: int, columns: int = 1, repeats: int = 1) -> Workload:
    """Logs of sums, as in a density, `repeats` times over with the data left on the device."""

    def seconds(costs: Costs) -> float:
        # The peak's bound and the certification each take a pass over the points, and a wait or two.
        checks = 1e-9 * (3 * costs.near_call + (sources + targets) * costs.near_point)
        return repeats * columns * (transform_seconds(costs, sources, targets, dims, 1, DENSITY_EPS) + checks)

    return Workload(seconds, 8 * (sources + targets) * (dims + columns))


def loop_workload(pairs: float, copied_bytes: float, *, float64: bool = False, waits: int = 1) -> Workload:
    """Any other loop, counted in the pairs of a 3-D direct sum that would take the CPU as long.

    A pair is 0.2 ns of two cores in float32, and 0.45 ns in float64.
    """
    return Workload(
        lambda costs: 1e-9 * (waits * costs.near_call + pairs * (costs.pair[float64] + 4 * costs.pair_row[float64])),
        copied_bytes,
    )

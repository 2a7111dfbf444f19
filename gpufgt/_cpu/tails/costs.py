"""What the routes of a log sum cost on two CPU cores."""

from gpufgt._layouts.tails import RoutePrices


def route_prices(dimensions: int) -> RoutePrices:
    return RoutePrices(
        scan_pair=0.06 + 0.075 * dimensions,
        scan_idle_targets=8,
        walked_pair=0.36 + 0.015 * dimensions,
        level_call=10e3,
        level_point=4 + 0.1 * dimensions,
    )

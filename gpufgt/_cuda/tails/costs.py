"""What the routes of a log sum cost on the current card: counted work at its rates."""

from gpufgt._cuda.machine import prices
from gpufgt._cuda.runtime import current_card
from gpufgt._layouts.tails import RoutePrices


def route_prices(dimensions: int) -> RoutePrices:
    card, call = current_card(), prices().direct_call
    return RoutePrices(
        scan_pair=1e9 * card.seconds(float32=8 + 3 * dimensions, float64=0.5 + dimensions / 8, memory=dimensions / 4),
        scan_idle_targets=32,
        walked_pair=1e9 * card.seconds(float64=60 + 4 * dimensions, memory=2 + 2 * dimensions),
        level_call=2 * call,
        # Eight passes of a radix sort over keys and rows, and two gathers.
        level_point=1e9 * card.seconds(float64=20 + 15 * dimensions, memory=450),
    )

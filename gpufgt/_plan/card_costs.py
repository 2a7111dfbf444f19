"""What the CUDA loops cost on a card: counted instructions, bytes and launches, at the card's own rates.

These prices are modelled, not measured (docs/cuda-design.md). No error bound rests on them.
"""

from functools import cache

from gpufgt._plan.card import Card
from gpufgt._plan.costs import Costs

SHARE_OF_PEAK = 0.6
"""How much of its peak rate a kernel is taken to reach."""
_LAUNCH = 15e3
"""Nanoseconds of Python for each launch, with its allocations."""


@cache
def prices_for(card: Card) -> Costs:
    """The prices of any card, present or not."""

    def price(float32: float = 0, float64: float = 0, special: float = 0, memory: float = 0) -> float:
        return 1e9 * card.seconds(float32=float32, float64=float64, special=special, memory=memory) / SHARE_OF_PEAK

    # The points of a chunk are fetched in sorted order, so they should still be in the second-level cache, at 12
    # bytes for two float32 coordinates and a weight. Under four million, the launches would cost more than that saves.
    chunk_points = max(card.cache_bytes // 12, 1 << 22)
    return Costs(
        pair=(price(4, special=1), price(6, 17)),
        pair_row=(price(2), price(0, 2)),
        split_pair=(price(4, special=1), price(5.7), price(2.1)),
        direct_call=6 * _LAUNCH,
        quick_direct=12 * _LAUNCH,
        near_call=12 * _LAUNCH,
        near_point=price(150, 12, memory=300),
        near_row=price(100, memory=40),
        lattice_call=5 * _LAUNCH,
        window_point=price(300, 10, memory=80),
        tile_point=price(500, 40, memory=400),
        tile_call=27 * _LAUNCH,
        term=(price(3.2), price(2, 1.7), price(23)),
        visit_term=(price(20, 1, memory=32), price(30, 30, memory=50), price(60, 1, memory=50)),
        visit=price(6000),
        sweep=(price(4), price(3, 1.1), price(20)),
        lone=(price(4), price(3, 1.2), price(20)),
        patch=(price(150, memory=20), price(150, 4, memory=40), price(150, 4, memory=40)),
        window_terms=1 << 24,
        window_points=(min(chunk_points, 1 << 24), 1 << 24),
        piece_points=1 << 31,
        in_bricks=True,
        slow_float64=card.float32_rate > 16 * card.float64_rate,
    )

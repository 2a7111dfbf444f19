"""The current card's prices and room."""

from gpufgt._cuda.runtime import current_card, free_bytes, wait
from gpufgt._plan.card_costs import prices_for
from gpufgt._plan.costs import Costs

__all__ = ["always_compile", "free_bytes", "has_loaded", "numpy_serves", "prices", "wait"]


def prices() -> Costs:
    return prices_for(current_card())


def has_loaded(loops: str) -> bool:
    """A kernel loads quickly, so all count as loaded."""
    return True


def numpy_serves(loops: str, seconds: float, *, charge: bool = True) -> bool:
    """Never: CuPy's own array arithmetic has to be compiled too."""
    return False


def always_compile() -> None:
    """A GPU never does otherwise."""

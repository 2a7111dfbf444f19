"""What a call does, for people to read."""

from dataclasses import dataclass

from gpufgt._plan.lattice import AXES
from gpufgt._stored import public

ROUTES = ("near", "hermite", "taylor", "hermite-taylor")
METHODS = ("auto", "direct", *ROUTES)


def check_method(method: object, dims: int) -> str:
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(map(repr, METHODS))}, not {method!r}")
    if dims > AXES and method not in ("auto", "direct", "near"):
        raise ValueError(f"method={method!r} needs at most {AXES} dimensions, but the sources have {dims}")
    return method


@public("gpufgt")
@dataclass(frozen=True)
class Explanation:
    """How a transform is computed at some targets."""

    routes: dict[str, float]
    """The share of the work on each of "direct", "near", "hermite", "taylor" and "hermite-taylor". Work is counted
    in pairs of neighbouring occupied tiles, and the shares sum to 1. With variable scales, "blend" is the share
    that is interpolated between fixed bandwidths."""
    error_bound: float
    """No result errs by more than this times P, the peak of the transform of |weights|. It is at most `eps`."""
    box_side: float
    """In bandwidths: the side of the boxes that hold expansions, or the cut-off on the near route alone, or
    infinity for a direct sum. Where stencils take the place of boxes, it is the side of their grid's cells."""
    order: int
    """The most orders that an expansion keeps along an axis, or a stencil's width; 0 without expansions."""

    @classmethod
    def of_one_route(cls, route: str, error_bound: float, box_side: float = float("inf")) -> "Explanation":
        return cls({name: float(name == route) for name in ("direct", *ROUTES)}, error_bound, box_side, 0)

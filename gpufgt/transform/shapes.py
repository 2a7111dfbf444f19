"""The shapes of a call with leading axes: a batch of clouds, or a mesh of targets."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gpufgt._arrays import on_its_card, view_array
from gpufgt._points import exact_array

Shape = tuple[int, ...]


class Shapes(NamedTuple):
    """Those of a call's arguments, with any axis of length one that the user could leave out."""

    sources: Shape
    """(..., n, d)."""
    targets: Shape
    """(..., m, d)."""
    weights: Shape | None
    """(..., n, k)."""
    batch: Shape
    """The leading axes, broadcast."""
    has_columns: bool

    @property
    def result(self) -> Shape:
        return (*self.batch, self.targets[-2], *(self.weights[-1:] if self.weights and self.has_columns else ()))


def batch_shapes(sources: Shape, targets: Shape, weights: Shape | None, name: str = "weights") -> Shapes:
    """Check the shapes as a user gave them. `name` is that of the weights."""
    given, sources = tuple(sources), (*sources, 1) if len(sources) == 1 else tuple(sources)
    if len(sources) < 2 or not sources[-1]:
        raise ValueError(f"sources must have shape (..., n, d) with d >= 1, or (n,), not {given}")
    count, dims = sources[-2:]
    given, targets = tuple(targets), (*targets, 1 if targets[0] else dims) if len(targets) == 1 else tuple(targets)
    if len(targets) < 2 or targets[-1] != dims:
        raise ValueError(f"targets must have shape (..., m, {dims}) like the sources, not {given}")
    has_columns = weights is not None and len(weights) >= len(sources)
    if weights is not None:
        given, weights = tuple(weights), tuple(weights) if has_columns else (*weights, 1)
        if weights[-2:-1] != (count,):
            raise ValueError(
                f"{name} must have shape (..., {count}) with fewer axes than the sources' {sources}, "
                f"or (..., {count}, k) with at least as many, not {given}"
            )
    leading = {"sources": sources[:-2], "targets": targets[:-2]} | ({name: weights[:-2]} if weights else {})
    return Shapes(sources, targets, weights, broadcast_leading(leading), has_columns)


def broadcast_leading(leading: dict[str, Shape]) -> Shape:
    """The common shape of the leading axes of named arguments."""
    first, *others = leading.values()
    try:
        return first if all(shape == first for shape in others) else np.broadcast_shapes(first, *others)
    except ValueError:
        listed = ", ".join(f"{shape} for {name}" for name, shape in leading.items())
        raise ValueError(f"the leading axes do not broadcast: they are {listed}") from None


def count_axes(value: Any) -> int:
    """How many axes `value` has as an array, without making one of it."""
    if not isinstance(value, list | tuple):
        return getattr(value, "ndim", 0)
    return 1 + (count_axes(value[0]) if value else 0)


def over_mesh(function: Callable[[Any, Any], Any], targets: Any, scales: Any) -> Any:
    """`function(targets, scales)` for targets (..., d): they go in as rows, and the results come back as a mesh."""
    if count_axes(targets) <= 2:
        return function(targets, scales)
    rows, scales, shape = as_rows(targets, scales, "target")
    with counted_as_rows(targets=shape):
        result = function(rows, scales)
    return _reshaped(result, *shape[:-1], *result.shape[1:])


def as_rows(points: Any, scales: Any, side: str) -> tuple[Any, Any, Shape]:
    """Points (..., d) and their scales with one leading axis, still of the user's kind, and the points' shape."""
    points, scales = _reshapable(points, f"{side}s"), _reshapable(scales, f"{side}_scales")
    shape = tuple(points.shape)
    if scales is not None and tuple(scales.shape) != shape[:-1]:
        raise ValueError(f"{side}_scales must have shape {shape[:-1]}, one for each point, not {tuple(scales.shape)}")
    count = math.prod(shape[:-1])
    return _reshaped(points, count, shape[-1]), _reshaped(scales, count), shape


@contextmanager
def counted_as_rows(**shapes: Shape) -> Iterator[None]:
    """Say what an error means by a row, where it names an argument that `as_rows` has reshaped."""
    try:
        yield
    except (TypeError, ValueError) as error:
        for name, shape in shapes.items():
            if len(shape) > 2 and str(error).startswith(name[:-1]):
                raise type(error)(f"{error} (the rows of {name}, of shape {shape}, are counted in C order)") from None
        raise


def _reshapable(value: Any, name: str) -> Any:
    if isinstance(value, list | tuple):
        return exact_array(value, name)
    return value if value is None or hasattr(value, "reshape") else view_array(value, name)


def _reshaped(array: Any, *shape: int) -> Any:
    with on_its_card(array):
        return None if array is None else array.reshape(shape)

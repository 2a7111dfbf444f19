"""The one operation that a framework records: a transform, or any of its derivatives.

A call with an incoming gradient gives the gradient of <incoming, transform>, and a call without one the transform.
Either is then differentiated along each of the call's directions. So a derivative of a call is another call, and the
rules here serve both frameworks. `derivatives.py` works out the numbers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device, choose_device

Flags = tuple[bool, ...]
"""One for each of the `Variables`."""
NO_FLAGS = (False,) * 4
_FLOATS: dict[int, np.dtype] = {4: np.dtype(np.float32), 8: np.dtype(np.float64)}


class Variables(NamedTuple):
    """(..., n, d), (..., m, d), (..., n, k) and (..., d), or something about each. None stands for ones or zeros."""

    sources: Any = None
    targets: Any = None
    weights: Any = None
    bandwidth: Any = None

    @property
    def given(self) -> Flags:
        return self[0] is not None, self[1] is not None, self[2] is not None, self[3] is not None


_NO_DIRECTIONS = (Variables(), Variables())


class Call(NamedTuple):
    """The arrays of a call. All have equally many leading axes, which broadcast."""

    variables: Variables = Variables()
    source_scales: Any = None
    target_scales: Any = None
    saved: Any = None
    """The second result of the transform itself, if it had one: (..., m, k, 1 + d) values and slopes, or logs alone."""
    incoming: Any = None
    directions: tuple[Variables, ...] = ()

    @classmethod
    def of(cls, arrays: Sequence[Any]) -> "Call":
        """The reverse of `flat`."""
        directions: tuple[Variables, ...] = ()
        if [array for array in arrays[8:] if array is not None]:
            first, second = Variables(*arrays[8:12]), Variables(*arrays[12:])
            directions = (first, second) if any(second.given) else (first,)
        return cls(Variables(*arrays[:4]), arrays[4], arrays[5], arrays[6], arrays[7], directions)

    @property
    def flat(self) -> list[Any]:
        """The variables, the next four fields, and two directions."""
        first, second = (self.directions + _NO_DIRECTIONS)[:2]
        return [*self.variables, *self[1:5], *first, *second]

    @property
    def order(self) -> int:
        return len(self.directions) + (self.incoming is not None)

    @property
    def batch(self) -> tuple[int, ...]:
        """The leading axes of the results."""
        if not (count := self.variables.targets.ndim - 2):
            return ()
        shapes = [array.shape[:count] for array in self.flat if array is not None]
        return tuple(next((size for size in sizes if size != 1), 1) for sizes in zip(*shapes, strict=True))


class Result(NamedTuple):
    """What one result of a call will be."""

    shape: tuple[int, ...]
    dtype: np.dtype
    beside: Any
    """It lies on the device of this array."""


@dataclass(frozen=True, kw_only=True)
class Job:
    """All of a call but its arrays."""

    tracked: Flags = NO_FLAGS
    """The gradients that the transform prepares for. Others only take longer."""
    wanted: Flags = NO_FLAGS
    """The gradients that a call with an incoming gradient returns."""

    @property
    def highest_order(self) -> int:
        return 2

    def home(self, call: Call) -> Device:
        """Where `run` wants the arrays."""
        return choose_device("auto", *call.flat)

    def values(self, call: Call) -> tuple[int, np.dtype]:
        """The columns and the dtype of the transform."""
        raise NotImplementedError

    def saved(self, call: Call) -> tuple[int, np.dtype] | None:
        """The last axis and the dtype of what the transform saves, if anything."""
        raise NotImplementedError

    def run(self, call: Call) -> list[Array]:
        """The results, from NumPy or CuPy arrays, in the scope of their device."""
        raise NotImplementedError

    def results(self, call: Call) -> list[Result]:
        """It reads only shapes and the sizes of items, so that a framework can ask before any numbers exist."""
        batch, targets = call.batch, call.variables.targets
        if call.incoming is not None:
            wanted = [array for array, flag in zip(call.variables, self.wanted, strict=True) if flag]
            return [Result((*batch, *array.shape[len(batch) :]), widest_of(array), array) for array in wanted]
        columns, dtype = self.values(call)
        values = Result((*batch, targets.shape[-2], columns), dtype, targets)
        saved = None if call.order else self.saved(call)
        return [values] if saved is None else [values, Result((*values.shape, saved[0]), saved[1], targets)]

    def count_results(self, call: Call) -> int:
        return sum(self.wanted) if call.incoming is not None else 1 + (not call.order and self.saved(call) is not None)

    def too_high(self) -> RuntimeError:
        times, next_order = (("once", "second"), ("twice", "third"))[self.highest_order - 1]
        return RuntimeError(f"this gpufgt call can be differentiated {times} only: it has no {next_order} derivatives")


class Framework(Protocol):
    """`in_torch.py` or `in_jax.py`."""

    xp: ModuleType
    """The framework's own functions, under NumPy's names."""

    def owns(self, value: Any) -> bool:
        """Whether `value` is the framework's kind of array."""

    def is_tracked(self, value: Any) -> bool:
        """Whether `value` is known to need a gradient."""

    def may_be_long(self, array: Any) -> bool:
        """Whether its own array holds 64-bit integers that can be read."""

    def floats(self, array: Any, name: str) -> Any:
        """Its own array as float32 or float64."""

    def constant(self, array: Array, beside: Any) -> Any:
        """An operand with every digit of NumPy or CuPy floats, on the device of `beside` or the host."""

    def finish(self, values: Any, beside: Any, eps: float | None) -> Any:
        """A result for the user who passed `beside`, and who asked for any `eps`."""

    def apply(self, job: Job, call: Call) -> Sequence[Any]:
        """Record a call, and return its results."""


def widest_of(*arrays: Any) -> np.dtype:
    """float32 if all of these floats are, of whichever library, and otherwise float64."""
    return _FLOATS[max([array.dtype.itemsize for array in arrays if array is not None])]


def moved_to(home: Device, arrays: Sequence[Array | None]) -> Call:
    """The call of these flat arrays, on one device. The host reads the bandwidth, so that stays where it is."""
    bandwidth = Variables(*arrays[:4]).bandwidth
    return Call.of([array if array is None or array is bandwidth else home.asarray(array) for array in arrays])


def refuse_scales(source_scales: bool, target_scales: bool) -> None:
    """Raise a TypeError if a derivative in either is asked for."""
    if source_scales or target_scales:
        name = "source_scales" if source_scales else "target_scales"
        raise TypeError(
            f"{name} requires a gradient, but this call is not differentiable in it; "
            f"pass {name}.detach() or jax.lax.stop_gradient({name})"
        )


def with_constants(framework: Framework, call: Call, beside: Any) -> Call:
    """`call` with its NumPy and CuPy arrays handed to the framework. The bandwidth stays on the host."""
    return Call.of(
        [
            array
            if array is None or framework.owns(array)
            else framework.constant(array, None if array is call.variables.bandwidth else beside)
            for array in call.flat
        ]
    )


def record_values(framework: Framework, job: Job, call: Call) -> Any:
    """Record the transform itself, and return its values.

    Leading axes along which only the targets vary become rows, so that the sources get one gradient from them all.
    """
    job = replace(job, tracked=tuple(map(framework.is_tracked, call.variables)))
    targets, batch, xp = call.variables.targets, call.batch, framework.xp
    others = call.variables.sources, call.variables.weights, call.variables.bandwidth, *call[1:3]
    mesh = tuple(
        axis
        for axis, size in enumerate(batch)
        if size != 1 and all(array is None or array.shape[axis] == 1 for array in others)
    )
    if not mesh:
        return framework.apply(job, call)[0]
    last = tuple(range(len(batch) - len(mesh), len(batch)))
    targets, rows = xp.moveaxis(targets, mesh, last), targets.shape[-2]
    for axis in mesh:
        rows = rows * batch[axis]
    leading = [1 if axis in mesh else size for axis, size in enumerate(call.variables.targets.shape[:-2])]
    folded = call.variables._replace(targets=targets.reshape(*leading, rows, targets.shape[-1]))
    values = framework.apply(job, call._replace(variables=folded))[0]
    sizes = [size for axis, size in enumerate(batch) if axis not in mesh] + [batch[axis] for axis in mesh]
    return xp.moveaxis(values.reshape(*sizes, targets.shape[-2], values.shape[-1]), last, mesh)


def mapped(framework: Framework, job: Job, arrays: Sequence[Any], axes: Sequence[int | None]) -> Sequence[Any]:
    """The rule for `vmap`: the mapped `axes` of the flat `arrays` become a first leading axis."""
    call = Call.of(
        [
            array if array is None else array[None] if axis is None else framework.xp.moveaxis(array, axis, 0)
            for array, axis in zip(arrays, axes, strict=True)
        ]
    )
    if call.order or job.saved(call):
        return framework.apply(job, call)
    return [record_values(framework, job, call)]


def pushed(framework: Framework, job: Job, call: Call, tangents: Sequence[Any]) -> list[Any]:
    """The rule for forward mode: the tangents of a call's results, from the flat `tangents` of its arrays."""
    moves, terms = Call.of(tangents), []
    refuse_scales(moves.source_scales is not None, moves.target_scales is not None)
    if any(moves.variables.given):
        terms.append(call._replace(directions=(*call.directions, moves.variables)))
    if moves.incoming is not None:
        terms.append(call._replace(incoming=moves.incoming))
    for index, direction in enumerate(moves.directions):
        if any(direction.given):
            terms.append(call._replace(directions=(*_without(call.directions, index), direction)))
    if any(term.order > job.highest_order for term in terms):
        raise job.too_high()
    batch, xp = call.batch, framework.xp
    totals = [sum(rest, first) for first, *rest in zip(*(framework.apply(job, term) for term in terms), strict=True)]
    shapes = [(*batch, *total.shape[len(batch) :]) for total in totals]
    return [
        each if each.shape == shape else xp.broadcast_to(each, shape)
        for each, shape in zip(totals, shapes, strict=True)
    ]


def pulled(framework: Framework, job: Job, call: Call, shapes: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    """The rule for reverse mode: a flat gradient for each array of a call whose entry in `shapes` is not None."""
    needed = Call.of(shapes)
    refuse_scales(needed.source_scales is not None, needed.target_scales is not None)
    if all(cotangent is None for cotangent in cotangents):
        return Call().flat
    # The cotangents fill the one place that the call left open, and each gradient opens another.
    if call.incoming is None:
        call = call._replace(incoming=cotangents[0])
    else:
        call = call._replace(directions=(*call.directions, _spread(cotangents, job.wanted)))

    def gradient(wanted: Variables, directions: tuple[Variables, ...]) -> Variables:
        if not any(wanted.given):
            return Variables()
        found = framework.apply(replace(job, wanted=wanted.given), call._replace(directions=directions))
        return Variables(*map(_summed_to, _spread(found, wanted.given), wanted))

    directions = tuple(gradient(each, _without(call.directions, i)) for i, each in enumerate(needed.directions))
    incoming = None
    if needed.incoming is not None:
        incoming = _summed_to(framework.apply(job, call._replace(incoming=None))[0], needed.incoming)
    return Call(gradient(needed.variables, call.directions), incoming=incoming, directions=directions).flat


def _without(directions: tuple[Variables, ...], index: int) -> tuple[Variables, ...]:
    return directions[:index] + directions[index + 1 :]


def _spread(arrays: Sequence[Any], flags: Flags) -> Variables:
    remaining = iter(arrays)
    return Variables(*(next(remaining) if flag else None for flag in flags))


def _summed_to(array: Any, shape: tuple[int, ...] | None) -> Any:
    """Undo a broadcast from `shape`."""
    if array is None or shape is None:
        return None
    axes = tuple(axis for axis, size in enumerate(shape) if size == 1 and array.shape[axis] != 1)
    return array.sum(axis=axes, keepdims=True) if axes else array

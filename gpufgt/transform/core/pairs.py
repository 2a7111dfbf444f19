"""Sums over every pair as plain array arithmetic, for calls too small to be worth compiling for."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from gpufgt._arrays import Array, namespace
from gpufgt._devices import Device
from gpufgt._layouts.tails import LOWEST
from gpufgt._threads import run_jobs

TINY_PAIRS = 16_384
_AXES_AT_ONCE = 32
_ALL = slice(0, None)
# A block stays in a core's cache, and is too small for BLAS to wake its threads, which would compete with ours.
_BLOCK_PAIRS, _BLOCK_VALUES, _BLOCK_ROWS = 1 << 15, 1 << 18, 16
_FEWEST_FOR_PRODUCT, _PRODUCT_SHARE = 32, 0.01  # points on either side, and of the tolerance
_KEPT_BYTES = 1 << 24
_LEAST_EXPONENT = -700.0  # exponentials that underflow are slow
_CALL_SECONDS, _PAIR_SECONDS, _AXIS_SECONDS, _OUTPUT_SECONDS = 5e-5, 5e-9, 0.5e-9, 0.1e-9  # on two cores

_Part = Callable[["Pairs", slice, slice], Array]
"""Something of one block, given also its rows among the sources and among the targets."""


class Pairs(NamedTuple):
    """Sources (n, d) against targets (m, d), with optional scales (n,) and (m,). Work and results are float64.

    On the host, any number of pairs is summed in blocks, on several threads. A GPU gets only `TINY_PAIRS`.
    """

    sources: Array
    targets: Array
    bandwidth: np.ndarray
    source_scales: Array | None = None
    target_scales: Array | None = None

    def serve(self, device: Device, loops: str, outputs: int = 1, *, charge: bool = True) -> bool:
        """Whether to sum these pairs here, with `outputs` results at each target, and leave `loops` unloaded."""
        dims = len(self.bandwidth)
        pair = _PAIR_SECONDS + dims * _AXIS_SECONDS * (3 if outputs > dims else 1) + outputs * _OUTPUT_SECONDS
        seconds = _CALL_SECONDS + (len(self.sources) + 16) * (len(self.targets) + 1) * pair  # short rows are slow
        return device.machine.numpy_serves(loops, seconds, charge=charge)

    def sums(self, weights: Array, gradient: bool, eps: float = 0.0) -> Array:
        """The transform of moderate weights (n, k): (m, k), or (m, k, 1 + d). It may spend some `eps`."""
        return self.in_blocks(partial(_sums, self._exponents_within(eps), weights, gradient))

    @np.errstate(divide="ignore")
    def log_sums(
        self, log_weights: Array, gradient: bool = False, exclude: Array | None = None, rtol: float = 0.0
    ) -> Array:
        """The log of the transform, from the weights' logs (n,): (m,), or (m, 1 + d). It may spend some `rtol`."""
        part = partial(_log_sums, self._exponents_within(0.0 if gradient else rtol), log_weights, gradient, exclude)
        xp, table = namespace(log_weights), self.in_blocks(part, _join)
        logs = table[:, 0] + xp.log(table[:, 1])
        if not gradient:
            return logs
        slopes = table[:, 2:] / xp.maximum(table[:, 1:2], 1.0)  # the largest term is 1, unless there is none
        return xp.concatenate([logs[:, None], slopes], axis=1)

    def ball_sums(self, weights: Array, flat: bool, closed: bool, shift: bool, exclude: Array | None = None) -> Array:
        """(m, 1 [+ d]): what `BallTree.ball_sums` gives for moderate weights (n,), with the same ties."""
        rough, part = self._exponents_within(1.0), partial(_ball_sums, weights, flat, closed, shift, exclude)
        if rough is _by_differences:
            return self.in_blocks(part)

        def of_near_sources(block: Pairs, sources: slice, targets: slice) -> Array:
            near = np.flatnonzero(rough(block, sources, targets).max(axis=0) > -0.5 - 2 * _PRODUCT_SHARE)
            return part(block._replace(sources=block.sources.take(near, axis=0)), near + sources.start, targets)

        return self.in_blocks(of_near_sources)

    def in_blocks(self, part: _Part, join: Callable[[Array, Array], Array] = np.add) -> Array:
        """`part` of every block, with a row for each target. `join` merges the results of two blocks of sources."""
        count, target_count = len(self.sources), len(self.targets)
        most = min(_BLOCK_PAIRS, max(_BLOCK_ROWS**2, _BLOCK_VALUES // (len(self.bandwidth) + 2)))
        if count * target_count <= most or namespace(self.sources) is not np:
            return part(self, _ALL, _ALL)
        np.empty(_KEPT_BYTES, np.uint8)  # Once glibc has freed this, it stops handing each block back to the kernel.
        length = min(count, most // min(target_count, _BLOCK_ROWS))
        columns, rows = _runs(count, length), _runs(target_count, most // length)

        def job(index: int) -> Array:
            ours, theirs = columns[index % len(columns)], rows[index // len(columns)]
            scales = _take(self.source_scales, ours), _take(self.target_scales, theirs)
            return part(Pairs(self.sources[ours], self.targets[theirs], self.bandwidth, *scales), ours, theirs)

        parts = run_jobs(job, len(rows) * len(columns))
        return reduce(join, (np.concatenate(parts[first :: len(columns)]) for first in range(len(columns))))

    def _exponents_within(self, tolerance: float) -> _Part:
        """Exponents come sooner as s.t - |s|^2 / 2 - |t|^2 / 2, which rounds by more the wider the points spread."""
        (count, dims), target_count = self.sources.shape, len(self.targets)
        scaled = self.source_scales is not None or self.target_scales is not None
        if (
            not tolerance
            or scaled
            or count * target_count <= _BLOCK_PAIRS
            or min(count, target_count) < _FEWEST_FOR_PRODUCT
        ):
            return _by_differences
        with np.errstate(over="ignore", invalid="ignore"):
            centre = np.median(self.sources[:: 1 + count // 64].astype(np.float64), axis=0)
            ours, theirs = ((points - centre) / self.bandwidth for points in (self.sources, self.targets))
            halves = [-0.5 * np.einsum("ij,ij->i", points, points) for points in (ours, theirs)]
            if not (dims + 6) * 2.0**-51 * -sum(each.min() for each in halves) <= _PRODUCT_SHARE * tolerance:
                return _by_differences
        left = np.column_stack([theirs, halves[1], np.ones(target_count)])
        right = np.vstack([ours.T, np.ones(count), halves[0]])
        return lambda block, sources, targets: left[targets] @ right[:, sources]

    def _differences(self, axes: slice) -> Array:
        sources, targets = self.sources.T[axes, None], self.targets.T[axes, :, None]
        return sources.astype(np.float64, "C") - targets.astype(np.float64, "C")

    def _offsets(self, axes: slice) -> Array:
        """(axes, m, n), in each pair's own bandwidth."""
        offsets = self._differences(axes)
        offsets *= namespace(offsets).asarray(1 / self.bandwidth[axes, None, None])
        return self._over_scales(offsets)

    def _over_scales(self, values: Array) -> Array:
        if self.source_scales is not None:
            values /= self.source_scales
        if self.target_scales is not None:
            values /= self.target_scales[:, None]
        return values

    def _exponents(self) -> Array:
        total = _sum_of_squares(self._offsets(slice(_AXES_AT_ONCE)))
        for first in range(_AXES_AT_ONCE, len(self.bandwidth), _AXES_AT_ONCE):
            total += _sum_of_squares(self._offsets(slice(first, first + _AXES_AT_ONCE)))
        total *= -0.5
        return total

    def _with_slopes(self, kernel: Array, weights: Array) -> Array:
        from gpufgt._layouts.sums import FARTHEST_GAP  # Scripts with no gradients are spared that module.

        result = namespace(kernel).empty((len(kernel), weights.shape[1], 1 + len(self.bandwidth)))
        result[:, :, 0] = _product(kernel, weights)
        for axis, width in enumerate(self.bandwidth.tolist()):
            pulls = self._offsets(slice(axis, axis + 1))[0].clip(-FARTHEST_GAP, FARTHEST_GAP)
            pulls *= kernel
            result[:, :, 1 + axis] = _product(self._over_scales(pulls), weights) / width
        return result


def _runs(count: int, most: int) -> list[slice]:
    pieces = -(-count // most)
    return [slice(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]


def _take(values: Array | None, rows: slice) -> Array | None:
    return None if values is None else values[rows]


def _leave_out(terms: Array, value: float, exclude: Array | None, sources: slice | Array, targets: slice) -> None:
    if exclude is not None:
        xp = namespace(terms)
        rows = xp.arange(terms.shape[1]) + sources.start if isinstance(sources, slice) else sources
        xp.copyto(terms, value, where=rows == exclude[targets, None])


def _by_differences(block: Pairs, sources: slice, targets: slice) -> Array:
    return block._exponents()


@np.errstate(over="ignore", under="ignore")
def _sums(exponents: _Part, weights: Array, gradient: bool, block: Pairs, sources: slice, targets: slice) -> Array:
    kernel = exponents(block, sources, targets)
    namespace(kernel).exp(kernel, kernel)
    return block._with_slopes(kernel, weights[sources]) if gradient else _product(kernel, weights[sources])


@np.errstate(over="ignore", under="ignore")
def _log_sums(
    exponents: _Part,
    log_weights: Array,
    gradient: bool,
    exclude: Array | None,
    block: Pairs,
    sources: slice,
    targets: slice,
) -> Array:
    """(m, 2 [+ d]): the log of the largest term, then the sum and any slopes as multiples of that term."""
    xp, terms = namespace(log_weights), exponents(block, sources, targets)
    terms += log_weights[sources]
    _leave_out(terms, -np.inf, exclude, sources, targets)
    top = terms.max(axis=1, keepdims=True)
    terms -= xp.maximum(top, LOWEST)
    if gradient:  # The slope of a faint term can be huge, so it must be zero and not merely faint.
        sums = block._with_slopes(xp.exp(terms, out=terms), xp.ones((terms.shape[1], 1)))[:, 0]
    else:
        sums = xp.exp(xp.maximum(terms, _LEAST_EXPONENT, out=terms), out=terms).sum(axis=1, keepdims=True)
    return xp.concatenate([top, sums], axis=1)


@np.errstate(under="ignore")
def _join(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    top = np.maximum(first[:, :1], second[:, :1])
    ours, theirs = (table[:, 1:] * np.exp(table[:, :1] - np.maximum(top, LOWEST)) for table in (first, second))
    return np.concatenate([top, ours + theirs], axis=1)


@np.errstate(over="ignore", under="ignore", invalid="ignore")
def _ball_sums(
    weights: np.ndarray,
    flat: bool,
    closed: bool,
    shift: bool,
    exclude: np.ndarray | None,
    block: Pairs,
    sources: slice | np.ndarray,
    targets: slice,
) -> np.ndarray:
    # With one bandwidth for all axes the factors are a power of two, so a tie on the sphere stays a tie.
    radius = math.frexp(block.bandwidth[0])[0]
    offsets = block._differences(_ALL)
    squares = offsets * (radius / block.bandwidth[:, None, None])
    squares = reduce(np.add, np.square(squares, out=squares))  # rounded axis by axis, as in scikit-learn
    if block.source_scales is not None:
        squares *= 1 / block.source_scales**2
    _leave_out(squares, np.inf, exclude, sources, targets)
    inside = squares <= radius * radius if closed and flat else np.sqrt(squares) < radius
    terms = (inside if flat else np.where(inside, 1 - squares / radius**2, 0.0)) * weights[sources]
    if not shift:
        return terms.sum(axis=1, keepdims=True)
    if not np.isfinite(moments := np.einsum("kij,ij->ik", offsets, terms)).all():  # An offset has overflowed.
        moments = np.einsum("kij,ij->ik", np.where(inside, offsets, 0.0), terms)
    return np.column_stack([terms.sum(axis=1), moments])


# CuPy's `einsum` and `dot` would load cuBLAS, which is slow to start and which nothing else needs.
def _sum_of_squares(offsets: Array) -> Array:
    return np.einsum("kij,kij->ij", offsets, offsets) if type(offsets) is np.ndarray else (offsets**2).sum(axis=0)


def _product(kernel: Array, weights: Array) -> Array:
    if type(kernel) is np.ndarray:
        return kernel.dot(weights)
    result = namespace(kernel).empty((len(kernel), weights.shape[1]))
    for column in range(weights.shape[1]):
        result[:, column] = (kernel * weights[:, column]).sum(axis=1)
    return result

"""Fine grids to the lattice and back, one axis at a time. Each sweep is a product with a banded matrix."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from gpufgt._cpu import fours, simd
from gpufgt._cpu.jit import bare
from gpufgt._cpu.simd import aligned, item, load
from gpufgt._plan.stencil import PERIOD, Stencil
from gpufgt._threads import run_chunks

_DOUBLE = np.dtype(np.float64)
_ROWS, _LENGTH = 4, 8
"""The block of results that the loop makes at once."""
_PRODUCTS_PER_JOB = 1 << 21


class _Sweep(NamedTuple):
    """One axis of one grid, as products of small matrices."""

    bands: np.ndarray
    """(value or slope, size): the parts of the filter that blocks need, one after another."""
    blocks: np.ndarray
    """int32 (count, 3): for each block of results, where its two factors start, and where it goes."""
    strides: tuple[int, int, int, int, int]
    """The depth of a product, then the strides of the first factor's rows and columns, and the others' rows."""
    along_x: bool
    """Whether the grid is the first factor. The second factor's rows lie along x."""
    sizes: tuple[int, int]
    """The values that go in and come out."""

    def run(self, slope: bool, source: np.ndarray, target: np.ndarray, apart: int, threaded: bool) -> None:
        """Filter each layer of the flat `source`. Those of `target` start `apart` times their size from each other."""
        (size, new_size), band = self.sizes, self.bands[int(slope)]
        factors: tuple[np.ndarray, int, np.ndarray, int]
        factors = (source, size, band, 0) if self.along_x else (band, 0, source, size)
        layers = len(source) // size

        def sweep(start: int, stop: int) -> None:
            _multiply(*factors, target, apart * new_size, layers, self.blocks[start:stop], self.strides)

        most = _PRODUCTS_PER_JOB // (layers * _ROWS * _LENGTH * self.strides[0]) if threaded else len(self.blocks)
        run_chunks(sweep, len(self.blocks), most)


@bare
def _multiply(
    left: np.ndarray,
    left_layer: int,
    right: np.ndarray,
    right_layer: int,
    target: np.ndarray,
    target_layer: int,
    layers: int,
    blocks: np.ndarray,
    strides: tuple[int, int, int, int, int],
) -> None:
    depth, left_row, left_column, right_row, target_row = strides
    for layer in range(layers):
        for block in range(len(blocks)):
            i, j = layer * left_layer + item(blocks, 3 * block), layer * right_layer + item(blocks, 3 * block + 1)
            low = high = fours.zeros(target)
            for _ in range(depth):
                simd.short_loop()
                column = fours.items(left, i, left_row)
                low = fours.add_products(low, column, load(right, j))
                high = fours.add_products(high, column, load(right, j + 4))
                i, j = i + left_column, j + right_row
            at = layer * target_layer + item(blocks, 3 * block + 2)
            fours.store(target, at, target_row, low)
            fours.store(target, at + 4, target_row, high)


def _firsts(count: int, size: int) -> np.ndarray:
    """Where blocks of `size` start. The last overlaps the one before, so that it ends in time."""
    return np.minimum(np.arange(0, count, size), max(count - size, 0))


def _between(stencil: Stencil, inputs: np.ndarray, outputs: np.ndarray, to_lattice: bool) -> np.ndarray:
    """The filter, (value or slope, block, input, output), for some `inputs` and `outputs` of each block."""
    fine, coarse = (inputs[..., None], outputs[:, None])[:: 1 if to_lattice else -1]
    periods, phase = np.divmod(fine, stencil.cells)
    # Both ends of a filter's row are zero.
    return stencil.filters[:, phase, (coarse - (periods - 1) * PERIOD).clip(0, stencil.filters.shape[2] - 1)]


@lru_cache(maxsize=64)
def _reach(stencil: Stencil, size: int, to_lattice: bool) -> tuple[np.ndarray, int]:
    """For a block of `size` outputs from each of those in the first period: its first input. And the most inputs."""
    outputs = np.arange(PERIOD if to_lattice else stencil.cells)[:, None] + np.arange(size)
    around = np.arange(-2 * stencil.filters.shape[2], 2 * stencil.filters.shape[2])
    needed = _between(stencil, around[None], outputs, to_lattice)[0].any(axis=2)
    first, after = needed.argmax(axis=1), len(around) - needed[:, ::-1].argmax(axis=1)
    return around[first], int((after - first).max())


def _bands(stencil: Stencil, count: int, outputs: np.ndarray, size: int, to_lattice: bool) -> tuple[np.ndarray, ...]:
    """For blocks from `outputs` on, over `count` inputs: the first input of each, its band's number, and the bands."""
    firsts, depth = _reach(stencil, size, to_lattice)
    periods, phases = np.divmod(outputs, len(firsts))
    depth, passed = min(depth, count), periods * (stencil.cells if to_lattice else PERIOD)
    inputs = (firsts[phases] + passed).clip(0, count - depth)
    # Blocks that lie alike in their periods share a band. Only those near the ends are moved, and differ.
    _, some, numbers = np.unique((inputs - passed) * len(firsts) + phases, return_index=True, return_inverse=True)
    bands = _between(stencil, inputs[some, None] + np.arange(depth), outputs[some, None] + np.arange(size), to_lattice)
    return inputs, numbers, bands


@lru_cache(maxsize=32)
def _sweeps(stencil: Stencil, steps: tuple[int, ...], to_lattice: bool) -> list[_Sweep]:
    """The sweeps along x, y and z on the way to the lattice, or along z, y and x on the way back."""
    fine, coarse, sweeps = stencil.grid_shape(steps), stencil.lattice.shape_over(steps), []
    for axis in (2, 1, 0)[: len(steps)]:
        before, after = ((*fine[:cut], *coarse[cut:]) for cut in (axis + 1, axis))
        sweeps.append(_sweep(stencil, axis, *((before, after) if to_lattice else (after, before)), to_lattice))
    return sweeps if to_lattice else sweeps[::-1]


def _sweep(stencil: Stencil, axis: int, old: tuple[int, ...], new: tuple[int, ...], to_lattice: bool) -> _Sweep:
    size = _LENGTH if axis == 2 else _ROWS
    outputs = _firsts(new[axis], size)
    inputs, numbers, bands = _bands(stencil, old[axis], outputs, size, to_lattice)
    depth = bands.shape[2]
    in_band = numbers * depth * size
    if axis == 2:
        rows = _firsts(old[0] * old[1], _ROWS)[:, None]
        starts = (rows * old[2] + inputs, in_band, rows * new[2] + outputs)
        several = int(old[1] > 1)  # A single row is simply done four times.
        strides = (depth, several * old[2], 1, _LENGTH, several * new[2])
    else:
        (old_apart, old_across), (new_apart, new_across) = ((s[1] * s[2], s[2])[:: 1 - 2 * axis] for s in (old, new))
        across, x = np.arange(old[1 - axis])[:, None, None], np.arange(0, old[2], _LENGTH)
        starts = (
            in_band[:, None],
            across * old_across + inputs[:, None] * old_apart + x,
            across * new_across + outputs[:, None] * new_apart + x,
        )
        strides = (depth, 1, _ROWS, old_apart, new_apart)
    blocks = np.stack(np.broadcast_arrays(*starts), axis=-1, dtype=np.int32).reshape(-1, 3)
    flat = aligned(bands.size, _DOUBLE).reshape(2, -1)
    flat[:] = bands.reshape(2, -1)
    return _Sweep(flat, blocks, strides, axis == 2, (prod(old), prod(new)))


def _filter(
    sweeps: list[_Sweep], sloped: int, source: np.ndarray, target: np.ndarray, apart: int, threaded: bool
) -> None:
    for number, sweep in enumerate(sweeps[:-1]):
        made = aligned(len(source) // sweep.sizes[0] * sweep.sizes[1], _DOUBLE, zeroed=False)
        sweep.run(number == sloped, source, made, 1, threaded)
        source = made
    sweeps[-1].run(len(sweeps) - 1 == sloped, source, target, apart, threaded)


def to_lattice(grids: np.ndarray, stencil: Stencil, steps: tuple[int, ...], lattices: np.ndarray) -> None:
    """Write the lattice of each of the `grids`, which lie over blocks of `steps`."""
    made = lattices if lattices.dtype == _DOUBLE else aligned(lattices.size, _DOUBLE, zeroed=False)
    _filter(_sweeps(stencil, steps, True), -1, grids.reshape(-1), made.reshape(-1), 1, False)
    if made is not lattices:
        lattices[...] = made.reshape(lattices.shape)


def to_grids(
    lattices: np.ndarray, stencil: Stencil, steps: tuple[int, ...], variants: int, grids: np.ndarray, threaded: bool
) -> None:
    """Write a grid for each of the `lattices`. With several `variants`, one follows it for the slope on each axis."""
    sweeps, source = _sweeps(stencil, steps, False), lattices.reshape(-1).astype(_DOUBLE, copy=False)
    for variant in range(variants):
        target = grids.reshape(-1)[variant * sweeps[-1].sizes[1] :]
        _filter(sweeps, len(steps) - variant, source, target, variants, threaded)

"""Sparse points beside dense ones skip the boxes: each writes to the lattice, or reads from it, by itself."""

import math

import numpy as np

from gpufgt._cpu import simd, translate
from gpufgt._cpu.expansion import patches_by_piece, zero_patches
from gpufgt._cpu.jit import bare, frozen, inline
from gpufgt._cpu.simd import aligned, fma, item, load, put, splat, store
from gpufgt._cpu.threads import run_chunks
from gpufgt._plan.layout import Grid, Neighbourhood, Output, Tiles, Weights

_LONGEST = 40
"""Room for the 2 * pad + 1 lattice points that a point touches on one axis."""
_PIECE_POINTS = 1 << 16
_FLUSH_POINTS = 256
_LOG2_E = math.log2(math.e)


def _geometry(grid: Grid) -> tuple[np.ndarray, int, int, float, float, np.ndarray]:
    """The loops' common arguments, with one thread's buffer: halves and slopes by axis, then lattice positions."""
    lattice = grid.lattice
    buffer = aligned(7 * _LONGEST, lattice.dtype).reshape(7, _LONGEST)
    buffer[lattice.dims : 3, 0] = 1
    buffer[6] = 1e4  # So far away that lanes past the last lattice point get exactly 0.
    buffer[6, : 2 * lattice.pad + 1] = np.arange(-lattice.pad, lattice.pad + 1)
    return grid.step, lattice.steps, 2 * lattice.pad + 1, lattice.spacing, lattice.height, buffer


def _tiles_per_job(tiles: Tiles, grid: Grid) -> int:
    lattice = grid.lattice
    work = math.prod(lattice.patch_shape) + tiles.counts.mean() * (2 * lattice.pad + 4) ** lattice.dims
    return max(1, min(int(2e6 / work), (1 << 17) // math.prod(lattice.patch_shape)))


@inline
def _halves(
    points: np.ndarray,
    row: int,
    origins: np.ndarray,
    tile: int,
    step: np.ndarray,
    steps: int,
    span: int,
    spacing: float,
    height: float,
    buffer: np.ndarray,
    shape: tuple[int, int, int, int, int],
) -> int:
    """Fill `buffer` for one point, and return where in a patch the lattice points around it start."""
    corner, stride = 0, 1
    for axis in range(points.shape[1]):
        size = item(step, axis)
        place = fma(-item(origins, 3 * tile + axis), size, item(points, row * points.shape[1] + axis)) / size
        whole = int(place) - (place >= steps)
        corner += whole * stride
        stride *= shape[4 - axis]
        for g in range(0, span, simd.lanes(buffer)):
            gap = (load(buffer, 6 * _LONGEST + g) - (place - whole - 0.5)) * spacing
            half = simd.exp2(gap * gap * -_LOG2_E) * height
            store(buffer, axis * _LONGEST + g, half)
            store(buffer, (3 + axis) * _LONGEST + g, (gap + gap) * half)
    return corner


def spread(points: np.ndarray, weights: Weights, grid: Grid, tiles: Tiles) -> np.ndarray:
    """The patch of each tile, source by source."""
    sources = (frozen(points), frozen(weights.values), weights.row_stride, weights.scales)

    def fill(pieces: Tiles, patches: np.ndarray) -> None:
        origins = grid.origins(pieces.coords)

        def spread_run(start: int, stop: int) -> None:
            run, subtotal = slice(start, stop), aligned(patches[0].size + 8, patches.dtype)
            _spread(*sources, *pieces.select(run)[1:], origins[run], *_geometry(grid), subtotal, patches[run])

        run_chunks(spread_run, len(origins), _tiles_per_job(pieces, grid))

    return patches_by_piece(tiles, _PIECE_POINTS, weights.columns, grid, fill)


@bare
def _spread(
    points: np.ndarray,
    weights: np.ndarray,
    weight_stride: int,
    scales: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    order: np.ndarray,
    origins: np.ndarray,
    step: np.ndarray,
    steps: int,
    span: int,
    spacing: float,
    height: float,
    buffer: np.ndarray,
    subtotal: np.ndarray,
    patches: np.ndarray,
) -> None:
    (tiles, columns, planes, rows, row), width = patches.shape, simd.lanes(patches)
    size = planes * rows * row
    for tile in range(tiles):
        for i in range(starts[tile], stops[tile]):
            point = np.int64(item(order, i))
            corner = _halves(
                points, point, origins, tile, step, steps, span, spacing, height, buffer, patches.shape
            )
            for column in range(columns):
                weight = splat(buffer, item(weights, point * weight_stride + column) * item(scales, column))
                for g in range(0, span, width):
                    along_x = weight * load(buffer, g)
                    for z in range(span if planes > 1 else 1):
                        at, along_xz = column * size + corner + z * rows * row + g, along_x * buffer[2, z]
                        for y in range(span if rows > 1 else 1):
                            store(subtotal, at, fma(along_xz, item(buffer, _LONGEST + y), load(subtotal, at)))
                            at += row
            if (stops[tile] - 1 - i) % _FLUSH_POINTS == 0:
                for g in range(0, columns * size, width):
                    at = tile * columns * size + g
                    store(patches, at, load(patches, at) + load(subtotal, g))
                    store(subtotal, g, splat(subtotal, 0))


def read(around: Neighbourhood, points: np.ndarray, grid: Grid, tiles: Tiles, output: Output) -> None:
    """Add the lattice's value at each target in `tiles` to its result."""
    pieces, owner = tiles.split(_PIECE_POINTS)
    around = [(patches, neighbours[owner]) for patches, neighbours in around]
    origins, columns = grid.origins(pieces.coords), len(output.factors) // output.variants

    def read_run(start: int, stop: int) -> None:
        # The last vector of a patch may run into the next, so a spare one follows.
        run, gathered = slice(start, stop), zero_patches(stop - start + 1, columns, grid)
        translate.gather(around, run, grid.lattice, gathered[:-1])
        _read(frozen(points), *pieces.select(run)[1:], origins[run], *_geometry(grid), gathered, *output)

    run_chunks(read_run, len(origins), _tiles_per_job(pieces, grid))


@bare
def _read(
    points: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    order: np.ndarray,
    origins: np.ndarray,
    step: np.ndarray,
    steps: int,
    span: int,
    spacing: float,
    height: float,
    buffer: np.ndarray,
    gathered: np.ndarray,
    values: np.ndarray,
    variants: int,
    factors: np.ndarray,
    floors: np.ndarray,
) -> None:
    (_, columns, planes, rows, row), width = gathered.shape, simd.lanes(gathered)
    for tile in range(len(starts)):
        for i in range(starts[tile], stops[tile]):
            point = np.int64(item(order, i))
            corner = _halves(
                points, point, origins, tile, step, steps, span, spacing, height, buffer, gathered.shape
            )
            for output in range(len(factors)):
                # A derivative reads the slopes, three rows further on, along its own axis.
                variant, first = (
                    output % variants,
                    (tile * columns + output // variants) * planes * rows * row,
                )
                x_row, y_row, z_row = 3 * (variant == 1), 1 + 3 * (variant == 2), 2 + 3 * (variant == 3)
                total = splat(buffer, 0)
                for g in range(0, span, width):
                    for z in range(span if planes > 1 else 1):
                        at, along_y = first + corner + z * rows * row + g, splat(buffer, 0)
                        for y in range(span if rows > 1 else 1):
                            along_y = fma(load(gathered, at), item(buffer, y_row * _LONGEST + y), along_y)
                            at += row
                        total = fma(along_y, load(buffer, x_row * _LONGEST + g) * buffer[z_row, z], total)
                value, at = simd.total(total) * factors[output], point * len(factors) + output
                put(values, at, item(values, at) + (value if value > floors[output] else floors[output]))

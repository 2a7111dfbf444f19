"""Cut the lattice of a window into the patches of its tiles, and add patches and bricks up into another."""

from math import prod

import numpy as np

from gpufgt._cpu.sums.jobs import new_patches
from gpufgt._layouts.sums import Brick, Grid, Patches
from gpufgt._plan.lattice import Lattice

_BATCH_VALUES = 1 << 22


def _add(source: np.ndarray, shift: list[int], target: np.ndarray) -> None:
    """Add what overlaps of two (k, z, y, x) arrays. `source` starts `shift` steps along x, y and z into `target`."""
    axes = list(zip(shift[::-1], source.shape[1:], target.shape[1:], strict=True))
    if all(-length < by < room for by, length, room in axes):
        z, y, x = (slice(max(-by, 0), room - by) for by, _, room in axes)
        to_z, to_y, to_x = (slice(max(by, 0), by + length) for by, length, _ in axes)
        target[:, to_z, to_y, to_x] += source[:, z, y, x]


def cut(brick: Brick, grid: Grid, chosen: np.ndarray) -> np.ndarray:
    """The patches of the `chosen` tiles of the brick's window. Each value goes to the nearest tile's alone."""
    window, steps, pad = brick.window, grid.lattice.steps, grid.lattice.pad
    patches = new_patches(len(chosen), brick.values.shape[1], grid)
    for patch, tile in zip(patches, (window.coords[chosen] - window.low).tolist(), strict=True):
        corner = [i * steps - offset for i, offset in zip(tile, brick.offsets, strict=True)]
        firsts = [max(start + pad * (i > 0), 0) for i, start in zip(tile, corner, strict=True)]
        stops = [
            None if i == n - 1 else start + pad + steps for i, n, start in zip(tile, window.shape, corner, strict=True)
        ]
        own = brick.values[0][(..., *map(slice, firsts[::-1], stops[::-1]))]
        _add(own, [first - start for first, start in zip(firsts, corner, strict=True)], patch)
    return patches


def add_up(groups: list[Patches], lattice: Lattice, brick: Brick) -> None:
    """Add to a brick what reaches it of every group."""
    window, total = brick.window, brick.values[0]
    for group in groups:
        if group.brick:
            _add(group.brick.values[0], list(brick.steps_to(*group.brick[1:], lattice)), total)
            continue
        places = group.coords - window.low
        near = np.flatnonzero(((places >= -1) & (places <= window.shape)).all(axis=1))
        # Patches that are made on demand come a few at a time, which bounds their memory.
        for start in range(0, len(near), most := max(1, _BATCH_VALUES // (len(total) * prod(lattice.patch_shape)))):
            patches, numbers = group.near(some := near[start : start + most])
            for number, shift in zip(numbers, (places[some] * lattice.steps - brick.offsets).tolist(), strict=True):
                _add(patches[number], shift, total)

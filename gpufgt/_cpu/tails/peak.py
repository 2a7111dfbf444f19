"""The weight in each box of a grid, through a hash table that lets boxes collide."""

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.jit import bare, frozen
from gpufgt._threads import run_chunks

_MIXER = np.uint64(0x9E3779B97F4A7C15)


def box_masses(points: np.ndarray, weights: np.ndarray, density: np.ndarray, bits: int) -> np.ndarray:
    points, weights = frozen(points), frozen(weights)

    def job(start: int, stop: int) -> np.ndarray:
        masses = np.zeros(1 << bits)
        _box_masses(points[start:stop], weights[start:stop], density, bits, masses)
        return masses

    tables = run_chunks(job, len(points), max(1 << 19, len(points) // 16))
    return sum(tables[1:], tables[0])


@bare
def _box_masses(points: np.ndarray, weights: np.ndarray, density: np.ndarray, bits: int, masses: np.ndarray) -> None:
    dimensions = len(density)
    for row in range(len(points)):
        code = np.uint64(0)
        for axis in range(dimensions):
            simd.short_loop()
            # Adding zero turns -0 into 0.
            box = np.float64(np.floor(simd.item(points, row * dimensions + axis) * simd.item(density, axis)) + 0.0)
            code ^= box.view(np.uint64)
            code = (code ^ code >> np.uint64(32)) * _MIXER
        slot = code >> np.uint64(64 - bits)
        simd.put(masses, slot, simd.item(masses, slot) + simd.item(weights, row))

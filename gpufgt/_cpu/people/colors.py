"""People's colour densities in their windows, once for each distinct rounded colour."""

from typing import Any

import numpy as np

from gpufgt._arrays import Array
from gpufgt._cpu import fours, simd
from gpufgt._cpu.jit import bare, inline, int64
from gpufgt._cpu.people.vectors import LANES, as_bits, divide, load_colors, log, look_up
from gpufgt._cpu.recycling import allocate
from gpufgt._layouts import people as layout
from gpufgt._layouts.people import COLUMNS, DENSITIES, LEVELS, ROWS, SAMPLES
from gpufgt._threads import run_chunks

_CELLS = ROWS * COLUMNS
_ROOM = _CELLS + 2 * LANES  # the last vectors may run past the last colour
_HASH_BITS = 15
_PEOPLE_A_JOB = 3, 12  # the fewest and the most


def evaluate_windows(colors: Array, samples: Array) -> Array:
    likelihoods = allocate(len(colors) * DENSITIES * _CELLS, np.float32).reshape(-1, DENSITIES, ROWS, COLUMNS)

    def job(start: int, stop: int) -> None:
        keys, slots, latest = np.empty(_CELLS, np.int32), np.empty(_CELLS, np.uint16), np.empty(2**_HASH_BITS, "H")
        palette = np.zeros(_ROOM, np.int32), np.empty((3, _ROOM), np.float32), np.empty((DENSITIES, _ROOM), np.float32)
        _evaluate(colors[start:stop], samples[start:stop], likelihoods[start:stop], keys, slots, latest, *palette)

    run_chunks(job, len(colors), min(max(len(colors) // 4, _PEOPLE_A_JOB[0]), _PEOPLE_A_JOB[1]))
    return likelihoods


@bare
def _evaluate(
    colors: Array,
    samples: Array,
    likelihoods: Array,
    keys: Array,
    slots: Array,
    latest: Array,
    distinct: Array,
    positions: Array,
    values: Array,
) -> None:
    for person in range(len(colors)):
        for cell in range(0, _CELLS, LANES):
            simd.store(keys, cell, _round_colors(colors, 3 * (person * _CELLS + cell)))
        count = _list_distinct(keys, slots, latest, distinct)
        for axis in range(3):
            grey, step = np.float32(layout.GREY_LEVELS[axis]), np.float32(layout.LEVEL_STEPS[axis])
            for slot in range(count + 2 * LANES):
                level = np.float32(simd.item(distinct, slot) >> 8 * axis & 255)
                simd.put(positions, axis * _ROOM + slot, (level - grey) * step)
        for density in range(DENSITIES):
            for slot in range(0, count, 2 * LANES):
                _sum_terms(positions, slot, samples, person * DENSITIES + density, values, density * _ROOM + slot)
        for cell in range(0, _CELLS, LANES):
            fours.store(likelihoods, person * DENSITIES * _CELLS + cell, _CELLS, look_up(values, _ROOM, slots, cell))


@inline
def _round_colors(colors: Array, at: int) -> Any:
    """The keys of a vector of colours: their three levels, a byte each."""
    red, green, blue = load_colors(colors, at)
    total = red + green + blue
    black = simd.where_equal(total, 0, 1, 0)  # It has the chromaticity of grey.
    scale = divide(LEVELS, total + black * 3)
    # A share is on a half or at least 1 / 1530 from it, so with this nudge it rounds as in whole numbers.
    redness, greenness = simd.floor((red + black) * scale + 0.5003), simd.floor((green + black) * scale + 0.5003)
    return redness + greenness * 2**8 + simd.floor((total + 0.5) * (1 / layout.LEVEL_SUM)) * 2**16


@inline
def _list_distinct(keys: Array, slots: Array, latest: Array, distinct: Array) -> int:
    """List the distinct `keys`, give each cell its slot in that list, and return its length.

    `latest` holds the slot that each hash was last given, or rubbish. A clash only lists a key again.
    """
    count = 0
    for cell in range(_CELLS):
        key = simd.item(keys, cell)
        slot = int64(simd.item(latest, _hash(key)))
        if slot >= count or simd.item(distinct, slot) != key:
            slot, count = count, count + 1
            simd.put(distinct, slot, key)
            simd.put(latest, _hash(key), slot)
        simd.put(slots, cell, slot)
    return count


@inline
def _hash(key: int) -> int:
    return (key * 0x9E3779B1 >> 32 - _HASH_BITS) & (2**_HASH_BITS - 1)


@inline
def _sum_terms(positions: Array, a: int, samples: Array, density: int, values: Array, at: int) -> None:
    """The log-likelihoods of two vectors of colours, which share the cost of reading each sample."""
    b, unit = a + LANES, layout.EXPONENT_UNIT
    xa, ya, za = simd.load(positions, a), simd.load(positions, _ROOM + a), simd.load(positions, 2 * _ROOM + a)
    xb, yb, zb = simd.load(positions, b), simd.load(positions, _ROOM + b), simd.load(positions, 2 * _ROOM + b)
    base_a = (layout.EXPONENT_BIAS - xa * xa - ya * ya - za * za) * unit
    base_b = (layout.EXPONENT_BIAS - xb * xb - yb * yb - zb * zb) * unit
    total_a = total_b = simd.splat(positions, 0)
    for row in range(4 * SAMPLES * density, 4 * SAMPLES * (density + 1), 4):
        x, y, z = simd.item(samples, row), simd.item(samples, row + 1), simd.item(samples, row + 2)
        weight = simd.item(samples, row + 3)
        # Held to the least normal float, since some processors add subnormal ones slowly.
        total_a += as_bits(simd.maximum(simd.fma(xa, x, simd.fma(ya, y, simd.fma(za, z, base_a + weight))), unit))
        total_b += as_bits(simd.maximum(simd.fma(xb, x, simd.fma(yb, y, simd.fma(zb, z, base_b + weight))), unit))
    simd.store(values, at, simd.maximum(log(total_a), layout.FLOOR))
    simd.store(values, at + LANES, simd.maximum(log(total_b), layout.FLOOR))

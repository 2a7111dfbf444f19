"""The distinct colours of an image, and the way back from them to its pixels."""

from typing import Any

import numpy as np
from numba import types

from gpufgt._cpu.jit import bare, frozen, inline
from gpufgt._cpu.simd import intrinsic
from gpufgt._cpu.sums.occupancy import number_rows
from gpufgt._threads import get_num_threads, run_chunks

_PIXELS_A_JOB = 1 << 16
_BITMAP_WORDS = 1 << 18  # one bit for each 8-bit colour
_BITMAP_PAYS = 100_000  # pixels; for fewer, clearing and scanning the bitmap costs more than hashing
_HASHED_A_CALL = 1 << 23  # pixels between two chances for Ctrl-C; a 4K frame has fewer
# The top five bits of a level, three places apart.
_INTERLEAVED = np.array([int(f"{level >> 3:b}", 8) for level in range(256)], np.uint16)


def distinct_colours(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if pixels.dtype == np.uint8 and len(pixels) >= _BITMAP_PAYS:
        return _distinct_by_bitmap(frozen(pixels.reshape(-1)))
    if len(pixels) >= 2**32:
        raise ValueError(f"pixels must number under 2**32, not {len(pixels)}")
    bits, places = frozen(pixels.view(f"i{pixels.itemsize}")), np.empty(len(pixels), np.uint32)
    found: list[np.ndarray] = []
    for start in range(0, len(pixels), _HASHED_A_CALL):
        numbers, colours = number_rows(bits[start : start + _HASHED_A_CALL])
        np.add(numbers.view(np.uint32), sum(map(len, found)), out=places[start : start + _HASHED_A_CALL])
        found.append(colours)
    return (np.concatenate(found) if len(found) > 1 else colours).view(pixels.dtype), places


def spread(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    result = np.empty((len(values), len(places)), values.dtype)
    run_chunks(lambda start, stop: _spread(values, places, result, start, stop), len(places), 2 * _PIXELS_A_JOB)
    return result


def order_by_colour(colours: np.ndarray) -> np.ndarray:
    """An order of (n, 3) uint8 colours in which neighbours are alike: a counting sort along a Z curve."""
    order = np.empty(len(colours), np.uint32)
    _order_by_colour(frozen(colours), np.empty(len(colours), np.uint16), np.zeros(2**15 + 1, np.uint32), order)
    return order


@bare
def _order_by_colour(colours: np.ndarray, keys: np.ndarray, starts: np.ndarray, order: np.ndarray) -> None:
    for i in range(len(colours)):
        keys[i] = _INTERLEAVED[colours[i, 0]] << 2 | _INTERLEAVED[colours[i, 1]] << 1 | _INTERLEAVED[colours[i, 2]]
        starts[keys[i] + 1] += 1
    for key in range(2**15):
        starts[key + 1] += starts[key]
    for i in range(len(colours)):
        order[starts[keys[i]]] = i
        starts[keys[i]] += 1


@bare
def _spread(values: np.ndarray, places: np.ndarray, result: np.ndarray, start: int, stop: int) -> None:
    some = places[start:stop]
    for row in range(len(values)):
        source, target = values[row], result[row, start:stop]
        for i in range(len(some)):
            target[i] = source[some[i]]


def _distinct_by_bitmap(channels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mark each colour's bit; its place is then the number of marked bits below it."""
    count = len(channels) // 3
    places = np.empty(count, np.uint32)

    def mark(start: int, stop: int) -> np.ndarray:
        bitmap = np.zeros(_BITMAP_WORDS, np.uint64)
        _mark(channels[3 * start : 3 * stop], places[start:stop], bitmap)
        return bitmap

    bitmap, *others = run_chunks(mark, count, -(-count // min(get_num_threads(), 4)))
    for other in others:
        bitmap |= other
    below = np.empty(_BITMAP_WORDS, np.uint32)
    colours = np.empty((min(count, 64 * _BITMAP_WORDS), 3), np.uint8)
    colours = colours[: _list_marked(bitmap, below, colours)]
    run_chunks(lambda start, stop: _rank(places[start:stop], bitmap, below), count, 4 * _PIXELS_A_JOB)
    return colours, places


@intrinsic
def _count_bits(typing: Any, word: Any) -> Any:
    return types.uint64(types.uint64), lambda context, builder, called, values: builder.ctpop(values[0])


@inline
def _bit(key: int) -> np.uint64:
    return np.uint64(1) << np.uint64(key & 63)


@bare
def _mark(channels: np.ndarray, keys: np.ndarray, bitmap: np.ndarray) -> None:
    for i in range(len(keys)):
        keys[i] = np.uint32(channels[3 * i]) << 16 | np.uint32(channels[3 * i + 1]) << 8 | channels[3 * i + 2]
    for key in keys:
        # Testing first spares a run of similar pixels from waiting on each other's writes.
        if not bitmap[np.uint32(key >> 6)] & _bit(key):
            bitmap[np.uint32(key >> 6)] |= _bit(key)


@bare
def _list_marked(bitmap: np.ndarray, below: np.ndarray, colours: np.ndarray) -> int:
    count = 0
    for index in range(len(bitmap)):
        word = bitmap[index]
        if word:
            below[index] = count
        while word:
            lower = word - np.uint64(1)
            key = 64 * index + np.int64(_count_bits(lower & ~word))
            colours[count, 0], colours[count, 1], colours[count, 2] = key >> 16, key >> 8, key
            word &= lower
            count += 1
    return count


@bare
def _rank(keys: np.ndarray, bitmap: np.ndarray, below: np.ndarray) -> None:
    for i in range(len(keys)):
        index = np.uint32(keys[i] >> 6)
        keys[i] = below[index] + _count_bits(bitmap[index] & (_bit(keys[i]) - np.uint64(1)))

"""How the light has changed since each of the background's samples, from medians over a grid of pixels."""

import numpy as np

from gpufgt._cpu.jit import bare, inline
from gpufgt._layouts import background as layout
from gpufgt._layouts.background import FOREGROUND, GAIN_UNIT, NOISE_UNIT, PROBE_COLUMNS, PROBE_ROWS, SLOTS

LARGEST_KEY = np.float32(2**layout.MEDIAN_BITS - 1)


def measure_light(frame: np.ndarray, samples: np.ndarray, verdicts: np.ndarray, light: np.ndarray) -> bool:
    """Fill `light`, and say whether the frame is grey.

    Probes on foreground or on clipped highlights are left out of the medians if enough remain.
    """
    probes = PROBE_ROWS * PROBE_COLUMNS
    now, then = np.empty((3, probes), np.float32), np.empty((SLOTS, 3, probes), np.float32)
    return _measure_light(
        frame, samples, verdicts, light, now, then, np.empty(probes, bool), np.empty(probes, np.int16)
    )


@bare
def _measure_light(
    frame: np.ndarray,
    samples: np.ndarray,
    verdicts: np.ndarray,
    light: np.ndarray,
    now: np.ndarray,
    then: np.ndarray,
    usable: np.ndarray,
    keys: np.ndarray,
) -> bool:
    # Given the numbers of slots and channels as constants, LLVM would spend long copying these loops.
    (height, width, _), (slots, channels, probes) = frame.shape, then.shape
    for i in range(probes):
        y, x = place_of_probe(i, height, width)
        usable[i] = not verdicts[y, x] & FOREGROUND
        for channel in range(channels):
            now[channel, i] = frame[y, x, channel]
            for slot in range(slots):
                then[slot, channel, i] = samples[y, slot, channel, x]
    for slot in range(slots):
        for channel in range(channels):
            new, old, count = now[channel], then[slot, channel], 0
            for i in range(probes):
                count += usable[i] & (max(new[i], old[i]) < 255)
            everywhere = 8 * count < probes
            count = probes if everywhere else count
            for measure in range(2):
                gain = light[slot, 0, channel]
                for i in range(probes):
                    ratio = (new[i] + np.float32(1)) / (old[i] + np.float32(1)) * np.float32(GAIN_UNIT)
                    noise = abs(new[i] - min(gain * old[i], np.float32(255))) * np.float32(NOISE_UNIT)
                    used = everywhere | usable[i] & (max(new[i], old[i]) < 255)
                    keys[i] = min(noise if measure else ratio, LARGEST_KEY) if used else LARGEST_KEY
                light[slot, measure, channel] = median_key(keys, count) / (NOISE_UNIT if measure else GAIN_UNIT)
    coloured = 0
    for i in range(probes):
        coloured += max(abs(now[0, i] - now[1, i]), abs(now[2, i] - now[1, i])) > layout.GREY_SPREAD
    return coloured < layout.COLOURED_PROBES


@inline
def place_of_probe(probe: int, height: int, width: int) -> tuple[int, int]:
    y = (2 * (probe // PROBE_COLUMNS) + 1) * height // (2 * PROBE_ROWS)
    return y, (2 * (probe % PROBE_COLUMNS) + 1) * width // (2 * PROBE_COLUMNS)


@inline
def noise_since(light: np.ndarray, slot: int) -> float:
    """The deviation of one channel's noise, from the median differences between a slot and the frame."""
    slot &= SLOTS - 1
    return (light[slot, 1, 0] + light[slot, 1, 1] + light[slot, 1, 2]) / (3 * layout.GAP_ON_A_LINE)


@inline
def median_key(keys: np.ndarray, count: int) -> int:
    """The middle of the `count` smallest keys, found one bit at a time."""
    median = 0
    for bit in range(layout.MEDIAN_BITS - 1, -1, -1):
        trial, below = np.int16(median | 1 << bit), np.int16(0)
        for i in range(len(keys)):
            below = np.int16(below + (keys[i] < trial))
        median = int(trial) if below <= count // 2 else median
    return median

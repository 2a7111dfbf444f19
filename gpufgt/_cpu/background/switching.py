"""Starts the background again when a camera goes to night mode or back. kernels/background/switching.cu is the twin.

No gain explains such a switch, since each material has its own brightness in infrared light.
"""

from typing import Any

import numpy as np

from gpufgt._cpu.background.exposure import LARGEST_KEY, median_key, place_of_probe
from gpufgt._cpu.jit import bare, frozen, inline
from gpufgt._layouts import background as layout
from gpufgt._layouts.background import DARK, FOREGROUND, GAIN_UNIT, SLOTS, History, Rules

_PROBES = layout.PROBE_ROWS * layout.PROBE_COLUMNS


def follow_switch(frame: np.ndarray, history: History, rules: Rules, newest: int, protect: np.ndarray | None) -> None:
    colours, usable = np.empty((2, 3, _PROBES), np.float32), np.empty((2, _PROBES), bool)
    scratch = colours, usable, np.empty(_PROBES, np.int16), np.empty((2, 3), np.float32)
    if not _has_switched(frozen(frame), history.samples, history.verdicts, rules, (newest + 1) % SLOTS, *scratch):
        return
    width = frame.shape[1]
    kept = ((history.verdicts == FOREGROUND) & (history.still >= rules.shadow_frames))[:, :width]
    y, x = np.nonzero(kept if protect is None else kept | protect)
    behind, support = history.samples[y, :, :, x], history.support[y, x]
    history.samples[..., :width] = np.ascontiguousarray(frame.transpose(0, 2, 1))[:, None]
    history.bandwidths[:] = history.flicker[:] = history.support[:] = 0
    history.samples[y, :, :, x], history.support[y, x] = behind, support


@bare
def _has_switched(
    frame: np.ndarray,
    samples: np.ndarray,
    verdicts: np.ndarray,
    rules: Rules,
    oldest: int,
    colours: np.ndarray,
    usable: np.ndarray,
    keys: np.ndarray,
    tints: np.ndarray,
) -> bool:
    (height, width, _), (_, channels, probes) = frame.shape, colours.shape
    now, then, unclipped, is_background = colours[0], colours[1], usable[0], usable[1]
    for i in range(probes):
        y, x = place_of_probe(i, height, width)
        unclipped[i], is_background[i] = True, verdicts[y, x] != FOREGROUND
        for channel in range(channels):
            now[channel, i], then[channel, i] = frame[y, x, channel] + DARK, samples[y, oldest, channel, x] + DARK
            unclipped[i] &= max(now[channel, i], then[channel, i]) < layout.CLIPPED
    for channel in range(channels):
        for i in range(probes):
            keys[i] = min(now[channel, i] / then[channel, i] * np.float32(GAIN_UNIT), LARGEST_KEY)
        gain, total_now, total_then = np.float32(median_key(keys, probes) / GAIN_UNIT), 0.0, 0.0
        for i in range(probes):
            then[channel, i] *= gain
            total_now, total_then = total_now + now[channel, i], total_then + then[channel, i]
        tints[0, channel], tints[1, channel] = total_now, total_then
    # By day the picture had colours that it now lacks, or it has those that it lacked by night.
    for side in range(2):
        rich, plain, tint = colours[1 - side], colours[side], tints[side]
        grey = (tint[0] + tint[1] + tint[2]) / np.float32(3)
        balance = grey / tint[0], grey / tint[1], grey / tint[2]
        richer = background_richer = coloured = 0  # less those that are poorer
        for i in range(probes):
            more, less = _colourfulness(rich, i, balance), _colourfulness(plain, i, balance)
            vote = int(more > rules.switch_factor * less + rules.least_colour)
            vote -= int(less > rules.switch_factor * more + rules.least_colour)
            vote *= unclipped[i]  # a flash has no colour either
            richer, background_richer = richer + vote, background_richer + vote * is_background[i]
            coloured += less > rules.least_colour
        # A street with few colours has few to lose. There it is enough that nearly all of them have gone.
        is_drained = side == 0 and rules.switch_share * (richer - layout.COLOURED_PROBES) > coloured
        if is_drained or min(richer, background_richer) > rules.switch_share * probes:
            return True
    return False


@inline
def _colourfulness(colours: np.ndarray, probe: int, balance: Any) -> float:
    """How far red or blue lies from green, once `balance` has made a picture's tint grey."""
    green = colours[1, probe] * balance[1]
    return max(abs(colours[0, probe] * balance[0] - green), abs(colours[2, probe] * balance[2] - green))

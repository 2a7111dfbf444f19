"""The background model's loops, eight pixels of a row at a time. kernels/background/subtraction.cu is their twin."""

import math
from typing import Any

import numpy as np

from gpufgt._arrays import Array
from gpufgt._cpu import fours, simd
from gpufgt._cpu.background.exposure import measure_light, noise_since
from gpufgt._cpu.jit import bare, frozen, inline
from gpufgt._cpu.simd_pixels import LANES, all_at_least, divide, load_levels, square_root, store_levels
from gpufgt._layouts import background as layout
from gpufgt._layouts.background import BANDWIDTH_UNIT, CALM, CERTAIN, DARK, FOREGROUND, ODDS, SLOTS, History, Rules
from gpufgt._threads import run_chunks

_PIXELS_A_JOB = 100_000
_AGES = (0, 2), (2, 6), (6, SLOTS)  # The samples are tried in batches. The first ones settle most background.
_NO_PROTECTION = frozen(np.zeros((0, 0), bool))


def find_foreground(frame: Array, history: History, rules: Rules, newest: int, phase: int, radius: int) -> Array:
    frame, mask = frozen(frame), np.empty(frame.shape[:2], bool)
    if measure_light(frame, history.samples, history.verdicts, history.light):
        rules = rules._replace(shadow_depth=rules.grey_shadow_depth)
    stride, width = history.evidence.shape[1], mask.shape[1]

    def weigh(top: int, end: int) -> None:
        planes, leeway = np.zeros((3, stride), np.uint8), np.empty(stride, np.float32)
        doubtful, squares = np.empty(stride // LANES, np.int64), np.empty((SLOTS - 1, 2, LANES), np.float32)
        staged = simd.aligned(SLOTS * 4 * LANES, np.dtype(np.float32), zeroed=False)
        _weigh_evidence(frame, history, rules, newest, phase, top, end, planes, leeway, doubtful, squares, staged)

    def vote(top: int, end: int) -> None:
        _vote(
            history, rules, radius, mask, top, end, np.zeros(width + 2 * radius, np.uint16), np.empty(width, np.uint16)
        )

    _over_rows(history, weigh)
    _over_rows(history, vote)
    return mask


def learn(
    frame: Array, history: History, rules: Rules, slot: int, doubts: Array, cell: int, protect: Array | None
) -> None:
    frame, protect = frozen(frame), _NO_PROTECTION if protect is None else frozen(protect)
    stride = history.evidence.shape[1]

    def job(top: int, end: int) -> None:
        planes, allowed = np.zeros((3, stride), np.uint8), np.ones(stride, np.uint8)
        doubt = np.zeros(stride + LANES, np.float32)  # a cell is at most one vector wide
        _learn(frame, history, rules, slot, doubts, cell, protect, top, end, planes, allowed, doubt)

    _over_rows(history, job)


def _over_rows(history: History, job: Any) -> None:
    height, stride = history.evidence.shape
    run_chunks(job, height, _PIXELS_A_JOB // stride)


@inline
def _split_channels(row: np.ndarray, planes: np.ndarray) -> None:
    for x in range(len(row)):
        planes[0, x], planes[1, x] = simd.item(row, 3 * x), simd.item(row, 3 * x + 1)
        planes[2, x] = simd.item(row, 3 * x + 2)


@inline
def _lit(samples: np.ndarray, at: int, light: np.ndarray, slot: int, channel: int, seen: Any) -> Any:
    """One channel of a slot, in the present light. `at` is the pixels' position in slot 0, channel 0."""
    level = load_levels(samples, at + 3 * slot * samples.shape[3] + channel * samples.shape[3])
    lit = simd.minimum(simd.fma(level, simd.item(light, 6 * slot + channel), DARK), 255 + DARK)
    if seen is None:
        return lit
    # Above every colour if the level is clipped, and else negative. LLVM would compare bytes, in twice the steps.
    ceiling = simd.fma(level, 1024, 512 - 1024 * layout.CLIPPED)
    return simd.maximum(lit, simd.minimum(seen[channel], ceiling))


@inline
def lit_sample(samples: np.ndarray, at: int, light: np.ndarray, slot: int, seen: Any) -> Any:
    """Three channels and their sum. Given the colour `seen` now, a clipped level matches any brighter."""
    red, green = _lit(samples, at, light, slot, 0, seen), _lit(samples, at, light, slot, 1, seen)
    blue = _lit(samples, at, light, slot, 2, seen)
    return red, green, blue, red + green + blue


@inline
def compare(colour: Any, sample: Any) -> Any:
    """The ratio of two lightnesses, and the squared distance that is left once they are made equal."""
    ratio = divide(colour[3], sample[3])
    red, green = colour[0] - ratio * sample[0], colour[1] - ratio * sample[1]
    return ratio, 2 * (red * red + green * (red + green))


@inline
def _refresh_bandwidths(
    samples: np.ndarray,
    light: np.ndarray,
    bandwidths: np.ndarray,
    newest: int,
    y: int,
    least: float,
    squares: np.ndarray,
) -> None:
    """A bandwidth below `least` is never used. It is kept as 0, which most pixels show after half their samples."""
    stride, count = samples.shape[3], SLOTS - 1
    along, across = 3 * layout.GAP_ON_A_LINE * least, layout.GAP_IN_A_PLANE * least
    for x in range(0, stride, LANES):
        at = y * SLOTS * 3 * stride + x
        later = lit_sample(samples, at, light, newest, None)
        lightness = chroma = small_lightness = small_chroma = simd.splat(squares, 0)
        for age in range(count):
            earlier = lit_sample(samples, at, light, (newest - age - 1) & (SLOTS - 1), None)
            a, b = (later[3] - earlier[3]) * (later[3] - earlier[3]), compare(later, earlier)[1]
            simd.store(squares, 2 * age * LANES, a)
            simd.store(squares, (2 * age + 1) * LANES, b)
            small_lightness += simd.where_less(a, along * along, 1, 0)
            small_chroma += simd.where_less(b, across * across, 1, 0)
            later = earlier
            if all_at_least(simd.minimum(small_lightness, small_chroma), SLOTS // 2):
                break
        else:
            lightness, chroma = _medians(squares)
        for plane, square, gap in ((2 * y, lightness, along), (2 * y + 1, chroma, across)):
            level = simd.minimum(square_root(square) * (least / (gap * BANDWIDTH_UNIT)) + 0.5, 255)
            store_levels(bandwidths, plane * stride + x, simd.where_less(square, gap * gap, 0, level))


@inline
def _medians(squares: np.ndarray) -> Any:
    """Of both kinds of squares. Each pass takes out the largest, and the last takes the median."""
    lightness = chroma = simd.splat(squares, 0)
    for end in range(SLOTS - 1, (SLOTS - 1) // 2, -1):
        lightness, chroma = simd.load(squares, 0), simd.load(squares, LANES)
        for i in range(1, end):
            a, b = simd.load(squares, 2 * i * LANES), simd.load(squares, (2 * i + 1) * LANES)
            simd.store(squares, (2 * i - 2) * LANES, simd.minimum(a, lightness))
            simd.store(squares, (2 * i - 1) * LANES, simd.minimum(b, chroma))
            lightness, chroma = simd.maximum(a, lightness), simd.maximum(b, chroma)
    return lightness, chroma


@inline
def _colour(planes: np.ndarray, x: int) -> Any:
    red, green = load_levels(planes, x) + DARK, load_levels(planes, planes.shape[1] + x) + DARK
    blue = load_levels(planes, 2 * planes.shape[1] + x) + DARK
    return red, green, blue, red + green + blue


@inline
def _variances(bandwidths: np.ndarray, y: int, x: int, colour: Any, least: float, share: float) -> Any:
    """The kernel's variances: of the sum of the channels, and of chroma."""
    stride = bandwidths.shape[2]
    along = simd.maximum(load_levels(bandwidths, 2 * y * stride + x) * (3 * BANDWIDTH_UNIT), 3 * least)
    along = simd.maximum(along, colour[3] * share)
    across = simd.maximum(load_levels(bandwidths, (2 * y + 1) * stride + x) * BANDWIDTH_UNIT, least)
    return along * along, across * across


@bare
def _weigh_evidence(
    frame: np.ndarray,
    history: History,
    rules: Rules,
    newest: int,
    phase: int,
    top: int,
    end: int,
    planes: np.ndarray,
    leeway: np.ndarray,
    doubtful: np.ndarray,
    squares: np.ndarray,
    staged: np.ndarray,
) -> None:
    samples, bandwidths, light, evidence, still, anchors, _, _, _ = history
    stride = samples.shape[3]
    noise = noise_since(light, newest)
    least, share = max(rules.least_bandwidth, noise), rules.lightness_share
    enough, zero = ODDS * rules.even_odds, simd.splat(light, 0)
    for y in range(top, end):
        if y % SLOTS == phase:
            _refresh_bandwidths(samples, light, bandwidths, newest, y, rules.least_bandwidth, squares)
        _split_channels(frame[y], planes)

        # Most pixels are close to their newest sample. This pass has no branch to mispredict.
        count, row = 0, y * SLOTS * 3 * stride
        for x in range(0, frame.shape[1], LANES):
            colour, sample = _colour(planes, x), lit_sample(samples, row + x, light, newest, None)
            along, across = _variances(bandwidths, y, x, colour, least, share)
            change, chroma = colour[3] - sample[3], compare(colour, sample)[1]
            spare = (rules.close * along - change * change) * across - chroma * along
            simd.store(leeway, x, spare)
            simd.put(doubtful, count, x)
            count += not all_at_least(spare, 0)
            store_levels(evidence, y * stride + x, zero)
            store_levels(still, y * stride + x, simd.where_less(spare, 0, load_levels(still, y * stride + x), 0))

        for x in doubtful[:count]:
            colour, pixel = _colour(planes, x), y * stride + x
            along, across = _variances(bandwidths, y, x, colour, least, share)
            per_lightness, per_chroma = divide(-0.5 / math.log(2), along), divide(-0.5 / math.log(2), across)
            # `unlit` is below 1 where the colour is a shadow or a highlight of some sample.
            per_shadow_chroma, unlit = per_chroma * (-2 * math.log(2) / rules.shadow_chroma), zero + 2
            density = simd.where_less(simd.load(leeway, x), 0, zero, enough)
            for start, stop in _AGES:
                if all_at_least(density, enough):
                    break
                # The processor overlaps the turns of three short loops far better than those of one long one.
                for age in range(start, stop):
                    slot = (newest - age) & (SLOTS - 1)
                    for channel in range(3):  # the row below is likely to need the same samples
                        simd.prefetch(samples, row + x + 3 * slot * stride + (3 * SLOTS + channel) * stride)
                    fours.store(staged, 4 * age * LANES, LANES, lit_sample(samples, row + x, light, slot, colour))
                    simd.short_loop()
                for age in range(start, stop):
                    sample = fours.load(staged, 4 * age * LANES, LANES)
                    ratio, chroma = compare(colour, sample)
                    change = colour[3] - sample[3]
                    simd.store(staged, 4 * age * LANES, change * change * per_lightness + chroma * per_chroma)
                    depth = simd.maximum(1 - ratio, 2 * ratio - 2) * (1 / rules.shadow_depth)
                    unlit = simd.minimum(unlit, simd.maximum(chroma * per_shadow_chroma, depth * depth))
                    simd.short_loop()
                for age in range(start, stop):
                    density += simd.rough_exp2(simd.load(staged, 4 * age * LANES))
                    simd.short_loop()

            belief = divide(rules.even_odds - density, rules.even_odds + density) * ((ODDS + 1) / (ODDS - 1))
            belief = simd.maximum(simd.minimum(belief + 1, unlit), 0)
            store_levels(evidence, pixel, belief * (CERTAIN / 2) + 0.25)
            lightness, anchor = colour[3] * (1 / 3) - DARK, load_levels(anchors, pixel)
            moved = simd.maximum(lightness - anchor, anchor - lightness)
            frames = simd.where_less(moved, rules.still_range + 3 * noise, load_levels(still, pixel), 0)
            store_levels(anchors, pixel, simd.where_less(0, frames, anchor, lightness + 0.5))
            frames = simd.minimum(frames + 1, 65535)
            store_levels(still, pixel, simd.where_less(density, rules.even_odds, frames, 0))


@bare
def _vote(
    history: History,
    rules: Rules,
    radius: int,
    mask: np.ndarray,
    top: int,
    end: int,
    padded: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Running sums down the columns, then across. Every sum fits 16 bits, so that 16 make a vector."""
    evidence, (height, width), side = history.evidence, mask.shape, 2 * radius + 1
    columns = padded[radius : radius + width]
    for y in range(top - radius - 1, top + radius):
        _add_row(columns, evidence[min(max(y, 0), height - 1)], 1)
    own = np.uint16(rules.own_vote * side * side)
    half, calm = (np.uint16(CERTAIN * (side * side + own) // 2), np.uint16(rules.calm_vote * CERTAIN * side * side))
    step, ceiling = np.uint8(rules.flicker_step), np.uint8(1.5 * rules.flicker_limit)
    for y in range(top, end):
        _add_row(columns, evidence[min(y + radius, height - 1)], 1)
        _add_row(columns, evidence[max(y - radius - 1, 0)], -1)
        for x in range(radius):
            padded[x], padded[radius + width + x] = columns[0], columns[width - 1]
        for x in range(width):
            sums[x] = columns[x]
        for shift in range(radius):
            left, right = padded[shift:], padded[side - 1 - shift :]
            for x in range(width):
                sums[x] += left[x] + right[x]
        middle, chosen, verdicts = evidence[y], mask[y], history.verdicts[y]
        flicker, support = history.flicker[y], history.support[y]
        for x in range(width):
            chosen[x] = np.uint16(sums[x] + own * middle[x]) > half
        for x in range(width):
            raised, lowered = (min(np.uint8(flicker[x] + step), ceiling), np.uint8(max(flicker[x], np.uint8(1)) - 1))
            flicker[x] = raised if chosen[x] != (verdicts[x] == FOREGROUND) else lowered
        for x in range(width):
            verdict = np.uint8(CALM if sums[x] < calm else 0)
            verdicts[x] = np.uint8(FOREGROUND) if chosen[x] else verdict
        for x in range(width):
            support[x] += np.uint8(verdicts[x] == CALM) & np.uint8(support[x] < 255)


@inline
def _add_row(columns: np.ndarray, row: np.ndarray, sign: int) -> None:
    for x in range(len(columns)):
        columns[x] += sign * row[x]


@bare
def _learn(
    frame: np.ndarray,
    history: History,
    rules: Rules,
    slot: int,
    doubts: np.ndarray,
    cell: int,
    protect: np.ndarray,
    top: int,
    end: int,
    planes: np.ndarray,
    allowed: np.ndarray,
    doubt: np.ndarray,
) -> None:
    samples, _, light, evidence, still, _, flicker, support, verdicts = history
    width, stride = frame.shape[1], samples.shape[3]
    # After a cut only the newest samples fit, and what spoke for the others no longer counts.
    cut = noise_since(light, slot - 2) > 3 * noise_since(light, slot - 1) + rules.least_bandwidth
    for y in range(top, end):
        if y == top or y % cell == 0:
            for column in range(doubts.shape[1]):
                simd.store(doubt, column * cell, simd.splat(doubt, doubts[y // cell, column]))
        if len(protect):
            for x in range(width):
                allowed[x] = not protect[y, x]
        _split_channels(frame[y], planes)
        for x in range(0, width, LANES):
            pixel = y * stride + x
            frames, trust = load_levels(still, pixel), load_levels(support, pixel) * (0 if cut else 1)
            wait = simd.maximum(simd.load(doubt, x) * (trust + layout.LEAST_SUPPORT), rules.ghost_frames)
            settled = simd.where_less(frames, simd.minimum(wait, rules.patience), 0, load_levels(allowed, x))
            store_levels(support, pixel, trust * (1 - settled))
            # A pixel that the samples lack and that is no foreground is a shadow.
            no_shadow = simd.where_less(load_levels(evidence, pixel), CERTAIN / 2, 0, 1)
            lasting = simd.where_less(frames, 1, 1, simd.where_less(frames, rules.shadow_frames, no_shadow, 1))
            ordinary = simd.where_less(load_levels(verdicts, pixel), CALM, 0, lasting)
            restless = simd.where_less(rules.flicker_limit, load_levels(flicker, pixel), 1, 0)
            taken = settled + (ordinary + restless) * load_levels(allowed, x)
            for channel in range(3):
                at = ((y * SLOTS + slot) * 3 + channel) * stride + x
                kept = simd.fma(load_levels(samples, at), simd.item(light, 6 * slot + channel), 0.5)
                seen = load_levels(planes, channel * stride + x)
                store_levels(samples, at, simd.where_less(0, taken, seen, simd.minimum(kept, 255)))
            replaced = simd.where_less(load_levels(flicker, pixel), rules.flicker_step, settled, 0)
            if not all_at_least(1 - replaced, 1):
                _replace_samples(samples, light, slot, planes, y, x, replaced)


@inline
def _replace_samples(
    samples: np.ndarray, light: np.ndarray, slot: int, planes: np.ndarray, y: int, x: int, replaced: Any
) -> None:
    """Write the colours in `planes` into all other slots, each in its own light, where `replaced` is 1."""
    _, slots, channels, stride = samples.shape
    for other in range(slots):
        for channel in range(0 if other == slot else channels):
            at, gain = ((y * slots + other) * channels + channel) * stride + x, light[other, 0, channel]
            seen = simd.fma(load_levels(planes, channel * stride + x), 1 / max(gain, 1 / layout.GAIN_UNIT), 0.5)
            store_levels(samples, at, simd.where_less(0, replaced, simd.minimum(seen, 255), load_levels(samples, at)))

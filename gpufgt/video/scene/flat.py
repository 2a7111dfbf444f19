"""A flat street before a fixed camera, with walkers whom the caller places in the frame."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gpufgt.video.scene.figures import GREEN, RED, STRIDE, Color, Outfit, Point, cast_soft_shadow, paint, pose
from gpufgt.video.scene.frame import SceneFrame, blank_canvas, develop

_HORIZON = 0.56  # where the wall meets the ground, as a share of the frame's height


@dataclass(frozen=True)
class Walker:
    """A person who walks in straight lines between `stops`.

    Each stop is `(frame, x, y)`, where `x` and `y` place the feet as shares of the frame's width and
    height. `height` is a share of the frame's height too. The walker is absent before the first stop
    and after the last.
    """

    outfit: Outfit
    height: float
    stops: Sequence[tuple[float, float, float]]


def crossing_scene(frames: int = 80, size: tuple[int, int] = (270, 480)) -> Iterator[SceneFrame]:
    """Two people enter an empty street from opposite sides and cross, the first in front.

    `size` is `(height, width)`. The walk fills `frames` frames, and the two meet near frame
    `0.6 * frames`.
    """
    start = 0.15 * frames
    walkers = [
        Walker(RED, 0.60, [(start, -0.08, 0.92), (frames, 0.98, 0.92)]),
        Walker(GREEN, 0.53, [(start, 1.08, 0.82), (frames, 0.02, 0.82)]),
    ]
    return render(walkers, frames, size)


def render(walkers: Sequence[Walker], frames: int, size: tuple[int, int]) -> Iterator[SceneFrame]:
    """Film `walkers` in a street, with soft shadows and sensor noise. Every run gives the same frames."""
    random = np.random.default_rng(0)
    street = _street(size, random)
    # Each frame takes its noise from a different place in one long run, which is cheaper than drawing it.
    noise = 1.5 * random.standard_normal(2 * street.size, np.float32)
    for index in range(frames):
        canvas = blank_canvas(street)
        present = [
            (*_place(walker, index, size), number, walker)
            for number, walker in enumerate(walkers, 1)
            if walker.stops[0][0] <= index <= walker.stops[-1][0]
        ]
        for feet, _, _, _, walker in present:
            cast_soft_shadow(canvas.image, feet, walker.height * size[0])
        boxes = {}
        for feet, facing, phase, number, walker in sorted(present, key=lambda entry: entry[0][1]):
            limbs, height = pose(walker.outfit, phase), walker.height * size[0]
            ends = feet + (np.array([limb[:2] for limb in limbs]) - (0, 1)) * (facing, 1) * height
            if box := paint(canvas, limbs, ends, height, number):
                boxes[number] = box
        offset = random.integers(street.size)
        image = canvas.image + noise[offset : offset + street.size].reshape(street.shape)
        yield canvas._replace(image=develop(image), boxes=boxes)


def _place(walker: Walker, index: int, size: tuple[int, int]) -> tuple[Point, int, float]:
    """The feet in pixels, the direction faced, and the phase of the gait."""
    times, across, down = (np.array(walker.stops, float) * [1, size[1], size[0]]).T
    walked = np.append(0, np.hypot(np.diff(across), np.diff(down)).cumsum())
    x, y, distance = (float(np.interp(index, times, values)) for values in (across, down, walked))
    facing = -1 if np.interp(index + 0.5, times, across) < np.interp(index - 0.5, times, across) else 1
    return (x, y), facing, 2 * np.pi * distance / (STRIDE * walker.height * size[0])


def _street(size: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    """A stone wall with windows, above paving that recedes towards it."""
    y = (np.arange(size[0], dtype=np.float32)[:, None] + 0.5) / size[0]
    x = (np.arange(size[1], dtype=np.float32) + 0.5 - size[1] / 2) / size[0]
    tones = random.normal(1, 0.018, (64, 64))

    def slabs(across: np.ndarray, down: np.ndarray, color: Color) -> np.ndarray:
        across = across + np.floor(down) / 2
        joint = np.minimum(*(np.abs((axis + 0.5) % 1 - 0.5) * n for axis, n in ((across, 40), (down, 16))))
        tone = tones[np.floor(down).astype(int) % 64, np.floor(across).astype(int) % 64]
        return (tone * (0.9 + 0.1 * joint.clip(0, 1)))[..., None] * color

    wall = slabs(7 * x, 16 * y, (226, 220, 206))
    pane = np.maximum(np.abs((x + 0.22) % 0.44 - 0.22) - 0.1, np.abs(y - 0.23) - 0.13)
    wall[pane < 0.012] = (246, 245, 240)
    glass = (pane < 0) & (np.abs((x + 0.22) % 0.44 - 0.22) > 0.004) & (np.abs(y - 0.19) > 0.004)
    wall[glass] = ((1.12 - 0.7 * y + 0.04 * np.sin(22 * (x + y)))[..., None] * (158, 190, 212))[glass]
    wall[y[:, 0] > _HORIZON - 0.05] *= 0.86
    distance = 1 / np.maximum(y + 0.1, _HORIZON)
    ground = slabs(3.4 * x * distance, 11 * distance, (188, 188, 190))
    return np.where(y[..., None] < _HORIZON, wall, ground).astype(np.float32)

"""The body of a rendered person, and how it is painted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpufgt.video.scene.frame import Box, SceneFrame

Color = tuple[int, int, int]
Point = tuple[float, float]

STRIDE = 0.85  # body heights covered by two steps
_SHOES: Color = (46, 40, 42)


@dataclass(frozen=True)
class Outfit:
    """The RGB colours of one person."""

    shirt: Color
    trousers: Color
    skin: Color = (226, 174, 138)
    hair: Color = (62, 42, 32)


RED = Outfit(shirt=(204, 52, 48), trousers=(44, 62, 118))
GREEN = Outfit(shirt=(36, 146, 98), trousers=(84, 52, 96), skin=(150, 96, 64), hair=(26, 22, 24))


class Limb(NamedTuple):
    """A tapered capsule, in body heights: x forward from the spine, y down from the crown."""

    start: Point
    end: Point
    radii: tuple[float, float]
    color: Sequence[float]
    part: int
    light: float = 1.0
    aside: float = 0.0
    """Towards the near shoulder."""


def pose(outfit: Outfit, phase: float, turned: float = 0.0) -> list[Limb]:
    """The limbs of a person seen from the side, the farthest first.

    As `turned` goes from 0 to 1, the back of the head takes the place of the face.
    """

    def reach(joint: Point, angle: float, length: float) -> Point:
        return joint[0] + length * np.sin(angle), joint[1] + length * np.cos(angle)

    def leg(phase: float, light: float, side: int) -> list[Limb]:
        hip, swing = (0.0, 0.51), 0.36 * np.sin(phase) + 0.06
        knee = reach(hip, swing, 0.235)
        ankle = reach(knee, swing - 0.12 - 0.5 * max(np.cos(phase + 0.5), 0), 0.235)
        return [
            Limb(hip, knee, (0.062, 0.044), outfit.trousers, 3, light, 0.045 * side),
            Limb(knee, ankle, (0.044, 0.03), outfit.trousers, 3, light, 0.045 * side),
            Limb(ankle, (ankle[0] + 0.06, ankle[1] + 0.006), (0.024, 0.018), _SHOES, 3, light, 0.045 * side),
        ]

    def arm(phase: float, light: float, side: int) -> list[Limb]:
        shoulder, swing = (0.0, 0.225), -0.45 * np.sin(phase)
        elbow = reach(shoulder, swing, 0.14)
        wrist = reach(elbow, swing + 0.45, 0.115)
        return [
            Limb(wrist, reach(wrist, swing + 0.45, 0.025), (0.02, 0.021), outfit.skin, 2, light, 0.1 * side),
            Limb(shoulder, elbow, (0.037, 0.03), outfit.shirt, 2, light, 0.1 * side),
            Limb(elbow, wrist, (0.03, 0.024), outfit.shirt, 2, light, 0.1 * side),
        ]

    face = [skin + turned * (hair - skin) for skin, hair in zip(outfit.skin, outfit.hair, strict=True)]
    return [
        *arm(phase + np.pi, 0.8, -1),
        *leg(phase + np.pi, 0.8, -1),
        *leg(phase, 1.0, 1),
        Limb((0.006, 0.11), (0.002, 0.17), (0.025, 0.028), outfit.skin, 1, 0.9),
        Limb((0.0, 0.24), (0.0, 0.45), (0.08, 0.072), outfit.shirt, 2),
        Limb((0.006, 0.06), (0.0, 0.072), (0.06, 0.055), outfit.hair, 1),
        Limb((0.024, 0.074), (0.026, 0.1), (0.045, 0.04), face, 1),
        *arm(phase, 0.92, 1),
    ]


def paint(canvas: SceneFrame, limbs: Sequence[Limb], ends: np.ndarray, height: float, identity: int) -> Box | None:
    """Paint a person who is `height` pixels tall, given both ends of each limb in pixels, `(limbs, 2, 2)`.

    Returns the box of the whole body, or None if it lies outside the frame.
    """
    radii = height * np.array([limb.radii for limb in limbs])[..., None]
    low, high = (ends - radii).min(axis=(0, 1)), (ends + radii).max(axis=(0, 1))
    if (high <= 0).any() or (low >= canvas.parts.shape[::-1]).any():
        return None
    for limb, (start, end) in zip(limbs, ends, strict=True):
        half_x, half_y = ((end - start) / 2).tolist()
        margin = max(limb.radii) * height + 1
        region, x, y = grid(canvas.parts.shape, (start + end) / 2, (abs(half_x) + margin, abs(half_y) + margin))
        inside, aside, radius = capsule(x, y, half_x, half_y, limb.radii, height)
        cover = (inside + 0.5).clip(0, 1)
        shade = limb.light * (1 - 0.13 * aside / radius - 0.12 * (aside / radius) ** 2)
        canvas.image[region] += cover[..., None] * (shade[..., None] * limb.color - canvas.image[region])
        covered = cover >= 0.5
        canvas.identities[region][covered] = identity
        canvas.parts[region][covered] = limb.part
    return (*low.tolist(), *(high - low).tolist())


def capsule(
    x: np.ndarray, y: np.ndarray, half_x: Any, half_y: Any, radii: Any, height: float
) -> tuple[np.ndarray, ...]:
    """For points measured from a limb's middle: how deep inside, how far right of its axis, and its radius there.

    The limb's measures are numbers, or arrays for several limbs at once.
    """
    along = ((x * half_x + y * half_y) / (half_x**2 + half_y**2)).clip(-1, 1)
    radius = height * (radii[0] * (1 - along) + radii[1] * (1 + along)) / 2
    aside = x - along * half_x
    return radius - np.hypot(aside, y - along * half_y), aside, radius


def cast_soft_shadow(image: np.ndarray, feet: Point, height: float) -> None:
    reach = 0.3 * height, 0.05 * height
    region, x, y = grid(image.shape, (feet[0] + 0.05 * height, feet[1]), reach)
    image[region] *= 1 - 0.2 * np.clip(1 - (x / reach[0]) ** 2 - (y / reach[1]) ** 2, 0, 1)[..., None]


def grid(shape: tuple[int, ...], centre: Point, reach: Point) -> tuple[tuple[slice, slice], np.ndarray, np.ndarray]:
    """The pixels within `reach` of `centre`, and their offsets from it across and down."""
    left, right = (int(min(max(x, 0), shape[1])) for x in (centre[0] - reach[0], centre[0] + reach[0] + 1))
    top, bottom = (int(min(max(y, 0), shape[0])) for y in (centre[1] - reach[1], centre[1] + reach[1] + 1))
    across = np.arange(left, right, dtype=np.float32) + np.float32(0.5 - centre[0])
    down = np.arange(top, bottom, dtype=np.float32)[:, None] + np.float32(0.5 - centre[1])
    return (slice(top, bottom), slice(left, right)), across, down

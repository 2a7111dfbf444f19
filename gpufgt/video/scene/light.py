"""Hard shadows from a low sun, and what a camera's night mode makes of colours."""

from collections.abc import Sequence

import numpy as np

from gpufgt.video.scene.camera import DOWN, level
from gpufgt.video.scene.figures import Limb, capsule
from gpufgt.video.scene.props import Prop

_SHADE = np.array([0.48, 0.51, 0.59], np.float32)  # the light left in a shadow, which is the sky's and so bluer


class Sun:
    """A sun to one side and behind the camera, so low that shadows are about twice as long as people."""

    def __init__(self, random: np.random.Generator) -> None:
        bearing, elevation = random.choice([-1, 1]) * random.uniform(0.9, 1.6), random.uniform(0.4, 0.55)
        right, beam = level(bearing + np.pi / 2), np.cos(elevation) * level(bearing) + np.sin(elevation) * DOWN
        self.axes = np.array([right, np.cross(right, beam), beam], np.float32)
        """Right, up and ahead, as seen from the sun."""
        self.foreshortening = float(np.cos(elevation))


class Shadows:
    """The shadows in one frame. A pixel is shaded if the sun sees something in front of the point that it shows."""

    def __init__(self, sun: Sun, points: np.ndarray, pixel: np.ndarray) -> None:
        self._sun, self._pixel = sun, pixel.ravel()
        self._points = np.einsum("ij,jk->ik", sun.axes, points.reshape(3, -1))
        self._cover = np.zeros(pixel.size, np.float32)

    def add_person(self, limbs: Sequence[Limb], ends: np.ndarray, height: float) -> None:
        ends = (ends @ self._sun.axes.T).astype(np.float32)
        behind = self._behind(ends.min(axis=(0, 1)) - 0.1 * height, ends.max(axis=(0, 1)) + 0.1 * height)
        middle, half = ends.mean(axis=1).T[:2, :, None], (ends[:, 1] - ends[:, 0]).T[:2, :, None] / 2
        x, y = self._points[:2, None, behind] - middle
        radii = np.array([limb.radii for limb in limbs], np.float32).T[..., None]
        inside = capsule(x, y, half[0], half[1], radii, height)[0].max(axis=0)
        self._darken(behind, (inside / self._pixel[behind] + 0.5).clip(0, 1))

    def add_prop(self, prop: Prop, time: float, gust: float) -> None:
        foot, squash = self._sun.axes @ prop.place, self._sun.foreshortening
        behind = self._behind(
            foot - np.array([prop.reach, 0, prop.height]), foot + np.array([prop.reach, prop.height * squash, 0])
        )
        x, y = self._points[:2, behind] - foot[:2, None]
        self._darken(behind, prop.look(x, y / squash, self._pixel[behind], time, gust)[:, 3])

    def fall_on(self, image: np.ndarray) -> None:
        shaded = np.flatnonzero(self._cover)
        image.reshape(-1, 3)[shaded] *= 1 - self._cover[shaded, None] * (1 - _SHADE)

    def _behind(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The pixels that a box with these corners could shade."""
        (x, y, depth), (left, bottom, nearest), (right, top, _) = self._points, low.tolist(), high.tolist()
        return np.flatnonzero((x > left) & (x < right) & (y > bottom) & (y < top) & (depth > nearest))

    def _darken(self, pixels: np.ndarray, cover: np.ndarray) -> None:
        self._cover[pixels] = np.maximum(self._cover[pixels], cover)


def infrared(colors: np.ndarray) -> np.ndarray:
    """The greys, as RGB, of materials that have these colours by day.

    A dye's colour says little of how it reflects infrared, so the curve is arbitrary: some darks turn pale, and
    some colours that differed become alike.
    """
    grey = 65 + 0.35 * colors.mean(axis=-1) + 55 * np.sin(colors @ np.array([0.025, -0.024, 0.027]))
    return np.repeat(grey[..., None], 3, axis=-1).astype(np.float32)


def night_exposure(image: np.ndarray) -> np.ndarray:
    """One channel of a grey `image`, lit by the camera's own lamp and given a flatter gamma."""
    y, x = (np.linspace(-1, 1, count, dtype=np.float32) for count in image.shape[:2])
    lamp = 1 - 0.2 * (x**2 + y[:, None] ** 2)
    return 255 * (lamp[..., None] * image[..., :1].clip(0) / 255) ** 0.7

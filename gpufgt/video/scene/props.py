"""Posts, bushes and trees: upright cut-outs that turn to face the camera, or the sun for their shadows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from gpufgt.video.scene.camera import DOWN, Shot, level
from gpufgt.video.scene.figures import grid
from gpufgt.video.scene.frame import SceneFrame
from gpufgt.video.scene.surfaces import sample

_CELL = 0.04  # metres
_LEAN = 0.5  # metres that the top of a plant moves in a full gust
_FLUTTER = 0.12  # metres that its leaves move besides
_GLINT = 0.8  # the share by which leaves brighten and darken as they turn in it


@dataclass(frozen=True)
class Prop:
    """A thing that stands at `place`, hides what is behind it, and is no person."""

    place: np.ndarray
    colors: np.ndarray
    """RGB cells, from the ground up and from left to right."""
    solid: np.ndarray
    """Which cells are not air. The outermost are air."""
    rate: float = 0.0
    """How often it sways, in hertz; 0 if it is rigid."""
    bare: float = 0.0
    """The metres of trunk below its leaves."""

    @property
    def height(self) -> float:
        return _CELL * self.solid.shape[0] + _FLUTTER

    @property
    def reach(self) -> float:
        """How far it may extend to either side."""
        return _CELL * self.solid.shape[1] / 2 + (_LEAN + _FLUTTER if self.rate else 0)

    @cached_property
    def _cells(self) -> np.ndarray:
        return np.dstack([self.colors * self.solid[..., None], self.solid]).astype(np.float32)

    def look(self, x: np.ndarray, up: np.ndarray, pixel: np.ndarray | float, time: float, gust: float) -> np.ndarray:
        """RGB times cover, and cover, at points in metres from its foot, for pixels of that size."""
        glint = np.ones_like(x)
        if self.rate:
            turn, bend = 2 * np.pi * self.rate * time, gust * (up / self.height).clip(0, 1)
            stir = gust * (4 * (up - self.bare)).clip(0, 1)
            flutter = _FLUTTER * np.sqrt(bend) * stir
            glint += _GLINT * stir * np.sin(13 * x + 2.7 * turn) * np.sin(12 * up - 1.9 * turn)
            x, up = (
                x - _LEAN * bend**2 * float(0.6 + 0.4 * np.sin(turn)) + flutter * np.sin(9 * up + 5 * x + 3.1 * turn),
                up + flutter * np.sin(11 * x - 4 * up + 2.3 * turn),
            )
        rows, columns = self.solid.shape
        row, column = (up / _CELL + 1).clip(0.5, rows - 0.5), (x / _CELL + columns / 2).clip(0.5, columns - 0.5)
        look = sample(self._cells, row, column, pixel / _CELL, pixel / _CELL)
        look[..., :3] *= glint[..., None]
        return look

    def paint(self, canvas: SceneFrame, shot: Shot, time: float, gust: float) -> None:
        offset = self.place - shot.eye
        bearing = np.arctan2(offset[0], offset[2])
        ahead, right = level(bearing), level(bearing + np.pi / 2)
        corners = [self.place + x * right - up * DOWN for x in (-self.reach, self.reach) for up in (0, self.height)]
        if (seen := shot.project(np.array(corners))) is None:
            return
        pixels, scale = seen
        region, x, y = grid(shot.size, pixels.min(axis=0) + np.ptp(pixels, axis=0) / 2, np.ptp(pixels, axis=0) / 2 + 1)
        if not x.size * y.size:
            return
        lines = np.moveaxis(shot.sight_lines(x - x[0] + region[1].start + 0.5, y - y[0] + region[0].start + 0.5), 0, -1)
        points = lines * (offset @ ahead / (lines @ ahead))[..., None] - offset
        look = self.look(points @ right, -points[..., 1], 1 / scale, time, gust)
        canvas.image[region] += look[..., :3] - look[..., 3:] * canvas.image[region]
        hidden = look[..., 3] >= 0.5
        canvas.identities[region][hidden] = canvas.parts[region][hidden] = 0


def post(place: np.ndarray, random: np.random.Generator) -> Prop:
    """A bollard or a lamp post, with bands."""
    rows = round(random.choice([1.0, 3.2]) / _CELL)
    bands = np.where(np.arange(rows) % random.integers(14, 24) < 3, 2.2, 1.0)
    colors = bands[:, None, None] * np.array([1, 1.15, 1, 0.8, 1])[:, None] * random.uniform(40, 90, 3)
    return Prop(place, colors, np.pad(np.ones((rows - 2, 3), bool), 1))


def plant(place: np.ndarray, is_tree: bool, random: np.random.Generator) -> Prop:
    """A tree, or a bush of about a person's height and not much wider."""
    height, width = random.uniform((3.0, 1.8), (4.0, 2.6)) if is_tree else random.uniform((1.5, 0.7), (2.0, 1.1))
    shape = round(height / _CELL), round(width / _CELL)

    def clumps(cells: float) -> np.ndarray:
        field = ndimage.gaussian_filter(random.standard_normal(shape), cells)
        return field / field.std()

    up, x = np.linspace(0, 1, shape[0])[:, None], np.linspace(-1, 1, shape[1])
    bare = 0.4 if is_tree else 0.03  # the share of its height below the crown
    from_middle = np.hypot(x, (2 * up - 1 - bare) / (1 - bare))
    leaves = (from_middle + 0.1 * clumps(3) < 0.9) & (clumps(1) > 1.2 * from_middle - 1.6)
    trunk = (np.abs(x) < 0.08) & (up < 0.7)
    green = random.uniform((50, 95, 35), (95, 135, 65)) * np.exp(0.3 * clumps(1) + 0.12 * clumps(4))[..., None]
    solid = np.pad((leaves | trunk)[1:-1, 1:-1], 1)
    return Prop(
        place, np.where(leaves[..., None], green, (84, 64, 48)), solid, random.uniform(0.5, 0.9), float(bare * height)
    )

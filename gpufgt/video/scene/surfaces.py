"""The ground and the four walls around it, and the colours that they share with people's clothes."""

from dataclasses import dataclass

import numpy as np

from gpufgt.video.scene.camera import Shot

_CELL = 0.25  # metres to a cell of the tables of paint
_TABLE = (1024, 128)  # cells along the street, and up a wall or across the ground
_GRAIN = ((1.9, 1.3, 0.04), (0.62, 0.41, 0.07), (0.19, 0.13, 0.07), (0.053, 0.037, 0.05))
"""Patches of lighter and darker tone: their length and width in metres, and their contrast. The sizes have no
common measure, so their sum does not repeat."""


@dataclass(frozen=True)
class Palette:
    """The dyes of one street, as rows of RGB."""

    shirts: np.ndarray
    trousers: np.ndarray

    @classmethod
    def draw(cls, random: np.random.Generator) -> "Palette":
        shirts = random.uniform(60, 190, (10, 1)) + random.uniform(-60, 60, (10, 3))
        return cls(shirts, random.uniform(45, 115, (6, 1)) + random.uniform(-25, 25, (6, 3)))


def shade_of(dyes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A colour close to one of `dyes`."""
    return (dyes[random.integers(len(dyes))] + random.normal(0, 6, 3)).clip(0, 255)


@dataclass(frozen=True)
class Yard:
    """Walls at `x = -half_width` and `half_width`, and at `z = back` and `front`."""

    half_width: float
    back: float
    front: float
    walls: np.ndarray
    """RGB cells, by the way round the walls and by height."""
    ground: np.ndarray
    """RGB cells, by z and by x."""
    tones: np.ndarray

    @classmethod
    def build(cls, walked: float | None, palette: Palette, random: np.random.Generator) -> "Yard":
        """A square, or a street if the camera is `walked` so many metres along it."""
        bounds = (16.0, -14.0, 14.0) if walked is None else (5.0, -14.0, walked + 50)
        tones = random.standard_normal((251, 257, 1), np.float32).clip(-2, 2)
        return cls(*bounds, _houses(palette, random), _paving(palette, random), tones)

    def holds(self, places: np.ndarray) -> np.ndarray:
        """Whether each place is clear of the walls."""
        x, z = places[..., 0], places[..., 2]
        return (np.abs(x) < self.half_width - 0.5) & (z > self.back + 0.5) & (z < self.front - 0.5)

    def view(self, shot: Shot) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The picture of the empty yard, the point that each pixel shows `(3, rows, columns)`, and its depth."""
        rows, columns = (np.arange(count, dtype=np.float32) + 0.5 for count in shot.size)
        lines, eye = shot.sight_lines(columns, rows[:, None]), shot.eye.astype(np.float32)[:, None, None]
        # These are reciprocals of depths, so that a line of sight that never meets a plane needs no special case.
        sides = np.maximum(lines[0] / (self.half_width - eye[0]), lines[0] / (-self.half_width - eye[0]))
        behind = lines[2] / (self.back - eye[2])
        to_wall = np.maximum(np.maximum(sides, behind), lines[2] / (self.front - eye[2]))
        to_ground = lines[1] / -eye[1]

        x, y, z = eye + lines / to_wall
        way_round = np.where(
            behind == to_wall,
            np.sign(x) * (2 * self.half_width + self.front - self.back) - x,
            x + np.sign(x) * (self.front - z),
        )
        ground_x, _, ground_z = eye + lines / np.maximum(to_ground, to_wall / 2)
        is_ground = (0.5 + y * to_wall * shot.focal_length).clip(0, 1)  # in between, along the foot of the wall
        image = np.zeros((*shot.size, 3), np.float32)
        for table, along, across, share in (
            (self.walls, way_round, np.abs(y), 1 - is_ground),
            (self.ground, ground_z, ground_x + _CELL * _TABLE[1] / 2, is_ground),
        ):
            shown = np.flatnonzero(share.any(axis=1))
            if len(shown):
                band = slice(max(shown[0] - 1, 0), shown[-1] + 2)
                image[band] += share[band, :, None] * self._surface(table, along[band], across[band])
        depth = 1 / np.maximum(to_wall, to_ground)
        return image, eye + lines * depth, depth

    def _surface(self, table: np.ndarray, along: np.ndarray, across: np.ndarray) -> np.ndarray:
        long, wide = (sum(np.abs(slope) for slope in np.gradient(metres)) + 1e-6 for metres in (along, across))
        tone = np.ones_like(along)
        for length, width, contrast in _GRAIN:
            # Patches smaller than a pixel would flicker as the camera moves, so they fade out.
            strength = (1.5 - np.maximum(long / length, wide / width)).clip(0, 1)
            if strength.any():
                patches = sample(self.tones, along / length, across / width, long / length, wide / width)
                tone += contrast * strength * patches[..., 0]
        return tone[..., None] * sample(table, along / _CELL, across / _CELL, long / _CELL, wide / _CELL)


def sample(
    table: np.ndarray, row: np.ndarray, column: np.ndarray, rows: np.ndarray | float, columns: np.ndarray | float
) -> np.ndarray:
    """The mean of a `table` of flat cells over pixels that span so many `rows` and `columns`, up to one of each.

    Edges stay one pixel soft at any resolution, and move by fractions of a pixel. The table wraps round.
    """

    def split(place: np.ndarray, span: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        edge = np.rint(place)
        beyond = ((place - edge) / np.minimum(span, 1, dtype=np.float32) + 0.5).clip(0, 1)
        return edge.astype(np.intp) - 1, beyond[..., None]

    (top, down), (left, right) = split(row, rows), split(column, columns)
    width, cells = table.shape[1], table.reshape(-1, table.shape[2])
    first = (top * width + left) % len(cells)
    a, b, c, d = (cells.take(first + step, axis=0, mode="wrap") for step in (0, 1, width, width + 1))
    upper = a + right * (b - a)
    return upper + down * (c + right * (d - c) - upper)


def _houses(palette: Palette, random: np.random.Generator) -> np.ndarray:
    """Fronts of uneven width, with doors, signs and windows. One in three is painted like a shirt."""
    table, start = np.empty((*_TABLE, 3), np.float32), 0
    while start < len(table):
        house = table[start : start + random.integers(12, 28)]
        start += len(house)
        stone = random.uniform(150, 210) + random.uniform(0, 1) * np.array([18, 2, -20])
        house[:] = shade_of(palette.shirts, random) if random.random() < 1 / 3 else stone
        house[:, : random.integers(1, 4)] *= 0.8
        storey, left = random.integers(11, 14), random.integers(1, 3)
        while left + 5 < len(house):
            bay = house[left : left + random.integers(3, 6)]
            left += len(bay) + random.integers(2, 5)
            for sill in range(4, _TABLE[1], storey):
                bay[:, sill : sill + 5] = random.uniform(0.35, 1.1) * np.array([150, 180, 200])
                bay[:, sill - 1] = 230
            if random.random() < 0.5:
                bay[:, :9] = shade_of(palette.shirts if random.random() < 0.5 else palette.trousers, random)
                bay[:, 10:12] = shade_of(palette.shirts, random)
    return table


def _paving(palette: Palette, random: np.random.Generator) -> np.ndarray:
    """Grey stone with patches. One patch in three has the colour of trousers."""
    table = np.full((*_TABLE, 3), random.uniform(135, 175), np.float32)
    for z, x, length, width in random.integers((0, 0, 2, 2), (*_TABLE, 12, 12), (900, 4)):
        stone = random.uniform(115, 195) + random.normal(0, 5, 3)
        table[z : z + length, x : x + width] = shade_of(palette.trousers, random) if random.random() < 1 / 3 else stone
    return table

"""Inputs for the transform's benchmarks."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

Draw = Callable[[np.random.Generator, int, int], np.ndarray]
MILLION = 1_000_000


def uniform(rng: np.random.Generator, count: int, dims: int) -> np.ndarray:
    return rng.random((count, dims))


def normal(rng: np.random.Generator, count: int, dims: int) -> np.ndarray:
    return rng.standard_normal((count, dims))


def cauchy(rng: np.random.Generator, count: int, dims: int) -> np.ndarray:
    return rng.standard_cauchy((count, dims))


def outliers(rng: np.random.Generator, count: int, dims: int) -> np.ndarray:
    points = normal(rng, count, dims)
    points[::10_000] *= 1e12
    return points


def filled(rng: np.random.Generator, count: int, dims: int, fills: list[float], columns: slice | None) -> np.ndarray:
    """Normal points, a quarter of which have a fill value in `columns`. With None, the values are strewn over all."""
    points = normal(rng, count, dims)
    if columns is None:
        return np.where(rng.random(points.shape) < 0.25 / dims, rng.choice(fills, points.shape), points)
    rows = np.flatnonzero(rng.random(count) < 0.25)
    points[rows, columns] = rng.choice(fills, (len(rows), 1))
    return points


def disc(rng: np.random.Generator, count: int, dims: int) -> np.ndarray:
    radius, angle = 0.1 * np.sqrt(rng.random(count)), 2 * np.pi * rng.random(count)
    return 0.5 + np.c_[radius * np.cos(angle), radius * np.sin(angle)]


def clusters(rng: np.random.Generator, count: int, dims: int) -> np.ndarray:
    """Twelve, from 0.002 to 0.1 wide."""
    centres, widths = np.random.default_rng(5).random((12, dims)), np.geomspace(0.002, 0.1, 12)
    which = rng.integers(0, 12, count)
    return centres[which] + normal(rng, count, dims) * widths[which, None]


def helix(rng: np.random.Generator, count: int, dims: int) -> np.ndarray:
    turn = 20 * rng.random(count)
    return np.c_[np.cos(turn) * turn / 40, np.sin(turn) * turn / 40, turn / 20]


def sphere(rng: np.random.Generator, count: int, dims: int) -> np.ndarray:
    points = normal(rng, count, dims)
    return points / (2 * np.linalg.norm(points, axis=1, keepdims=True))


def photo(rng: np.random.Generator, count: int, dims: int) -> np.ndarray:
    from sklearn.datasets import load_sample_image

    return load_sample_image("flower.jpg").reshape(-1, 3)[:count] / 255


def grid(rng: np.random.Generator, count: int, dims: int) -> np.ndarray:
    ticks = np.linspace(0, 1, round(count ** (1 / dims)))
    return np.stack(np.meshgrid(*[ticks] * dims), axis=-1).reshape(-1, dims)


class Workload(NamedTuple):
    dims: int
    sources: int
    targets: int
    bandwidth: float | tuple[float, ...]
    draw: Draw = uniform
    draw_targets: Draw | None = None

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Sources, targets, weights and a bandwidth for each axis, in float64."""
        rng = np.random.default_rng(0)
        sources = self.draw(rng, self.sources, self.dims)
        targets = (self.draw_targets or self.draw)(rng, self.targets, self.dims)
        return sources, targets, rng.random(len(sources)), np.full(self.dims, self.bandwidth)


STANDARD = {
    "line": Workload(1, MILLION, MILLION, 0.01),
    "plane": Workload(2, MILLION, MILLION, 0.035),
    "disc": Workload(2, MILLION, MILLION, 0.035, disc),
    "plane-narrow": Workload(2, MILLION, MILLION, 0.001),
    "cube": Workload(3, MILLION, MILLION, 0.035),
    "cube-narrow": Workload(3, 100_000, 100_000, 0.01),
    "blob": Workload(3, 200, 1000, 0.03),
    "normal-8d": Workload(8, 20_000, 20_000, 0.5, normal),
}

VARIED = {
    "clusters-2d": Workload(2, MILLION, MILLION, 0.005, clusters),
    "clusters-3d": Workload(3, 300_000, 300_000, 0.01, clusters),
    "photo": Workload(3, 273_280, 273_280, 0.03, photo),
    "helix": Workload(3, 500_000, 500_000, 0.01, helix),
    "sphere": Workload(3, 500_000, 500_000, 0.015, sphere),
    "grid-of-targets": Workload(2, 100_000, MILLION, 0.01, clusters, grid),
    "few-targets": Workload(2, MILLION, 300, 0.03),
    "few-sources": Workload(3, 300, MILLION, 0.05),
    "unequal-bandwidths": Workload(3, 500_000, 500_000, (0.2, 0.05, 0.01)),
}

SIZES = {
    f"{name}-1e{power}": Workload(dims, 10**power, 10**power, 0.035)
    for name, dims in (("plane", 2), ("cube", 3))
    for power in (2, 3, 4, 5, 7)
}

SHORT = {
    "plane-3e2": Workload(2, 300, 300, 0.035),
    "plane-3e3": Workload(2, 3000, 3000, 0.035),
    "plane-2e4": Workload(2, 20_000, 20_000, 0.035),
    "cube-3e3": Workload(3, 3000, 3000, 0.035),
    "line-1e3": Workload(1, 1000, 1000, 0.01),
    "line-1e4": Workload(1, 10_000, 10_000, 0.01),
    "narrow-3e3": Workload(2, 3000, 3000, 0.005),
    "normal-1e3": Workload(2, 1000, 1000, 0.3, normal),
    "normal-1e4": Workload(2, 10_000, 10_000, 0.2, normal),
    "normal-3d-3e3": Workload(3, 3000, 3000, 0.3, normal),
    "clusters-3e3": Workload(2, 3000, 3000, 0.02, clusters),
    "cauchy-3e3": Workload(2, 3000, 3000, 0.2, cauchy),
}

_ROWS = partial(filled, fills=[9.97e36], columns=slice(None))
_COLUMN = partial(filled, fills=[9.97e36], columns=slice(1))
_STREWN = partial(filled, fills=[-9999, 1e20, 1e308], columns=None)
FILLS: dict[str, tuple[Draw, Draw]] = {
    "9.97e36": (_ROWS, _ROWS),
    "In one column": (_COLUMN, _COLUMN),
    "In the targets only": (normal, _ROWS),
    "Three values, strewn": (_STREWN, _STREWN),
}
"""The sources and the targets."""

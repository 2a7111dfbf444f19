"""Regions of a filtered photo on the CPU, by union-find. A region is named after its first pixel."""

from collections.abc import Sequence

import numpy as np

from gpufgt._cpu.jit import bare
from gpufgt._cpu.union_find import unite

_NO_CHOICE = np.iinfo(np.int64).max


def find_regions(
    modes: np.ndarray, travel: np.ndarray, spatial_reach: float, colour_reach: float, sizes: Sequence[int]
) -> np.ndarray:
    height, width, _ = modes.shape
    parents = np.arange(height * width, dtype=np.int32)
    borders = np.empty((2 * height * width, 2), np.int32)
    reaches = np.float32(spatial_reach**2), np.float32(colour_reach**2)
    count = _join_neighbours(modes, travel, *reaches, parents, borders)
    sums = np.zeros((height * width, 4), np.int64)
    _sum_moments(modes.reshape(height * width, -1), parents, sums)
    regions = np.flatnonzero(sums[:, 0]).astype(np.int32)
    means = np.empty((height * width, 3), np.int32)
    choices = np.empty(height * width, np.int64)
    for size in sizes:
        count, left = _absorb(size, regions, borders[:count], parents, sums, means, choices)
        regions = regions[:left]
    _flatten(parents)
    return parents.reshape(height, width)


def sum_moments(colours: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    moments = np.zeros((count, 10), np.int64)
    _sum_moments(colours.reshape(labels.size, -1), labels.ravel(), moments)
    return moments


@bare
def _flatten(parents: np.ndarray) -> None:
    for pixel in range(len(parents)):  # a parent comes before its children, so it is flat already
        parents[pixel] = parents[parents[pixel]]


@bare
def _join_neighbours(
    modes: np.ndarray,
    travel: np.ndarray,
    spatial_squared: np.float32,
    colour_squared: np.float32,
    parents: np.ndarray,
    borders: np.ndarray,
) -> int:
    """Unite adjacent pixels whose modes meet. List the other pairs in `borders`, and count them."""
    height, width, channels = modes.shape
    count = 0
    for row in range(height):
        for column in range(width):
            for down in range(2):
                y, x = row + down, column + 1 - down
                if y == height or x == width:
                    continue
                distance = np.float32(0)
                for channel in range(channels):
                    distance += (modes[y, x, channel] - modes[row, column, channel]) ** 2
                dx = travel[y, x, 0] - travel[row, column, 0] + np.float32(1 - down)
                dy = travel[y, x, 1] - travel[row, column, 1] + np.float32(down)
                if distance <= colour_squared and dx * dx + dy * dy <= spatial_squared:
                    unite(parents, row * width + column, y * width + x)
                else:
                    borders[count, 0], borders[count, 1] = row * width + column, y * width + x
                    count += 1
    _flatten(parents)
    return count


@bare
def _absorb(
    size: int,
    regions: np.ndarray,
    borders: np.ndarray,
    parents: np.ndarray,
    sums: np.ndarray,
    means: np.ndarray,
    choices: np.ndarray,
) -> tuple[int, int]:
    """One round. Moves the borders and regions that still matter to the front, and counts them."""
    for region in regions:
        choices[region] = _NO_CHOICE
        for channel in range(3):
            means[region, channel] = sums[region, 1 + channel] // sums[region, 0]
    kept = 0
    for border in range(len(borders)):
        first, second = parents[borders[border, 0]], parents[borders[border, 1]]
        if first == second:
            continue
        borders[kept, 0], borders[kept, 1] = first, second
        kept += 1
        distance = 0
        for channel in range(3):
            distance += (means[first, channel] - means[second, channel]) ** 2
        # The neighbour's name fills the low half, so that ties fall the same way on every device.
        choices[first] = min(choices[first], distance << 32 | second)
        choices[second] = min(choices[second], distance << 32 | first)
    for region in regions:
        if sums[region, 0] < size and choices[region] != _NO_CHOICE:
            unite(parents, region, choices[region] & 0xFFFFFFFF)
    left = 0
    for region in regions:
        root = parents[region] = parents[parents[region]]
        if root == region:
            regions[left] = region
            left += 1
        else:
            for column in range(4):
                sums[root, column] += sums[region, column]
    return kept, left


@bare
def _sum_moments(colours: np.ndarray, labels: np.ndarray, moments: np.ndarray) -> None:
    """Add as many of the ten moments as `moments` has columns for."""
    in_colour = colours.shape[1] == 3
    for pixel in range(len(labels)):
        x = int(colours[pixel, 0])
        y, z = (int(colours[pixel, 1]), int(colours[pixel, 2])) if in_colour else (0, 0)
        for column, term in enumerate((1, x, y, z, x * x, x * y, x * z, y * y, y * z, z * z)):
            if column < moments.shape[1]:
                moments[labels[pixel], column] += term

"""A person's pixels, pooled into a grid of cells about a hundred high, whatever the size of the photo."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from gpufgt.color.spaces import SPACES, convert

_ROWS = 96
_STRAY_SHARE = 0.002  # of the pixels, above and below, that may be specks and do not count towards the height
_EDGE_CONTRAST = 3.0  # the difference in colour at which two neighbours' bond has fallen to a quarter
_REACH = 1 / 3  # how far evidence spreads over a plain garment, in body heights


@dataclass(frozen=True)
class Silhouette:
    """The cells that hold some of a mask. Arrays without a comment have one row for each cell."""

    numbers: np.ndarray
    """(rows, columns): each cell's number, or -1. There is a border of empty cells."""
    owners: np.ndarray
    """For each of the mask's pixels, in reading order, its cell's flat position in `numbers`."""
    rows_a_body: float
    coverage: np.ndarray
    """The share of the cell that lies inside the mask."""
    lab: np.ndarray
    texture: np.ndarray
    """The mean distance of a pixel's lightness from that of its neighbours, in 8-bit levels."""
    height: np.ndarray
    """0 at the top of the head and 1 at the soles."""
    offset: np.ndarray
    """The distance from the body's middle line, in body heights."""

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Smooth (cells, k) `values` within areas of one colour, and hardly across their edges.

        The result u minimises sum (u_i - values_i) ** 2 + sum bond_ij (u_i - u_j) ** 2 over neighbours.
        """
        first = np.concatenate([self.numbers[:-1].ravel(), self.numbers[:, :-1].ravel()])
        second = np.concatenate([self.numbers[1:].ravel(), self.numbers[:, 1:].ravel()])
        both = (first >= 0) & (second >= 0)
        first, second, shade = first[both], second[both], shades(self.lab)
        bonds = (_REACH * self.rows_a_body) ** 2 * (_likeness(shade[first] - shade[second]) + 1e-4)
        from scipy import sparse  # a slow import, which only photos need
        from scipy.sparse.linalg import splu

        links = sparse.coo_array((bonds, (first, second)), shape=(len(values),) * 2)
        links = links + links.T
        return splu((sparse.diags_array(1 + links.sum(axis=1)) - links).tocsc()).solve(values)

    def to_pixels(self, labels: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """Labels for the mask's (n, 3) `pixels`. Where cells disagree, a pixel follows its colour."""
        grid = np.where(self.numbers >= 0, labels[self.numbers], 0)
        lowest = ndimage.minimum_filter(np.where(grid > 0, grid, labels.max()), 3)
        result = grid.ravel()[self.owners]
        torn = np.flatnonzero((ndimage.maximum_filter(grid, 3) != lowest).ravel()[self.owners])
        shade, cell_shades = shades(convert(pixels[torn], SPACES["lab"])), shades(self.lab)
        votes = np.zeros((len(torn), labels.max() + 1))
        for down, right in np.ndindex(3, 3):
            position = self.owners[torn] + (down - 1) * grid.shape[1] + right - 1
            likeness = _likeness(shade - cell_shades[self.numbers.ravel()[position]])
            votes[np.arange(len(torn)), grid.ravel()[position]] += likeness
        result[torn] = 1 + votes[:, 1:].argmax(axis=1)
        return result


def shades(lab: np.ndarray) -> np.ndarray:
    """Lab with the dark end stretched, where so many clothes differ by a few levels only."""
    return np.column_stack([12 * np.sqrt(np.maximum(lab[:, 0], 0) + 1), 1.5 * lab[:, 1:]])


def pool_silhouette(photo: np.ndarray, mask: np.ndarray) -> Silhouette:
    """The cells of a uint8 RGB `photo` under a boolean `mask` that is not empty."""
    y, x = np.nonzero(mask)
    stray = int(_STRAY_SHARE * len(y))
    top, body = y[stray], y[-1 - stray] + 1 - y[stray]
    # The second term bounds the work for masks that are nothing like an upright person.
    side = max(body / _ROWS, math.sqrt(mask.size) / 200, 1)
    rows, columns = int(mask.shape[0] / side) + 3, int(mask.shape[1] / side) + 3
    owners = ((y / side).astype(np.intp) + 1) * columns + (x / side).astype(np.intp) + 1
    counts = np.bincount(owners, minlength=rows * columns)
    occupied = np.flatnonzero(counts)
    numbers = np.full(rows * columns, -1)
    numbers[occupied] = np.arange(len(occupied))

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(owners, values)[occupied] / counts[occupied]

    lightness = photo.astype(np.float32) @ np.full(3, 1 / 3, np.float32)
    window = 2 * max(round(side / 4), 1) + 1
    row = occupied // columns
    # The middle line follows a leaning body, but not a single outstretched arm.
    mass, moment = (
        ndimage.gaussian_filter1d(np.bincount(row, counts[occupied] * values), body / side / 12)
        for values in (1.0, mean(x))
    )
    return Silhouette(
        numbers=numbers.reshape(rows, columns),
        owners=owners,
        rows_a_body=body / side,
        coverage=np.minimum(counts[occupied] / side**2, 1),
        lab=convert(np.column_stack([mean(channel) for channel in photo[mask].T]) / 255, SPACES["lab"]),
        texture=mean(np.abs(lightness - ndimage.uniform_filter(lightness, window))[mask]),
        height=np.clip((mean(y) + 0.5 - top) / body, 0, 1),
        offset=np.abs(mean(x) - moment[row] / mass[row]) / body,
    )


def _likeness(differences: np.ndarray) -> np.ndarray:
    return (1 + np.einsum("ij,ij->i", differences, differences) / _EDGE_CONTRAST**2) ** -2.0

"""Drawing samples from windows that are centred on people, for several people at once.

Windows are (people, ROWS, COLUMNS, 3) colours and their marks, on the host.
"""

from typing import NamedTuple

import numpy as np

from gpufgt._layouts import people as layout
from gpufgt._layouts.people import BODY, COLUMNS, ROWS, SAMPLES
from gpufgt.color.thinning import even_places
from gpufgt.video.densities import to_points


class Drawing(NamedTuple):
    """Which cells of a window are drawn. Lengths are in body heights, and weights are against a cell deep inside."""

    points: int = 256
    """The cells of the body that one look takes."""
    edge_weights: tuple[float, float, float, float] = 1e-6, 1 / 3, 2 / 3, 1.0
    """The weight of a cell outside the silhouette, on its edge, one cell in, and deeper."""
    at_half_width: float = 0.2
    """What is left of a weight at the blob's half width. It rises to all over a RAMP."""
    spine: float = 0.08
    """Cells this near the middle may count although the mask missed them."""
    clearance: float = 0.2
    """The surroundings start this far from the middle, at a girth of one."""
    surrounding_weights: tuple[float, float, float, float] = 1.0, 0.02, 1e-6, 0.02
    """The weight of a cell of the surroundings, by its mark. Only a lack of background lets the others in."""


DRAWING = Drawing()

BODY_ROWS = slice((ROWS - BODY) // 2, (ROWS + BODY) // 2)
DOWN = (np.arange(BODY) + 0.5) / BODY
"""The middle of each of the body's rows, from 0 at the top of the head to 1 at the soles."""
_ASIDE = np.abs(np.arange(COLUMNS) + 0.5 - COLUMNS / 2) / BODY
_HALF_WIDTHS = np.array(layout.HALF_WIDTHS)[:, None]
_BODY_PLACES, _SURROUNDING_PLACES = (np.arange(DRAWING.points) + 0.5) / DRAWING.points, even_places(SAMPLES)
_SPARSE = np.s_[:, 1::3, 1::3]  # the cells from which the surroundings are drawn
_SPARSE_BODY_ROWS = slice((BODY_ROWS.start + 1) // 3, (BODY_ROWS.stop + 1) // 3)
_SPARSE_CELLS = np.arange(ROWS * COLUMNS).reshape(1, ROWS, COLUMNS)[_SPARSE].ravel()


class Looks(NamedTuple):
    """What was drawn from each person's window."""

    points: np.ndarray
    """(people, points, 3), of the body, in reading order."""
    rows: np.ndarray
    """The row of the body that each of those came from."""
    surroundings: np.ndarray
    """(people, SAMPLES, 3)."""


def blobs_of_rows(separators: np.ndarray) -> np.ndarray:
    """The (people, BODY) blob of each row, given each person's neck and waist."""
    return (separators[:, :, None] < DOWN).sum(axis=1)


def draw(colors: np.ndarray, marks: np.ndarray, girths: np.ndarray, separators: np.ndarray, gap_weight: float) -> Looks:
    """`gap_weight` is what a cell near the spine counts for when the mask missed it."""
    rows, columns = _draw_body(marks[:, BODY_ROWS], girths, separators, gap_weight)
    cells = np.hstack([(BODY_ROWS.start + rows) * COLUMNS + columns, _draw_surroundings(marks, girths)])
    cells += ROWS * COLUMNS * np.arange(len(cells))[:, None]
    points = to_points(colors.reshape(-1, 3).take(cells, axis=0))
    return Looks(points[:, : DRAWING.points], rows, points[:, DRAWING.points :])


def _draw_body(
    marks: np.ndarray, girths: np.ndarray, separators: np.ndarray, gap_weight: float
) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of cells of the body. Those near the silhouette's edge are drawn less often."""
    shapes = (girths[:, None, None] * _HALF_WIDTHS - _ASIDE) / layout.RAMP + DRAWING.at_half_width
    # Only the columns under the widest blob count, and two more on each side that tell how deep those lie.
    left = max(int((shapes > 0).any(axis=(0, 1)).argmax()) - 2, 0)
    middle = slice(left, COLUMNS - left)
    shapes, marks = np.minimum(np.maximum(shapes[..., middle], 0), 1), marks[..., middle]
    own = marks == layout.FOREGROUND
    inner = _shrink(own)
    weights = np.take(DRAWING.edge_weights, own.view(np.uint8) + inner + _shrink(inner))
    if gap_weight:
        weights += (marks == layout.BACKGROUND) * (gap_weight * (_ASIDE[middle] < DRAWING.spine))
    weights *= shapes[np.arange(len(shapes))[:, None], blobs_of_rows(separators)]
    rows, columns = np.divmod(_pick(weights, _BODY_PLACES), COLUMNS - 2 * left)
    return rows, left + columns


def _draw_surroundings(marks: np.ndarray, girths: np.ndarray) -> np.ndarray:
    weights = np.take(DRAWING.surrounding_weights, marks[_SPARSE])
    weights[:, _SPARSE_BODY_ROWS] *= DRAWING.clearance * girths[:, None, None] <= _ASIDE[_SPARSE[2]]
    return _SPARSE_CELLS.take(_pick(weights, _SURROUNDING_PLACES))


def _pick(weights: np.ndarray, places: np.ndarray) -> np.ndarray:
    """For each person, the cells that lie at these shares of their running weight."""
    running = weights.reshape(len(weights), -1).cumsum(axis=1)
    return np.array([own.searchsorted(wanted) for own, wanted in zip(running, places * running[:, -1:], strict=True)])


def _shrink(cells: np.ndarray) -> np.ndarray:
    """The cells whose four neighbours are set as well. `ndimage.binary_erosion` takes over four times as long."""
    inner = cells.copy()
    inner[:, 1:] &= cells[:, :-1]
    inner[:, :-1] &= cells[:, 1:]
    inner[..., 1:] &= cells[..., :-1]
    inner[..., :-1] &= cells[..., 1:]
    return inner

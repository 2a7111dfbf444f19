"""The records and loops with which the background model follows a camera that moves.

A picture is a frame at the size at which it is modelled. The canvas is the grid of the model's history. A map is a
host (3, 3) homography between pixel centres (x, y, 1).
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpufgt._arrays import Array
from gpufgt._layouts.background import History

PATCH = 16  # pixels along the side of a patch, on every level of a pyramid
INSET = 3  # pixels from a level's edge to the nearest patch, which leave it room to move
MOST_LEVELS = 5  # on a GPU, a block halves its square of 16 x 16 pixels down to one
MOST_STEPS, LONGEST_STEP, SETTLED = 8, 2.0, 0.03  # of aligning a patch on one level; lengths are in its pixels
DAMPING = 0.02  # the share of a patch's squared gradient that keeps it from sliding along an edge
SURE_MATCH, POOR_MATCH = 0.95, 0.5  # correlations: no coarser level is searched; a level's result is dropped
ALIKE = 200.0  # the squared distance, in 8-bit levels, within which two colours guide the mask's edge alike
STALE = 255  # frames out of sight after which a pixel of the canvas is learned anew


class Match(NamedTuple):
    """The columns of `match_patches`, which has a row for each patch. Lengths are in pixels of the finest level."""

    key_x: Array
    key_y: Array
    """The patch's centre in the key frame."""
    x: Array
    y: Array
    """Where that lies in the new frame."""
    correlation: Array
    """Of the patch with what lies there; -1 if that is outside the frame."""
    variance: Array
    """Of the patch's grey levels."""
    xx: Array
    xy: Array
    yy: Array
    """The covariances of its gradients."""


MATCH_COLUMNS = len(Match._fields)


def level_tops(height: int, levels: int) -> list[int]:
    """The row at which each level starts in a pyramid, and then the number of its rows."""
    return [sum(height >> finer for finer in range(level)) for level in range(levels + 1)]


class Loops(Protocol):
    """Frames and pictures are uint8 (height, width, 3). None of these waits for a GPU."""

    def shrink(self, frame: Array, factor: int) -> Array:
        """The rounded means of squares of `factor` pixels a side, up to 16. What is left over is dropped."""

    def build_pyramid(self, picture: Array, factor: int, levels: int) -> Array:
        """uint8 grey levels, one below the other and flush left. The first is shrunk by `factor`, and each next by 2.

        What lies to the right of a level is 0.
        """

    def match_patches(
        self, key: Array, pyramid: Array, height: int, levels: int, grid: tuple[int, int], guess: np.ndarray
    ) -> Array:
        """float32 rows of `Match`, for a `grid` of (rows, columns) of patches spread evenly over the pyramid `key`.

        Each is aligned with `pyramid` by Gauss-Newton steps on its shift, whatever the gain and the offset of its
        levels, from where the map `guess` puts it. Unless that gives a SURE_MATCH, it is aligned again from the
        coarsest level down, and the better result is kept. `height` is that of the finest level.
        """

    def steady(self, picture: Array, to_picture: np.ndarray, history: History, newest: int, unseen: Array) -> Array:
        """The picture on the canvas, by bilinear interpolation, with the `newest` samples where it does not reach.

        `unseen` is uint8 (height, width) of the canvas, and counts each pixel's frames out of sight up to STALE.
        A stale pixel that comes into sight takes its colour for all of its samples.
        """

    def restore_mask(self, mask: Array, steadied: Array, frame: Array, to_canvas: np.ndarray) -> Array:
        """The canvas's boolean `mask` in the pixels of `frame`. Beyond the canvas, its edge is repeated.

        A pixel's four neighbours on the canvas vote with their bilinear weights, each over ALIKE plus the squared
        distance from the pixel's colour to theirs in `steadied`. So the mask's edge follows the frame's.
        """

    def resample(self, source: Array, out: Array, to_source: np.ndarray, width: int) -> None:
        """Fill `out` from the nearest pixels of `source`, and leave it as it is where there are none.

        Both are uint8 or uint16 (height, planes, stride). The first `width` columns of `source` are pixels.
        """

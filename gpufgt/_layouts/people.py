"""How people are laid out for the loops of both devices.

Each person has a *window*: a grid of ROWS x COLUMNS cells, centred on where they are expected and scaled
so that they stand BODY cells tall. Colours are evaluated on that grid, so a person costs the same at any
resolution. The loops share these arrays, with one entry a person:

    bodies       float32 (BODY_SIZE,)          the window, and the person's shape
    places       float32 (PLACE_SIZE,)         where the search has put them
    marks        uint8   (ROWS, COLUMNS)       what each cell shows
    samples      float32 (4, SAMPLES, 4)       the densities of head, torso, bottom, then AROUND
    likelihoods  float32 (4, ROWS, COLUMNS)    their logs, no lower than FLOOR
    claims       float32 (ROWS, COLUMNS, 4)    what labelling interpolates between cells

A colour's position `t` is its distance from mid-grey in the `rgs` space, times SCALES. A sample at `s` adds
`weight * 2 ** -|t - s| ** 2` to the density there. Its row is `(2 s, log2(weight) - |s| ** 2) * EXPONENT_UNIT`, so
that the exponent is a dot product.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from gpufgt._arrays import Array

ROWS, COLUMNS, BODY = 72, 64, 48

# How far the search moves a body, in cells: across, down, and in height.
REACH_X, REACH_Y, REACH_HEIGHT = 21, 8, 4
HIGHEST_TOP = (ROWS - BODY - REACH_HEIGHT + 1) // 2 - REACH_Y  # the rows in which the top of a head may lie
LOWEST_TOP = (ROWS - BODY + REACH_HEIGHT + 1) // 2 + REACH_Y
NEGLIGIBLE = 12.0  # placements this far below the best, in nats, are left out of the mean
SEARCH_THREADS = 512  # on a GPU, for each person
COLOR_THREADS, CELLS_A_THREAD = 128, 4  # on a GPU, for each block that evaluates colours

# The columns of a body. The window's corner and cell are in pixels, NECK and WAIST are shares of the
# height, and a STIFFNESS is one over twice the variance of the prediction, in cells.
LEFT, TOP, CELL, GIRTH, NECK, WAIST, STIFFNESS_X, STIFFNESS_Y, STIFFNESS_HEIGHT = range(9)
BODY_SIZE = 9

# The columns of a place. The centre and the height are in pixels, and their three variances follow. Over
# the body's shape, SUPPORT is the mean positive gain, COVER the share that others overlap, and LEAD, from
# -1 to 1, the vote of the overlapped cells for this person being the one seen.
X, Y, HEIGHT, VARIANCES, SUPPORT, COVER, LEAD = 0, 1, 2, 3, 6, 7, 8
PLACE_SIZE = 9

# The marks. When a window is sampled from label images, FOREGROUND is the person's own pixels.
BACKGROUND, FOREGROUND, OUTSIDE, SOMEONE_ELSE = range(4)

# A person's densities, the index of that of their surroundings, and the most samples that one holds.
DENSITIES, AROUND, SAMPLES = 4, 3, 128
# Wider in chromaticity than for photos, because dark clothes in compressed video have noisy hues.
BANDWIDTHS = (0.03, 0.03, 0.04)
MID_GREY = (1 / 3, 1 / 3, 1 / 2)
SCALES = tuple(math.sqrt(0.5 / math.log(2)) / bandwidth for bandwidth in BANDWIDTHS)

# In a window, the shares of red and green are rounded to one part in LEVELS, and R + G + B to the middle of a run of
# LEVEL_SUM. That moves a colour by under a quarter of a bandwidth on each axis, and leaves few distinct ones.
LEVELS, LEVEL_SUM = 72, 12
GREY_LEVELS = (MID_GREY[0] * LEVELS, MID_GREY[1] * LEVELS, (MID_GREY[2] * 765 - (LEVEL_SUM - 1) / 2) / LEVEL_SUM)
LEVEL_STEPS = (SCALES[0] / LEVELS, SCALES[1] / LEVELS, SCALES[2] * LEVEL_SUM / 765)
# The float32 whose bits spell (x + EXPONENT_BIAS) * EXPONENT_UNIT is 2 ** x, within 0.03 in its log
# (Schraudolph, 1999). Both devices sum their terms so.
EXPONENT_UNIT, EXPONENT_BIAS = 2.0**23, 127 - 0.043

# The channels of a claim: the log-likelihood of the cell's blob, its lead over the surroundings, the log
# of the shape's prior, and a number that rounds to the part.
OWN, CONTRAST, PRIOR, PART = range(4)

# The horizontal density of each blob is a trapezoid. These are in body heights, at a girth of one.
HALF_WIDTHS, RAMP = (0.07, 0.14, 0.125), 0.08
# What a cell of background costs under each blob. It is kept low, or people who pass behind a post would
# rather hide behind someone else; the head's is higher because it fixes the top of the body.
GAP_COSTS = (0.35, 0.2, 0.2)
# A colour is typical of a blob at this log-likelihood and foreign below the floor. A lead of DECISIVE
# settles which of two models a cell belongs to.
TYPICAL, FLOOR, DECISIVE = 4.5, -1.5, 4.0
LEAST_MATCH = 0.2  # what a cell of foreground gains even if its colour is foreign
LEAST_OVERLAP = 0.05  # a share of the body that is added to the overlap, so that a slight one gives little LEAD
# In body heights: how far a clear colour may carry a label past a separator, and past the blob's edge.
# The top and bottom edges lie HALF_LENGTH from the centre.
SEPARATOR_GIVE, EDGE_GIVE, HALF_LENGTH = 0.05, 0.05, 0.48

# Where `score_boxes` probes each blob of a detected box: the first and last of 8 rows, and the outermost of
# 4 columns, in box heights.
PROBE_ROWS, PROBE_REACH = ((0.04, 0.14), (0.2, 0.48), (0.57, 0.88)), 0.06
MISSED_PROBE = 0.5  # what a probe counts for where the mask has no foreground


class BodyWindows(NamedTuple):
    """Everyone's windows in one frame."""

    likelihoods: Array
    marks: Array
    bodies: Array


class Trust(NamedTuple):
    """How far the foreground mask is believed when the colours say otherwise."""

    sharpness: float
    """The log-likelihood of a body whose every cell has a gain of one."""
    camouflage: float
    """The gain of a cell that the mask missed, if its colour is plainly the person's."""
    ghost: float
    """The loss of a cell in the mask, if its colour is plainly the surroundings'."""
    keep: float
    """The contrast against a person that a pixel in the mask withstands and is still labelled."""
    fill: float
    """The contrast in a person's favour that a pixel outside the mask needs to be labelled."""


TRUST_SIZE = len(Trust._fields)


class Transfers(Protocol):
    """One frame's copies to and from a device. Call `wait` before letting go of this, whatever happens."""

    def send(self, image: Array) -> Array:
        """A C-contiguous array on the device. The owner of a host `image` may write to it again at once."""

    def send_together(self, *arrays: np.ndarray) -> Sequence[Array]:
        """C-contiguous int32 and float32 arrays, in one copy."""

    def request(self, array: Array) -> np.ndarray:
        """A host array that holds `array` after the next `wait`. It is on loan, for this frame only."""

    def keep(self, requested: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """What `request` has brought, in memory that the user may hold on to."""

    def wait(self) -> None:
        """Wait for the device, if any copy is under way."""


class Loops(Protocol):
    """The steps of `PeopleSegmenter`. A frame is uint8 (height, width, 3), and a mask uint8 (height, width)."""

    def start_transfers(self) -> Transfers:
        """A queue of copies, on the current card and stream."""

    def cut_windows(
        self, frame: Array, mask: Array, bodies: Array, identities: Array = ..., wanted: Array = ...
    ) -> tuple[Array, Array]:
        """The RGB colour and the mark at the centre of each cell of each window.

        With `identities`, window p marks as SOMEONE_ELSE the foreground whose identity is not `wanted[p]`.
        """

    def evaluate_windows(self, colors: Array, samples: Array) -> Array:
        """The `likelihoods` of each person's densities at the rounded colours of their own window."""

    def place_people(
        self, windows: BodyWindows, starts: Array, neighbors: Array, movers: Array, places: Array, trust: Trust
    ) -> None:
        """Move each of `movers` to their posterior mean in `places`, with everyone else held still.

        Person p may overlap `neighbors[starts[p]:starts[p + 1]]`. No two movers may be neighbours.
        """

    def score_boxes(self, windows: BodyWindows, people: Array, boxes: Array) -> Array:
        """The (n, 3) mean log-likelihood of each blob of `people[i]` in `boxes[i]`, a centre and a height."""

    def label_pixels(
        self, mask: Array, windows: BodyWindows, places: Array, regions: Array, trust: Trust, highest: int
    ) -> tuple[Array, Array]:
        """The identity of each pixel, in some type up to int32 that holds `highest`, and its uint8 part.

        `regions` has an int32 row for each person to label, from front to back: their index, their identity,
        and the left, top, right and bottom of the pixels that they may claim.
        """

"""One person's colour densities: head, torso, bottom and surroundings.

They have the log-likelihoods of four `ColorModel`s within 0.03, down to -60. They change several times a second, so
they are kept as one table of a fixed size that is cheap to make. `gpufgt._layouts.people` describes it.
"""

import math
from collections.abc import Sequence

import numpy as np

from gpufgt._layouts import people as layout
from gpufgt._layouts.people import EXPONENT_UNIT, SAMPLES
from gpufgt._stored import stored
from gpufgt.color.spaces import SPACES, convert

_MID_GREY, _SCALES = np.array(layout.MID_GREY)[:, None], np.array(layout.SCALES)[:, None]
_PEAK = 1 / math.prod(bandwidth * math.sqrt(2 * math.pi) for bandwidth in layout.BANDWIDTHS)
_ABSENT = -1e4  # the log weight of a row that holds no sample
_TERMS_AT_ONCE = 2**17  # so that they stay in the cache
_ONES = np.ones(SAMPLES, np.float32)


def to_points(pixels: np.ndarray) -> np.ndarray:
    """The coordinates of (..., 3) uint8 pixels, as the densities take them."""
    return convert(pixels, SPACES["rgs"])


@stored("densities", "samples", derived="_table")
class Densities:
    """Kernel densities over the (n, 3) `samples` of each, which are points of equal weight, oldest first."""

    def __init__(self, samples: list[np.ndarray], table: np.ndarray) -> None:
        self.samples, self._table = samples, table

    def _restore(self) -> None:
        self._table = _tabulate(self.samples)


def make_densities(samples: Sequence[list[np.ndarray]]) -> list[Densities]:
    """The densities of several people, who have equally many."""
    tables = _tabulate([points for own in samples for points in own]).reshape(len(samples), -1, SAMPLES, 4)
    return [Densities(own, table.copy()) for own, table in zip(samples, tables, strict=True)]


def join_densities(people: Sequence[Densities], which: slice = slice(None)) -> np.ndarray:
    """The `samples` of `gpufgt._layouts.people`, for some of the densities of each person."""
    return np.array([densities._table[which] for densities in people])


def mean_positions(samples: np.ndarray) -> np.ndarray:
    """The (people, densities, 3) mean of each density's joined `samples`, in a unit that is the same on each axis."""
    counts = np.count_nonzero(samples[..., 3] > _ABSENT / 2 * EXPONENT_UNIT, axis=2)
    return (_ONES @ samples)[..., :3] / (2 * EXPONENT_UNIT * counts[..., None])


def log_densities(samples: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The (people, densities, n) log-likelihoods of joined `samples` at each person's own (n, 3) `points`.

    It serves the few hundred points of a look on the host, whatever the device: a GPU would need another wait.
    """
    (people, densities, *_), count = samples.shape, points.shape[1]
    left, right = np.ones((people, densities, SAMPLES, 5), np.float32), np.ones((people, 5, count), np.float32)
    positions = _positions(points)
    left[..., :4], right[:, :3] = samples, positions
    right[:, 4] = (layout.EXPONENT_BIAS - (positions * positions).sum(axis=1)) * EXPONENT_UNIT
    sums, step = np.empty((people, densities, count), np.float32), max(_TERMS_AT_ONCE // (SAMPLES * count), 1)
    zeros = np.zeros((SAMPLES, count), np.float32)  # NumPy's maximum with a scalar takes three times as long.
    for person in range(people):
        for first in range(0, densities, step):
            # One product for each density is too small for BLAS to start its threads.
            exponents = left[person, first : first + step] @ right[person]
            terms = np.maximum(exponents, zeros, out=exponents).astype(np.int32).view(np.float32)
            np.matmul(_ONES, terms, out=sums[person, first : first + step])
    return np.log(np.maximum(sums, 1e-30))


def _positions(points: np.ndarray) -> np.ndarray:
    """(..., 3, n) from (..., n, 3), since NumPy is slow along short rows."""
    return np.subtract(points.swapaxes(-1, -2), _MID_GREY, order="C") * _SCALES


def _tabulate(samples: Sequence[np.ndarray]) -> np.ndarray:
    points, counts = np.empty((len(samples), SAMPLES, 3)), np.array([[len(own)] for own in samples])
    points[:] = layout.MID_GREY
    for padded, own in zip(points, samples, strict=True):
        padded[: len(own)] = own
    positions, table = _positions(points), np.empty((len(samples), SAMPLES, 4), np.float32)
    weights = np.where(np.arange(SAMPLES) < counts, np.log2(_PEAK / counts), _ABSENT)
    for axis in range(3):
        table[..., axis] = positions[:, axis] * (2 * EXPONENT_UNIT)
    table[..., 3] = (weights - (positions * positions).sum(axis=1)) * EXPONENT_UNIT
    return table

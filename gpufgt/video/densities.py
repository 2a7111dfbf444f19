"""One person's colour densities: head, torso, bottom and surroundings.

They have the values of four `ColorModel`s, down to a log-likelihood of -60. They change several times a second,
so they are kept as one table of a fixed size that is cheap to update.
"""

import math
from collections.abc import Sequence

import numpy as np

from gpufgt._layouts import people as layout
from gpufgt._layouts.people import EXPONENT_UNIT, SAMPLES
from gpufgt._stored import stored
from gpufgt.color.spaces import SPACES, convert

_MID_GREY, _SCALES = np.array(layout.MID_GREY), np.array(layout.SCALES)
_PEAK = 1 / math.prod(bandwidth * math.sqrt(2 * math.pi) for bandwidth in layout.BANDWIDTHS)
_ABSENT = np.array([0, 0, 0, -1e4 * EXPONENT_UNIT], np.float32)  # a row that holds no sample
_ONES = np.ones(SAMPLES, np.float32)
_BATCH = 8  # densities whose terms stay in the cache


def to_points(pixels: np.ndarray) -> np.ndarray:
    """The coordinates of (n, 3) uint8 pixels, as the densities take them."""
    return convert(pixels, SPACES["rgs"])


@stored("densities", "samples", derived="_rows")
class Densities:
    """Kernel densities over the (n, 3) `samples` of each, which are points of equal weight, oldest first."""

    def __init__(self, samples: Sequence[np.ndarray]) -> None:
        self.samples = list(samples)
        self._rows = np.empty((len(samples), SAMPLES, 4), np.float32)
        for index, points in enumerate(samples):
            self.replace(index, points)

    def _restore(self) -> None:
        Densities.__init__(self, self.samples)

    def replace(self, index: int, points: np.ndarray) -> None:
        """Give one density new samples."""
        self.samples[index], rows, count = points, self._rows[index], len(points)
        positions = (points - _MID_GREY) * _SCALES
        rows[:count, :3], rows[count:] = 2 * EXPONENT_UNIT * positions, _ABSENT
        rows[:count, 3] = EXPONENT_UNIT * (math.log2(_PEAK / count) - np.einsum("ij,ij->i", positions, positions))

    def extend(self, index: int, points: np.ndarray) -> None:
        """Add samples to one density, and drop its oldest."""
        self.replace(index, np.concatenate([self.samples[index], points])[-SAMPLES:])

    def logs(self, which: slice, points: np.ndarray) -> np.ndarray:
        """The (densities, n) log-likelihoods of some densities at (n, 3) points."""
        return _sum_on_host(self._rows[which], points)


def logs_of_each(people: Sequence[Densities], index: int, points: np.ndarray) -> np.ndarray:
    """The (people, n) log-likelihoods of one density of each person at (n, 3) points."""
    rows = np.array([each._rows[index] for each in people])
    return np.concatenate([_sum_on_host(rows[start : start + _BATCH], points) for start in range(0, len(rows), _BATCH)])


def _sum_on_host(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    """For the few hundred points of one look at a person, whatever the device: a GPU would need another wait."""
    targets = (points - _MID_GREY) * _SCALES
    left, right = np.ones((len(rows), SAMPLES, 5), np.float32), np.ones((5, len(points)), np.float32)
    left[..., :4] = rows * np.float32(math.log(2) / EXPONENT_UNIT)
    right[:3], right[4] = targets.T, -math.log(2) * np.einsum("ij,ij->i", targets, targets)
    # One product for each density is too small for BLAS to start its threads.
    terms = left @ right
    return np.log(np.maximum(_ONES @ np.exp(terms, out=terms), 1e-30))


def join_densities(people: Sequence[Densities]) -> np.ndarray:
    """The `samples` of `gpufgt._layouts.people`."""
    return np.array([densities._rows for densities in people])

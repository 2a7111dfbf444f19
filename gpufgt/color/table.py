"""One model's samples, made ready for the loops or for the transform, and the limit of float32 for them."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device, device_of
from gpufgt._layouts import color as layout
from gpufgt.color.spaces import Space
from gpufgt.transform.core.pairs import Pairs
from gpufgt.transform.field import GaussTransform

MANY_SAMPLES = 2000
"""From here on a model merges equal samples, and may be evaluated through `GaussTransform.log`."""

# Of the promised 1e-3, this much goes to rounding in the exponents, and the rest to exp and the sum.
_EXPONENT_TOLERANCE = 6e-4
_TRANSFORM_TOLERANCE = 9.9e-4
_FLOAT32_ROUNDOFF = 2.0**-24
# Terms this many powers of two below the largest cannot change a sum, however wrong they are.
_NEGLIGIBLE = 48
_MIXER, _MOST_SLOT_BITS = np.uint64(0x9E3779B97F4A7C15), 22


class Table:
    """The density with (n, d) `points`, positive `weights` and a (d,) `bandwidth`.

    `header` and `samples` are as `gpufgt._layouts.color` describes them.
    """

    def __init__(self, points: np.ndarray, weights: np.ndarray, bandwidth: np.ndarray, space: Space) -> None:
        if len(points) >= MANY_SAMPLES:
            points, weights = _merge_equal(points, weights)
        self._points, self._weights, self._bandwidth = points, weights, bandwidth
        self._fields: dict[Device, GaussTransform] = {}
        heaviest, channels = weights.max(), points.T.copy()  # NumPy reduces long rows far faster than short ones
        self.header = _make_header((channels.min(axis=1) + channels.max(axis=1)) / 2, bandwidth, space)
        self.samples = np.zeros((len(points), 4))
        self.samples[:, space.channels] = positions = _to_positions(points, self.header, space)
        self.samples[:, 3] = np.log2(weights) - math.log2(heaviest)
        self.header[layout.OFFSET] -= math.log((weights / heaviest).sum())
        self.header[layout.FLOAT32_FLOOR] = _float32_floor(math.sqrt(np.einsum("ij,ij->i", positions, positions).max()))

    def log_exactly(self, targets: np.ndarray) -> np.ndarray:
        """The log-density at (m, d) coordinates, in plain NumPy, so that a tiny call compiles nothing."""
        pairs = Pairs(self._points, targets, self._bandwidth)
        return pairs.log_sums(math.log(2) * self.samples[:, 3]) + self.header[layout.OFFSET]

    def log_by_transform(self, targets: Array) -> Array:
        """The log-density at (m, d) coordinates on any device. The work on the samples is kept."""
        device = device_of(targets)
        if device not in self._fields:
            self._fields[device] = GaussTransform(
                self._points, self._weights / self._weights.max(), bandwidth=self._bandwidth, device=device.name
            )
        return self._fields[device].log(targets, _TRANSFORM_TOLERANCE) + float(self.header[layout.OFFSET])


def _make_header(centre: np.ndarray, bandwidth: np.ndarray, space: Space) -> np.ndarray:
    """The header of a model whose samples lie about `centre` and weigh one in all."""
    header = np.zeros(layout.HEADER_SIZE)
    header[layout.CENTRE :][space.channels] = np.rint(centre / layout.CENTRE_STEP) * layout.CENTRE_STEP
    header[layout.SCALE :][space.channels] = math.sqrt(0.5 / math.log(2)) / bandwidth
    header[layout.OFFSET] = -math.log(math.prod(bandwidth * math.sqrt(2 * math.pi)))
    header[layout.CONVERSION] = space.conversion
    return header


def _to_positions(points: np.ndarray, header: np.ndarray, space: Space) -> np.ndarray:
    """(n, channels) coordinates, in the units in which the loops measure distance."""
    return (points - header[layout.CENTRE :][space.channels]) * header[layout.SCALE :][space.channels]


def _merge_equal(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Add up the weights of equal points. In NumPy, since a model that a GPU will evaluate must not load Numba.

    Each point follows the last one in its slot of a hash table if the two are equal, and else tries again.
    """
    bits = min(len(points).bit_length() + 1, _MOST_SLOT_BITS)
    keys, last = np.zeros(len(points), np.uint64), np.empty(1 << bits, np.int64)
    for channel in points.T:
        keys ^= channel.view(np.uint64)
        keys ^= keys >> 32
        keys *= _MIXER
    leaders, waiting, rest = np.empty(len(points), np.int64), np.arange(len(points)), points
    while len(waiting):
        slots = (keys >> (64 - bits)).view(np.int64)
        last[slots] = waiting
        leaders[waiting] = found = last.take(slots)
        differs = points.take(found, axis=0) != rest
        again = np.flatnonzero(reduce(np.logical_or, differs.T))
        waiting, rest, keys = waiting[again], rest[again], keys[again] * _MIXER
    totals = np.bincount(leaders, np.maximum(weights / weights.max(), 1e-300))
    kept = np.flatnonzero(totals)
    return points.take(kept, axis=0), totals[kept]


def _float32_floor(radius: float) -> float:
    """The lowest leading exponent that float32 gets right, for samples within `radius` of the centre.

    Rounding the two positions and their difference moves it by at most 2 u (radius + r) at a distance r.
    An exponent of size E >= r ** 2 is then off by at most u (4 radius sqrt(E) + 8 E), the rounding of its
    weight and its three additions included. The loops redo in float64 any colour below this floor.
    """
    allowed = _EXPONENT_TOLERANCE / math.log(2) / _FLOAT32_ROUNDOFF
    root = (math.sqrt(radius**2 + 2 * allowed) - radius) / 4
    return _NEGLIGIBLE - root**2


def join_tables(tables: Sequence[Table]) -> tuple[np.ndarray, np.ndarray]:
    """The `headers` and `samples` of several models."""
    headers = np.array([table.header for table in tables])
    counts = np.array([len(table.samples) for table in tables])
    headers[:, layout.STOP] = np.cumsum(counts)
    headers[:, layout.START] = headers[:, layout.STOP] - counts
    return headers, np.concatenate([table.samples for table in tables])

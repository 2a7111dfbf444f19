"""One model's samples, scaled for the loops, and the limit of float32 for them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpufgt import _color_tables as layout
from gpufgt.color.spaces import Space

# Of the promised 1e-3, this much goes to rounding in the exponents, and the rest to exp and the sum.
_EXPONENT_TOLERANCE = 6e-4
_FLOAT32_ROUNDOFF = 2.0**-24
# Terms this many powers of two below the largest cannot change a sum, however wrong they are.
_NEGLIGIBLE = 48


@dataclass(frozen=True)
class Table:
    """A header and samples, as `gpufgt._color_tables` describes them."""

    header: np.ndarray
    samples: np.ndarray


def build_table(points: np.ndarray, weights: np.ndarray, bandwidth: np.ndarray, space: Space) -> Table:
    """The table of the density with (n, d) `points`, positive `weights` and a (d,) `bandwidth`."""
    centre, scale, samples = np.zeros(3), np.zeros(3), np.zeros((len(points), 4))
    centre[space.channels] = (points.min(axis=0) + points.max(axis=0)) / 2
    scale[space.channels] = math.sqrt(0.5 / math.log(2)) / bandwidth
    samples[:, space.channels] = (points - centre[space.channels]) * scale[space.channels]
    samples[:, 3] = np.log2(weights) - math.log2(weights.max())

    header = np.zeros(layout.HEADER_SIZE)
    header[layout.CENTRE : layout.CENTRE + 3] = centre
    header[layout.SCALE : layout.SCALE + 3] = scale
    kernel_volume = np.prod(bandwidth * math.sqrt(2 * math.pi))
    header[layout.OFFSET] = -math.log((weights / weights.max()).sum() * kernel_volume)
    header[layout.FLOAT32_FLOOR] = float32_floor(math.sqrt(np.square(samples[:, :3]).sum(axis=1).max()))
    header[layout.CONVERSION] = space.conversion
    return Table(header, samples)


def float32_floor(radius: float) -> float:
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

"""Bands of similar scales, and the interpolation of the kernel in the log of the scale within one."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from gpufgt._arrays import Array, namespace, to_host

_WIDEST_BAND = math.log(2)
_WIDTH_STEP = _WIDEST_BAND / 16
_MOST_NODES = 28
_LARGEST_BASIS = 1.3  # no Lagrange polynomial of Chebyshev nodes passes 4 / pi
_GRID_SAFETY = 1.1  # covers the error between the points at which it is measured


@dataclass(frozen=True)
class Band:
    """The points whose scales lie between `low` and `high`, at most a factor of two apart."""

    rows: Array
    scales: Array
    low: float
    high: float

    @property
    def width(self) -> float:
        return math.log(self.high / self.low)


@dataclass(frozen=True)
class ScaleRule:
    """Transforms at `scales`, each within `eps`, whose blend stands for every scale in a band."""

    band: Band
    scales: np.ndarray
    eps: float

    def blends(self) -> Array:
        """(nodes, points): the share of each node's transform for each point of the band."""
        xp = namespace(self.band.scales)
        if len(self.scales) == 1:
            return xp.ones((1, len(self.band.scales)))
        places = xp.log(self.band.scales / self.band.low) * (2 / self.band.width) - 1
        return _lagrange_basis(len(self.scales), places)


def split_into_bands(scales: Array) -> list[Band]:
    """Positive float64 scales (n,), n >= 1, as the fewest bands of equal width that are not empty."""
    xp = namespace(scales)
    logs = xp.log(scales)
    logs -= logs.min()
    spread = float(logs.max())
    count = max(1, math.ceil(spread / _WIDEST_BAND))
    numbers = xp.minimum(xp.floor(logs * (count / spread if spread else 0.0)), count - 1)
    bands = []
    for number in range(count):
        rows = xp.flatnonzero(numbers == number)
        if len(rows):
            members = scales.take(rows)
            bands.append(Band(rows, members, *to_host(xp.stack([members.min(), members.max()])).tolist()))
    return bands


def scale_rule(band: Band, dimensions: int, eps: float, gradient: bool) -> ScaleRule:
    """A rule whose error is within eps times the P of the band's points at its lowest scale.

    Its own eps is 0 if no rule is fine enough.
    """
    if band.low == band.high:
        return ScaleRule(band, np.array([band.low]), eps)
    count = _node_count(math.ceil(band.width / _WIDTH_STEP - 1e-9) or 1, dimensions, eps / 2, gradient)
    ratios = np.exp((chebyshev_nodes(count)[0] + 1) / 2 * band.width)
    # Widening a kernel by a ratio raises its P by at most ratio^d.
    growth = ratios**dimensions * (band.high / band.low / ratios if gradient else 1)
    share = 0.0 if count == _MOST_NODES else eps / 2
    return ScaleRule(band, band.low * ratios, share / (_LARGEST_BASIS * float(growth.sum())))


def chebyshev_nodes(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes on [-1, 1], and for each the factor 1 / prod_j (node - node_j) of its Lagrange polynomial."""
    nodes = np.cos((np.arange(count) + 0.5) * np.pi / count)
    return nodes, 1 / (nodes[:, None] - nodes + np.eye(count)).prod(axis=1)


def _lagrange_basis(count: int, places: Array) -> Array:
    basis, (nodes, scaling) = namespace(places).empty((count, len(places))), chebyshev_nodes(count)
    before: Array = 1.0
    for row, node in enumerate(nodes.tolist()):
        basis[row], before = before * float(scaling[row]), before * (places - node)
    after: Array = 1.0
    for row, node in reversed(list(enumerate(nodes.tolist()))):
        basis[row] *= after
        after = after * (places - node)
    return basis


@lru_cache(maxsize=256)
def _node_count(width_steps: int, dimensions: int, eps: float, gradient: bool) -> int:
    """The fewest nodes that keep one source's error under delta exp(-r^2 / (2 c^2)), with delta c^d <= eps.

    The error depends only on the distance and the scale, so it is measured on a grid of the two.
    """
    width = width_steps * _WIDTH_STEP
    distances = np.linspace(0, 16 * math.exp(width), 192)
    envelopes = math.exp(width) * np.array([[1.1], [1.25], [1.5]])
    allowed = eps / _GRID_SAFETY * np.exp(-0.5 * (distances / envelopes) ** 2) / envelopes**dimensions

    def kernel(places: np.ndarray) -> np.ndarray:
        sharpness = np.exp(-(places[:, None] + 1) * width)
        values = np.exp(-0.5 * sharpness * distances**2)
        return np.stack([values, values * sharpness * distances * math.exp(width)] if gradient else [values])

    for count in range(1, _MOST_NODES):
        # The error swings between the nodes, and peaks close to these places.
        nodes, places = chebyshev_nodes(count)[0], np.cos(np.linspace(0, np.pi, 4 * count + 1))
        basis = _lagrange_basis(count, places)
        error = np.abs(np.einsum("np,knr->kpr", basis, kernel(nodes)) - kernel(places)).max(axis=(0, 1))
        if (error <= allowed).all(axis=1).any():
            return count
    return _MOST_NODES

"""The spaces that a density lives in: how far apart points are, and how much room a kernel covers.

Throughout, `widths` is a NumPy bandwidth for each axis, and a radius is a distance in bandwidths.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy.special import betaincinv, gammainc

from gpufgt._arrays import Array, namespace
from gpufgt.density.profiles import Profile

_CHORD_ROUNDING = 1e-14
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(48)
_NEGLIGIBLE_LOG = -45.0
_PIVOTS = 12
_TRUE_METRICS = ("hamming", "canberra", "jaccard", "rogerstanimoto", "sokalmichener")


@dataclass(frozen=True)
class Norm:
    """Flat space, with the distance (sum_k |x_k| ** p) ** (1 / p) for any p > 0, infinity included."""

    p: float = 2.0

    def radii(self, targets: Array, columns: Array, widths: np.ndarray) -> Array:
        """The radii (m, n) from targets (m, d) to sources (d, n)."""
        # With one width for all axes the factor is a power of two, so a tie on the kernel's edge stays a tie.
        radius = math.frexp(widths[0])[0]
        lengths = self._lengths(_offsets(targets, columns, widths / radius))
        lengths /= radius
        return lengths

    def slopes(self, targets: Array, columns: Array, widths: np.ndarray, radii: Array) -> Iterator[Array]:
        """The derivatives of positive `radii` along each axis of the targets. At a crease, a mean of its sides."""
        xp = namespace(radii)
        if self.p == math.inf:
            longest = self._lengths(_offsets(targets, columns, widths))
            ties = sum(abs(offsets) == longest for offsets in _offsets(targets, columns, widths))
        for offsets, width in zip(_offsets(targets, columns, widths), widths.tolist(), strict=True):
            if self.p == math.inf:
                sizes = (abs(offsets) == longest) / ties
            else:
                sizes = xp.where(offsets == 0, 0.0, abs(offsets / radii) ** (self.p - 1))
            yield xp.copysign(sizes, offsets) / width

    def embed(self, points: Array, sources: Array, widths: np.ndarray) -> tuple[Array, np.ndarray]:
        """Coordinates in which boxes bound the radii, and the size of a bandwidth along each."""
        return points, widths

    def bound(self, sides: np.ndarray, widths: np.ndarray, sign: int) -> np.ndarray:
        """At most (`sign` -1) or at least (1) the radius across boxes with these embedded sides (d, n)."""
        return self._lengths(sides / widths[:, None]) * (1 + sign * 1e-9)

    def log_volume(self, profile: Profile, widths: np.ndarray, scales: Array | None = None) -> Array:
        """The log of a kernel's integral, for each of `scales` if given."""
        dimensions = len(widths)
        ball = dimensions * (math.log(2) + math.lgamma(1 + 1 / self.p)) - math.lgamma(1 + dimensions / self.p)
        volume = ball + profile.log_mass(dimensions) + float(np.log(widths).sum())
        return volume if scales is None else volume + dimensions * namespace(scales).log(scales)

    def deviation(self, profile: Profile, dimensions: int) -> float:
        """The standard deviation along each axis of a kernel of bandwidth one."""
        top, bottom = (sum(math.lgamma(1 + k / self.p) for k in ks) for ks in ((3, dimensions), (1, dimensions + 2)))
        return math.exp((top - bottom + profile.log_mass(dimensions + 2) - profile.log_mass(dimensions)) / 2) / 3**0.5

    def draw_steps(self, random: np.random.RandomState, profile: Profile, shape: tuple[int, int]) -> np.ndarray:
        """Draws (n, d) from a Gaussian, tophat or biweight of bandwidth one. For p = 2 they are scikit-learn's."""
        steps = random.normal(size=shape)
        squares, half = (steps**2).sum(axis=1, keepdims=True), shape[1] / 2
        # Under every norm the Gaussian's squared radius is chi-squared, and its quantile is uniform.
        if profile.rim_power:
            radii = np.sqrt(betaincinv(half, 1 + profile.rim_power, gammainc(half, squares / 2)))
        else:
            radii = gammainc(half, squares / 2) ** (0.5 / half) if profile.compact else np.sqrt(squares)
        if self.p != 2:
            # Coordinates with the density exp(-|x| ** p) favour no direction under the p-norm.
            steps = random.uniform(-1, 1, shape) * (random.gamma(1 + 1 / self.p, size=shape)) ** (1 / self.p)
        return steps * (radii / self._lengths(steps.T.copy())[:, None])

    def _lengths(self, offsets: Iterable[Array]) -> Array:
        """The norm of one array of offsets for each axis, which it overwrites."""
        if self.p == 2:
            squares = reduce(_add, (namespace(each).square(each, out=each) for each in offsets))
            return namespace(squares).sqrt(squares, out=squares)
        sizes = (namespace(each).abs(each, out=each) for each in offsets)
        return reduce(_add if self.p == 1 else self._combine, sizes)

    def _combine(self, first: Array, second: Array) -> Array:
        """The norm of two lengths, with no power that could overflow."""
        xp = namespace(first)
        longer = xp.maximum(first, second)
        if self.p == math.inf:
            return longer
        ratios = xp.minimum(first, second) / xp.clip(longer, 1e-300, 1e308)
        return longer * (1 + ratios**self.p) ** (1 / self.p)


@dataclass(frozen=True)
class Sphere:
    """The unit sphere, with points as (latitude, longitude) and distances in radians. Its methods are `Norm`'s."""

    def radii(self, targets: Array, columns: Array, widths: np.ndarray) -> Array:
        xp = namespace(targets)
        latitudes, half_turns = targets[:, :1], (targets[:, 1:] - columns[1]) / 2
        cosines = xp.cos(latitudes) * xp.cos(columns[0])
        haversines = xp.sin((latitudes - columns[0]) / 2) ** 2 + cosines * xp.sin(half_turns) ** 2
        angles = xp.arcsin(xp.sqrt(xp.clip(haversines, 0.0, 1.0)))
        if (far := haversines > 0.99).any():
            # The arcsine loses half the digits near the antipode, so measure from there.
            rest = xp.sin((latitudes + columns[0]) / 2) ** 2 + cosines * xp.cos(half_turns) ** 2
            angles = xp.where(far, xp.arccos(xp.sqrt(xp.clip(rest, 0.0, 1.0))), angles)
        angles /= widths[0] / 2
        return angles

    def slopes(self, targets: Array, columns: Array, widths: np.ndarray, radii: Array) -> Iterator[Array]:
        xp = namespace(targets)
        latitudes, turns = targets[:, :1], targets[:, 1:] - columns[1]
        north = xp.sin(latitudes - columns[0]) - 2 * xp.sin(latitudes) * xp.cos(columns[0]) * xp.sin(turns / 2) ** 2
        east = xp.cos(columns[0]) * xp.sin(turns)
        sizes = xp.maximum(xp.hypot(north, east), 1e-300)
        yield north / sizes / widths[0]
        yield east / sizes * (xp.cos(latitudes) / widths[0])

    def embed(self, points: Array, sources: Array, widths: np.ndarray) -> tuple[Array, np.ndarray]:
        return self.unit_vectors(points), np.ones(3)

    def unit_vectors(self, places: Array) -> Array:
        """(n, 3), from latitudes and longitudes (n, 2)."""
        xp, (latitudes, longitudes) = namespace(places), places.T
        across = xp.cos(latitudes)
        return xp.stack([across * xp.cos(longitudes), across * xp.sin(longitudes), xp.sin(latitudes)], axis=1)

    def along_axes(self, places: Array, slopes: Array) -> Array:
        """Derivatives (n, 2) along latitude and longitude, from the gradients (n, 3) at the places' unit vectors."""
        xp, (latitudes, longitudes), (x, y, z) = namespace(places), places.T, slopes.T
        cosines, sines, across = xp.cos(longitudes), xp.sin(longitudes), xp.cos(latitudes)
        north = z * across - (x * cosines + y * sines) * xp.sin(latitudes)
        return xp.stack([north, (y * cosines - x * sines) * across], axis=1)

    def bound(self, sides: np.ndarray, widths: np.ndarray, sign: int) -> np.ndarray:
        chords = np.sqrt((sides * sides).sum(axis=0)) + sign * _CHORD_ROUNDING
        return np.arcsin(np.clip(chords / 2, 0, 1)) * (2 / widths[0])

    def log_volume(self, profile: Profile, widths: np.ndarray, scales: Array | None = None) -> Array:
        """The integral of 2 pi sin(angle) K over the angles that the kernel reaches, by Gauss-Legendre's rule."""
        spans = widths[:1] if scales is None else scales * widths[0]
        xp = namespace(spans)
        ends = xp.minimum(spans * profile.reach(_NEGLIGIBLE_LOG), math.pi)
        total = sum(
            weight * xp.exp(profile.log(node * ends / spans)) * (xp.sin(node * ends) / ends)
            for node, weight in zip(((1 + _NODES) / 2).tolist(), _NODE_WEIGHTS.tolist(), strict=True)
        )
        volumes = xp.log(math.pi * total) + 2 * xp.log(ends)
        return float(volumes[0]) if scales is None else volumes

    def draw_near(
        self, random: np.random.RandomState, profile: Profile, centres: np.ndarray, spans: np.ndarray
    ) -> np.ndarray:
        """One draw from a Gaussian or compact kernel at each centre (n, 2), whose bandwidths are `spans` (n,)."""
        angles, rows = np.empty(len(centres)), np.arange(len(centres))
        while len(rows):
            # Draw as in a plane, up to the antipode, and keep the share by which the sphere's circle is shorter.
            shares, span = random.uniform(size=len(rows)), spans[rows]
            if profile.compact:
                angles[rows] = np.minimum(span, math.pi) * np.sqrt(shares)
            else:
                angles[rows] = span * np.sqrt(-2 * np.log1p(shares * np.expm1(-0.5 * (math.pi / span) ** 2)))
            kept = np.sinc(angles[rows] / math.pi) * (profile.inside(angles[rows] / span) if profile.compact else 1.0)
            rows = rows[random.uniform(size=len(rows)) > kept]
        return self.travel(centres, angles, random.uniform(0, 2 * math.pi, len(centres)))

    def travel(self, centres: np.ndarray, angles: np.ndarray, bearings: np.ndarray) -> np.ndarray:
        """The places (n, 2) at these distances and bearings from the centres."""
        latitudes, longitudes = centres.T
        north, east = np.sin(angles) * np.cos(bearings), np.sin(angles) * np.sin(bearings)
        up = np.cos(angles) * np.sin(latitudes) + north * np.cos(latitudes)
        out = np.cos(angles) * np.cos(latitudes) - north * np.sin(latitudes)
        return np.stack([np.arctan2(up, np.hypot(out, east)), longitudes + np.arctan2(east, out)], axis=1)


@dataclass(frozen=True)
class Dissimilarity:
    """A distance that gives space no volume, as one of scikit-learn's `DistanceMetric`s, which run on the host.

    Its kernels are divided by the Euclidean kernel's integral, as in scikit-learn.
    """

    metric: Any
    name: str

    def radii(self, targets: np.ndarray, columns: np.ndarray, widths: np.ndarray) -> np.ndarray:
        distances = self.metric.pairwise(targets, columns.T)
        if self.name == "pyfunc" and not (distances >= 0).all():
            raise ValueError(f"the metric's func must return a distance of zero or more, not {distances.min()}")
        # The Dice and Sokal-Sneath distances between two rows of zeros come as 0 / 0.
        return np.where(np.isnan(distances), 0.0, distances) / widths[0]

    def embed(self, points: np.ndarray, sources: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distances to a few of the sources. By the triangle inequality, none differs by more than the points."""
        pivots = sources[:: -(-len(sources) // _PIVOTS)]
        return self.metric.pairwise(points, pivots), np.ones(len(pivots))

    def bound(self, sides: np.ndarray, widths: np.ndarray, sign: int) -> np.ndarray:
        """Only the lower bound is known."""
        return (sides.max(axis=0) - 1e-9) / widths[0] if sign < 0 else np.full(sides.shape[1], np.inf)

    def log_volume(self, profile: Profile, widths: np.ndarray, scales: Array | None = None) -> Array:
        return EUCLIDEAN.log_volume(profile, widths, scales)


Space = Norm | Sphere | Dissimilarity
EUCLIDEAN = Norm()


def can_prune(space: Space, profile: Profile) -> bool:
    """Whether the space's `embed` and `bound` can rule pairs out under this kernel."""
    return not isinstance(space, Dissimilarity) or (profile.compact and space.name in _TRUE_METRICS)


def _offsets(targets: Array, columns: Array, widths: np.ndarray) -> Iterator[Array]:
    for axis, width in enumerate(widths.tolist()):
        offsets = targets[:, axis, None] - columns[axis]
        offsets *= 1 / width
        yield offsets


def _add(total: Array, more: Array) -> Array:
    total += more
    return total

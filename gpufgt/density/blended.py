"""A fast pass for wide kernels with no edge: a few Gauss transforms, whose result is certified at each target."""

import math

import numpy as np

from gpufgt._arrays import Array, namespace, to_host
from gpufgt._devices import Device
from gpufgt._lazy import lazy
from gpufgt._workloads import log_workload
from gpufgt.density.blends import FLOOR, Blend, fit_blend
from gpufgt.density.profiles import Profile
from gpufgt.transform.core.plain import PlainSum
from gpufgt.transform.tails.peak import peak_bound
from gpufgt.transform.tails.scales import FINEST_PLAIN_EPS
from gpufgt.transform.tails.tree import walk_cost

_BLEND_SHARE, _TRANSFORM_SHARE, _TIP_SHARE = 0.2, 0.3, 0.05  # of rtol
_FAINTEST = 1e-3  # sums down to this share of the typical one should pass
_PROBE_TARGETS, _PROBE_SOURCES = 32, 2048
_WALKED_PAIRS = 2.0  # what a pair of the radial walk costs, in pairs of the Gaussian's
_LEAST_NANOSECONDS = 3e7  # a quicker walk is not worth the fit
_CAP_STEP = 0.25  # radians; the farthest distance is rounded up, so that calls share their blends


class BlendedSum:
    """The sums of `RadialSum`, without scales, in up to three dimensions. On the sphere, points are unit vectors."""

    def __init__(
        self,
        sources: Array,
        weights: Array,
        bandwidth: np.ndarray,
        device: Device,
        profile: Profile,
        *,
        on_sphere: bool,
        logs: bool,
    ) -> None:
        self._sources, self._weights, self._bandwidth, self._device = sources, weights, bandwidth, device
        self._profile, self._turn, self._logs = profile, float(bandwidth[0]) if on_sphere else None, logs

    def evaluate(self, targets: Array, rtol: float, exclude: Array | None) -> tuple[Array, Array] | None:
        """Logs (m,), and the rows at which they are not sure to be within `rtol`. None if the walk costs less."""
        if (plan := self._plan(targets, rtol)) is None:
            return None
        xp, (blend, allowance), (log_heaviest, heights) = self._device.xp, plan, self._heights
        sums, errors = xp.zeros((2, len(targets)))
        errors += blend.tolerance * FLOOR * float(heights.sum())
        for width, height, slack in zip(*(each.tolist() for each in blend[:3]), strict=True):
            bandwidth, size = abs(width) * self._bandwidth, abs(height) + slack
            peak = peak_bound(self._sources, heights, bandwidth, self._device)
            if size * peak <= allowance:
                errors += size * peak
                continue
            eps = min(max(allowance / (size * peak), FINEST_PLAIN_EPS), 1e-2)
            plain = PlainSum(self._sources, heights[:, None], bandwidth, eps, "auto", self._device, reused=False)
            values = plain.evaluate(targets if width > 0 else -targets)[:, 0]
            sums += height * values
            errors += slack * values + eps * size * peak
        errors += blend.tolerance * (abs(sums) + errors)
        if exclude is not None:
            own = self._sources[exclude]
            sums -= heights[exclude] * xp.exp(self._profile.log(self._radii(targets - own, targets + own)))
        rest = xp.flatnonzero(~(sums >= errors * (1 + 1 / rtol)))
        sums[rest] = 1.0
        return xp.log(sums) + log_heaviest, rest

    @np.errstate(over="ignore")
    def _plan(self, targets: Array, rtol: float) -> tuple[Blend, float] | None:
        """The blend, and the error allowed to each of its transforms. They are judged from a few of the pairs."""
        device, (count, dimensions) = self._device, self._sources.shape

        def walk(share: float) -> float:
            return walk_cost(device, dimensions, len(targets), _WALKED_PAIRS * share * count * len(targets))

        def transforms(terms: int) -> float:
            return 1e9 * log_workload(count, len(targets), dimensions, repeats=terms).seconds(device.machine.prices())

        if walk(1.0) < max(_LEAST_NANOSECONDS, transforms(2)):
            return None
        # The probes start one row apart, so that a target seldom meets itself.
        rows = slice(1, None, -(-count // _PROBE_SOURCES))
        probes, sources = to_host(targets[:: -(-len(targets) // _PROBE_TARGETS)])[:, None], to_host(self._sources[rows])
        radii, heights = self._radii(probes - sources, probes + sources), to_host(self._heights[1][rows])
        kernel = np.exp(self._profile.log(radii))
        # A target beside a source has at least that source's term. The walk meets the terms that could matter together.
        least = 0.5 * float(self._heights[1].mean())
        sums = np.maximum(kernel @ heights * (count / len(heights)), least)
        share = float((kernel * (2 * count * least) > rtol * sums[:, None]).mean())
        if walk(share) < max(_LEAST_NANOSECONDS, transforms(2)):
            return None
        typical = float(np.quantile(sums, 0.25))
        tip = _round_down(_TIP_SHARE * rtol * max(typical / (2 * least), 1.0))
        spread = _round_down(min(max(float(np.quantile(radii, 0.25)), 1e-6), 1.0))
        surface = dimensions - (self._turn is not None)
        blend = fit_blend(self._profile, _BLEND_SHARE * rtol, tip, spread, surface, self._turn, self._farthest(targets))
        if blend.tolerance > 2 * _BLEND_SHARE * rtol or walk(share) < transforms(len(blend.widths)):
            return None
        return blend, _TRANSFORM_SHARE * rtol * max(_FAINTEST * typical, least) / len(blend.widths)

    @np.errstate(over="ignore")
    def _radii(self, offsets: Array, totals: Array) -> Array:
        """Distances in bandwidths, from the differences of points (..., d) and, for unit vectors, their sums."""
        xp = namespace(offsets)
        if self._turn is None:
            return xp.sqrt(((offsets / xp.asarray(self._bandwidth)) ** 2).sum(axis=-1))
        return 2 / self._turn * xp.arctan2(*(xp.sqrt((each * each).sum(axis=-1)) for each in (offsets, totals)))

    def _farthest(self, targets: Array) -> float:
        """A bound, in bandwidths, on the distance of any target from any source."""
        if self._turn is None:
            return math.inf
        middle = to_host(self._sources[:: -(-len(self._sources) // _PROBE_SOURCES)]).sum(axis=0)
        middle = middle / np.linalg.norm(middle) if middle.any() else np.eye(3)[0]
        x, y, z = middle.tolist()
        cosines = ((each[:, 0] * x + each[:, 1] * y + each[:, 2] * z).min() for each in (self._sources, targets))
        angle = sum(math.acos(min(max(float(cosine), -1.0), 1.0)) for cosine in cosines)
        return min(math.ceil(angle / _CAP_STEP + 1e-6) * _CAP_STEP, math.pi) / self._turn

    @lazy
    def _heights(self) -> tuple[float, Array]:
        """The log of the heaviest weight, and the weights over it. The blend's floor covers any that underflow."""
        heaviest = float(self._weights.max())
        if self._logs:
            return heaviest, self._device.xp.exp(self._weights - heaviest)
        return math.log(heaviest), self._weights / heaviest


def _round_down(value: float) -> float:
    """To a power of four, so that calls share their blends."""
    return 4.0 ** math.floor(math.log(value, 4))

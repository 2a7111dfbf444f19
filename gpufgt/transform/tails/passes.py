"""Fast passes: sums at all targets with a known absolute error, whose logs are certified where that error is small."""

import math
from typing import NamedTuple

import numpy as np

from gpufgt._arrays import Array, to_host
from gpufgt._lazy import lazy
from gpufgt._plan.estimate import transform_seconds
from gpufgt._plan.lattice import AXES
from gpufgt._plan.planner import direct_cost
from gpufgt.transform.core.plain import PlainSum
from gpufgt.transform.tails.log_domain import TRIAL_TARGETS, LogDomain
from gpufgt.transform.tails.peak import peak_bound
from gpufgt.transform.tails.scales import FINEST_PLAIN_EPS, ScaledSum
from gpufgt.transform.tails.slabs import Slabs
from gpufgt.transform.tails.terms import Terms

_FEWEST_SOURCES_FOR_FAST_PASS = {1: 64, 2: 128, 3: 1000}  # by dimension
_UNEVEN_HEIGHTS = 0.01
"""With a mean height below this, a few sources hold the peak, and the plain pass may be of use only near them."""
_SLAB_POINTS = 20
"""Slabs are considered once the pairs cost as much as this many transforms in three dimensions."""
_FINEST_STENCIL_EPS = 1.5e-11
_FINEST_SCALED_RTOL = 5e-11  # below this a blend certifies few targets


class _FastPass(NamedTuple):
    """Sums (m, 1 [+ d]), and the most by which each can err."""

    sums: Array
    error: Array | float


class FastPasses:
    """Work on the sources is kept for later calls. `domain` gives the trial logs by which a pass is chosen."""

    def __init__(self, terms: Terms, domain: LogDomain) -> None:
        self._terms, self._domain, self._bandwidth, self._device = terms, domain, terms.bandwidth, terms.device
        self._last_plain: dict[float, PlainSum] = {}

    def logs(
        self,
        targets: Array,
        rtol: float,
        gradient: bool,
        exclude: Array | None,
        target_scales: Array | None,
        floor: Array | None,
    ) -> tuple[Array, Array] | None:
        """As `LogSum.evaluate`, with the rows at which the logs cannot be trusted. None if no pass pays."""
        # The pass should certify a sum of half an average weight, as at a target with a source on top of it.
        # A sum without that source is smaller, and so is a floor, which is a part of such a sum.
        least = 0.5 * (1.0 if exclude is None else 0.1) * (1.0 if floor is None else 0.1)
        fast = self._fast_pass(targets, rtol, least, gradient, exclude, target_scales)
        if fast is None:
            return None
        if exclude is not None:
            fast.sums[...] -= self._own_terms(targets, exclude, target_scales, gradient)
        return self._certify(fast, rtol, floor)

    @lazy
    def _log_heaviest(self) -> float:
        return self._heaviest if self._terms.logs else math.log(self._heaviest) if self._heaviest else -math.inf

    @lazy
    def _heaviest(self) -> float:
        return float(self._terms.weights.max())

    @lazy
    def _heights(self) -> Array:
        """The weights over the heaviest, which keeps the fast pass clear of overflow and underflow."""
        if self._terms.logs:
            return self._device.xp.exp(self._terms.weights - self._heaviest)
        return self._terms.weights if self._heaviest == 1 else self._terms.weights / self._heaviest

    @lazy
    def _mean_height(self) -> float:
        return float(self._heights.mean())

    @lazy
    def _peak(self) -> float:
        return peak_bound(self._terms.sources, self._heights, self._bandwidth, self._device)

    @lazy
    def _scaled(self) -> ScaledSum:
        heights = self._heights[:, None]
        return ScaledSum(self._terms.sources, heights, self._bandwidth, "auto", self._device, self._terms.scales)

    def _fast_pass(
        self,
        targets: Array,
        rtol: float,
        least: float,
        gradient: bool,
        exclude: Array | None,
        target_scales: Array | None,
    ) -> _FastPass | None:
        """Sums of the heights, within rtol of `least` mean heights if possible. None if no transform pays."""
        count, dimensions = self._terms.sources.shape
        fewest = _FEWEST_SOURCES_FOR_FAST_PASS[min(dimensions, AXES)]
        if rtol < 10 * FINEST_PLAIN_EPS or count < fewest or self._log_heaviest == -math.inf:
            return None
        wanted_error = rtol * least * self._mean_height
        if self._terms.scales is not None or target_scales is not None:
            return self._scaled_pass(targets, rtol, wanted_error, gradient, target_scales)

        if dimensions > AXES:
            return self._pass_in_many_dimensions(targets, rtol, wanted_error, gradient, exclude)
        eps = max(wanted_error / self._peak, FINEST_PLAIN_EPS)
        if _FINEST_STENCIL_EPS / 10 < eps < _FINEST_STENCIL_EPS and self._device.machine.numpy_serves("boxes", 0.05):
            eps = _FINEST_STENCIL_EPS  # A few more targets are left over, and the loops of series need not load.
        is_doubtful = self._terms.logs and self._mean_height < _UNEVEN_HEIGHTS and len(targets) >= 16 * TRIAL_TARGETS
        if is_doubtful and self._certified_share(self._domain.trial(targets, exclude)[1], rtol, eps) < 0.2:
            return None
        return self._plain_pass(targets, eps, gradient)

    def _plain_pass(self, targets: Array, eps: float, gradient: bool) -> _FastPass:
        sums = self._plain(eps).evaluate(targets, gradient=gradient)
        return _FastPass(sums.reshape(len(targets), -1), eps * self._peak)

    def _plain(self, eps: float) -> PlainSum:
        if (kept := self._last_plain.get(eps)) is None:
            method = "auto" if len(self._bandwidth) <= AXES else "direct"
            kept = PlainSum(self._terms.sources, self._heights[:, None], self._bandwidth, eps, method, self._device)
            self._last_plain = dict([*self._last_plain.items(), (eps, kept)][-2:])  # with a floor, and without
        return kept

    def _pass_in_many_dimensions(
        self, targets: Array, rtol: float, wanted_error: float, gradient: bool, exclude: Array | None
    ) -> _FastPass | None:
        """Slabs or a direct sum if, on a few trial targets, it saves more of the tree's time than it takes."""
        (count, dimensions), costs = self._terms.sources.shape, self._device.machine.prices()
        if len(targets) < 16 * TRIAL_TARGETS or self._domain.scan_pays(len(targets), rtol):
            return None
        pairs, outputs = count * len(targets), 1 + gradient * dimensions
        walk = pairs * self._device.tails.route_prices(dimensions).walked_pair * (1 + gradient)
        direct = direct_cost(costs, 0.0, dimensions, outputs, pairs)
        slab = 1e9 * transform_seconds(costs, count, len(targets), AXES, 1 + gradient * AXES, rtol / 1000)
        may_cut = dimensions == AXES + 1 and _SLAB_POINTS * slab < walk
        if not may_cut and walk < direct:
            return None

        trials, logs = self._domain.trial(targets, exclude)
        walk *= self._domain.tree.walked_share(trials, logs, rtol)
        if may_cut and _SLAB_POINTS * slab < walk:
            # Nearly all the targets should pass, and the rest have few pairs that matter.
            lowest = math.exp(np.sort(to_host(logs))[len(logs) // 8] - self._log_heaviest - 1)
            eps = min(max(rtol * lowest / self._peak, 3 * FINEST_PLAIN_EPS), rtol)
            terms = self._terms.sources, self._heights, self._bandwidth, self._device
            slabs = Slabs(*terms, targets, rtol, eps, self._peak, gradient)
            if 1e9 * slabs.seconds() < min(walk * self._certified_share(logs, rtol, eps), direct):
                sums = slabs.sums()
                return _FastPass(sums, eps * self._peak + slabs.relative_error * sums[:, 0])
        eps = max(wanted_error / self._peak, FINEST_PLAIN_EPS)
        pays = direct < walk * self._certified_share(logs, rtol, eps)
        return self._plain_pass(targets, eps, gradient) if pays else None

    def _certified_share(self, logs: Array, rtol: float, eps: float) -> float:
        return float((logs > math.log(eps * self._peak / rtol) + self._log_heaviest).mean())

    def _scaled_pass(
        self, targets: Array, rtol: float, wanted_error: float, gradient: bool, target_scales: Array | None
    ) -> _FastPass | None:
        if len(self._bandwidth) > AXES or (self._terms.scales is not None and target_scales is not None):
            return None
        if rtol < _FINEST_SCALED_RTOL or self._domain.scan_pays(len(targets), rtol):  # every band would build a tree
            return None
        return _FastPass(*self._scaled.bounded_sums(targets, wanted_error, gradient, target_scales))

    def _certify(self, fast: _FastPass, rtol: float, floor: Array | None) -> tuple[Array, Array]:
        """The logs of a fast pass, and the rows at which they cannot be trusted."""
        xp, sums, values = self._device.xp, fast.sums, fast.sums[:, 0]
        least = fast.error * (1 + 1 / rtol)
        if floor is not None:
            # A sum that is lost in the error must still have a log, and a quotient that gives its slope back.
            xp.maximum(values, 1e-6 * fast.error, out=values)
            least = least - xp.exp(xp.minimum(floor - self._log_heaviest, 700.0))
        rest = xp.flatnonzero(~(values >= least))
        values[rest] = 1.0
        sums[:, 1:] /= sums[:, :1]
        xp.log(values, out=values)
        values += self._log_heaviest
        return (sums if sums.shape[1] > 1 else values), rest

    def _own_terms(self, targets: Array, rows: Array, target_scales: Array | None, gradient: bool) -> Array:
        """What source `rows[i]` adds to the fast pass at target i."""
        xp = self._device.xp
        sharpness = 1.0 if self._terms.scales is None else self._terms.scales[rows] ** -2
        sharpness = sharpness if target_scales is None else sharpness / target_scales**2
        offsets = [
            (self._terms.sources[:, axis][rows] - targets[:, axis]) / width
            for axis, width in enumerate(self._bandwidth.tolist())
        ]
        with np.errstate(over="ignore"):
            terms = [self._heights[rows] * xp.exp(-0.5 * sharpness * sum(offset**2 for offset in offsets))]
        if gradient:
            terms += [
                terms[0] * sharpness * offsets[axis] / width for axis, width in enumerate(self._bandwidth.tolist())
            ]
        return xp.stack(terms, axis=1)

"""The logarithm of a Gauss transform, with a relative error bound at every target.

A fast pass sums at all targets with a known absolute error. Wherever the sum is large enough for that to be
a small share of it, its log is certified. The other targets are summed in the log domain: a few by a scan of
all the sources, and more by a tree.
"""

import math
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device
from gpufgt._lazy import lazy
from gpufgt._plan.lattice import AXES
from gpufgt._plan.piles import Pile, piles_of_targets
from gpufgt._plan.sample import Sample, take_sample
from gpufgt.transform.core.pairs import TINY_PAIRS, Pairs
from gpufgt.transform.core.piles import by_piles
from gpufgt.transform.core.plain import PlainSum
from gpufgt.transform.tails import tilted
from gpufgt.transform.tails.peak import peak_bound
from gpufgt.transform.tails.piles import logs_at_pile
from gpufgt.transform.tails.scales import FINEST_PLAIN_EPS, ScaledSum
from gpufgt.transform.tails.scan import scan_log_sums, scan_pays
from gpufgt.transform.tails.small_card import Chunks, Staged, gradients_in_chunks, logs_in_chunks
from gpufgt.transform.tails.tree import Tree, walk_cost

EXACT_PAIRS = 1_000_000
"""Up to here the exact sum takes about a millisecond, so every rtol gets it."""

_LOOSEST_RTOL = 0.1
_FEWEST_SOURCES_FOR_FAST_PASS = {1: 64, 2: 128, 3: 1000}  # by dimension
_FEWEST_SOURCES_FOR_CELLS, _FEWEST_TARGETS_FOR_CELLS = 128, 256
_CELLS_FIXED_NANOSECONDS = 1e7
_EXACT_CALLS = 64
"""Exact sums are mostly small calls that an optimiser repeats, so a tree is priced as if this many shared it."""
_TRIAL_TARGETS = 32
_DIRECT_PAIR_COST = 0.5  # relative to a pair in the tree
_BLEND_LOSS = 60
"""A blend of scales within eps needs plain transforms within about eps / (60 * 2^d): see `bands.scale_rule`."""


class _FastPass(NamedTuple):
    """Sums (m, 1 [+ d]), and the most by which each can err."""

    sums: Array
    error: Array | float


def check_rtol(rtol: Any) -> float:
    """The tolerance of a log."""
    if isinstance(rtol, bool) or not isinstance(rtol, Real):
        raise TypeError(f"rtol must be a number, not {type(rtol).__name__}")
    if not 0 <= float(rtol) < math.inf:
        raise ValueError(f"rtol must be finite and not negative, not {rtol}")
    return float(rtol)


def working_rtol(rtol: float, pairs: int) -> float:
    """The tolerance to which a call of so many pairs is summed."""
    return min(rtol, _LOOSEST_RTOL) if pairs > EXACT_PAIRS else 0.0


class LogSum:
    """log sum_j w_j exp(-1/2 |(t - s_j) / bandwidth|^2 / scale_j^2), with no normalisation.

    Takes checked arrays on `device`, which must not change afterwards: sources (n, d), float32 or float64,
    non-negative weights (n,), a float64 NumPy bandwidth (d,) and positive source scales (n,). With `logs`
    the weights are natural logs. Source work is done on first use and kept. Call it inside `device.scope()`.

    A tree is priced as if so many `calls` shared it, built or not, so that no result depends on the calls before.
    """

    def __init__(
        self,
        sources: Array,
        weights: Array,
        bandwidth: np.ndarray,
        device: Device,
        source_scales: Array | None = None,
        *,
        logs: bool = False,
        calls: int = 2,
    ) -> None:
        self._sources, self._weights = (device.asarray(sources, np.float64), device.asarray(weights, np.float64))
        self._scales = None if source_scales is None else device.asarray(source_scales, np.float64)
        self._bandwidth, self._device, self._logs, self._calls = bandwidth, device, logs, calls
        self._last_plain: dict[float, PlainSum] = {}
        self._original: LogSum | None = None

    def with_weights(self, weights: Array, *, logs: bool = False) -> "LogSum":
        """The sum over the same sources with other weights. The two share the work of building a tree."""
        other = LogSum(self._sources, weights, self._bandwidth, self._device, self._scales, logs=logs)
        other._calls, other._original = self._calls, self._original or self
        return other

    def evaluate(
        self,
        targets: Array,
        rtol: float = 1e-6,
        *,
        gradient: bool = False,
        exclude: Array | None = None,
        target_scales: Array | None = None,
        floor: Array | None = None,
    ) -> Array:
        """The log within `rtol` (0 for the exact sum) as float64 (m,); -inf only for an empty sum.

        With `gradient` the result is (m, 1 + d): the log, then its gradient g, each axis within
        rtol * (1 / bandwidth + |g|), for the narrowest scaled bandwidth. Without scales, the Gaussian
        mean-shift step is g * bandwidth**2. `exclude`, integers (m,), names one source to leave out at
        each target. A sum that will be added to a larger one needs fewer digits: given the logs `floor` (m,), it
        may err by rtol times itself plus exp(floor).
        """
        xp, targets = self._device.xp, self._device.asarray(targets, np.float64)
        if target_scales is not None:
            target_scales = self._device.asarray(target_scales, np.float64)
        pairs = len(targets) * len(self._sources)
        if pairs == 0:
            logs = xp.zeros((len(targets), 1 + targets.shape[1]))
            logs[:, 0] = -np.inf
            return logs if gradient else logs[:, 0].copy()
        everything = Pairs(self._sources, targets, self._bandwidth, self._scales, target_scales)
        is_staged, outputs = isinstance(self._device, Staged), 1 + gradient * targets.shape[1]
        if pairs <= TINY_PAIRS or (not is_staged and everything.serve(self._device, "sums", outputs)):
            return everything.log_sums(self._log_weights, gradient, exclude)
        if is_staged:
            wanted = targets, min(rtol, _LOOSEST_RTOL), exclude, target_scales
            if not gradient:
                return logs_in_chunks(self._chunks, *wanted)
            narrowest = self._bandwidth * (1.0 if self._scales is None else self._scales.min())
            return gradients_in_chunks(self._chunks, narrowest, *wanted)

        rtol = working_rtol(rtol, pairs)
        # The pass should certify a sum of half an average weight, as at a target with a source on top of it.
        # A sum without that source is smaller, and so is a floor, which is a part of such a sum.
        least = 0.5 * (1.0 if exclude is None else 0.1) * (1.0 if floor is None else 0.1)
        fast = self._fast_pass(targets, rtol, least, gradient, exclude, target_scales)
        if fast is None:
            return self._walk(targets, rtol, gradient, exclude, target_scales)
        if exclude is not None:
            fast.sums[...] -= self._own_terms(targets, exclude, target_scales, gradient)
        logs, rest = self._certify(fast, rtol, floor)
        if len(rest):
            exclude, target_scales = (None if rows is None else rows[rest] for rows in (exclude, target_scales))
            logs[rest] = self._walk(targets.take(rest, axis=0), rtol, gradient, exclude, target_scales)
        return logs

    @lazy
    def _tree(self) -> Tree:
        if self._original is not None:
            return self._original._tree.with_weights(self._weights, logs=self._logs)
        return Tree(self._sources, self._weights, self._bandwidth, self._device, self._scales, logs=self._logs)

    @lazy
    def _chunks(self) -> "Chunks[LogSum]":
        assert isinstance(self._device, Staged)
        card, bandwidth, logs = self._device.card, self._bandwidth, self._logs

        def build(sources: Array, weights: Array, scales: Array | None) -> LogSum:
            return LogSum(sources, weights, bandwidth, card, scales, logs=logs)

        return Chunks(card, build, self._sources, self._weights, self._scales)

    @lazy
    def _log_weights(self) -> Array:
        with np.errstate(divide="ignore"):
            return self._weights if self._logs else self._device.xp.log(self._weights)

    @lazy
    def _log_heaviest(self) -> float:
        return self._heaviest if self._logs else math.log(self._heaviest) if self._heaviest else -math.inf

    @lazy
    def _heaviest(self) -> float:
        return float(self._weights.max())

    @lazy
    def _heights(self) -> Array:
        """The weights over the heaviest, which keeps the fast pass clear of overflow and underflow."""
        if self._logs:
            return self._device.xp.exp(self._weights - self._heaviest)
        return self._weights if self._heaviest == 1 else self._weights / self._heaviest

    @lazy
    def _mean_height(self) -> float:
        return float(self._heights.mean())

    @lazy
    def _peak(self) -> float:
        return peak_bound(self._sources, self._heights, self._bandwidth, self._device)

    @lazy
    def _scaled(self) -> ScaledSum:
        heights = self._heights[:, None]
        return ScaledSum(self._sources, heights, self._bandwidth, "auto", self._device, self._scales)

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
        count, dimensions = self._sources.shape
        fewest = _FEWEST_SOURCES_FOR_FAST_PASS[min(dimensions, AXES)]
        if rtol < 10 * FINEST_PLAIN_EPS or count < fewest or self._log_heaviest == -math.inf:
            return None
        wanted_error = rtol * least * self._mean_height
        if self._scales is not None or target_scales is not None:
            return self._scaled_pass(targets, rtol, wanted_error, gradient, target_scales)

        eps = max(wanted_error / self._peak, FINEST_PLAIN_EPS)
        if dimensions > AXES and not self._direct_sum_pays(targets, rtol, eps, exclude):
            return None
        sums = self._plain(eps).evaluate(targets, gradient=gradient)
        return _FastPass(sums.reshape(len(targets), -1), eps * self._peak)

    def _plain(self, eps: float) -> PlainSum:
        if (kept := self._last_plain.get(eps)) is None:
            method = "auto" if len(self._bandwidth) <= AXES else "direct"
            kept = PlainSum(self._sources, self._heights[:, None], self._bandwidth, eps, method, self._device)
            self._last_plain = dict([*self._last_plain.items(), (eps, kept)][-2:])  # with a floor, and without
        return kept

    def _direct_sum_pays(self, targets: Array, rtol: float, eps: float, exclude: Array | None) -> bool:
        """Whether, on a few trial targets, it saves more of the tree's time than it takes."""
        if len(targets) < 16 * _TRIAL_TARGETS or self._scan_pays(len(targets), rtol):
            return False
        rows = slice(None, None, len(targets) // _TRIAL_TARGETS)
        logs = self._tree.log_sums(targets[rows], _LOOSEST_RTOL, exclude=None if exclude is None else exclude[rows])
        lowest = math.log(eps * self._peak / rtol) + self._log_heaviest
        return float((logs > lowest).mean()) * self._tree.visited_share(targets, rtol) > _DIRECT_PAIR_COST

    def _scaled_pass(
        self, targets: Array, rtol: float, wanted_error: float, gradient: bool, target_scales: Array | None
    ) -> _FastPass | None:
        dimensions = len(self._bandwidth)
        if dimensions > AXES or (self._scales is not None and target_scales is not None):
            return None
        if self._scan_pays(len(targets), rtol):  # every band would build a tree
            return None
        bands = 1 if self._scales is None else len(self._scaled.source_bands)
        finest = FINEST_PLAIN_EPS * _BLEND_LOSS * 2**dimensions * bands
        if finest > rtol / 10:
            return None
        peak = self._scaled.error_scale(target_scales)
        eps = max(wanted_error / float(peak.max()), finest)
        sums = self._scaled.evaluate(targets, eps, gradient=gradient, target_scales=target_scales)
        return _FastPass(sums.reshape(len(targets), -1), eps * peak)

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
        sharpness = 1.0 if self._scales is None else self._scales[rows] ** -2
        sharpness = sharpness if target_scales is None else sharpness / target_scales**2
        offsets = [
            (self._sources[:, axis][rows] - targets[:, axis]) / width
            for axis, width in enumerate(self._bandwidth.tolist())
        ]
        with np.errstate(over="ignore"):
            terms = [self._heights[rows] * xp.exp(-0.5 * sharpness * sum(offset**2 for offset in offsets))]
        if gradient:
            terms += [
                terms[0] * sharpness * offsets[axis] / width for axis, width in enumerate(self._bandwidth.tolist())
            ]
        return xp.stack(terms, axis=1)

    def _scan_pays(self, target_count: int, rtol: float) -> bool:
        calls = self._calls if rtol else max(self._calls, _EXACT_CALLS)
        return scan_pays(self._device, len(self._sources), target_count, len(self._bandwidth), calls)

    def _piles_among(self, targets: Array) -> list[Pile]:
        ours, theirs = (Sample(take_sample(points), len(points)) for points in (self._sources, targets))
        return piles_of_targets(ours, theirs, self._bandwidth)

    def _lower(self, rtol: float, sources: Array, log_weights: Array, bandwidth: np.ndarray, targets: Array) -> Array:
        return LogSum(sources, log_weights, bandwidth, self._device, logs=True, calls=1).evaluate(targets, rtol)

    def _walk(
        self, targets: Array, rtol: float, gradient: bool, exclude: Array | None, target_scales: Array | None
    ) -> Array:
        count, dimensions = self._sources.shape
        everything = Pairs(self._sources, targets, self._bandwidth, self._scales, target_scales)
        if everything.serve(self._device, "tails", 1 + gradient * dimensions):
            return everything.log_sums(self._log_weights, gradient, exclude)
        is_plain = not gradient and self._scales is None and target_scales is None and exclude is None
        if is_plain and len(targets) >= _FEWEST_TARGETS_FOR_CELLS and (piles := self._piles_among(targets)):
            at_pile = partial(
                logs_at_pile, self._sources, self._log_weights, self._bandwidth, partial(self._lower, rtol)
            )
            elsewhere = partial(self._walk, rtol=rtol, gradient=False, exclude=None, target_scales=None)
            return by_piles(targets, piles, at_pile, elsewhere, self._device.xp.empty(len(targets)))
        options: dict[str, Any] = {"gradient": gradient, "exclude": exclude, "target_scales": target_scales}
        if self._scan_pays(len(targets), rtol):
            sources = self._sources, self._log_weights, self._bandwidth, self._scales
            return scan_log_sums(self._device, *sources, targets, rtol, **options)
        if (
            all(option is None for option in (self._scales, target_scales, exclude))
            and dimensions <= AXES
            and rtol >= tilted.FINEST_RTOL
            and count >= _FEWEST_SOURCES_FOR_CELLS
            and len(targets) >= _FEWEST_TARGETS_FOR_CELLS
            and walk_cost(self._device, dimensions, len(targets), count * len(targets)) > _CELLS_FIXED_NANOSECONDS
        ):
            return tilted.tilted_log_sums(self._tree, targets, rtol, gradient)
        return self._tree.log_sums(targets, rtol, **options)

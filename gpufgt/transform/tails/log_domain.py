"""Log sums that never leave the log domain, and so hold in any tail: by a scan, by tilted cells or by the tree."""

from typing import Any

from gpufgt._arrays import Array
from gpufgt._lazy import lazy
from gpufgt._plan.lattice import AXES
from gpufgt.transform.tails import tilted
from gpufgt.transform.tails.scan import MOST_DIMENSIONS, scan_log_sums, scan_pays
from gpufgt.transform.tails.terms import LOOSEST_RTOL, Terms
from gpufgt.transform.tails.tree import Tree, walk_cost

TRIAL_TARGETS = 32

_FEWEST_SOURCES_FOR_CELLS, _FEWEST_TARGETS_FOR_CELLS = 128, 256
_CELLS_FIXED_NANOSECONDS = 1e7
_SCAN_LEAD = 4  # a scan's price leaves out the pairs that matter, so it must win by this much
_EXACT_CALLS = 64
"""Exact sums are mostly small calls that an optimiser repeats, so a tree is priced as if this many shared it."""


class LogDomain:
    """A tree is priced as if so many `calls` shared it. An `original` over the same points lends its own."""

    def __init__(self, terms: Terms, calls: int, original: "LogDomain | None") -> None:
        self._terms, self._calls, self._original = terms, calls, original
        self._bandwidth, self._device = terms.bandwidth, terms.device

    def logs(
        self, targets: Array, rtol: float, gradient: bool, exclude: Array | None, target_scales: Array | None
    ) -> Array:
        """As `LogSum.evaluate`, by the cheapest route."""
        terms = self._terms
        options: dict[str, Any] = {"gradient": gradient, "exclude": exclude, "target_scales": target_scales}
        if self.scan_pays(len(targets), rtol) or self._tree_skips_little(targets, rtol, exclude):
            sources = terms.sources, terms.log_weights, terms.bandwidth, terms.scales
            return scan_log_sums(self._device, *sources, targets, rtol, **options)
        if all(option is None for option in (terms.scales, target_scales, exclude)) and self._cells_pay(targets, rtol):
            return tilted.tilted_log_sums(self.tree, targets, rtol, gradient)
        return self.tree.log_sums(targets, rtol, **options)

    @lazy
    def tree(self) -> Tree:
        terms = self._terms
        if self._original is not None:
            return self._original.tree.with_weights(terms.weights, logs=terms.logs)
        return Tree(terms.sources, terms.weights, terms.bandwidth, terms.device, terms.scales, logs=terms.logs)

    def trial(self, targets: Array, exclude: Array | None) -> tuple[Array, Array]:
        """A few of the targets, and rough logs at them."""
        rows = slice(None, None, max(len(targets) // TRIAL_TARGETS, 1))
        trials = self._device.asarray(targets[rows])
        return trials, self.tree.log_sums(trials, LOOSEST_RTOL, exclude=None if exclude is None else exclude[rows])

    def scan_pays(self, target_count: int, rtol: float) -> bool:
        calls = self._calls if rtol else max(self._calls, _EXACT_CALLS)
        return scan_pays(self._device, len(self._terms.sources), target_count, len(self._bandwidth), calls)

    def _tree_skips_little(self, targets: Array, rtol: float, exclude: Array | None) -> bool:
        """Whether, in many dimensions, a scan that drops most pairs in float32 beats a walk that must meet them."""
        dimensions = len(self._bandwidth)
        prices = self._device.tails.route_prices(dimensions)
        scan = _SCAN_LEAD * prices.scan_pair
        if not AXES < dimensions <= MOST_DIMENSIONS or not rtol or prices.walked_pair < scan:
            return False
        return prices.walked_pair * self.tree.walked_share(*self.trial(targets, exclude), rtol) > scan

    def _cells_pay(self, targets: Array, rtol: float) -> bool:
        (count, dimensions), machine = self._terms.sources.shape, self._device.machine
        if (
            dimensions > AXES
            or rtol < tilted.FINEST_RTOL
            or count < _FEWEST_SOURCES_FOR_CELLS
            or len(targets) < _FEWEST_TARGETS_FOR_CELLS
            or walk_cost(self._device, dimensions, len(targets), count * len(targets)) <= _CELLS_FIXED_NANOSECONDS
        ):
            return False
        if machine.has_loaded("cells"):
            return True
        # Until they are loaded the tree serves. A target meets the sources in reach or, from afar, those on a face.
        pairs = len(targets) * (count * self.tree.visited_share(targets, rtol) + count ** (1 - 1 / dimensions))
        seconds = 1e-9 * walk_cost(self._device, dimensions, len(targets), pairs)
        return not machine.numpy_serves("cells", seconds)

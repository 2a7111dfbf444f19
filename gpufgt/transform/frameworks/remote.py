"""The shares of a few targets that lie extremely far from all the sources of a log-sum.

Elsewhere a share is exp(exponent - log), and those two are rounded apart. A hundred million bandwidths out, each errs
by about one. Here the terms are divided by their own total, so the shares add up to one however far the target is.
"""

import math
from dataclasses import dataclass

import numpy as np

from gpufgt._arrays import Array, namespace
from gpufgt._layouts.sums import FARTHEST_GAP
from gpufgt._layouts.tails import LOWEST

_MOST_ROWS, _CHEAP_PAIRS = 32, 1 << 20
"""Each of these targets meets every source, so there are no more than the first, or than the second allows."""
_WORST_ROUNDING = 1e-4
"""Targets whose shares would round by more are all taken, however long that takes."""
_BLOCK_VALUES = 1 << 20


@dataclass
class RemoteTargets:
    """Some `rows` of the targets (..., m, d), against the sources (..., n, d) and their log-weights (..., n, k)."""

    sources: Array
    targets: Array
    log_weights: Array
    widths: Array
    rows: Array
    row_pairs: int
    """The pairs of one row, in all clouds and columns."""

    @classmethod
    def among(
        cls, sources: Array, targets: Array, log_weights: Array, widths: Array, logs: Array, rtol: float
    ) -> "RemoteTargets | None":
        """The farthest of those whose exponents may round by more than `rtol`, given their `logs` (..., m, k)."""
        if not (logs.size and log_weights.size):
            return None
        xp, heaviest = namespace(logs), log_weights.max(axis=-2, keepdims=True)
        depths = heaviest - xp.where(logs > -np.inf, logs, -LOWEST)  # An empty sum has no shares.
        if not (depths > (limit := rtol * 2.0**52)).any():
            return None
        depths = xp.moveaxis(depths, -2, 0).reshape(logs.shape[-2], -1).max(axis=1)
        rows, pairs = xp.flatnonzero(depths > limit), logs.size // len(depths) * sources.shape[-2]
        most = max(_MOST_ROWS, _CHEAP_PAIRS // pairs, int((depths > _WORST_ROUNDING * 2.0**52).sum()))
        rows = rows[xp.argsort(-depths[rows])[:most]]
        return cls(sources, targets, log_weights, widths, rows, pairs)

    def left_out(self, target_logs: Array) -> Array:
        """A copy of what each target adds to the exponents, (..., m, k), in which these targets have no shares."""
        target_logs = target_logs.copy()
        target_logs[..., self.rows, :] = -np.inf
        return target_logs

    def add_sums(self, table: Array, columns: Array, at_targets: bool) -> None:
        """Add these targets' pairs to `table` (..., rows, c, 1 [+ d]), the sums of the other side's `columns`."""
        xp, repeats = namespace(table), columns.shape[-1] // self.log_weights.shape[-1]
        step = math.ceil(_BLOCK_VALUES / (self.row_pairs * (repeats + len(self.widths))))
        for start in range(0, len(self.rows), step):
            rows = self.rows[start : start + step]
            offsets, shares = self._pairs(rows)
            terms = xp.tile(shares, repeats) * (columns[..., None, :, :] if at_targets else columns[..., rows, None, :])
            for variant in range(table.shape[-1]):
                pulls = terms * (offsets[..., variant - 1, None] / self.widths[variant - 1]) if variant else terms
                if at_targets:
                    table[..., variant][..., rows, :] = pulls.sum(axis=-2)
                else:
                    table[..., variant] += pulls.sum(axis=-3) * (-1 if variant else 1)

    def _pairs(self, rows: Array) -> tuple[Array, Array]:
        """The sources' offsets in bandwidths, (..., rows, n, d), and their shares (..., rows, n, k)."""
        xp, targets = namespace(rows), self.targets[..., rows, None, :].astype(np.float64)
        offsets = (self.sources[..., None, :, :] - targets) / self.widths
        terms = self.log_weights[..., None, :, :] - 0.5 * (offsets * offsets).sum(axis=-1, keepdims=True)
        terms = xp.exp(terms - xp.maximum(terms.max(axis=-2, keepdims=True), LOWEST))
        return offsets.clip(-FARTHEST_GAP, FARTHEST_GAP), terms / xp.maximum(terms.sum(axis=-2, keepdims=True), 1.0)

"""Direct sums in plain float64 NumPy, which share no code with the fast paths that they judge."""

from collections.abc import Iterator
from typing import Any

import numpy as np

_PAIRS_AT_ONCE = 1 << 16  # a block stays in the cache
_LOWEST_EXPONENT = -700.0  # np.exp is many times slower where it underflows
_PROBES = 16


def squared_distances(sources: np.ndarray, targets: np.ndarray, bandwidth: Any) -> Iterator[np.ndarray]:
    """|(t - s) / bandwidth|^2 between (m, d) targets and (n, d) sources, in blocks of shape (rows, n)."""
    axes = np.array(sources.T, np.float64, order="C")
    factors = np.broadcast_to(1 / np.asarray(bandwidth, np.float64), len(axes))
    rows = max(1, _PAIRS_AT_ONCE // len(sources))
    for start in range(0, len(targets), rows):
        block = targets[start : start + rows]
        squares = np.zeros((len(block), len(sources)))
        for ours, theirs, factor in zip(axes, block.T, factors, strict=True):
            gaps = theirs[:, None] - ours
            gaps *= factor
            gaps *= gaps
            squares += gaps
        yield squares


def direct_sum(
    sources: np.ndarray, targets: np.ndarray, weights: np.ndarray, bandwidth: Any, scales: Any = 1.0
) -> np.ndarray:
    """The Gauss transform, (m,) or (m, k). `scales` multiply the bandwidth, source by source."""
    factors, sums = -0.5 / np.square(scales), []
    for block in squared_distances(sources, targets, bandwidth):
        block *= factors
        sums.append(np.exp(np.maximum(block, _LOWEST_EXPONENT, out=block), out=block) @ weights)
    return np.concatenate(sums)


def direct_log_density(samples: np.ndarray, targets: np.ndarray, bandwidth: Any) -> np.ndarray:
    """The log of the normalised Gaussian kernel density of equally weighted `samples`, at any distance."""
    logs = []
    for block in squared_distances(samples, targets, bandwidth):
        nearest = block.min(axis=1)
        terms = np.exp(np.maximum(-0.5 * (block - nearest[:, None]), _LOWEST_EXPONENT))
        logs.append(np.log(terms.mean(axis=1)) - 0.5 * nearest)
    widths = np.broadcast_to(bandwidth, samples.shape[1])
    return np.concatenate(logs) - np.log(np.sqrt(2 * np.pi) * widths).sum()


class SpotCheck:
    """The exact transform at `count` of the targets, or at all if they are fewer, to measure an error by.

    Most are evenly spaced rows. A few are the targets nearest to some sources, where errors are largest.
    """

    def __init__(
        self,
        sources: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        bandwidth: Any,
        count: int,
        scales: Any = 1.0,
    ) -> None:
        probes = sources[:: -(-len(sources) // _PROBES)]
        self.rows = np.arange(len(targets))
        if count < len(targets):
            blocks = squared_distances(targets, probes[: max(1, count // 8)], bandwidth)
            nearest = np.concatenate([block.argmin(axis=1) for block in blocks])
            spaced = np.linspace(0, len(targets) - 1, count - len(nearest)).astype(int)
            self.rows = np.concatenate([spaced, nearest])
        self.values = direct_sum(sources, targets[self.rows], weights, bandwidth, scales)
        heights = direct_sum(sources, probes, abs(weights), bandwidth, scales)
        self.peak = np.maximum(heights.max(axis=0), abs(self.values).max(axis=0))
        """At most P, the peak of the transform of |weights|, so that no error is understated."""

    def error(self, values: np.ndarray) -> float:
        """The largest error of `values` as a share of P; NaN if any value at all is not finite."""
        if not np.isfinite(values).all():
            return np.nan
        return float((abs(values[self.rows] - self.values) / self.peak).max())

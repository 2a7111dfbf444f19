"""Choosing a few of many pixels, evenly and the same way on every run."""

import math

import numpy as np

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def thin(weights: np.ndarray, limit: int | None) -> tuple[np.ndarray, np.ndarray]:
    """At most `limit` rows whose weight is not zero, and the weights that they carry on."""
    rows = weights.nonzero()[0]
    weights = weights[rows]
    if limit is None or len(rows) <= limit:
        return rows, weights
    heaviest = weights.max()
    if weights.min() == heaviest:
        return rows[thin_evenly(len(rows), limit)], weights[:limit]
    running = (weights / heaviest).cumsum()
    drawn = running.searchsorted(even_places(limit) * running[-1])
    return rows[drawn], np.full(limit, running[-1] / len(rows) * heaviest)


def thin_evenly(count: int, limit: int) -> np.ndarray:
    """At most `limit` of `count` rows of equal weight. The slices are whole, so no row is drawn twice."""
    if count <= limit:
        return np.arange(count)
    edges = np.arange(limit + 1) * count // limit
    return edges[:-1] + ((even_places(limit) * limit - np.arange(limit)) * (edges[1:] - edges[:-1])).astype(int)


def even_places(limit: int) -> np.ndarray:
    """One draw from each equal slice of 0 to 1.

    The draw moves about within its slice, because a fixed stride could fall in step with the image's width,
    or with the stripes of a shirt.
    """
    slices = np.arange(limit)
    return (slices + (0.5 + slices * _GOLDEN_RATIO) % 1) / limit

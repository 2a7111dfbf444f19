"""Kernel regression from its definition, one target at a time, with exponents in long doubles."""

import numpy as np


def shares(points, target, bandwidth, weights=None, left_out=None):
    offsets = (points.astype(np.longdouble) - target) / bandwidth
    exponents = -0.5 * (offsets**2).sum(axis=1)
    if weights is not None:
        with np.errstate(divide="ignore"):
            exponents += np.log(weights)
    if left_out is not None:
        exponents[left_out] = -np.inf
    terms = np.exp((exponents - exponents.max()).astype(float))
    return terms / terms.sum()


def predict(points, y, targets, bandwidth, degree=0, weights=None, leave_out=False, ridge=True):
    """Degree 1 follows docs/regression.md, or is plain least squares without `ridge`."""
    spans = np.ptp(points if weights is None else points[weights > 0], axis=0)
    unit = np.where(spans > 0, np.minimum(bandwidth, spans), np.inf)
    results, y = [], y - (middle := np.median(y, axis=0))
    for row, target in enumerate(targets):
        p = shares(points, target, bandwidth, weights, row if leave_out else None)
        level = p @ y
        if degree:
            offsets = (points - target) / unit
            delta = -p @ offsets
            centred = offsets + delta
            variances, directions = np.linalg.eigh((centred.T * p) @ centred)
            r = 1e-6 * (1 + p @ (offsets**2).sum(axis=1)) + 1e-4 * delta @ delta if ridge else 0.0
            gains = sum(r**power / (variances + r) ** (power + 1) for power in range(4))
            level = level + (delta @ directions * gains) @ directions.T @ (centred.T * p) @ (y - level)
        results.append(level)
    return middle + np.array(results)


def assert_predictions(got, wanted, y, rtol=1e-6):
    """The documented bound. Its median and scale come from a sample, which gets a tenth of slack."""
    middle = np.median(y, axis=0)
    scale = np.nanmedian(np.where(y == middle, np.nan, abs(y - middle)), axis=0)
    assert got.shape == wanted.shape
    assert (abs(got - wanted) <= 1.1 * rtol * (scale + abs(wanted - middle)) + 4 * np.spacing(abs(wanted))).all()

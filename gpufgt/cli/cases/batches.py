"""Checks on batches of small clouds and on fill values, each against direct sums."""

import math

import numpy as np

import gpufgt
from gpufgt._reference import direct_log_density, direct_sum
from gpufgt.cli.cases.case import Case, largest_gap

_BANDWIDTH = 0.5
_SOURCES, _TARGETS = np.random.default_rng(0).random((2, 20, 37, 2))


def values() -> Case:
    ones = np.ones(_SOURCES.shape[1])
    expected = np.array([direct_sum(*cloud, ones, _BANDWIDTH) for cloud in zip(_SOURCES, _TARGETS, strict=True)])
    return Case(
        lambda device: gpufgt.gauss_transform(_SOURCES, _TARGETS, bandwidth=_BANDWIDTH, device=device),
        largest_gap(expected, expected.max(axis=1, keepdims=True)),
        1e-6,
    )


def logs() -> Case:
    count, targets = _SOURCES.shape[1], 100 * _TARGETS
    expected = np.array([direct_log_density(*cloud, _BANDWIDTH) for cloud in zip(_SOURCES, targets, strict=True)])
    log_weights = np.full(count, -math.log(count * 2 * math.pi * _BANDWIDTH**2))

    def compute(device: str) -> np.ndarray:
        return gpufgt.log_gauss_transform(_SOURCES, targets, log_weights, bandwidth=_BANDWIDTH, device=device)

    return Case(compute, largest_gap(expected), 1e-6)


def fill_values() -> Case:
    """A batch's clouds as one, with a fill value in some rows of each column."""
    points = np.where(_TARGETS < 0.25, 9.97e36, _SOURCES).reshape(-1, 2)
    expected = direct_sum(points, points, np.ones(len(points)), _BANDWIDTH)
    return Case(
        lambda device: gpufgt.gauss_transform(points, points, bandwidth=_BANDWIDTH, method="near", device=device),
        largest_gap(expected, expected.max()),
        1e-6,
    )

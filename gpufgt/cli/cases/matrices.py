"""Checks of `gauss_operator`, against a direct sum."""

import numpy as np

import gpufgt
from gpufgt._reference import SpotCheck
from gpufgt.cli.cases.case import Case


def operator(dims: int, bandwidth: float, count: int = 1501) -> Case:
    """The sizes decide whether the operator keeps a dense matrix, a sparse one or expansions."""
    random = np.random.default_rng(dims)
    points, weights = random.random((count, dims)), random.uniform(-0.5, 1, count)

    def compute(device: str) -> np.ndarray:
        return gpufgt.gauss_operator(points, bandwidth=bandwidth, device=device) @ weights

    return Case(compute, SpotCheck(points, points, weights, bandwidth, 200).error, 1e-12)

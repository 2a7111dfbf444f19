"""Checks of stored kernel matrices, against a direct sum."""

import numpy as np

import gpufgt
from gpufgt._reference import SpotCheck
from gpufgt.cli.cases.case import Case


def operator(dims: int, bandwidth: float) -> Case:
    """A wide kernel is stored in strips, and a narrow one as a sparse matrix."""
    random = np.random.default_rng(dims)
    points, weights = random.random((1501, dims)), random.uniform(-0.5, 1, 1501)

    def compute(device: str) -> np.ndarray:
        return gpufgt.gauss_operator(points, bandwidth=bandwidth, device=device) @ weights

    return Case(compute, SpotCheck(points, points, weights, bandwidth, 200).error, 1e-12)

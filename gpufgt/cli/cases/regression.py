"""Checks on kernel regression, against weighted least squares in NumPy."""

import numpy as np

import gpufgt
from gpufgt.cli.cases.case import Case, largest_gap


def predictions(degree: int, dims: int, count: int = 1100) -> Case:
    """Means are also checked far outside the data. Planes stay inside it, where their ridge plays no part."""
    random, bandwidth = np.random.default_rng(dims), 0.15 * dims
    points = random.uniform(-1, 1, (count, dims))
    outputs = np.sin(2 * points.sum(axis=1)) + random.normal(0, 0.1, count)
    targets = random.uniform(-1, 1, (count - 100, dims)) * (
        1 if degree else np.geomspace(0.1, 30, count - 100)[:, None]
    )
    offsets = (points - targets[:, None]) / bandwidth
    exponents = -0.5 * (offsets**2).sum(axis=2)
    kernels = np.exp(exponents - exponents.max(axis=1, keepdims=True))
    design = np.concatenate([np.ones((*kernels.shape, 1)), offsets[:, :, : degree * dims]], axis=2)
    weighted = (design * kernels[:, :, None]).transpose(0, 2, 1)
    expected = np.linalg.solve(weighted @ design, weighted @ outputs[:, None])[:, 0, 0]

    def compute(device: str) -> np.ndarray:
        return gpufgt.KernelRegression(bandwidth, degree, device=device).fit(points, outputs).predict(targets)

    return Case(compute, largest_gap(expected), 1e-6)

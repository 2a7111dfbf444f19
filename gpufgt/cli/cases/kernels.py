"""Checks of the kernels that are not Gauss transforms, and of maps, each against a direct sum."""

import numpy as np

import gpufgt
from gpufgt.cli.cases.case import Case, largest_gap

_SHAPES = {
    "gaussian": lambda r: np.exp(-0.5 * r * r),
    "exponential": lambda r: np.exp(-r),
    "epanechnikov": lambda r: np.maximum(1 - r * r, 0),
    "linear": lambda r: np.maximum(1 - r, 0),
    "cosine": lambda r: np.cos(np.pi / 2 * np.minimum(r, 1)),
}


def _density(sources: np.ndarray, targets: np.ndarray, radii: np.ndarray, kernel: str, **options: object) -> Case:
    """The density over that of one source at its centre, which leaves out the kernel's volume."""
    wanted = _SHAPES[kernel](radii).mean(axis=1)

    def compute(device: str) -> np.ndarray:
        model = gpufgt.KernelDensity(kernel=kernel, device=device, **options)  # type: ignore[arg-type]
        peak = model.fit(sources[:1]).score_samples(sources[:1])
        return np.exp(model.fit(sources).score_samples(targets) - peak)

    return Case(compute, largest_gap(wanted, wanted.max()), 1e-6)


def flat(kernel: str, targets: int = 100) -> Case:
    """The targets lie so close together that, if they are many for the device, they share their walks over balls."""
    random = np.random.default_rng(0)
    sources, points = random.random((2100, 2)), 0.4 + 0.05 * random.random((targets, 2))
    radii = np.hypot(*(points[:, None, axis] - sources[:, axis] for axis in range(2))) / 0.1
    return _density(sources, points, radii, kernel, bandwidth=0.1)


def on_a_map(kernel: str) -> Case:
    """Places all over the globe, among them both poles and both sides of the date line."""
    random = np.random.default_rng(0)
    places = np.r_[
        [[np.pi / 2, 0], [-np.pi / 2, 1], [0, np.pi], [0, -3.14]], random.uniform(-1, 1, (500, 2)) * [1.5, 3.1]
    ]
    (north, east), (others_north, others_east) = places[:50].T[:, :, None], places.T
    across = np.cos(north) * np.cos(others_north) * np.sin((east - others_east) / 2) ** 2
    radii = 2 * np.arcsin(np.sqrt(np.minimum(np.sin((north - others_north) / 2) ** 2 + across, 1))) / 0.7
    return _density(places, places[:50], radii, kernel, bandwidth=0.7, metric="haversine")

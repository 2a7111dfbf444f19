"""Colour densities straight from their definitions, in float64, sharing no code with gpufgt."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

SPACES = ("rgs", "rg", "rgb", "lab", "ab")
_XYZ = np.array([[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]])


def coordinates(pixels, space):
    pixels = np.asarray(pixels).reshape(-1, 3)
    rgb = pixels.astype(float) / (1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max)
    if space == "rgb":
        return rgb
    if space in ("rgs", "rg"):
        lit = np.where(rgb.any(axis=1, keepdims=True), rgb, 1)
        return np.column_stack([lit[:, :2] / lit.sum(axis=1, keepdims=True), rgb.mean(axis=1)])[:, : len(space)]
    xyz = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4) @ _XYZ.T / [0.95047, 1, 1.08883]
    x, y, z = np.where(xyz <= 0.008856, 7.787 * xyz + 16 / 116, xyz ** (1 / 3)).T
    return np.column_stack([116 * y - 16, 500 * (x - y), 200 * (y - z)])[:, -len(space) :]


def log_density(samples, weights, space, bandwidth, pixels):
    sources, targets = coordinates(samples, space), coordinates(pixels, space)
    bandwidth = np.broadcast_to(bandwidth, sources.shape[1])
    weights = np.ones(len(sources)) if weights is None else np.ravel(weights)
    kept = weights > 0
    exponents = np.log(weights[kept]) - cdist(targets / bandwidth, sources[kept] / bandwidth, "sqeuclidean") / 2
    return logsumexp(exponents, axis=1) - np.log(weights.sum()) - np.log(bandwidth * np.sqrt(2 * np.pi)).sum()


def assert_within_contract(values, exact):
    assert values.dtype == np.float32
    assert np.all(np.abs(values.reshape(exact.shape) - exact) <= 1e-3 + 2.0**-24 * np.abs(exact))


def cloth(rng, count, spread=12):
    """8-bit pixels of a garment of three colours."""
    colours = rng.integers(0, 256, (3, 3))[rng.integers(0, 3, count)]
    return np.clip(colours + rng.normal(0, spread, (count, 3)), 0, 255).astype(np.uint8)


def as_dtype(pixels, dtype):
    """8-bit pixels in another pixel type."""
    scale = 1 / 255 if np.dtype(dtype).kind == "f" else np.iinfo(dtype).max // 255
    return (pixels.astype(float) * scale).astype(dtype)
